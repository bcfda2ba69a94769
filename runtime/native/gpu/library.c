/* `_native.Driver`: a vendor's library, and its errors as Python's. */
#include "gpu.h"

#include <dlfcn.h>
#include <link.h>
#include <structmember.h>

static unsigned forks;

static void count_fork(void) { forks++; }

/* This takes the message. */
static int raise_with(PyObject *message) {
    if (message) raise_from_python("raise_device_error", message, NULL);
    Py_XDECREF(message);
    return -1;
}

int raise_device_error(const char *format, ...) {
    va_list values;
    va_start(values, format);
    PyObject *message = PyUnicode_FromFormatV(format, values);
    va_end(values);
    return raise_with(message);
}

PyObject *describe_status(const Driver *driver, opc_status status) {
    return PyUnicode_FromFormat("%U: %s failed: %s (error %u)", driver->platform,
                                opc_failed_symbol(&driver->calls, status),
                                opc_failure_text(&driver->calls, status), OPC_RESULT_OF(status));
}

int raise_status(const Driver *driver, opc_status status) {
    /* If there is an error already, that says more. */
    return PyErr_Occurred() ? -1 : raise_with(describe_status(driver, status));
}

bool is_inherited(const Driver *driver) { return driver->forks != forks; }

int refuse_fork(const Driver *driver) {
    if (!is_inherited(driver)) return 0;
    return raise_device_error("%U was in use before this process was forked, and a driver does not "
                              "survive that; use multiprocessing's 'spawn' or 'forkserver' method",
                              driver->platform);
}

const char **c_strings(PyObject *tuple, Bytes *memory) {
    Py_ssize_t count = PyTuple_GET_SIZE(tuple);
    const char **strings = bytes_extend(memory, (count + 1) * sizeof *strings);
    for (Py_ssize_t k = 0; strings && k < count; k++) {
        if (!(strings[k] = PyBytes_AsString(PyTuple_GET_ITEM(tuple, k)))) return NULL;
    }
    if (strings) strings[count] = NULL;
    return strings;
}

static int start(Driver *self, opc_vendor vendor, const char **names, const char **bundled) {
    char problem[512];
    void *library = opc_open_library(vendor, names, bundled, problem, sizeof problem);
    if (!library) {
        const char *remedy = self->is_simulated          ? "install opc again"
                             : vendor == OPC_VENDOR_CUDA ? "install NVIDIA's driver"
                                                         : "install ROCm, or set ROCM_PATH to it";
        return raise_device_error("%U: no driver was found (%s); %s", self->platform, problem,
                                  remedy);
    }
    const char *missing = opc_bind_driver(&self->calls, vendor, library);
    if (missing) {
        return raise_device_error("%U: the driver lacks %s; install a newer one", self->platform,
                                  missing);
    }
    return check_status(self, WITHOUT_GIL(OPC_CALL(&self->calls, start, 0)));
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    static bool is_counting;
    PyObject *platform, *names, *bundled;
    int is_hip, is_simulated;
    if (!PyArg_ParseTuple(args, "UppO!O!", &platform, &is_hip, &is_simulated, &PyTuple_Type, &names,
                          &PyTuple_Type, &bundled)) {
        return NULL;
    }
    if (!is_counting && !(is_counting = !pthread_atfork(NULL, NULL, count_fork))) {
        return PyErr_NoMemory();
    }
    Driver *self = (Driver *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->platform = Py_NewRef(platform);
    self->is_simulated = is_simulated;
    self->forks = forks;
    Bytes memory[2];
    bytes_init(&memory[0]), bytes_init(&memory[1]);
    const char **files = c_strings(names, &memory[0]);
    const char **paths = files ? c_strings(bundled, &memory[1]) : NULL;
    if (!paths || start(self, is_hip ? OPC_VENDOR_HIP : OPC_VENDOR_CUDA, files, paths) < 0) {
        Py_CLEAR(self);
    }
    bytes_free(&memory[0]), bytes_free(&memory[1]);
    return (PyObject *)self;
}

static void destroy(PyObject *object) {
    Py_DECREF(((Driver *)object)->platform);
    Py_TYPE(object)->tp_free(object);
}

static PyObject *count_method(PyObject *object, PyObject *Py_UNUSED(unused)) {
    Driver *self = (Driver *)object;
    int count;
    if (check_status(self, OPC_CALL(&self->calls, count, &count)) < 0) return NULL;
    return PyLong_FromLong(count);
}

static PyObject *other_hip_method(PyObject *object, PyObject *Py_UNUSED(unused)) {
    const char *path = opc_other_hip(((Driver *)object)->calls.library);
    return path ? PyUnicode_DecodeFSDefault(path) : Py_NewRef(Py_None);
}

static PyObject *get_is_hip(PyObject *object, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(((Driver *)object)->calls.vendor == OPC_VENDOR_HIP);
}

static PyObject *get_is_inherited(PyObject *object, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(is_inherited((Driver *)object));
}

static PyObject *get_path(PyObject *object, void *Py_UNUSED(closure)) {
    struct link_map *map;
    if (dlinfo(((Driver *)object)->calls.library, RTLD_DI_LINKMAP, &map)) {
        return PyErr_Format(PyExc_OSError, "%s", dlerror());
    }
    return PyUnicode_DecodeFSDefault(map->l_name);
}

static PyMethodDef methods[] = {
    {"count", count_method, METH_NOARGS, NULL},
    {"other_hip", other_hip_method, METH_NOARGS, NULL},
    {0},
};

static PyMemberDef members[] = {
    {"is_simulated", T_BOOL, offsetof(Driver, is_simulated), READONLY, NULL},
    {"platform", T_OBJECT, offsetof(Driver, platform), READONLY, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {"is_hip", get_is_hip, NULL, NULL, NULL},
    {"is_inherited", get_is_inherited, NULL, NULL, NULL},
    {"path", get_path, NULL, NULL, NULL},
    {0},
};

PyTypeObject DriverType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "opc.runtime._native.Driver",
    .tp_basicsize = sizeof(Driver),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create,
    .tp_dealloc = destroy,
    .tp_methods = methods,
    .tp_members = members,
    .tp_getset = properties,
};
