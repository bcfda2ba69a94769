/* A call of a program on a GPU. With device arrays and no tool attached, it runs no Python.
 *
 * The executable is a `GpuExecutable`, from `gpu/executable.py`. Its methods do the rest: loading,
 * moving the host's arrays, and telling tools. */
#include "gpu.h"

enum { MOST_PARAMETER_BYTES = 4096 };

struct DeviceRun {
    opc_launcher launcher;
    Queue *queue;
    Module *module;
    Bytes buffers[2];    /* Owned references to all that it may touch, by `Access`. */
    Buffer *shared_word; /* The queue's fault word, if its kernels report there. */
    Buffer *spilled;     /* The last parameters that were too many for a launch. */
};

static int hold(DeviceRun *run, Buffer *buffer, Access access) {
    PyObject **slot = bytes_extend(&run->buffers[access], sizeof *slot);
    if (!slot) return -1;
    *slot = Py_NewRef(buffer);
    return 0;
}

/* The same for a buffer that was just made, or NULL. The run is then its only owner. */
static Buffer *hold_new(DeviceRun *run, Buffer *buffer) {
    int status = buffer ? hold(run, buffer, WRITE) : -1;
    Py_XDECREF(buffer);
    return status < 0 ? NULL : buffer;
}

int hold_output(DeviceRun *run, PyObject *array) { return hold(run, buffer_of(array), WRITE); }

/* Gives up a written buffer, which no other stream may have before the launches so far. */
static void let_go(DeviceRun *run, Buffer *buffer) {
    Bytes *list = &run->buffers[WRITE];
    PyObject **last = objects(list) + count_objects(list) - 1, **slot = last;
    while (*slot != (PyObject *)buffer) slot--;
    *slot = *last;
    list->size -= sizeof *slot;
    run->queue->issued++;
    note_use(run->queue, uses_of(buffer), WRITE);
    Py_DECREF(buffer);
}

#define FOR_EACH_BUFFER(run, buffer, access)                                    \
    for (Access access = READ; access <= WRITE; access++)                       \
        for (Buffer **buffer = (Buffer **)objects(&(run)->buffers[access]),     \
                    **end_ = buffer + count_objects(&(run)->buffers[access]);   \
             buffer < end_; buffer++)

/* Every launch lies between these two. Other work can wait only for what has been noted. */

static int order_run(DeviceRun *run) {
    FOR_EACH_BUFFER(run, buffer, access) {
        if (order_use(run->queue, uses_of(*buffer), access) < 0) return -1;
    }
    return order_use(run->queue, &run->module->handles->uses, READ);
}

static int note_run(DeviceRun *run) {
    Queue *queue = run->queue;
    int status = run->shared_word ? add_fault_word(&queue->unchecked, run->shared_word) : 0;
    queue->issued++;
    FOR_EACH_BUFFER(run, buffer, access) note_use(queue, uses_of(*buffer), access);
    note_use(queue, &run->module->handles->uses, READ);
    return status;
}

static Buffer *upload(DeviceRun *run, const void *data, size_t bytes, PyObject *name) {
    Buffer *buffer = hold_new(run, take_memory(run->queue, bytes, name));
    if (!buffer) return NULL;
    Place to = {buffer, buffer->block->address}, from = {NULL, (char *)data};
    return queue_copy(run->queue, to, from, bytes, NULL, NULL) < 0 ? NULL : buffer;
}

/* What a host plan asks for as it runs. It has let go of the GIL. */

static char *spill(Runtime *runtime, const Launch *what) {
    DeviceRun *run = runtime->on_device;
    PyGILState_STATE state = PyGILState_Ensure();
    if (run->spilled) let_go(run, run->spilled);
    run->spilled = upload(run, what->args, what->bytes, runtime->executable->workspace);
    PyGILState_Release(state);
    return run->spilled ? run->spilled->block->address : NULL;
}

static PyObject *list_buffers(DeviceRun *run) {
    PyObject *list = PyList_New(0);
    FOR_EACH_BUFFER(run, buffer, access) {
        if (list && PyList_Append(list, (PyObject *)*buffer) < 0) Py_CLEAR(list);
    }
    return list;
}

