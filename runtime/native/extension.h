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
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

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

/* The address of `size` new bytes, or NULL with an exception set. Earlier bytes may move. */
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

static inline PyObject *as_tuple(PyObject *const *items, Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t k = 0; tuple && k < count; k++) PyTuple_SET_ITEM(tuple, k, Py_NewRef(items[k]));
    return tuple;
}

/* The first byte of an array and the byte after its last, from its data. Equal if it is empty. */
typedef struct {
    npy_intp low, high;
} Span;

static inline Span span_at(int rank, const npy_intp *shape, const npy_intp *strides,
                           npy_intp itemsize) {
    Span span = {0, itemsize};
    for (int k = 0; k < rank; k++) {
        if (shape[k] == 0) return (Span){0, 0};
        npy_intp reach = (shape[k] - 1) * strides[k];
        *(reach < 0 ? &span.low : &span.high) += reach;
    }
    return span;
}

static inline Span span_of(PyArrayObject *array) {
    return span_at(PyArray_NDIM(array), PyArray_DIMS(array), PyArray_STRIDES(array),
                   PyArray_ITEMSIZE(array));
}

/* What the dispatcher hands over as the object itself, for a script to read from. */
enum { NO_REFERENCES, OBJECTS, OBJECTS_AND_CONTAINERS };

/* call.c: a call's arguments, flattened. Calls with equal keys and statics differ only in their
 * sizes, strides and run-time values. */
typedef struct {
    Bytes key;
    Bytes statics; /* Owned references to the compile-time values that a key cannot hold. */
    Bytes leaves;  /* Owned references to arrays, run-time numbers and objects, as met. */
    Bytes lenders; /* For each leaf, the tensor that it is a view of, or None. It may end early. */
    Bytes foreign; /* Other libraries' arrays that only Python can borrow. */
    int references;
    PyObject *loans; /* The `Loans` through which Python has borrowed arrays, or NULL. */
} Call;

static inline PyObject **objects(const Bytes *list) { return (PyObject **)list->data; }
static inline Py_ssize_t count_objects(const Bytes *list) {
    return list->size / sizeof(PyObject *);
}

static inline PyObject *lender_of(const Call *call, Py_ssize_t leaf) {
    PyObject *lender = leaf < count_objects(&call->lenders) ? objects(&call->lenders)[leaf] : NULL;
    return lender == Py_None ? NULL : lender;
}

void call_init(Call *call, int references, PyObject *loans);
void call_free(Call *call);
int call_add(Call *call, PyObject *value, bool is_static);
int call_add_out(Call *call, PyObject *out);
bool same_value(PyObject *a, PyObject *b);
bool is_of_kind(PyObject *array, PyObject *kind);
PyObject *kind_of_array(PyObject *module, PyObject *array);
PyObject *ask_is_reference(PyObject *module, PyObject *args);
PyObject *describe_layout(PyObject *module, PyObject *array);
PyObject *ask_is_foreign(PyObject *module, PyObject *value);

/* executable.c. Returns the tuple of results; or else NULL, with no exception set if the program
 * does not take these arguments. That includes a read-only one that it would update. `outs` is
 * NULL, or holds one array for each result. */
extern PyTypeObject ExecutableType;
PyObject *executable_call(PyObject *executable, PyObject *const *inputs, PyObject *const *outs);
/* Calls that function of `compiled/failures.py` with up to two arguments, and gives -1. */
int raise_from_python(const char *function, PyObject *first, PyObject *second);

/* One launch: a function and its chunks on the CPU, an entry and its blocks on a GPU, or on
 * either a step that a user's external kernel takes. */
typedef struct {
    opc_kernel *kernel;
    const void *args;
    int64_t parts;
    int entry, threads;
    size_t bytes;
    const opc_step *step;
} Launch;

/* external_kernels.c. `kernels` is a tuple of `Callee`, from `compiled/external_kernels.py`, and
 * `owner` keeps the step's arrays alive. It needs no GIL. Gives 0; or -1 with an exception set. */
int take_step(PyObject *kernels, const opc_step *step, PyObject *owner, int device, void *stream);
bool is_in_c(PyObject *kernels, const opc_step *step);

/* All the launches of one step in one call. */
typedef struct {
    int64_t start, nanoseconds, count;
    int step;
} Timing;

typedef struct DeviceRun DeviceRun;
typedef struct Reserved Reserved;

/* launch.c: one call's runtime table. */
typedef struct {
    opc_runtime table;
    struct Executable *executable;
    struct Frame *frame;
    PyObject *outputs;    /* The tuple of arrays. A late result replaces its item. */
    DeviceRun *on_device; /* On a GPU. */
    /* Why the run was stopped: a driver's status, or -1 if an exception is set. */
    _Atomic int status;

    pthread_t caller;
    PyThreadState *released; /* The caller's, once it has let go of the GIL. */
    int64_t attended;        /* When it first polled, or last looked for a signal. */

    Reserved *slots;
    int slot_count;

    bool is_observed;
    Timing *timings;    /* If set, launches are timed here, by step. */
    PyObject *observer; /* Or else it is handed each one. See `observe/calls.py`. */

    PyObject *owner; /* On the CPU, a list of all the memory that an external kernel may see. */
} Runtime;

extern PyTypeObject PendingType;
void launch_chunks(opc_runtime *table, opc_kernel *kernel, const void *args, int64_t count);
int launch_grid(opc_runtime *table, int entry, const void *args, size_t bytes, int64_t blocks,
                int threads);
