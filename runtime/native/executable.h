/* A loaded program and one call of it, as the files that run it share them. */
#ifndef OPC_EXECUTABLE_H
#define OPC_EXECUTABLE_H

#include "extension.h"
#include "machine.h"

enum { POOLED_BYTES = 16 << 10 }; /* Below this, NumPy's own allocator is faster. */

/* When a bad index in a GPU's kernels is raised: at the next synchronisation, or by the call. */
typedef enum { NEVER_FAULTS, CHECKS_LATER, CHECKS_NOW } Checking;

typedef struct Queue Queue;

typedef struct Executable {
    PyObject_HEAD
    void *library;
    opc_plan_fn *plan;
    opc_run_fn *run;
    PyObject *inputs;    /* Bytes: 'a' for an array, 'f' for a float, 'i' for an int. */
    PyObject *constants; /* A tuple of arrays. */
    PyObject *outputs;   /* A tuple, of the results and then the updates. See the fields below. */
    PyObject *external_kernels; /* A tuple, for `take_step`; or NULL. */
    Py_ssize_t results;  /* How many of the outputs are results. */
    Py_ssize_t total_rank;
    PyObject *kernels;   /* A tuple: each `Kernel`, with the formula for the bytes that it moves. */
    PyObject *workspace; /* Its name in a profile. */
    PyObject *about;     /* For Python's use. */

    PyObject *loaded; /* For a GPU, a dict of what it has on each device. See `find_loaded`. */
    Checking checking;
} Executable;

/* The fields of an output, as in `Port`. A result's ARGUMENT is -1. */
enum { DTYPE, RANK, STRIDED, MAY_OVERWRITE, ARGUMENT, PREFILLED, IS_LATE, NAME };

static inline PyObject *field(Executable *self, Py_ssize_t output, int which) {
    return PyTuple_GET_ITEM(PyTuple_GET_ITEM(self->outputs, output), which);
}

static inline int int_field(Executable *self, Py_ssize_t output, int which) {
    return (int)PyLong_AsLong(field(self, output, which));
}

typedef union {
    double real;
    int64_t integer;
    Py_complex pair;
} Number;

/* One call's working memory. */
typedef struct Frame {
    Bytes memory;
    opc_array *arrays;
    Number *numbers;
    npy_intp *shapes;
    int64_t workspace;
    size_t bytes;       /* In all of its arrays. */
    uintptr_t page_use; /* Where in its page the last large array starts. */
    Queue *queue;       /* On a GPU. */
} Frame;

static inline opc_array view(PyObject *object) {
    PyArrayObject *array = descriptor_of(object);
    return (opc_array){PyArray_BYTES(array), PyArray_DIMS(array), PyArray_STRIDES(array)};
}

/* An array that keeps its owner, whose reference this takes. With none, NumPy allocates. */
static inline PyObject *array_in(Allocation *owner, char *data, PyArray_Descr *dtype, int rank,
                                 npy_intp *shape, npy_intp *strides) {
    Py_INCREF(dtype);
    PyObject *array = PyArray_NewFromDescr(&PyArray_Type, dtype, rank, shape, strides, data,
                                           owner ? NPY_ARRAY_WRITEABLE : 0, NULL);
    if (!owner) return array;
    if (!array) Py_DECREF(owner);
    else if (PyArray_SetBaseObject((PyArrayObject *)array, (PyObject *)owner) < 0) Py_CLEAR(array);
    return array;
}

/* outputs.c. In each, `outs` is NULL or holds one array for each result. */

/* The arrays that the kernels write; or NULL, with no exception set if the caller's will not do. */
PyObject *place_outputs(Executable *self, PyObject *const *inputs, PyObject *const *outs,
                        Frame *frame);

/* Copies those that are not the caller's own to where they belong, and gives the results. After a
 * run whose `status` was -1, it copies only the updates that hold what had been stored, and the
 * exception stays. This takes `arrays`. */
PyObject *deliver_outputs(Executable *self, PyObject *arrays, PyObject *const *inputs,
                          PyObject *const *outs, int status);

PyObject *new_output(Executable *self, Py_ssize_t output, npy_intp *shape, Frame *frame);

/* gpu/arrays.c. No strides means C order. The two arrays of a copy have one shape and dtype. */
PyObject *new_device_array(Queue *queue, PyArray_Descr *dtype, int rank, npy_intp *shape,
                           npy_intp *strides, PyObject *name);
int copy_on_device(PyObject *to, PyObject *from);

/* gpu/run.c */
PyObject *call_on_gpu(Executable *self, PyObject *const *inputs, PyObject *const *outs,
                      PyObject *observer);
PyObject *run_staged_method(PyObject *self, PyObject *args);
/* With no GIL. A launch gives 0 or a driver's status; or -1, with an exception set. */
int launch_on_device(Runtime *runtime, const Launch *what);
int fetch_from_device(opc_runtime *table, void *to, const char *from, size_t bytes);
/* With the GIL. The launch is between any timestamps, and other work can then wait for it. */
int launch_observed(Runtime *runtime, const Launch *what, PyObject *first, PyObject *last);
/* Replaces a slot's `owner`, which may be NULL. */
char *reserve_on_device(Runtime *runtime, PyObject **owner, size_t bytes, size_t kept);
int hold_output(DeviceRun *run, PyObject *array);

/* executable.c */

/* Gives 0, the number of the check that failed, or -1 with an exception set. */
int plan_call(Executable *self, PyObject *const *inputs, Frame *frame);

static inline Runtime new_runtime(Executable *self, Frame *frame, PyObject *outputs) {
    return (Runtime){{.launch = launch_chunks, .launch_grid = launch_grid, .call_out = call_out,
                      .poll = poll_run, .fetch = fetch_from_device, .reserve = reserve_slot,
                      .place = place_result, .call_native = call_native,
                      .features = opc_cpu_features()},
                     self, frame, outputs, .caller = pthread_self()};
}

/* Takes the GIL back after a run. Gives 0, a driver's status, or -1 with an exception set. */
int conclude(Runtime *runtime, int status);

/* Python has a tuple where C has a list that may be NULL, and None for a call that is refused. */

static inline PyObject *const *items_if_any(PyObject *tuple) {
    return PyTuple_GET_SIZE(tuple) ? &PyTuple_GET_ITEM(tuple, 0) : NULL;
}

static inline PyObject *none_if_refused(PyObject *arrays) {
    return arrays || PyErr_Occurred() ? arrays : Py_NewRef(Py_None);
}

/* This takes the answer. It copies a tuple, which callers change and a hook may have kept. */
static inline PyObject *results_of(PyObject *answer) {
    if (answer == Py_None) Py_CLEAR(answer);
    if (answer) Py_SETREF(answer, as_tuple(items_if_any(answer), PyTuple_GET_SIZE(answer)));
    return answer;
}

#endif