/* The kernel may use its arrays through opc, on any stream, so the records must be right. */
static int call_external(DeviceRun *run, PyObject *kernels, const opc_step *step) {
    Queue *queue = run->queue;
    if (note_run(run) < 0) return -1;
    /* So that a CPU's kernel serves on a simulator too. */
    bool must_wait = queue->context->driver->is_simulated && is_in_c(kernels, step);
    PyObject *owner = must_wait && finish_queue(queue) < 0 ? NULL : list_buffers(run);
    if (!owner) return -1;
    int status = WITHOUT_GIL(take_step(kernels, step, owner, queue->context->index, queue->stream));
    Py_DECREF(owner);
    return status < 0 ? -1 : order_run(run);
}

int launch_on_device(Runtime *runtime, const Launch *what) {
    DeviceRun *run = runtime->on_device;
    if (!what->parts) return 0;
    if (what->step) {
        PyGILState_STATE state = PyGILState_Ensure();
        int status = call_external(run, runtime->executable->external_kernels, what->step);
        PyGILState_Release(state);
        run->launcher.has_launched = true;
        return status;
    }
    char *copy = NULL;
    if (what->bytes > MOST_PARAMETER_BYTES && !(copy = spill(runtime, what))) return -1;
    const void *parameter = copy ? &copy : what->args;
    return opc_launch(&run->launcher, what->entry, parameter, what->parts, what->threads);
}

int fetch_from_device(opc_runtime *table, void *to, const char *from, size_t bytes) {
    Runtime *runtime = (Runtime *)table;
    int fault = poll_run(table);
    if (fault) return fault;
    opc_launcher *launcher = &runtime->on_device->launcher;
    opc_status status = opc_fetch(launcher, &fault, table->device_fault, to, from, bytes);
    if (status) stop_run(runtime, status);
    else table->fault = fault;
    return table->fault;
}

/* These have the GIL. */

char *reserve_on_device(Runtime *runtime, PyObject **owner, size_t bytes, size_t kept) {
    DeviceRun *run = runtime->on_device;
    Buffer *old = (Buffer *)*owner;
    Buffer *new = hold_new(run, take_memory(run->queue, bytes, runtime->executable->workspace));
    if (!new) return NULL;
    Place to = {new, new->block->address};
    if (old) {
        Place from = {old, old->block->address};
        if (queue_copy(run->queue, to, from, kept, NULL, NULL) < 0) return NULL;
        let_go(run, old);
    }
    Py_XSETREF(*owner, Py_NewRef(new));
    return to.address;
}

int launch_observed(Runtime *runtime, const Launch *what, PyObject *first, PyObject *last) {
    DeviceRun *run = runtime->on_device;
    if (order_run(run) < 0 || stamp((Timestamp *)first, run->queue) < 0) return -1;
    int status = WITHOUT_GIL(launch_on_device(runtime, what));
    if (status > 0) status = raise_status(run->queue->context->driver, status);
    if (status == 0) status = stamp((Timestamp *)last, run->queue);
    return note_run(run) < 0 ? -1 : status;
}

/* The call itself. */

static bool is_array_input(Executable *self, Py_ssize_t k) {
    return PyBytes_AS_STRING(self->inputs)[k] == 'a';
}

static bool is_updated(Executable *self, Py_ssize_t input) {
    for (Py_ssize_t k = self->results; k < PyTuple_GET_SIZE(self->outputs); k++) {
        if (int_field(self, k, ARGUMENT) == input) return true;
    }
    return false;
}

/* The context of the call's device arrays, if they have one, and the host has nothing to send but
 * scalars that are only read. */
static Context *find_context(Executable *self, PyObject *const *inputs, PyObject *const *outs,
                             bool may_send) {
    Context *context = NULL;
    Py_ssize_t count = PyBytes_GET_SIZE(self->inputs);
    for (Py_ssize_t k = 0; k < count + (outs ? self->results : 0); k++) {
        if (k < count && !is_array_input(self, k)) continue;
        PyObject *array = k < count ? inputs[k] : outs[k - count];
        if (is_on_device(array)) {
            if (context && context != buffer_of(array)->context) return NULL;
            context = buffer_of(array)->context;
        } else if (!may_send || k >= count || PyArray_NDIM((PyArrayObject *)array) ||
                   is_updated(self, k)) {
            return NULL;
        }
    }
    return context;
}

