/* `_native.Context`: access to one device, from any thread. */
#include "gpu.h"

#include <structmember.h>

int enter_device(Context *self, opc_context *before) {
    const Driver *driver = self->driver;
    if (refuse_fork(driver) < 0) return -1;
    /* A CUDA context takes memory, so a device that is only listed has none. */
    if (!self->has_token) {
        opc_context token;
        opc_status status = WITHOUT_GIL(opc_context_of(&driver->calls, self->handle, &token));
        if (status) return raise_status(driver, status);
        self->token = token, self->has_token = true;
    }
    opc_status status = opc_get_context(&driver->calls, before);
    if (!status && *before != self->token) status = opc_set_context(&driver->calls, self->token);
    return check_status(driver, status);
}

int leave_device(Context *self, opc_context before) {
    if (before != self->token) {
        check_status(self->driver, opc_set_context(&self->driver->calls, before));
    }
    return PyErr_Occurred() ? -1 : 0;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    Driver *driver;
    PyObject *device;
    int index, handle;
    if (!PyArg_ParseTuple(args, "O!iO", &DriverType, &driver, &index, &device)) return NULL;
    if (check_status(driver, OPC_CALL(&driver->calls, device, &handle, index)) < 0) return NULL;
    Context *self = (Context *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->driver = (Driver *)Py_NewRef(driver);
    self->device = Py_NewRef(device);
    self->index = index, self->handle = handle;
    if (!(self->default_queue = new_queue(self, NULL))) {
        Py_DECREF(self->driver), Py_DECREF(self->device), Py_DECREF(self);
        return NULL;
    }
    return Py_NewRef(self); /* So its queues and buffers need not count their references to it. */
}

static PyObject *describe_method(PyObject *object, PyObject *Py_UNUSED(unused)) {
    Context *self = (Context *)object;
    char name[OPC_NAME_BYTES] = "", architecture[32];
    size_t bytes;
    opc_status status = opc_find_architecture(&self->driver->calls, self->handle, architecture,
                                              sizeof architecture);
    if (check_status(self->driver, status) < 0 ||
        CALL(self, name, name, sizeof name - 1, self->handle) < 0 ||
        CALL(self, capacity, &bytes, self->handle) < 0) {
        return NULL;
    }
    return Py_BuildValue("NsK", PyUnicode_DecodeUTF8(name, strlen(name), "replace"), architecture,
                         (unsigned long long)bytes);
}

static PyObject *queue_method(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return Py_XNewRef(current_queue((Context *)self));
}

static PyObject *borrow_method(PyObject *self, PyObject *args) {
    unsigned long long address, size;
    PyObject *lender;
    int is_in_order;
    if (!PyArg_ParseTuple(args, "KKOp", &address, &size, &lender, &is_in_order)) return NULL;
    return (PyObject *)borrow_memory((Context *)self, (char *)(uintptr_t)address, size, lender,
                                     is_in_order);
}

static PyObject *count_under_method(PyObject *self, PyObject *args) {
    return none_unless(!PyArg_ParseTuple(args, "b", &((Context *)self)->place));
}

static PyObject *pooled_method(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return PyLong_FromSize_t(((Context *)self)->pooled);
}

static PyObject *release_method(PyObject *object, PyObject *Py_UNUSED(unused)) {
    Context *self = (Context *)object;
    bool has_any = self->pooled || self->borrowed || self->escaped;
    if (!has_any || is_inherited(self->driver)) Py_RETURN_NONE;
    return none_unless(ON_DEVICE(self, empty_cache(self)));
}

static PyMethodDef methods[] = {
    {"borrow", borrow_method, METH_VARARGS, NULL},
    {"count_under", count_under_method, METH_VARARGS, NULL},
    {"describe", describe_method, METH_NOARGS, NULL},
    {"pooled", pooled_method, METH_NOARGS, NULL},
    {"queue", queue_method, METH_NOARGS, NULL},
    {"release", release_method, METH_NOARGS, NULL},
    {0},
};

static PyMemberDef members[] = {
    {"default_queue", T_OBJECT, offsetof(Context, default_queue), READONLY, NULL},
    {"device", T_OBJECT, offsetof(Context, device), READONLY, NULL},
    {"driver", T_OBJECT, offsetof(Context, driver), READONLY, NULL},
    {0},
};

PyTypeObject ContextType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "opc.runtime._native.Context",
    .tp_basicsize = sizeof(Context),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create,
    .tp_methods = methods,
    .tp_members = members,
};
