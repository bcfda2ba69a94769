/* Modules and timestamps, and the end of all the driver's objects: each is destroyed some time
 * after its owner is gone and the device is done with it. */
#include "gpu.h"

void retire(Context *context, Handles *handles) {
    handles->next = context->retired;
    context->retired = handles;
}

static opc_status destroy_in_driver(const opc_driver *driver, Handles *handles) {
    opc_status status = opc_unload_code(driver, &handles->code);
    if (!status && handles->event) status = OPC_CALL(driver, destroy_event, handles->event);
    if (!status && handles->stream) status = OPC_CALL(driver, destroy_stream, handles->stream);
    return status;
}

static int destroy_handles(Context *context, Handles *handles) {
    opc_status status = WITHOUT_GIL(destroy_in_driver(&context->driver->calls, handles));
    forget_uses(&handles->uses);
    Py_XDECREF(handles->image);
    PyMem_Free(handles);
    return check_status(context->driver, status);
}

int destroy_retired(Context *context) {
    Handles *next = context->retired;
    context->retired = NULL;
    int status = 0;
    for (Handles *handles; (handles = next);) {
        next = handles->next;
        int is_done = status < 0 ? -1 : is_idle(&handles->uses, NULL);
        if (is_done <= 0) retire(context, handles);
        status = is_done > 0 ? destroy_handles(context, handles) : is_done;
    }
    return status;
}

Handles *new_handles(void) {
    Handles *handles = PyMem_Calloc(1, sizeof *handles);
    return handles ? handles : (Handles *)PyErr_NoMemory();
}

static int load(Module *self, PyObject *image, PyObject *entries) {
    const Driver *driver = self->context->driver;
    if (destroy_retired(self->context) < 0 || !(self->handles = new_handles())) return -1;
    self->handles->image = Py_NewRef(image);
    Bytes memory;
    bytes_init(&memory);
    const char **names = c_strings(entries, &memory), *code = PyBytes_AS_STRING(image);
    opc_status status =
        names ? WITHOUT_GIL(opc_load_code(&driver->calls, &self->handles->code, code, names)) : 0;
    bytes_free(&memory);
    return names ? check_status(driver, status) : -1;
}

static PyObject *create_module(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    Context *context;
    PyObject *image, *entries;
    if (!PyArg_ParseTuple(args, "O!SO!", &ContextType, &context, &image, &PyTuple_Type, &entries)) {
        return NULL;
    }
    Module *self = (Module *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->context = context;
    if (ON_DEVICE(context, load(self, image, entries)) < 0) Py_CLEAR(self);
    return (PyObject *)self;
}

static void destroy_module(PyObject *object) {
    Module *self = (Module *)object;
    if (self->handles) retire(self->context, self->handles);
    Py_TYPE(object)->tp_free(object);
}

PyTypeObject ModuleType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "opc.runtime._native.Module",
    .tp_basicsize = sizeof(Module),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create_module,
    .tp_dealloc = destroy_module,
};

int stamp(Timestamp *self, Queue *queue) {
    if (!self) return 0;
    if (CALL(self->context, record, self->handles->event, queue->stream) < 0) return -1;
    Py_XSETREF(self->queue, (Queue *)Py_NewRef(queue));
    return 0;
}

static int create_event(Timestamp *self) {
    if (destroy_retired(self->context) < 0 || !(self->handles = new_handles())) return -1;
    return CALL(self->context, create_event, &self->handles->event, 0);
}

static PyObject *create_timestamp(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    Context *context;
    if (!PyArg_ParseTuple(args, "O!", &ContextType, &context)) return NULL;
    Timestamp *self = (Timestamp *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->context = context;
    if (ON_DEVICE(context, create_event(self)) < 0) Py_CLEAR(self);
    return (PyObject *)self;
}

static void destroy_timestamp(PyObject *object) {
    Timestamp *self = (Timestamp *)object;
    Py_XDECREF(self->queue);
    if (self->handles) retire(self->context, self->handles);
    Py_TYPE(object)->tp_free(object);
}

static PyObject *record_method(PyObject *object, PyObject *args) {
    Timestamp *self = (Timestamp *)object;
    Queue *queue;
    if (!PyArg_ParseTuple(args, "O!", &QueueType, &queue)) return NULL;
    return none_unless(ON_DEVICE(self->context, stamp(self, queue)));
}

static PyObject *synchronize_method(PyObject *object, PyObject *Py_UNUSED(unused)) {
    Timestamp *self = (Timestamp *)object;
    opc_event event = self->handles->event;
    return none_unless(ON_DEVICE(self->context, CALL_SLOWLY(self->context, finish_event, event)));
}

static PyObject *since_method(PyObject *object, PyObject *args) {
    Timestamp *self = (Timestamp *)object, *earlier;
    if (!PyArg_ParseTuple(args, "O!", &TimestampType, &earlier)) return NULL;
    opc_event first = earlier->handles->event, last = self->handles->event;
    float milliseconds = 0;
    if (ON_DEVICE(self->context, CALL(self->context, elapsed, &milliseconds, first, last)) < 0) {
        return NULL;
    }
    return PyFloat_FromDouble(milliseconds / 1e3);
}

static PyMethodDef timestamp_methods[] = {
    {"record", record_method, METH_VARARGS, NULL},
    {"since", since_method, METH_VARARGS, NULL},
    {"synchronize", synchronize_method, METH_NOARGS, NULL},
    {0},
};

PyTypeObject TimestampType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "opc.runtime._native.Timestamp",
    .tp_basicsize = sizeof(Timestamp),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create_timestamp,
    .tp_dealloc = destroy_timestamp,
    .tp_methods = timestamp_methods,
};
