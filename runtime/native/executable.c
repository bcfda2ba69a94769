/* A loaded program. Its `opc_plan` checks a call and sizes the results, and `opc_run` launches. */
#include "executable.h"

#include <dlfcn.h>
#include <structmember.h>

#include "buffers.h"
#include "machine.h"
#include "threads.h"

enum { TINY_BYTES = 32 << 10 }; /* Below this, letting go of the GIL costs more than the kernels. */

/* Returns 0, the number of the check that failed, or -1 with an exception set. */
static int plan(Executable *self, PyObject *const *inputs, Frame *frame) {
    Py_ssize_t count = PyBytes_GET_SIZE(self->inputs),
               constants = PyTuple_GET_SIZE(self->constants);
    Py_ssize_t arrays = count + constants + PyTuple_GET_SIZE(self->outputs);
    bytes_init(&frame->memory);
    frame->bytes = frame->page_use = 0;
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
            size_t bytes = PyArray_NBYTES((PyArrayObject *)inputs[k]);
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

static inline Runtime new_runtime(Executable *self, Frame *frame, PyObject *outputs) {
    return (Runtime){{.launch = launch_chunks, .launch_grid = launch_grid, .call_out = call_out,
                      .poll = poll_run, .fetch = fetch_from_device, .reserve = reserve_slot,
                      .place = place_result, .call_native = call_native,
                      .features = opc_cpu_features()},
                     self, frame, outputs, .caller = pthread_self()};
}

/* Takes the GIL back after a run. Gives 0, a vendor's status, or -1 with an exception set. */
static inline int conclude(Runtime *runtime, int status) {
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
    Frame frame;
    PyObject *arrays = NULL;
    if (plan(self, inputs, &frame) == 0) arrays = place_outputs(self, inputs, outs, &frame);
    if (arrays) {
        bool is_shared = observer || self->external_kernels;
        int status = is_shared ? run_shared(self, &frame, inputs, arrays, observer)
                               : run(self, &frame, arrays);
        if (status < 0) {
            keep_updates(self, arrays, inputs);
            Py_CLEAR(arrays);
        }
    }
    bool has_updates = self->results < PyTuple_GET_SIZE(self->outputs);
    if (arrays && (outs || has_updates) && copy_back(self, arrays, inputs, outs) < 0) {
        Py_CLEAR(arrays);
    }
    if (arrays && has_updates) Py_SETREF(arrays, PyTuple_GetSlice(arrays, 0, self->results));
    bytes_free(&frame.memory);
    return arrays;
}

static __attribute__((noinline)) PyObject *call_attached(Executable *self, PyObject *const *inputs,
                                                         PyObject *const *outs) {
    if (!reporter) return call(self, inputs, outs, Py_None);
    PyObject *function = Py_NewRef(reporter);
    PyObject *arrays = PyObject_CallFunction(function, "ONN", self,
                                             as_tuple(inputs, PyBytes_GET_SIZE(self->inputs)),
                                             as_tuple(outs, outs ? self->results : 0));
    Py_DECREF(function);
    if (arrays == Py_None) Py_CLEAR(arrays);
    /* The caller changes the tuple, and a hook may have kept this one. */
    if (arrays) Py_SETREF(arrays, as_tuple(&PyTuple_GET_ITEM(arrays, 0), self->results));
    return arrays;
}

PyObject *executable_call(PyObject *executable, PyObject *const *inputs, PyObject *const *outs) {
    Executable *self = (Executable *)executable;
    return is_attached ? call_attached(self, inputs, outs) : call(self, inputs, outs, NULL);
}

static PyObject *const *items_if_any(PyObject *tuple) {
    return PyTuple_GET_SIZE(tuple) ? &PyTuple_GET_ITEM(tuple, 0) : NULL;
}

static PyObject *none_if_refused(PyObject *arrays) {
    return arrays || PyErr_Occurred() ? arrays : Py_NewRef(Py_None);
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
    int status = plan(self, &PyTuple_GET_ITEM(inputs, 0), &frame);
    PyObject *answer = NULL;
    if (status >= 0) {
        PyObject *sizes = PyArray_IntTupleFromIntp(status ? 0 : self->total_rank, frame.shapes);
        answer = Py_BuildValue("iNL", status, sizes, status ? 0 : (long long)frame.workspace);
    }
    bytes_free(&frame.memory);
    return answer;
}

/* The next two serve a GPU, and take a descriptor in place of each device array. */

static PyObject *can_write_method(PyObject *object, PyObject *args) {
    Executable *self = (Executable *)object;
    PyObject *given, *wanted;
    if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &given, &PyTuple_Type, &wanted)) return NULL;
    PyObject **inputs = &PyTuple_GET_ITEM(given, 0);
    PyObject *const *outs = items_if_any(wanted);
    PyObject *answers = PyTuple_New(PyTuple_GET_SIZE(self->outputs));
    for (Py_ssize_t k = 0; answers && k < PyTuple_GET_SIZE(answers); k++) {
        PyTuple_SET_ITEM(answers, k, PyBool_FromLong(is_written_in_place(self, k, inputs, outs)));
    }
    return answers;
}

