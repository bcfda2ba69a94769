/* The runtime table that a compiled program is given, and the one function that launches. */
#include "gpu/gpu.h"
#include "threads.h"

static inline int perform(Runtime *runtime, const Launch *what) {
    if (runtime->on_device) return launch_on_device(runtime, what);
    if (what->step) {
        PyObject *kernels = runtime->executable->external_kernels;
        return take_step(kernels, what->step, runtime->owner, -1, NULL);
    }
    opc_run_chunks(what->kernel, what->args, what->parts, &runtime->table);
    return 0;
}

/* A launch, as the Python callable that an observer wraps its own work around. */
typedef struct {
    PyObject_HEAD
    Runtime *runtime; /* NULL once it has been called, or can no longer be. */
    const Launch *what;
} Pending;

static PyObject *call_pending(PyObject *object, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    Pending *self = (Pending *)object;
    Runtime *runtime = self->runtime;
    PyObject *first = NULL, *last = NULL;
    if (!PyArg_ParseTuple(args, "|O!O!", &TimestampType, &first, &TimestampType, &last)) {
        return NULL;
    }
    if (!runtime) return PyErr_Format(PyExc_RuntimeError, "that launch is over");
    self->runtime = NULL;
    PyThreadState *state = runtime->on_device ? NULL : PyEval_SaveThread();
    long long start = opc_nanoseconds();
    int status = state ? perform(runtime, self->what)
                       : launch_observed(runtime, self->what, first, last);
    long long end = opc_nanoseconds();
    if (state) PyEval_RestoreThread(state);
    if (status) stop_run(runtime, status);
    return PyErr_Occurred() ? NULL : Py_BuildValue("LL", start, end);
}

PyTypeObject PendingType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "opc.runtime._native.Pending",
    .tp_basicsize = sizeof(Pending),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_call = call_pending,
};

static int report(Runtime *runtime, const Launch *what, int step) {
    PyGILState_STATE state = PyGILState_Ensure();
    Pending *pending = PyObject_New(Pending, &PendingType);
    PyObject *answer = NULL;
    if (pending) {
        pending->runtime = runtime, pending->what = what;
        answer = PyObject_CallMethod(runtime->observer, "launch", "iLiO", step,
                                     (long long)what->parts, what->threads, pending);
        pending->runtime = NULL;
    }
    if (!answer) stop_run(runtime, -1);
    Py_XDECREF(answer);
    Py_XDECREF(pending);
    PyGILState_Release(state);
    return runtime->status;
}

static __attribute__((noinline)) int perform_observed(Runtime *runtime, const Launch *what) {
    int step = runtime->table.step++;
    if (!runtime->timings) return report(runtime, what, step);
    Timing *timing = &runtime->timings[step];
    int64_t start = opc_nanoseconds();
    int status = perform(runtime, what);
    if (!timing->count++) timing->start = start;
    timing->nanoseconds += opc_nanoseconds() - start;
    return status;
}

/* Every launch comes through here, so that tools see them all. With none, it costs one branch. */
static inline int launch(opc_runtime *table, const Launch *what) {
    Runtime *runtime = (Runtime *)table;
    if (runtime->released) poll_run(table);
    /* A CPU's plan takes no status from a launch, so after an error the rest are skipped here. */
    if (runtime->status) return runtime->status;
    int status = runtime->is_observed ? perform_observed(runtime, what) : perform(runtime, what);
    return status ? stop_run(runtime, status) : 0;
}

void launch_chunks(opc_runtime *table, opc_kernel *kernel, const void *args, int64_t count) {
    launch(table, &(Launch){.kernel = kernel, .args = args, .parts = count});
}

int launch_grid(opc_runtime *table, int entry, const void *args, size_t bytes, int64_t blocks,
                int threads) {
    return launch(table, &(Launch){NULL, args, blocks, entry, threads, bytes, NULL});
}

int call_out(opc_runtime *table, const opc_step *step) {
    return launch(table, &(Launch){.parts = step->count > 0, .step = step});
}
