/* A loaded program and one call of it, as the files that run it share them. */
#ifndef OPC_EXECUTABLE_H
#define OPC_EXECUTABLE_H

#include "extension.h"

enum { POOLED_BYTES = 16 << 10 }; /* Below this, NumPy's own allocator is faster. */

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
} Frame;

static inline opc_array view(PyObject *object) {
    PyArrayObject *array = (PyArrayObject *)object;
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

/* Copies those that are not the caller's own to where they belong. */
int copy_back(Executable *self, PyObject *arrays, PyObject *const *inputs, PyObject *const *outs);

/* After a failure, copies the updates that hold what had been stored. The exception stays. */
void keep_updates(Executable *self, PyObject *arrays, PyObject *const *inputs);

PyObject *new_output(Executable *self, Py_ssize_t output, npy_intp *shape, Frame *frame);

bool is_written_in_place(Executable *self, Py_ssize_t output, PyObject *const *inputs,
                         PyObject *const *outs);

#endif
