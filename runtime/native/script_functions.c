/* Functions that scripts call. `_native.pyi` describes them. */
#include "extension.h"

PyObject *find_in_class(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count != 3 || !PyType_Check(args[0])) return PyErr_Format(PyExc_TypeError, "not a class");
    PyObject *found = _PyType_Lookup((PyTypeObject *)args[0], args[1]);
    return Py_NewRef(found ? found : args[2]);
}

PyObject *pack(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    return as_tuple(args, count);
}

PyObject *are_distinct(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    for (Py_ssize_t k = 0; k < count; k++) {
        for (Py_ssize_t other = 0; other < k; other++) {
            if (args[k] == args[other]) Py_RETURN_FALSE;
        }
    }
    Py_RETURN_TRUE;
}

PyObject *are_apart(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    Py_ssize_t written = count ? PyLong_AsSsize_t(args[0]) : 0;
    if (PyErr_Occurred()) return NULL;
    Bytes memory;
    bytes_init(&memory);
    Span *spans = bytes_extend(&memory, count * sizeof *spans);
    if (!spans) return NULL;
    bool is_apart = true;
    for (Py_ssize_t k = 1; is_apart && k < count; k++) {
        PyArrayObject *array = descriptor_of(args[k]);
        if (!(is_apart = PyArray_Check(array))) break;
        Span span = span_of(array);
        npy_intp address = (npy_intp)PyArray_BYTES(array);
        spans[k] = span.low == span.high ? span : (Span){address + span.low, address + span.high};
        for (Py_ssize_t other = 1; other < k && other <= written; other++) {
            is_apart &= spans[k].low >= spans[other].high || spans[other].low >= spans[k].high;
        }
    }
    bytes_free(&memory);
    return PyBool_FromLong(is_apart);
}