/* A driver reads pinned memory late, and the scalar might be in some. */
static Buffer *send_scalar(DeviceRun *run, PyArrayObject *scalar, PyObject *name) {
    PyObject *copy = PyBytes_FromStringAndSize(PyArray_BYTES(scalar), PyArray_ITEMSIZE(scalar));
    if (!copy) return NULL;
    Buffer *buffer = upload(run, PyBytes_AS_STRING(copy), PyBytes_GET_SIZE(copy), name);
    Py_DECREF(copy);
    return buffer;
}

static int hold_inputs(DeviceRun *run, Executable *self, PyObject *const *inputs,
                       PyObject *constants, Frame *frame) {
    static PyObject *name;
    if (!name && !(name = PyUnicode_InternFromString("argument"))) return -1;
    Py_ssize_t count = PyBytes_GET_SIZE(self->inputs);
    for (Py_ssize_t k = 0; k < count; k++) {
        if (!is_array_input(self, k)) continue;
        if (is_on_device(inputs[k])) {
            if (hold(run, buffer_of(inputs[k]), READ) < 0) return -1;
            continue;
        }
        Buffer *sent = send_scalar(run, (PyArrayObject *)inputs[k], name);
        if (!sent) return -1;
        frame->arrays[k].data = sent->block->address;
    }
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(constants); k++) {
        if (hold(run, buffer_of(PyTuple_GET_ITEM(constants, k)), READ) < 0) return -1;
        frame->arrays[count + k] = view(PyTuple_GET_ITEM(constants, k));
    }
    return 0;
}

/* A call that looks at its word before it returns must find only its own fault there. */
static int choose_fault_word(DeviceRun *run, Runtime *runtime, Checking checking) {
    if (checking == NEVER_FAULTS) return 0;
    Buffer *word = checking == CHECKS_LATER ? run->shared_word = shared_fault_word(run->queue)
                                            : hold_new(run, new_fault_word(run->queue));
    if (word) runtime->table.device_fault = (int *)word->block->address;
    return word ? 0 : -1;
}

static int tell_start(Runtime *runtime, PyObject *const *inputs, PyObject *constants,
                      Buffer *workspace) {
    Executable *self = runtime->executable;
    PyObject *answer = PyObject_CallMethod(
        (PyObject *)self, "_start", "OONONO", runtime->observer, runtime->on_device->queue,
        as_tuple(inputs, PyBytes_GET_SIZE(self->inputs)), constants,
        PySequence_List(runtime->outputs), workspace ? (PyObject *)workspace : Py_None);
    Py_XDECREF(answer);
    return answer ? 0 : -1;
}

static int execute(Runtime *runtime, PyObject *const *inputs, PyObject *constants,
                   Checking checking) {
    DeviceRun *run = runtime->on_device;
    Executable *self = runtime->executable;
    Frame *frame = runtime->frame;
    if (hold_inputs(run, self, inputs, constants, frame) < 0) return -1;
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(runtime->outputs); k++) {
        if (hold_output(run, PyTuple_GET_ITEM(runtime->outputs, k)) < 0) return -1;
    }
    Buffer *workspace = NULL;
    if (frame->workspace) {
        workspace = hold_new(run, take_memory(run->queue, frame->workspace, self->workspace));
        if (!workspace) return -1;
    }
    if (choose_fault_word(run, runtime, checking) < 0) return -1;
    int status = order_run(run);
    if (status == 0 && runtime->observer) {
        status = tell_start(runtime, inputs, constants, workspace);
    }
    if (status == 0) {
        runtime->released = PyEval_SaveThread();
        char *memory = workspace ? workspace->block->address : NULL;
        status = self->run(&runtime->table, frame->arrays, memory);
        if (checking == CHECKS_NOW && run->launcher.has_launched) {
            fetch_from_device(&runtime->table, NULL, NULL, 0);
        }
        status = conclude(runtime, status);
        if (status > 0) status = raise_status(run->queue->context->driver, status);
    }
    return note_run(run) < 0 ? -1 : status;
}

