/* A loaded program. Its `opc_plan` checks a call and sizes the results, and `opc_run` launches. */
#include "executable.h"

#include <dlfcn.h>
#include <structmember.h>

#include "buffers.h"
#include "threads.h"

enum { TINY_BYTES = 32 << 10 }; /* Below this, letting go of the GIL costs more than the kernels. */

int plan_call(Executable *self, PyObject *const *inputs, Frame *frame) {
    Py_ssize_t count = PyBytes_GET_SIZE(self->inputs),
               constants = PyTuple_GET_SIZE(self->constants);
    Py_ssize_t arrays = count + constants + PyTuple_GET_SIZE(self->outputs);
    bytes_init(&frame->memory);
    frame->bytes = frame->page_use = 0;
    frame->queue = NULL;
    frame->arrays =
        bytes_extend(&frame->memory, arrays * sizeof(opc_array) + count * sizeof(Number) +
                                         self->total_rank * sizeof(npy_intp));
    if (!frame->arrays) return -1;
    frame->numbers = (Number *)(frame->arrays + arrays);
    frame->shapes = (npy_intp *)(frame->numbers + count);

    for (Py_ssize_t k = 0; k < count; k++) {
        char kind = PyBytes_AS_STRING(self->inputs)[k];
        if (kind == 'a') {
            frame->arrays[k] = view(inputs[k]);
            size_t bytes = PyArray_NBYTES(descriptor_of(inputs[k]));
            if (bytes >= POOLED_BYTES) frame->page_use = (uintptr_t)frame->arrays[k].data;
            frame->bytes += bytes;
            continue;
        }
        if (kind == 'f') frame->numbers[k].real = PyFloat_AsDouble(inputs[k]);
        else if (kind == 'c') frame->numbers[k].pair = PyComplex_AsCComplex(inputs[k]);
        else frame->numbers[k].integer = PyLong_AsLongLong(inputs[k]);
        if (PyErr_Occurred()) return -1;
        frame->arrays[k] = (opc_array){(char *)&frame->numbers[k], NULL, NULL};
    }
    for (Py_ssize_t k = 0; k < constants; k++) {
        frame->arrays[count + k] = view(PyTuple_GET_ITEM(self->constants, k));
    }
    return self->plan(frame->arrays, frame->shapes, &frame->workspace);
}

int raise_from_python(const char *function, PyObject *first, PyObject *second) {
    PyObject *module = PyImport_ImportModule("opc.runtime.compiled.failures");
    PyObject *callable = module ? PyObject_GetAttrString(module, function) : NULL;
    if (callable) Py_XDECREF(PyObject_CallFunctionObjArgs(callable, first, second, NULL));
    Py_XDECREF(callable);
    Py_XDECREF(module);
    return -1;
}

int conclude(Runtime *runtime, int status) {
    if (runtime->released) PyEval_RestoreThread(runtime->released);
    if (runtime->slots) free_slots(runtime);
    if (runtime->status) return runtime->status;
    if (status || !runtime->table.fault) return status;
    PyObject *fault = PyLong_FromLong(runtime->table.fault);
    if (fault) raise_from_python("raise_fault", runtime->executable->about, fault);
    Py_XDECREF(fault);
    return -1;
}

static inline int execute(Runtime *runtime, char *workspace) {
    Frame *frame = runtime->frame;
    if (frame->bytes + frame->workspace >= TINY_BYTES || runtime->observer) {
        runtime->released = PyEval_SaveThread();
    }
    int status = runtime->executable->run(&runtime->table, frame->arrays, workspace);
    if (!(status = conclude(runtime, status))) return 0;
    if (!PyErr_Occurred()) {
        PyErr_Format(PyExc_SystemError, "a program failed with status %d", status);
    }
    return -1;
}

static int run(Executable *self, Frame *frame, PyObject *outputs) {
    opc_buffer *workspace = NULL;
    if (frame->workspace) {
        if (!(workspace = take_buffer(frame->workspace, 0))) return -1;
        count_bytes(HOST, frame->workspace);
    }
    Runtime runtime = new_runtime(self, frame, outputs);
    int status = execute(&runtime, workspace ? workspace->data : NULL);
    if (workspace) {
        count_bytes(HOST, -frame->workspace);
        opc_buffer_give_back(workspace);
    }
    return status;
}

static int by_start(const void *a, const void *b) {
    const Timing *x = a, *y = b;
    return x->start == y->start ? x->step - y->step : x->start < y->start ? -1 : 1;
}

