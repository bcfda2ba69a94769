/* What GPUs need of the extension. The rest is in `runtime/gpu/`. */
#include "extension.h"

#include <structmember.h>

enum { MOST_PARAMETER_BYTES = 4096 };

/* Gives 0 or the vendor's status; or -1, with an exception set. */
int queue_launch(Queue *queue, const Launch *what) {
    if (!what->parts) return 0;
    queue->has_launched = true;
    if (what->step) return take_step(queue->external_kernels, what->step, Py_None);
    void *parameter = (void *)what->args, *copy = NULL;
    if (what->bytes > MOST_PARAMETER_BYTES) {
        PyGILState_STATE state = PyGILState_Ensure();
        PyObject *address =
            PyObject_CallMethod(queue->storage, "spill", "y#", what->args, (Py_ssize_t)what->bytes);
        if (address) copy = PyLong_AsVoidPtr(address);
        Py_XDECREF(address);
        PyGILState_Release(state);
        if (!copy) return -1;
        parameter = &copy;
    }
    /* A count that does not fit must fail in the driver, and not wrap round to one that does. */
    unsigned blocks = (unsigned)Py_MIN((uint64_t)what->parts, UINT_MAX);
    return queue->launch(queue->functions[what->entry], blocks, 1, 1, what->threads, 1, 1, 0,
                         queue->stream, &parameter, NULL);
}

int fetch_from_device(opc_runtime *table, void *to, const char *from, size_t bytes) {
    Runtime *runtime = (Runtime *)table;
    Queue *queue = runtime->queue;
    int fault = poll_run(table), status = 0;
    if (fault) return fault;
    if (queue->has_launched) {
        status = queue->download(&fault, table->device_fault, sizeof fault, queue->stream);
    }
    if (!status && bytes) status = queue->download(to, from, bytes, queue->stream);
    int waited = queue->finish(queue->stream); /* Even after a failure: a copy may be under way. */
    queue->has_launched = false;
    if (status || waited) stop_run(runtime, status ? status : waited);
    else table->fault = fault;
    return table->fault;
}

int queue_from_tuple(PyObject *fields, Queue *queue) {
    unsigned long long launch, record, download, finish, stream;
    Py_ssize_t functions;
    if (!PyArg_ParseTuple(fields, "KKKKy#KO", &launch, &record, &download, &finish,
                          &queue->functions, &functions, &stream, &queue->storage)) {
        return 0;
    }
    queue->launch = (void *)(uintptr_t)launch;
    queue->record = (void *)(uintptr_t)record;
    queue->download = (void *)(uintptr_t)download;
    queue->finish = (void *)(uintptr_t)finish;
    queue->stream = (void *)(uintptr_t)stream;
    return 1;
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
    npy_intp shape[NPY_MAXDIMS], strides[NPY_MAXDIMS];
    int rank = PyArray_IntpFromSequence(sizes, shape, NPY_MAXDIMS);
    if (rank < 0 || (steps != Py_None && PyArray_IntpFromSequence(steps, strides, rank) < 0)) {
        return NULL;
    }
    Py_INCREF(dtype);
    PyObject *array =
        PyArray_NewFromDescr(type, dtype, rank, shape, steps == Py_None ? NULL : strides,
                             (void *)(uintptr_t)address, NPY_ARRAY_WRITEABLE, NULL);
    if (array && owner && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(owner)) < 0) {
        Py_CLEAR(array);
    }
    return array;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    PyObject *descriptor, *device, *buffer;
    if (!PyArg_ParseTuple(args, "O!OO;a device array is made by opc.to_device", &PyArray_Type,
                          &descriptor, &device, &buffer)) {
        return NULL;
    }
    DeviceArray *self = (DeviceArray *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->descriptor = Py_NewRef(descriptor);
    self->device = Py_NewRef(device);
    self->buffer = Py_NewRef(buffer);
    return (PyObject *)self;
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
