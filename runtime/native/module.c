/* `opc.runtime._native`, which `_native.pyi` describes. */
#define OPC_IMPORTS_NUMPY
#include "extension.h"

#include "buffers.h"
#include "gpu/gpu.h"
#include "machine.h"
#include "threads.h"

/* By this, threadpoolctl tells the extension from others of the same name. */
__attribute__((visibility("default"))) void opc_extension(void) {}

static PyObject *allowed_cores(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyLong_FromLong(opc_allowed_cores());
}

static PyObject *within_quota(PyObject *Py_UNUSED(module), PyObject *args) {
    int cores;
    const char *root;
    if (!PyArg_ParseTuple(args, "is", &cores, &root)) return NULL;
    return PyLong_FromLong(opc_within_quota(cores, root));
}

static PyObject *thread_count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyLong_FromLong(opc_thread_count());
}

static PyObject *set_threads(PyObject *Py_UNUSED(module), PyObject *number) {
    long count = PyLong_AsLong(number);
    if (PyErr_Occurred()) return NULL;
    opc_set_threads((int)Py_MIN(count, INT_MAX));
    Py_RETURN_NONE;
}

static PyObject *set_openmp(PyObject *Py_UNUSED(module), PyObject *args) {
    unsigned long long parallel, thread_number;
    if (!PyArg_ParseTuple(args, "KK", &parallel, &thread_number)) return NULL;
    opc_set_openmp((opc_openmp){(void *)(uintptr_t)parallel, (void *)(uintptr_t)thread_number});
    Py_RETURN_NONE;
}

static PyObject *borrow_threads(PyObject *Py_UNUSED(module), PyObject *number) {
    long count = PyLong_AsLong(number);
    if (PyErr_Occurred()) return NULL;
    return PyLong_FromLong(opc_borrow_threads((int)Py_MIN(count, INT_MAX)));
}

static PyObject *describe_pool(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return Py_BuildValue("nn", (Py_ssize_t)opc_pooled_bytes(), (Py_ssize_t)opc_pool_limit());
}

static PyObject *empty_pool(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    opc_empty_pool();
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"allowed_cores", allowed_cores, METH_NOARGS, NULL},
    {"are_apart", (PyCFunction)(void *)are_apart, METH_FASTCALL, NULL},
    {"are_distinct", (PyCFunction)(void *)are_distinct, METH_FASTCALL, NULL},
    {"array_at", array_at, METH_VARARGS, NULL},
    {"bit_generator", bit_generator, METH_VARARGS, NULL},
    {"borrow_threads", borrow_threads, METH_O, NULL},
    {"describe_cpu", describe_cpu, METH_NOARGS, NULL},
    {"describe_layout", describe_layout, METH_O, NULL},
    {"describe_memory", describe_memory, METH_VARARGS, NULL},
    {"describe_pool", describe_pool, METH_NOARGS, NULL},
    {"descriptor", ask_descriptor, METH_O, NULL},
    {"distribution", distribution, METH_VARARGS, NULL},
    {"forget_routes", forget_routes, METH_NOARGS, NULL},
    {"find_in_class", (PyCFunction)(void *)find_in_class, METH_FASTCALL, NULL},
    {"empty_pool", empty_pool, METH_NOARGS, NULL},
    {"entered_queues", entered_queues, METH_NOARGS, NULL},
    {"evaluate", evaluate_formula, METH_VARARGS, NULL},
    {"from_capsule", from_capsule, METH_VARARGS, NULL},
    {"is_foreign", ask_is_foreign, METH_O, NULL},
    {"is_recording", ask_is_recording, METH_NOARGS, NULL},
    {"is_reference", ask_is_reference, METH_VARARGS, NULL},
    {"kind_of_array", kind_of_array, METH_O, NULL},
    {"learn_device_arrays", learn_device_arrays, METH_VARARGS, NULL},
    {"learn_tensors", learn_tensors, METH_VARARGS, NULL},
    {"live_allocations", live_allocations, METH_NOARGS, NULL},
    {"pack", (PyCFunction)(void *)pack, METH_FASTCALL, NULL},
    {"record", record_object, METH_O, NULL},
    {"set_openmp", set_openmp, METH_VARARGS, NULL},
    {"set_reporter", set_reporter, METH_O, NULL},
    {"set_threads", set_threads, METH_O, NULL},
    {"thread_count", thread_count, METH_NOARGS, NULL},
    {"to_capsule", to_capsule, METH_VARARGS, NULL},
    {"user_line", user_line, METH_NOARGS, NULL},
    {"within_quota", within_quota, METH_VARARGS, NULL},
    {0},
};

static PyTypeObject *const types[] = {
    &AllocationType, &BufferType, &ContextType, &DeviceArrayType, &DispatcherType,
    &DriverType, &ExecutableType, &LogType, &ModuleType, &PendingType,
    &QueueType, &ScriptType, &TimestampType,
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "opc.runtime._native", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) {
    import_array();
    if (find_main_thread() < 0) return NULL;
    PyObject *module = PyModule_Create(&definition);
    for (size_t k = 0; module && k < Py_ARRAY_LENGTH(types); k++) {
        if (PyModule_AddType(module, types[k]) < 0) Py_CLEAR(module);
    }
    return module;
}