/* The `Module` and the tuple of constants that the program has on a device. */
static PyObject *find_loaded(Executable *self, Context *context) {
    PyObject *loaded = PyDict_GetItemWithError(self->loaded, (PyObject *)context);
    if (loaded || PyErr_Occurred()) return Py_XNewRef(loaded);
    return PyObject_CallMethod((PyObject *)self, "_load", "O", context);
}

static PyObject *call_planned(Executable *self, Queue *queue, PyObject *const *inputs,
                              PyObject *const *outs, Frame *frame, PyObject *observer,
                              Checking checking) {
    PyObject *loaded = refuse_capture(queue) < 0 ? NULL : find_loaded(self, queue->context);
    if (!loaded) return NULL;
    frame->queue = queue;
    PyObject *arrays = place_outputs(self, inputs, outs, frame);
    if (!arrays) return Py_DECREF(loaded), NULL;

    DeviceRun run;
    run.queue = queue;
    run.module = (Module *)PyTuple_GET_ITEM(loaded, 0);
    run.launcher = (opc_launcher){&queue->context->driver->calls, &run.module->handles->code,
                                  queue->stream, false};
    run.shared_word = run.spilled = NULL;
    bytes_init(&run.buffers[READ]), bytes_init(&run.buffers[WRITE]);
    Runtime runtime = new_runtime(self, frame, arrays);
    runtime.on_device = &run;
    runtime.is_observed = (runtime.observer = observer);
    int status = execute(&runtime, inputs, PyTuple_GET_ITEM(loaded, 1), checking);
    FOR_EACH_BUFFER(&run, buffer, access) Py_DECREF(*buffer);
    bytes_free(&run.buffers[READ]), bytes_free(&run.buffers[WRITE]);
    Py_DECREF(loaded);
    return deliver_outputs(self, arrays, inputs, outs, status);
}

static PyObject *call_in(Executable *self, Context *context, PyObject *const *inputs,
                         PyObject *const *outs, PyObject *observer, Checking checking) {
    Frame frame;
    PyObject *arrays = NULL;
    bool is_taken = plan_call(self, inputs, &frame) == 0;
    Queue *queue = is_taken ? (Queue *)Py_XNewRef(current_queue(context)) : NULL;
    opc_context before;
    if (queue && enter_device(context, &before) == 0) {
        arrays = call_planned(self, queue, inputs, outs, &frame, observer, checking);
        if (leave_device(context, before) < 0) Py_CLEAR(arrays);
    }
    Py_XDECREF(queue);
    bytes_free(&frame.memory);
    return arrays;
}

PyObject *call_on_gpu(Executable *self, PyObject *const *inputs, PyObject *const *outs,
                      PyObject *observer) {
    Context *context = find_context(self, inputs, outs, !observer);
    if (context) return call_in(self, context, inputs, outs, observer, self->checking);
    return results_of(PyObject_CallMethod(
        (PyObject *)self, "_stage", "NNO", as_tuple(inputs, PyBytes_GET_SIZE(self->inputs)),
        as_tuple(outs, outs ? self->results : 0), observer ? observer : Py_None));
}

PyObject *run_staged_method(PyObject *object, PyObject *args) {
    Executable *self = (Executable *)object;
    Context *context;
    PyObject *given, *wanted, *observer;
    int must_check;
    if (!PyArg_ParseTuple(args, "O!O!O!Op", &ContextType, &context, &PyTuple_Type, &given,
                          &PyTuple_Type, &wanted, &observer, &must_check)) {
        return NULL;
    }
    PyObject *const *inputs = items_if_any(given), *const *outs = items_if_any(wanted);
    bool has_arrays = outs || memchr(PyBytes_AS_STRING(self->inputs), 'a', Py_SIZE(self->inputs));
    if (has_arrays && find_context(self, inputs, outs, false) != context) {
        raise_device_error("the arrays of a call are not all on %S; move them to one device with "
                           "opc.to_device", context->device);
        return NULL;
    }
    Checking checking = must_check && self->checking == CHECKS_LATER ? CHECKS_NOW : self->checking;
    return none_if_refused(
        call_in(self, context, inputs, outs, observer == Py_None ? NULL : observer, checking));
}
