/* The extension's side of a GPU: its memory, its streams, and the order of work among them.
 *
 * The GIL is the only lock. It is let go for a call of the driver that may wait, and the records
 * here are consistent whenever it is. Nothing that Python frees calls the driver, since that can
 * happen in the middle of anything: it only joins a list.
 *
 * Unless it says otherwise, a function needs the GIL and its device to be current, and on failure
 * gives -1 or NULL with an exception set. */
#ifndef OPC_GPU_H
#define OPC_GPU_H

#include "../executable.h"
#include "driver.h"

typedef struct Block Block;
typedef struct Bin Bin;
typedef struct Buffer Buffer;
typedef struct Faults Faults;
typedef struct Handles Handles;
typedef struct Use Use;

/* library.c */

typedef struct {
    PyObject_HEAD
    opc_driver calls;
    PyObject *platform; /* Such as "hip", for messages. */
    char is_simulated;
    unsigned forks; /* How many had led to the process that opened it. */
} Driver;

int raise_device_error(const char *format, ...);
PyObject *describe_status(const Driver *driver, opc_status status);
int raise_status(const Driver *driver, opc_status status);
int refuse_fork(const Driver *driver);
bool is_inherited(const Driver *driver);
/* A tuple of bytes as a list that ends with null, and lies in `memory`. */
const char **c_strings(PyObject *tuple, Bytes *memory);

static inline int check_status(const Driver *driver, opc_status status) {
    return status ? raise_status(driver, status) : 0;
}

#define WITHOUT_GIL(expression)                       \
    ({                                                \
        PyThreadState *thread_ = PyEval_SaveThread(); \
        __auto_type value_ = (expression);            \
        PyEval_RestoreThread(thread_);                \
        value_;                                       \
    })

/* The status of a call of the driver; that call, checked; and the same for one that may wait. */
#define STATUS_OF(context, ...) OPC_CALL(&(context)->driver->calls, __VA_ARGS__)
#define CALL(context, ...) check_status((context)->driver, STATUS_OF(context, __VA_ARGS__))
#define CALL_SLOWLY(context, ...) \
    check_status((context)->driver, WITHOUT_GIL(STATUS_OF(context, __VA_ARGS__)))

/* context.c */

enum { RELAYS = 8, BUCKETS = 1024 };

/* One device. It is never freed. */
typedef struct {
    PyObject_HEAD
    Driver *driver;
    PyObject *device; /* What users see of it. */
    int index, handle;
    opc_context token;
    bool has_token;
    Queue *default_queue;
    opc_stream relays[RELAYS]; /* See `record_progress`. */
    Handles *retired;

    /* memory.c */
    unsigned char place; /* Under which its allocations are counted. */
    Bin *bins[BUCKETS];
    size_t held, pooled;
    Block *borrowed; /* Other libraries' memory, which has no array but may still be in use. */
    Block *escaped;  /* Memory that other libraries may be using, on streams that opc cannot see. */
} Context;

/* Makes the device current on this thread, and then puts back what was. Leaving keeps any
 * exception, and gives -1 if there is one. */
int enter_device(Context *context, opc_context *before);
int leave_device(Context *context, opc_context before);

/* Evaluates an expression with the device current. Gives -1 if that sets an exception. */
#define ON_DEVICE(context, expression)                      \
    ({                                                      \
        opc_context before_;                                \
        int entered_ = enter_device(context, &before_);     \
        if (entered_ == 0) (void)(expression);              \
        entered_ < 0 ? -1 : leave_device(context, before_); \
    })

static inline PyObject *none_unless(int failure) { return failure ? NULL : Py_NewRef(Py_None); }

/* order.c */

/* Memory or a module, and the work that may still be using it. */
typedef struct {
    Use *uses;
    Faults *faults; /* The fault words of the kernels that its contents come from. */
} Resource;

/* A vendor's stream. It counts the work that it is given, and each resource remembers the counts
 * at which it was last written and read. Its event is recorded only on demand. */
struct Queue {
    PyObject_HEAD
    Context *context;
    opc_stream stream;
    Handles *handles;
    char is_transient; /* Whether another library may destroy the stream. */
    uint64_t issued, recorded, finished;
    Buffer *fault_word; /* Where its kernels report a bad index. */
    Faults *unchecked;  /* The words that its next check must look at. */
};

typedef enum { READ, WRITE } Access;