static PyObject *launch_method(PyObject *object, PyObject *args) {
    Executable *self = (Executable *)object;
    PyObject *inputs, *others, *observer;
    unsigned long long workspace, fault;
    Queue queue = {0};
    int must_check = false;
    if (!PyArg_ParseTuple(args, "O!O!KKO&O|Op", &PyTuple_Type, &inputs, &PyTuple_Type, &others,
                          &workspace, &fault, queue_from_tuple, &queue, &observer,
                          &queue.external_kernels, &must_check)) {
        return NULL;
    }
    Frame frame;
    int status = plan(self, &PyTuple_GET_ITEM(inputs, 0), &frame);
    if (status > 0) PyErr_SetString(PyExc_ValueError, "a check failed");
    if (status == 0) {
        for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(others); k++) {
            frame.arrays[PyTuple_GET_SIZE(inputs) + k] = view(PyTuple_GET_ITEM(others, k));
        }
        Runtime runtime = new_runtime(self, &frame, NULL);
        runtime.queue = &queue;
        runtime.is_observed = (runtime.observer = observer == Py_None ? NULL : observer);
        runtime.table.device_fault = (int *)(uintptr_t)fault;
        runtime.released = PyEval_SaveThread();
        status = self->run(&runtime.table, frame.arrays, (char *)(uintptr_t)workspace);
        if (must_check && queue.has_launched) fetch_from_device(&runtime.table, NULL, NULL, 0);
        status = conclude(&runtime, status);
    }
    bytes_free(&frame.memory);
    return PyErr_Occurred() ? NULL : PyLong_FromLong(status);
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
    Py_TYPE(object)->tp_free(object);
}

static PyObject *load(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    PyObject *path, *inputs, *constants, *outputs, *kernels, *workspace, *about, *callees = NULL;
    if (!PyArg_ParseTuple(args, "O&SO!O!O!UO|O!", PyUnicode_FSConverter, &path, &inputs,
                          &PyTuple_Type, &constants, &PyTuple_Type, &outputs, &PyTuple_Type,
                          &kernels, &workspace, &about, &PyTuple_Type, &callees)) {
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
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(outputs); k++) {
        self->total_rank += int_field(self, k, RANK);
        self->results += int_field(self, k, ARGUMENT) < 0;
    }
    return (PyObject *)self;
}

static PyMethodDef methods[] = {
    {"can_write", can_write_method, METH_VARARGS, NULL},
    {"launch", launch_method, METH_VARARGS, NULL},
    {"plan", plan_method, METH_O, NULL},
    {"run", run_method, METH_VARARGS, NULL},
    {0},
};

PyTypeObject ExecutableType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "opc.runtime._native.Executable",
    .tp_basicsize = sizeof(Executable),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = load,
    .tp_dealloc = destroy,
    .tp_call = call_method,
    .tp_methods = methods,
    .tp_members = (PyMemberDef[]){{"about", T_OBJECT, offsetof(Executable, about), READONLY}, {0}},
};
