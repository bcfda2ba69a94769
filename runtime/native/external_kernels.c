/* Calls a user's external kernel. Each call is a launch of its own, made through `call_out`. */
#include "extension.h"

/* The fields of a `Callee`. */
enum { ADDRESS, CALL, FAIL };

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

int take_step(PyObject *kernels, const opc_step *step, PyObject *owner) {
    if (!step->count) return 0;
    /* None of this can change, so it may be read without the GIL. */
    PyObject *callee = PyTuple_GET_ITEM(kernels, step->entry);
    opc_external_kernel *kernel;
    memcpy(&kernel, PyBytes_AS_STRING(PyTuple_GET_ITEM(callee, ADDRESS)), sizeof kernel);
    int status = 0;
    if (kernel) {
        status = kernel(step->data, step->strides, step->shape, step->rank, step->count, -1, NULL);
        if (!status) return 0;
    }
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = kernel ? PyObject_CallFunction(PyTuple_GET_ITEM(callee, FAIL), "i", status)
                              : call_python(PyTuple_GET_ITEM(callee, CALL), step, owner);
    Py_XDECREF(result);
    PyGILState_Release(state);
    return result ? 0 : -1;
}
