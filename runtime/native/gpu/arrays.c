/* Device arrays, and their descriptors. `gpu/arrays.py` has what users see of them. */
#include "gpu.h"

#include <structmember.h>

static PyTypeObject *array_class, *descriptor_class;
static PyObject *assign;

PyObject *learn_device_arrays(PyObject *Py_UNUSED(module), PyObject *args) {
    if (!PyArg_ParseTuple(args, "O!O!O", &PyType_Type, &array_class, &PyType_Type,
                          &descriptor_class, &assign)) {
        return NULL;
    }
    Py_INCREF(args); /* They are needed for good. */
    Py_RETURN_NONE;
}

PyObject *ask_descriptor(PyObject *Py_UNUSED(module), PyObject *value) {
    return Py_NewRef(descriptor_of(value));
}

int read_layout(PyObject *shape, PyObject *strides, Layout *layout) {
    if ((layout->rank = PyArray_IntpFromSequence(shape, layout->shape, NPY_MAXDIMS)) < 0) return -1;
    if (strides == Py_None) return 0;
    return PyArray_IntpFromSequence(strides, layout->strides, layout->rank) < 0 ? -1 : 0;
}

static PyObject *describe(PyTypeObject *type, PyArray_Descr *dtype, int rank, npy_intp *shape,
                          npy_intp *strides, char *address) {
    Py_INCREF(dtype);
    return PyArray_NewFromDescr(type, dtype, rank, shape, strides, address, NPY_ARRAY_WRITEABLE,
                                NULL);
}

static PyObject *wrap(PyTypeObject *type, PyObject *descriptor, Buffer *buffer) {
    DeviceArray *self = (DeviceArray *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->descriptor = Py_NewRef(descriptor);
    self->device = Py_NewRef(buffer->context->device);
    self->buffer = Py_NewRef(buffer);
    return (PyObject *)self;
}

PyObject *new_device_array(Queue *queue, PyArray_Descr *dtype, int rank, npy_intp *shape,
                           npy_intp *strides, PyObject *name) {
    Span span = {0, PyDataType_ELSIZE(dtype)};
    if (strides) span = span_at(rank, shape, strides, span.high);
    for (int k = 0; !strides && k < rank; k++) span.high *= shape[k];
    Buffer *buffer = take_memory(queue, span.high - span.low, name);
    if (!buffer) return NULL;
    char *address = buffer->block->address - span.low;
    PyObject *descriptor = describe(descriptor_class, dtype, rank, shape, strides, address);
    PyObject *array = descriptor ? wrap(array_class, descriptor, buffer) : NULL;
    Py_XDECREF(descriptor);
    Py_DECREF(buffer);
    return array;
}

/* Any but the plainest copy needs a kernel, or is for a profile to time. */
int copy_on_device(PyObject *to, PyObject *from) {
    PyArrayObject *a = descriptor_of(to), *b = descriptor_of(from);
    if (is_recording() || !PyArray_IS_C_CONTIGUOUS(a) || !PyArray_IS_C_CONTIGUOUS(b)) {
        PyObject *answer = PyObject_CallFunctionObjArgs(assign, to, from, NULL);
        Py_XDECREF(answer);
        return answer ? 0 : -1;
    }
    Queue *queue = (Queue *)Py_XNewRef(current_queue(buffer_of(to)->context));
    if (!queue) return -1;
    Place destination = {buffer_of(to), PyArray_BYTES(a)};
    Place source = {buffer_of(from), PyArray_BYTES(b)};
    int status = queue_copy(queue, destination, source, PyArray_NBYTES(a), NULL, NULL);
    Py_DECREF(queue);
    return status;
}

PyObject *array_at(PyObject *Py_UNUSED(module), PyObject *args) {
    PyTypeObject *type;
    PyArray_Descr *dtype;
    PyObject *sizes, *steps, *owner = NULL;
    unsigned long long address;
    if (!PyArg_ParseTuple(args, "O!O!OOK|O", &PyType_Type, &type, &PyArrayDescr_Type, &dtype,
                          &sizes, &steps, &address, &owner)) {
        return NULL;
    }
    Layout layout;
    if (read_layout(sizes, steps, &layout) < 0) return NULL;
    npy_intp *strides = steps == Py_None ? NULL : layout.strides;
    PyObject *array =
        describe(type, dtype, layout.rank, layout.shape, strides, (char *)(uintptr_t)address);
    if (array && owner && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(owner)) < 0) {
        Py_CLEAR(array);
    }
    return array;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    PyObject *descriptor;
    Buffer *buffer;
    if (!PyArg_ParseTuple(args, "O!O!;a device array is made by opc.to_device", &PyArray_Type,
                          &descriptor, &BufferType, &buffer)) {
        return NULL;
    }
    return wrap(type, descriptor, buffer);
}

static void destroy(PyObject *object) {
    DeviceArray *self = (DeviceArray *)object;
    Py_DECREF(self->descriptor);
    Py_DECREF(self->device);
    Py_DECREF(self->buffer);
    Py_TYPE(object)->tp_free(object);
}

static PyMemberDef members[] = {
    {"_descriptor", T_OBJECT, offsetof(DeviceArray, descriptor), READONLY, NULL},
    {"device", T_OBJECT, offsetof(DeviceArray, device), READONLY, "The device that it is on."},
    {"_buffer", T_OBJECT, offsetof(DeviceArray, buffer), READONLY, NULL},
    {0},
};

PyTypeObject DeviceArrayType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "opc.runtime._native.DeviceArray",
    .tp_basicsize = sizeof(DeviceArray),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = create,
    .tp_dealloc = destroy,
    .tp_members = members,
};
