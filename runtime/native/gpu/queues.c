/* `_native.Queue`, each thread's current ones, and the copies that they make. */
#include "gpu.h"

#include <structmember.h>

/* A driver has read this much of the host's memory by the time that it returns. */
enum { STAGED_BYTES = 64 << 10 };

Queue *new_queue(Context *context, opc_stream stream) {
    /* Unloading a module or querying an event would spoil a capture. */
    bool is_capturing;
    opc_status status = opc_is_capturing(&context->driver->calls, stream, &is_capturing);
    if (check_status(context->driver, status) < 0) return NULL;
    if (!is_capturing && destroy_retired(context) < 0) return NULL;
    Queue *self = (Queue *)QueueType.tp_alloc(&QueueType, 0);
    if (!self) return NULL;
    self->context = context;
    self->stream = stream;
    if (!(self->handles = new_handles())) Py_CLEAR(self);
    return self;
}

static Queue *new_stream(Context *context) {
    Queue *self = new_queue(context, NULL);
    if (!self) return NULL;
    if (CALL_SLOWLY(context, create_stream, &self->stream, OPC_STREAM_NON_BLOCKING) < 0) {
        Py_CLEAR(self);
    } else {
        self->handles->stream = self->stream;
    }
    return self;
}

/* This thread's list, innermost last. With none, it gives NULL and no exception. */
static PyObject *find_entered(void) {
    PyObject *state = PyThreadState_GetDict();
    return state ? PyDict_GetItemWithError(state, (PyObject *)&QueueType) : PyErr_NoMemory();
}

PyObject *entered_queues(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    PyObject *list = Py_XNewRef(find_entered());
    if (list || PyErr_Occurred() || !(list = PyList_New(0))) return list;
    if (PyDict_SetItem(PyThreadState_GetDict(), (PyObject *)&QueueType, list) < 0) Py_CLEAR(list);
    return list;
}

Queue *current_queue(Context *context) {
    PyObject *list = find_entered();
    if (!list) return PyErr_Occurred() ? NULL : context->default_queue;
    for (Py_ssize_t k = PyList_GET_SIZE(list); k--;) {
        Queue *queue = (Queue *)PyList_GET_ITEM(list, k);
        if (queue->context == context) return queue;
    }
    return context->default_queue;
}

int refuse_capture(Queue *self) {
    const Driver *driver = self->context->driver;
    bool is_capturing;
    opc_status status = opc_is_capturing(&driver->calls, self->stream, &is_capturing);
    if (status || !is_capturing) return check_status(driver, status);
    return raise_device_error("the stream %p is being captured into a graph, which opc's calls "
                              "from Python cannot join; call it outside the capture, or capture a "
                              "library from opc.build",
                              self->stream);
}

static int transfer(Queue *self, Place to, Place from, size_t bytes) {
    Context *context = self->context;
    opc_stream stream = self->stream;
    if (!from.buffer) return CALL_SLOWLY(context, upload, to.address, from.address, bytes, stream);
    if (!to.buffer) return CALL_SLOWLY(context, download, to.address, from.address, bytes, stream);
    return CALL_SLOWLY(context, copy, to.address, from.address, bytes, stream);
}

int queue_copy(Queue *self, Place to, Place from, size_t bytes, Timestamp *first, Timestamp *last) {
    if (from.buffer && order_use(self, uses_of(from.buffer), READ) < 0) return -1;
    if (to.buffer && order_use(self, uses_of(to.buffer), WRITE) < 0) return -1;
    if (!bytes) return 0;
    if (stamp(first, self) < 0 || transfer(self, to, from, bytes) < 0) return -1;
    int status = stamp(last, self);
    self->issued++;
    if (from.buffer) note_use(self, uses_of(from.buffer), READ);
    if (to.buffer) note_use(self, uses_of(to.buffer), WRITE);
    bool uses_host = !to.buffer || (!from.buffer && bytes > STAGED_BYTES);
    return uses_host && finish_queue(self) < 0 ? -1 : status;
}

static PyObject *create(PyTypeObject *Py_UNUSED(type), PyObject *args, PyObject *Py_UNUSED(named)) {
    Context *context;
    PyObject *handle = Py_None;
    int is_transient = false;
    if (!PyArg_ParseTuple(args, "O!|Op", &ContextType, &context, &handle, &is_transient)) {
        return NULL;
    }
    bool is_own = handle == Py_None;
    opc_stream stream = is_own ? NULL : PyLong_AsVoidPtr(handle);
    if (PyErr_Occurred()) return NULL;
    Queue *self = NULL;
    if (ON_DEVICE(context, self = is_own ? new_stream(context) : new_queue(context, stream)) < 0) {
        Py_XDECREF(self);
        return NULL;
    }
    self->is_transient = is_transient;
    return (PyObject *)self;
}