/* Makes the queue wait for what must precede work on a resource. */
int order_use(Queue *queue, Resource *resource, Access access);
/* Notes that the queue's latest work uses it. This never fails, and runs no Python. */
void note_use(Queue *queue, Resource *resource, Access access);
/* 1 if all work on it is done, but for any on that queue; or else 0. */
int is_idle(const Resource *resource, const Queue *besides);
int wait_until_idle(Resource *resource);
void forget_uses(Resource *resource);

/* Makes the queue's event stand for all its work so far. */
int record_progress(Queue *queue);
int finish_queue(Queue *queue);

/* faults.c */

Buffer *new_fault_word(Queue *queue);
/* The word for a kernel whose error waits for the queue's next check. It is borrowed. */
Buffer *shared_fault_word(Queue *queue);
int add_fault_word(Faults **faults, Buffer *word);
int merge_faults(Faults **faults, Faults *others);
void assign_faults(Faults **faults, Faults *others);
/* Waits for the queue, and raises for a bad index in its work or in any that it has read, once. */
int check_faults(Queue *queue);

/* handles.c */

/* What an object holds of the driver's. Any part may be absent. */
struct Handles {
    opc_stream stream;
    opc_event event;
    opc_code code;
    PyObject *image; /* HIP does not promise to copy the code that it loads. */
    Resource uses;
    Handles *next;
};

Handles *new_handles(void);
void retire(Context *context, Handles *handles);
/* Those that the device is done with. Whoever makes new handles calls this, so few are left. */
int destroy_retired(Context *context);

typedef struct {
    PyObject_HEAD
    Context *context;
    Handles *handles;
} Module;

/* A time on the device's clock. */
typedef struct {
    PyObject_HEAD
    Context *context;
    Handles *handles;
    Queue *queue; /* HIP reads the stream that an event was recorded on, so this keeps it. */
} Timestamp;

/* Records one, unless it is NULL. */
int stamp(Timestamp *timestamp, Queue *queue);

/* queues.c */

Queue *new_queue(Context *context, opc_stream stream);
/* That of the innermost `with stream:` on this device and thread, or else the default. Borrowed. */
Queue *current_queue(Context *context);
PyObject *entered_queues(PyObject *module, PyObject *unused);
/* A graph would keep the addresses of memory that opc goes on to give to other arrays. */
int refuse_capture(Queue *queue);

/* One end of a copy. With no buffer it is on the host. */
typedef struct {
    Buffer *buffer;
    char *address;
} Place;

/* In order with other work, and between any timestamps. The host's memory is free on return. */
int queue_copy(Queue *queue, Place to, Place from, size_t bytes, Timestamp *first, Timestamp *last);

/* memory.c */

struct Block {
    Resource uses;
    char *address;
    size_t size;
    Bin *bin;         /* If it is opc's own, */
    PyObject *lender; /* or else what keeps it. */
    Block *next;
};

/* Has a block for as long as it lives. */
struct Buffer {
    PyObject_HEAD
    Context *context;
    Block *block;
    Allocation *account;
    enum { TO_POOL, TO_ESCAPED, TO_BORROWED, TO_LENDER } fate; /* Of the block, after that. */
    uint64_t mark;                                             /* For `merge_faults`. */
};

static inline Resource *uses_of(Buffer *buffer) { return &buffer->block->uses; }

/* Memory that work on the queue may use at once. Only what has a name is accounted for. */
Buffer *take_memory(Queue *queue, size_t bytes, PyObject *name);
/* It is kept until opc's work with it is done, unless its library `is_in_order` with that work. */
Buffer *borrow_memory(Context *context, char *address, size_t size, PyObject *lender,
                      bool is_in_order);
int empty_cache(Context *context);

/* arrays.c. `executable.h` has the rest. */

static inline Buffer *buffer_of(PyObject *array) {
    return (Buffer *)((DeviceArray *)array)->buffer;
}

typedef struct {
    int rank;
    npy_intp shape[NPY_MAXDIMS], strides[NPY_MAXDIMS];
} Layout;

/* From two sequences, of which the strides may be None. */
int read_layout(PyObject *shape, PyObject *strides, Layout *layout);
PyObject *ask_descriptor(PyObject *module, PyObject *value);
PyObject *learn_device_arrays(PyObject *module, PyObject *args);

extern PyTypeObject BufferType, ContextType, DriverType, ModuleType, QueueType, TimestampType;

#endif
