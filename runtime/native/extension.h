/* What the files of the Python extension share. */
#ifndef OPC_EXTENSION_H
#define OPC_EXTENSION_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL opc_numpy_api
#ifndef OPC_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>
#include <stdbool.h>

#include "abi.h"

/* Bytes that grow as needed, and stay off the heap in an ordinary call. */
typedef struct {
    char *data;
    size_t size, capacity;
    _Alignas(16) char local[512];
} Bytes;

static inline void bytes_init(Bytes *bytes) {
    bytes->data = bytes->local;
    bytes->size = 0;
    bytes->capacity = sizeof bytes->local;
}

/* Room for `size` more bytes, or NULL with an exception set. Earlier bytes may move. */
static inline void *bytes_extend(Bytes *bytes, size_t size) {
    if (bytes->size + size > bytes->capacity) {
        char *larger = PyMem_Malloc(2 * (bytes->size + size));
        if (!larger) return PyErr_NoMemory();
        memcpy(larger, bytes->data, bytes->size);
        if (bytes->data != bytes->local) PyMem_Free(bytes->data);
        bytes->data = larger;
        bytes->capacity = 2 * (bytes->size + size);
    }
    bytes->size += size;
    return bytes->data + bytes->size - size;
}

static inline void bytes_free(Bytes *bytes) {
    if (bytes->data != bytes->local) PyMem_Free(bytes->data);
}

/* call.c: a call's arguments, flattened. Calls with equal keys and statics differ only in their
 * sizes, strides and run-time values. */
typedef struct {
    Bytes key;
    Bytes statics; /* Owned references to the compile-time values that a key cannot hold. */
    Bytes leaves;  /* Owned references to arrays and run-time numbers, in the order met. */
} Call;

static inline PyObject **objects(const Bytes *list) { return (PyObject **)list->data; }
static inline Py_ssize_t count_objects(const Bytes *list) {
    return list->size / sizeof(PyObject *);
}

void call_init(Call *call);
void call_free(Call *call);
int call_add(Call *call, PyObject *value, bool is_static);
int call_add_out(Call *call, PyObject *out);
bool same_value(PyObject *a, PyObject *b);
PyObject *describe_layout(PyObject *module, PyObject *array);

/* executable.c. Returns the tuple of results; or else NULL, with no exception set if the program
 * does not take these arguments. That includes a read-only one that it would update. `outs` is
 * NULL, or holds one array for each result. `times` is NULL, or has room for each kernel's
 * nanoseconds. */
extern PyTypeObject ExecutableType;
PyObject *executable_call(PyObject *executable, PyObject *const *inputs, PyObject *const *outs,
                          int64_t *times);
PyObject *raise_bad_index(PyObject *module, PyObject *unused);

/* One launch: a function and its chunks on the CPU, an entry and its blocks on a GPU, or on
 * either a step that a user's whole kernel takes. */
typedef struct {
    opc_kernel *kernel;
    const void *args;
    int64_t parts;
    int entry, threads;
    size_t bytes;
    const opc_step *step;
} Launch;

/* steps.c. `kernels` is a tuple of `Callee`, from `steps.py`, and `owner` keeps the step's arrays
 * alive. It needs no GIL. Gives 0; or -1, with an exception set. */
int take_step(PyObject *kernels, const opc_step *step, PyObject *owner);

/* device.c: a stream of a GPU, and a program's kernels there. Both vendors have these functions. */
typedef struct {
    int (*launch)(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                  unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                  void *stream, void **parameters, void **extra);
    int (*record)(void *event, void *stream);
    void **functions, *stream;
    void **events;   /* NULL, or those to record before and after each launch. */
    PyObject *spill; /* Copies bytes to the device, and gives their address there. */
    PyObject *whole_kernels;
} Queue;

int queue_from_tuple(PyObject *fields, Queue *queue);
int queue_launch(Queue *queue, const Launch *what);

/* The base of `opc.DeviceArray`. The shadow is an array whose data must never be touched. */
typedef struct {
    PyObject_HEAD
    PyObject *shadow, *device, *buffer;
} DeviceArray;

extern PyTypeObject DeviceArrayType;
PyObject *array_at(PyObject *module, PyObject *args);

/* dispatcher.c */
extern PyTypeObject DispatcherType;
PyObject *forget_routes(PyObject *module, PyObject *unused);

/* cpu.c */
PyObject *describe_cpu(PyObject *module, PyObject *unused);

#endif