int call_out(opc_runtime *table, const opc_step *step);
int call_native(opc_runtime *table, const opc_step *step);

/* A routine in C, with its own data behind it. It gives false for arrays of the wrong shapes. */
typedef struct NativeRoutine {
    bool (*run)(const struct NativeRoutine *self, const opc_step *step);
} NativeRoutine;

/* draws.c */
PyObject *distribution(PyObject *module, PyObject *args);
PyObject *bit_generator(PyObject *module, PyObject *args);

/* interrupts.c */
int find_main_thread(void);
int poll_run(opc_runtime *table);
/* No later launch or chunk runs. It gives `status` back, which must not be 0. */
int stop_run(Runtime *runtime, int status);

/* storage.c */
char *reserve_slot(opc_runtime *table, int slot, int64_t bytes, int64_t kept);
char *place_result(opc_runtime *table, int result, const int64_t *shape);
void free_slots(Runtime *runtime);

/* formula.c */
int64_t evaluate(PyObject *formula, PyObject *const *inputs);
PyObject *evaluate_formula(PyObject *module, PyObject *args);

/* A place in the user's code. `code` is NULL if it is not known. */
typedef struct {
    PyCodeObject *code;
    int offset;
} Site;

/* log.c. `observe/events.py` turns records into events. */
enum { KERNEL, COPY, ALLOC, FREE, OBJECT };
enum { HOST };

typedef struct {
    int kind, place;   /* The place is HOST, or a device's number. */
    PyObject *subject; /* A `Kernel`, a name, or for OBJECT a finished event. */
    int64_t start;
    union {
        int64_t end;
        int64_t serial; /* Of an allocation. */
    };
    int64_t bytes;
    unsigned long thread;
    Site site;
    int64_t count; /* Of a kernel's launches in one call. Their times and bytes are summed. */
} Record;

typedef struct Log Log;
extern PyTypeObject LogType;
extern Log *open_logs;
extern PyObject *reporter; /* While there are hooks, calls go through this Python function. */
extern bool is_attached;   /* Whether either of those is set. */

static inline bool is_recording(void) { return open_logs; }
bool record(const Record *event); /* False if every log was full. */
void record_clear(Record *event);
PyObject *record_as_tuple(const Record *event);
PyObject *record_object(PyObject *module, PyObject *event);
PyObject *ask_is_recording(PyObject *module, PyObject *unused);
PyObject *set_reporter(PyObject *module, PyObject *function);

/* allocations.c. On the host it owns the memory, which is a `buffer` or else `inside` it. */
typedef struct Allocation {
    PyObject_VAR_HEAD
    struct Allocation *newer, *older;
    Record birth;
    struct opc_buffer *buffer;
    _Alignas(16) char inside[1];
} Allocation;

extern PyTypeObject AllocationType;
/* These give NULL with an exception set. `spare` bytes are added, and not counted. */
struct opc_buffer *take_buffer(size_t bytes, size_t spare);
Allocation *allocate_pooled(size_t bytes, size_t spare, PyObject *name);
Allocation *allocate_inside(size_t bytes, PyObject *name);
Allocation *allocate_on_device(int place, size_t bytes, PyObject *name); /* Only the account. */
PyObject *describe_site(Site site);
PyObject *user_line(PyObject *module, PyObject *unused);
PyObject *live_allocations(PyObject *module, PyObject *unused);
PyObject *describe_memory(PyObject *module, PyObject *args);

typedef struct {
    int64_t live, peak;
} Totals;

extern Totals totals[];

static inline void count_bytes(int place, int64_t change) {
    totals[place].live += change;
    totals[place].peak = Py_MAX(totals[place].peak, totals[place].live);
}

/* The base of `opc.DeviceArray`. `types/arrays.py` says what a descriptor is. */
typedef struct {
    PyObject_HEAD
    PyObject *descriptor, *device, *buffer;
} DeviceArray;

extern PyTypeObject DeviceArrayType;
PyObject *array_at(PyObject *module, PyObject *args);

static inline bool is_on_device(PyObject *value) {
    return !PyArray_CheckExact(value) && PyObject_TypeCheck(value, &DeviceArrayType);
}

/* A device array's descriptor, or any other value as it is. */
static inline PyArrayObject *descriptor_of(PyObject *array) {
    return (PyArrayObject *)(is_on_device(array) ? ((DeviceArray *)array)->descriptor : array);
}

/* dlpack.c */
PyObject *to_capsule(PyObject *module, PyObject *args);
PyObject *from_capsule(PyObject *module, PyObject *args);

/* tensors.c */
PyObject *learn_tensors(PyObject *module, PyObject *args);
PyObject *borrow_tensor(PyObject *value); /* NULL, with no exception set, if it will not do. */
PyObject *as_tensor(PyObject *array);
int mark_written(PyObject *tensor);

/* dispatcher.c */
extern PyTypeObject DispatcherType;
PyObject *forget_routes(PyObject *module, PyObject *unused);
/* An array as the caller gets it: of the arguments' library, or if `is_scalar` a NumPy scalar. */
PyObject *give_array(const Call *call, PyObject *array, bool is_scalar);

/* script.c and script_functions.c */
extern PyTypeObject ScriptType;
PyObject *find_in_class(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *pack(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *are_distinct(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *are_apart(PyObject *module, PyObject *const *args, Py_ssize_t count);

/* cpu.c */
PyObject *describe_cpu(PyObject *module, PyObject *unused);

#endif