static void destroy(PyObject *object) {
    Queue *self = (Queue *)object;
    if (self->handles) retire(self->context, self->handles);
    assign_faults(&self->unchecked, NULL);
    Py_XDECREF(self->fault_word);
    Py_TYPE(object)->tp_free(object);
}

static PyObject *empty_method(PyObject *object, PyObject *args) {
    Queue *self = (Queue *)object;
    PyArray_Descr *dtype;
    PyObject *sizes, *steps, *name, *array = NULL;
    Layout layout;
    if (!PyArg_ParseTuple(args, "O!OOU", &PyArrayDescr_Type, &dtype, &sizes, &steps, &name) ||
        read_layout(sizes, steps, &layout) < 0) {
        return NULL;
    }
    npy_intp *strides = steps == Py_None ? NULL : layout.strides;
    opc_context before;
    if (enter_device(self->context, &before) < 0) return NULL;
    if (refuse_capture(self) == 0) {
        array = new_device_array(self, dtype, layout.rank, layout.shape, strides, name);
    }
    if (leave_device(self->context, before) < 0) Py_CLEAR(array);
    return array;
}

static int read_place(PyObject *pair, Place *place) {
    PyObject *buffer;
    unsigned long long address;
    if (!PyArg_ParseTuple(pair, "OK", &buffer, &address)) return 0;
    *place = (Place){buffer == Py_None ? NULL : (Buffer *)buffer, (char *)(uintptr_t)address};
    return 1;
}

static PyObject *copy_method(PyObject *object, PyObject *args) {
    Queue *self = (Queue *)object;
    Place to, from;
    Py_ssize_t bytes;
    Timestamp *first = NULL, *last = NULL;
    if (!PyArg_ParseTuple(args, "O&O&n|O!O!", read_place, &to, read_place, &from, &bytes,
                          &TimestampType, &first, &TimestampType, &last)) {
        return NULL;
    }
    return none_unless(ON_DEVICE(
        self->context, refuse_capture(self) < 0 || queue_copy(self, to, from, bytes, first, last)));
}

static PyObject *wait_for_method(PyObject *object, PyObject *args) {
    Queue *self = (Queue *)object;
    Buffer *buffer;
    if (!PyArg_ParseTuple(args, "O!", &BufferType, &buffer)) return NULL;
    return none_unless(ON_DEVICE(
        self->context, refuse_capture(self) < 0 || order_use(self, uses_of(buffer), WRITE)));
}

static PyObject *note_read_method(PyObject *object, PyObject *args) {
    Queue *self = (Queue *)object;
    Buffer *buffer;
    if (!PyArg_ParseTuple(args, "O!", &BufferType, &buffer)) return NULL;
    self->issued++;
    note_use(self, uses_of(buffer), READ);
    Py_RETURN_NONE;
}

static PyObject *record_progress_method(PyObject *object, PyObject *Py_UNUSED(unused)) {
    Queue *self = (Queue *)object;
    return none_unless(ON_DEVICE(self->context, record_progress(self)));
}

static PyObject *synchronize_method(PyObject *object, PyObject *Py_UNUSED(unused)) {
    Queue *self = (Queue *)object;
    return none_unless(ON_DEVICE(self->context, check_faults(self)));
}

static PyObject *get_handle(PyObject *object, void *Py_UNUSED(closure)) {
    return PyLong_FromVoidPtr(((Queue *)object)->stream);
}

static PyMethodDef methods[] = {
    {"copy", copy_method, METH_VARARGS, NULL},
    {"empty", empty_method, METH_VARARGS, NULL},
    {"note_read", note_read_method, METH_VARARGS, NULL},
    {"record_progress", record_progress_method, METH_NOARGS, NULL},
    {"synchronize", synchronize_method, METH_NOARGS, NULL},
    {"wait_for", wait_for_method, METH_VARARGS, NULL},
    {0},
};

static PyMemberDef members[] = {
    {"context", T_OBJECT, offsetof(Queue, context), READONLY, NULL},
    {"is_transient", T_BOOL, offsetof(Queue, is_transient), READONLY, NULL},
    {0},
};

PyTypeObject QueueType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "opc.runtime._native.Queue",
    .tp_basicsize = sizeof(Queue),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create,
    .tp_dealloc = destroy,
    .tp_methods = methods,
    .tp_members = members,
    .tp_getset = (PyGetSetDef[]){{"handle", get_handle, NULL, NULL, NULL}, {0}},
};
