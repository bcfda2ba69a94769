/* Takes ordinary PyTorch tensors on the CPU through a call without running Python, by DLPack's C
 * exchange table. Any other tensor, and every error, is left to `runtime/foreign/`. */
#include "dlpack.h"

/* The fields of what `foreign/torch.py` hands over, when it meets its first tensor. */
enum { TENSOR, PARAMETER, EXCHANGE, IS_GRAD_ENABLED, FORWARD_AD, MARK_WRITTEN, FIELDS };

static PyObject *torch[FIELDS], *requires_grad, *is_neg, *is_conj, *current_level;
static const DLExchange *exchange;

PyObject *learn_tensors(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *given[FIELDS];
    if (!PyArg_ParseTuple(args, "OOOOO!O", &given[TENSOR], &given[PARAMETER], &given[EXCHANGE],
                          &given[IS_GRAD_ENABLED], &PyDict_Type, &given[FORWARD_AD],
                          &given[MARK_WRITTEN])) {
        return NULL;
    }
    if (exchange || !PyCapsule_IsValid(given[EXCHANGE], "dlpack_exchange_api")) Py_RETURN_NONE;
    const DLExchange *found = PyCapsule_GetPointer(given[EXCHANGE], "dlpack_exchange_api");
    if (found->major != DL_MAJOR || !found->describe) Py_RETURN_NONE;
    if (!(requires_grad = PyUnicode_InternFromString("requires_grad")) ||
        !(is_neg = PyUnicode_InternFromString("is_neg")) ||
        !(is_conj = PyUnicode_InternFromString("is_conj")) ||
        !(current_level = PyUnicode_InternFromString("_current_level"))) {
        return NULL;
    }
    for (int k = 0; k < FIELDS; k++) torch[k] = Py_NewRef(given[k]);
    exchange = found;
    Py_RETURN_NONE;
}

static bool is_false(PyObject *answer) {
    Py_XDECREF(answer);
    return answer == Py_False;
}

/* Whether its memory says all that there is to it: no gradient, no tangent, no pending minus. */
static bool is_ordinary(PyObject *tensor, bool is_complex) {
    PyObject *level = PyDict_GetItemWithError(torch[FORWARD_AD], current_level);
    if (!level || PyLong_AsLong(level) >= 0) return false;
    if (!is_false(PyObject_CallMethodNoArgs(tensor, is_neg))) return false;
    if (is_complex && !is_false(PyObject_CallMethodNoArgs(tensor, is_conj))) return false;
    if (is_false(PyObject_GetAttr(tensor, requires_grad))) return true;
    return !PyErr_Occurred() && is_false(PyObject_CallNoArgs(torch[IS_GRAD_ENABLED]));
}

PyObject *borrow_tensor(PyObject *value) {
    PyObject *type = (PyObject *)Py_TYPE(value), *array = NULL;
    if (type != torch[TENSOR] && type != torch[PARAMETER]) return NULL;
    DLTensor tensor;
    if (exchange->describe(value, &tensor) == 0 && tensor.device.type == DL_CPU) {
        array = array_over(&tensor, &PyArray_Type, value, true);
    }
    if (array && !is_ordinary(value, PyArray_ISCOMPLEX((PyArrayObject *)array))) Py_CLEAR(array);
    if (!array && PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception)) PyErr_Clear();
    return array;
}

PyObject *as_tensor(PyObject *array) {
    if (!has_dlpack_type((PyArrayObject *)array)) return Py_NewRef(array);
    PyArrayObject *given = (PyArrayObject *)array;
    /* No tensor is read-only, runs backwards, or is in the other byte order. */
    bool suits = PyArray_ISWRITEABLE(given) && PyArray_ISNOTSWAPPED(given);
    for (int k = 0; k < PyArray_NDIM(given); k++) suits &= PyArray_STRIDE(given, k) >= 0;
    array = suits ? Py_NewRef(array)
                  : PyArray_CastToType(given, PyArray_DescrFromType(PyArray_TYPE(given)), 0);
    if (!array) return NULL;
    DLManaged *managed = managed_from((PyArrayObject *)array, array, (DLDevice){DL_CPU, 0});
    Py_DECREF(array);
    PyObject *tensor = NULL;
    return managed && exchange->import_managed(managed, &tensor) == 0 ? tensor : NULL;
}

int mark_written(PyObject *tensor) {
    PyObject *answer = PyObject_CallOneArg(torch[MARK_WRITTEN], tensor);
    Py_XDECREF(answer);
    return answer ? 0 : -1;
}