static int run_recorded(Runtime *runtime, PyObject *const *inputs, char *workspace) {
    Bytes memory;
    bytes_init(&memory);
    PyObject *kernels = runtime->executable->kernels;
    Py_ssize_t count = PyTuple_GET_SIZE(kernels);
    Timing *timings = runtime->timings = bytes_extend(&memory, count * sizeof *timings);
    if (!timings) return -1;
    for (int k = 0; k < count; k++) timings[k] = (Timing){.step = k};
    int status = execute(runtime, workspace);
    qsort(timings, count, sizeof *timings, by_start);
    for (const Timing *each = timings; each < timings + count; each++) {
        if (!each->count) continue;
        PyObject *kernel = PyTuple_GET_ITEM(kernels, each->step);
        uint64_t moved = evaluate(PyTuple_GET_ITEM(kernel, 1), inputs);
        record(&(Record){KERNEL, HOST, PyTuple_GET_ITEM(kernel, 0), each->start,
                         {each->start + each->nanoseconds}, moved * each->count,
                         PyThread_get_thread_ident(), .count = each->count});
    }
    bytes_free(&memory);
    return status;
}

static int run_reported(Runtime *runtime, PyObject *const *inputs, Allocation *workspace) {
    char *data = workspace ? workspace->buffer->data : NULL;
    PyArray_Descr *byte = PyArray_DescrFromType(NPY_UINT8);
    Py_XINCREF(workspace);
    npy_intp bytes = runtime->frame->workspace;
    PyObject *memory = array_in(workspace, data, byte, 1, &bytes, NULL);
    Py_DECREF(byte);
    PyObject *answer = PyObject_CallMethod(runtime->observer, "start", "NN",
                                           PySequence_List(runtime->outputs), memory);
    if (!answer) return -1;
    bool needs_launches = answer == Py_True;
    Py_DECREF(answer);
    return needs_launches ? execute(runtime, data) : run_recorded(runtime, inputs, data);
}

/* For a call whose memory Python may keep: a hook, or the traceback of an external kernel. */
static __attribute__((noinline)) int run_shared(Executable *self, Frame *frame,
                                                PyObject *const *inputs, PyObject *outputs,
                                                PyObject *observer) {
    Allocation *workspace = NULL;
    if (frame->workspace && !(workspace = allocate_pooled(frame->workspace, 0, self->workspace))) {
        return -1;
    }
    char *data = workspace ? workspace->buffer->data : NULL;
    Runtime runtime = new_runtime(self, frame, outputs);
    runtime.is_observed = observer;
    runtime.observer = observer == Py_None ? NULL : observer;
    if (self->external_kernels) {
        runtime.owner = Py_BuildValue(
            "[ONNO]", self, as_tuple(inputs, PyBytes_GET_SIZE(self->inputs)),
            PySequence_List(outputs), workspace ? (PyObject *)workspace : Py_None);
    }
    int status = self->external_kernels && !runtime.owner ? -1
                 : runtime.observer ? run_reported(&runtime, inputs, workspace)
                 : observer         ? run_recorded(&runtime, inputs, data)
                                    : execute(&runtime, data);
    Py_XDECREF(runtime.owner);
    Py_XDECREF(workspace);
    return status;
}

/* `observer` is NULL if nothing is attached, and None if only profiles are. */
static PyObject *call(Executable *self, PyObject *const *inputs, PyObject *const *outs,
                      PyObject *observer) {
    if (self->loaded) return call_on_gpu(self, inputs, outs, observer);
    Frame frame;
    PyObject *arrays = NULL;
    if (plan_call(self, inputs, &frame) == 0) arrays = place_outputs(self, inputs, outs, &frame);
    if (arrays) {
        bool is_shared = observer || self->external_kernels;
        int status = is_shared ? run_shared(self, &frame, inputs, arrays, observer)
                               : run(self, &frame, arrays);
        arrays = deliver_outputs(self, arrays, inputs, outs, status);
    }
    bytes_free(&frame.memory);
    return arrays;
}

/* The CPU can time its own kernels for a profile. Python times a GPU's. */
static __attribute__((noinline)) PyObject *call_attached(Executable *self, PyObject *const *inputs,
                                                         PyObject *const *outs) {
    if (!reporter && !self->loaded) return call(self, inputs, outs, Py_None);
    PyObject *function = reporter ? Py_NewRef(reporter)
                                  : PyObject_GetAttrString((PyObject *)Py_TYPE(self), "_observe");
    if (!function) return NULL;
    PyObject *arrays = PyObject_CallFunction(function, "ONN", self,
                                             as_tuple(inputs, PyBytes_GET_SIZE(self->inputs)),
                                             as_tuple(outs, outs ? self->results : 0));
    Py_DECREF(function);
    return results_of(arrays);
}

