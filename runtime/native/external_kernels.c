/* Calls an external kernel or a routine. Each call is a launch of its own, made through `call_out`. */
#include "executable.h"

/* The fields of a `Callee`, and of a `Gufunc`, whose address is None. */
enum { ADDRESS, CALL, FAIL };
enum { ROUTINE = 1, ARRAYS, ARITY, OPTIONS, NATIVE };

/* Whether there is a native routine, and it has taken the arrays. It needs no GIL. */
static inline bool run_native(PyObject *callee, const opc_step *step) {
    PyObject *bytes = PyTuple_GET_ITEM(callee, NATIVE);
    if (bytes == Py_None) return false;
    const NativeRoutine *routine = (const NativeRoutine *)PyBytes_AS_STRING(bytes);
    return routine->run(routine, step);
}

int call_native(opc_runtime *table, const opc_step *step) {
    PyObject *kernels = ((Runtime *)table)->executable->external_kernels;
    if (run_native(PyTuple_GET_ITEM(kernels, step->entry), step)) return 0;
    __atomic_store_n(&table->fault, OPC_BAD_INDEX, __ATOMIC_RELAXED);
    return OPC_BAD_INDEX;
}

static PyObject *call_routine(PyObject *callee, const opc_step *step, PyObject *owner) {
    PyObject *options = PyTuple_GET_ITEM(callee, OPTIONS);
    PyObject *args = PyTuple_New(step->arrays + PyTuple_GET_SIZE(options));
    if (!args) return NULL;
    const long arity = PyLong_AsLong(PyTuple_GET_ITEM(callee, ARITY));
    const npy_intp *shape = (const npy_intp *)step->shape;
    for (int k = 0; k < step->arrays; k++) {
        PyObject *kind = PyTuple_GET_ITEM(PyTuple_GET_ITEM(callee, ARRAYS), k);
        const int rank = (int)PyLong_AsLong(PyTuple_GET_ITEM(kind, 1));
        PyObject *array = PyArray_NewFromDescr(
            &PyArray_Type, (PyArray_Descr *)Py_NewRef(PyTuple_GET_ITEM(kind, 0)), rank, shape,
            (const npy_intp *)step->strides[k], step->data[k], k < arity ? 0 : NPY_ARRAY_WRITEABLE,
            NULL);
        PyTuple_SET_ITEM(args, k, array);
        if (!array || PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(owner)) < 0) {
            Py_DECREF(args);
            return NULL;
        }
        shape += rank;
    }
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(options); k++) {
        PyTuple_SET_ITEM(args, step->arrays + k, Py_NewRef(PyTuple_GET_ITEM(options, k)));
    }
    PyObject *result = PyObject_Call(PyTuple_GET_ITEM(callee, ROUTINE), args, NULL);
    Py_DECREF(args);
    return result;
}

static PyObject *call_python(PyObject *call, const opc_step *step, PyObject *owner) {
    PyObject *places = PyTuple_New(step->arrays);
    for (int k = 0; places && k < step->arrays; k++) {
        PyObject *strides = PyArray_IntTupleFromIntp(step->rank, (npy_intp *)step->strides[k]);
        PyObject *place = Py_BuildValue("NN", PyLong_FromVoidPtr(step->data[k]), strides);
        if (place) PyTuple_SET_ITEM(places, k, place);
        else Py_CLEAR(places);
    }
    if (!places) return NULL;
    PyObject *shape = PyArray_IntTupleFromIntp(step->rank, (npy_intp *)step->shape);
    return PyObject_CallFunction(call, "NNO", places, shape, owner);
}

static opc_external_kernel *function_of(PyObject *callee) {
    PyObject *address = PyTuple_GET_ITEM(callee, ADDRESS);
    opc_external_kernel *kernel = NULL;
    if (address != Py_None) memcpy(&kernel, PyBytes_AS_STRING(address), sizeof kernel);
    return kernel;
}

bool is_in_c(PyObject *kernels, const opc_step *step) {
    return function_of(PyTuple_GET_ITEM(kernels, step->entry));
}

int take_step(PyObject *kernels, const opc_step *step, PyObject *owner, int device, void *stream) {
    if (!step->count) return 0;
    /* None of this can change, so it may be read without the GIL. */
    PyObject *callee = PyTuple_GET_ITEM(kernels, step->entry);
    PyObject *address = PyTuple_GET_ITEM(callee, ADDRESS);
    if (address == Py_None && run_native(callee, step)) return 0;
    opc_external_kernel *kernel = function_of(callee);
    int status = 0;
    if (kernel) {
        status =
            kernel(step->data, step->strides, step->shape, step->rank, step->count, device, stream);
        if (!status) return 0;
    }
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = kernel ? PyObject_CallFunction(PyTuple_GET_ITEM(callee, FAIL), "i", status)
                       : address == Py_None
                           ? call_routine(callee, step, owner)
                           : call_python(PyTuple_GET_ITEM(callee, CALL), step, owner);
    Py_XDECREF(result);
    PyGILState_Release(state);
    return result ? 0 : -1;
}
