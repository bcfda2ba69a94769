/* Ends a run early: at Ctrl-C, or when something that it needs has failed.
 *
 * Python's own handler only notes a signal, and the main thread must then ask for it. So that
 * thread takes the GIL now and then, and the others learn the outcome from the runtime table. */
#include "extension.h"

#include <time.h>
#include <unistd.h>

enum {
    SELFISH_MILLISECONDS = 1, /* A run that has kept the GIL for this long lets go of it. */
    DEAF_MILLISECONDS = 100,  /* Taking the GIL from a busy thread costs 5 ms. */
};

/* No other takes the GIL inside a launch. It would find no signal, and if Python were exiting it
 * would be ended there, while workers still read its stack. */
static _Atomic pthread_t main_thread;

static void note_main_thread(void) { main_thread = pthread_self(); }

static int note_when_pending(void *Py_UNUSED(unused)) {
    note_main_thread();
    return 0;
}

int find_main_thread(void) {
    if (!pthread_atfork(NULL, NULL, note_main_thread) &&
        !Py_AddPendingCall(note_when_pending, NULL)) {
        return 0;
    }
    PyErr_SetString(PyExc_ImportError, "opc could not find the main thread; import it again");
    return -1;
}

/* The coarse clock costs a few nanoseconds. */
static int64_t milliseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return time.tv_sec * INT64_C(1000) + time.tv_nsec / 1000000;
}

int stop_run(Runtime *runtime, int status) {
    runtime->status = status;
    __atomic_store_n(&runtime->table.fault, OPC_STOPPED, __ATOMIC_RELAXED);
    return status;
}

static void run_handlers(Runtime *runtime) {
    PyGILState_STATE state = PyGILState_Ensure();
    pid_t process = getpid();
    if (PyErr_CheckSignals() == 0 && getpid() != process) {
        PyErr_SetString(PyExc_RuntimeError, "a signal handler forked during a compiled call, "
                                            "which goes on only in the parent");
    }
    if (PyErr_Occurred()) stop_run(runtime, -1);
    PyGILState_Release(state);
}

static void attend(Runtime *runtime) {
    int64_t now = milliseconds();
    if (!runtime->attended) runtime->attended = now;
    int64_t waited = now - runtime->attended;
    if (waited >= SELFISH_MILLISECONDS && !runtime->released) {
        runtime->released = PyEval_SaveThread();
    }
    if (waited >= DEAF_MILLISECONDS && pthread_equal(runtime->caller, main_thread)) {
        run_handlers(runtime);
        runtime->attended = milliseconds();
    }
}

int poll_run(opc_runtime *table) {
    Runtime *runtime = (Runtime *)table;
    if (!runtime->status && pthread_equal(pthread_self(), runtime->caller)) attend(runtime);
    /* A kernel may have stored its own fault over the one that stopped the run. */
    return runtime->status ? OPC_STOPPED : __atomic_load_n(&table->fault, __ATOMIC_RELAXED);
}