PyObject *executable_call(PyObject *executable, PyObject *const *inputs, PyObject *const *outs) {
    Executable *self = (Executable *)executable;
    return is_attached ? call_attached(self, inputs, outs) : call(self, inputs, outs, NULL);
}

static PyObject *call_method(PyObject *self, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    PyObject *inputs, *outs;
    if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &inputs, &PyTuple_Type, &outs)) return NULL;
    return none_if_refused(executable_call(self, items_if_any(inputs), items_if_any(outs)));
}

static PyObject *run_method(PyObject *self, PyObject *args) {
    PyObject *inputs, *outs, *observer;
    if (!PyArg_ParseTuple(args, "O!O!O", &PyTuple_Type, &inputs, &PyTuple_Type, &outs, &observer)) {
        return NULL;
    }
    if (observer == Py_None) observer = NULL;
    return none_if_refused(
        call((Executable *)self, items_if_any(inputs), items_if_any(outs), observer));
}

static PyObject *plan_method(PyObject *object, PyObject *inputs) {
    Executable *self = (Executable *)object;
    if (!PyTuple_Check(inputs) || PyTuple_GET_SIZE(inputs) != PyBytes_GET_SIZE(self->inputs)) {
        return PyErr_Format(PyExc_TypeError, "plan takes a tuple with each input");
    }
    Frame frame;
    int status = plan_call(self, &PyTuple_GET_ITEM(inputs, 0), &frame);
    PyObject *answer = NULL;
    if (status >= 0) {
        PyObject *sizes = PyArray_IntTupleFromIntp(status ? 0 : self->total_rank, frame.shapes);
        answer = Py_BuildValue("iNL", status, sizes, status ? 0 : (long long)frame.workspace);
    }
    bytes_free(&frame.memory);
    return answer;
}

static void destroy(PyObject *object) {
    Executable *self = (Executable *)object;
    if (self->library) dlclose(self->library);
    Py_XDECREF(self->inputs);
    Py_XDECREF(self->constants);
    Py_XDECREF(self->outputs);
    Py_XDECREF(self->external_kernels);
    Py_XDECREF(self->kernels);
    Py_XDECREF(self->workspace);
    Py_XDECREF(self->about);
    Py_XDECREF(self->loaded);
    Py_TYPE(object)->tp_free(object);
}

static PyObject *load(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    PyObject *path, *inputs, *constants, *outputs, *kernels, *workspace, *about, *callees = NULL;
    PyObject *loaded = NULL;
    int checking = NEVER_FAULTS;
    if (!PyArg_ParseTuple(args, "O&SO!O!O!UO|O!O!i", PyUnicode_FSConverter, &path, &inputs,
                          &PyTuple_Type, &constants, &PyTuple_Type, &outputs, &PyTuple_Type,
                          &kernels, &workspace, &about, &PyTuple_Type, &callees, &PyDict_Type,
                          &loaded, &checking)) {
        return NULL;
    }
    Executable *self = (Executable *)type->tp_alloc(type, 0);
    if (self) self->library = dlopen(PyBytes_AS_STRING(path), RTLD_NOW | RTLD_LOCAL);
    Py_DECREF(path);
    if (!self) return NULL;
    if (!self->library || !(self->plan = (opc_plan_fn *)dlsym(self->library, "opc_plan")) ||
        !(self->run = (opc_run_fn *)dlsym(self->library, "opc_run"))) {
        PyErr_SetString(PyExc_OSError, dlerror());
        Py_DECREF(self);
        return NULL;
    }
    self->inputs = Py_NewRef(inputs);
    self->constants = Py_NewRef(constants);
    self->outputs = Py_NewRef(outputs);
    if (callees && PyTuple_GET_SIZE(callees)) self->external_kernels = Py_NewRef(callees);
    self->kernels = Py_NewRef(kernels);
    self->workspace = Py_NewRef(workspace);
    self->about = Py_NewRef(about);
    self->loaded = Py_XNewRef(loaded);
    self->checking = checking;
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(outputs); k++) {
        self->total_rank += int_field(self, k, RANK);
        self->results += int_field(self, k, ARGUMENT) < 0;
    }
    return (PyObject *)self;
}

static PyMethodDef methods[] = {
    {"plan", plan_method, METH_O, NULL},
    {"run", run_method, METH_VARARGS, NULL},
    {"run_staged", run_staged_method, METH_VARARGS, NULL},
    {0},
};

PyTypeObject ExecutableType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "opc.runtime._native.Executable",
    .tp_basicsize = sizeof(Executable),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = load,
    .tp_dealloc = destroy,
    .tp_call = call_method,
    .tp_methods = methods,
    .tp_members = (PyMemberDef[]){{"about", T_OBJECT, offsetof(Executable, about), READONLY}, {0}},
};
