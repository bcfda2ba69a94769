/* A caching allocator. The vendors' own are slow, and wait for the whole device. */
#include "gpu.h"

/* The idle blocks of one size, the latest first. */
struct Bin {
    size_t size;
    Block *idle;
    Bin *next;
};

static void push(Block **list, Block *block) {
    block->next = *list;
    *list = block;
}

static Block *take_all(Block **list) {
    Block *first = *list;
    *list = NULL;
    return first;
}

/* Eight sizes to each doubling, so that arrays of nearly one size share blocks. */
static size_t size_class(size_t bytes) {
    size_t step = Py_MAX((size_t)1 << (63 - __builtin_clzll(bytes)) >> 3, 512);
    return (bytes + step - 1) / step * step;
}

static Bin *find_bin(Context *context, size_t size) {
    Bin **bucket = &context->bins[(size * UINT64_C(0x9E3779B97F4A7C15) >> 54) % BUCKETS], *bin;
    for (bin = *bucket; bin; bin = bin->next) {
        if (bin->size == size) return bin;
    }
    if (!(bin = PyMem_Malloc(sizeof *bin))) return (Bin *)PyErr_NoMemory();
    *bin = (Bin){size, NULL, *bucket};
    return *bucket = bin;
}

static void pool(Context *context, Block *block) {
    push(&block->bin->idle, block);
    context->pooled += block->size;
}

static Block *unpool(Context *context, Block **link) {
    Block *block = *link;
    *link = block->next;
    context->pooled -= block->size;
    return block;
}

static void forget_block(Block *block) {
    PyObject *lender = block->lender;
    forget_uses(&block->uses);
    PyMem_Free(block);
    Py_XDECREF(lender);
}

static int return_borrowed(Context *context) {
    int status = 0;
    for (Block *block, *next = take_all(&context->borrowed); (block = next);) {
        next = block->next;
        if (status >= 0) status = is_idle(&block->uses, NULL);
        if (status > 0) forget_block(block);
        else push(&context->borrowed, block);
    }
    return Py_MIN(status, 0);
}

static int recapture_escaped(Context *context) {
    Block *next = take_all(&context->escaped);
    int status = next ? CALL_SLOWLY(context, finish_device, ) : 0;
    for (Block *block; (block = next);) {
        next = block->next;
        if (status < 0) push(&context->escaped, block);
        else pool(context, block);
    }
    return status;
}

static int empty_bin(Context *context, Bin *bin) {
    while (bin->idle) {
        Block *block = unpool(context, &bin->idle);
        if (wait_until_idle(&block->uses) < 0 ||
            CALL_SLOWLY(context, release, block->address) < 0) {
            pool(context, block);
            return -1;
        }
        context->held -= block->size;
        forget_block(block);
    }
    return 0;
}

int empty_cache(Context *context) {
    if (return_borrowed(context) < 0 || recapture_escaped(context) < 0) return -1;
    /* A block may be the last to refer to a queue, whose fault word then becomes idle too. */
    for (int pass = 0; pass < 2 * BUCKETS && context->pooled; pass++) {
        for (Bin *bin = context->bins[pass % BUCKETS]; bin; bin = bin->next) {
            if (empty_bin(context, bin) < 0) return -1;
        }
    }
    return 0;
}

static int allocate(Context *context, size_t size, opc_address *address) {
    if (recapture_escaped(context) < 0) return -1;
    opc_status status = WITHOUT_GIL(STATUS_OF(context, allocate, address, size));
    if (OPC_RESULT_OF(status) == OPC_OUT_OF_MEMORY) {
        if (empty_cache(context) < 0) return -1;
        status = WITHOUT_GIL(STATUS_OF(context, allocate, address, size));
    }
    if (OPC_RESULT_OF(status) != OPC_OUT_OF_MEMORY) return check_status(context->driver, status);
    PyObject *failure = describe_status(context->driver, status);
    Py_XDECREF(PyObject_CallMethod(context->device, "_raise_out_of_memory", "NKK", failure,
                                   (unsigned long long)size, (unsigned long long)context->held));
    return -1;
}

static Block *new_block(Context *context, Bin *bin) {
    Block *block = PyMem_Malloc(sizeof *block);
    if (!block) return (Block *)PyErr_NoMemory();
    opc_address address;
    if (allocate(context, bin->size, &address) < 0) return PyMem_Free(block), NULL;
    *block = (Block){.address = address, .size = bin->size, .bin = bin};
    context->held += bin->size;
    return block;
}

/* On a simulator, an earlier result must not pass for one that a kernel failed to store. */
static int spoil(Queue *queue, Block *block) {
    if (CALL(queue->context, fill, block->address, 0xFF, block->size, queue->stream) < 0) return -1;
    queue->issued++;
    note_use(queue, &block->uses, WRITE);
    return 0;
}

static Block *take_block(Queue *queue, size_t bytes) {
    Context *context = queue->context;
    bool is_simulated = context->driver->is_simulated;
    /* A sanitizer sees an overflow on the simulator only if nothing is added to the size. */
    Bin *bin = find_bin(context, is_simulated ? bytes : size_class(bytes));
    if (!bin) return NULL;
    for (Block **link = &bin->idle; *link; link = &(*link)->next) {
        int is_free = is_idle(&(*link)->uses, queue);
        if (is_free < 0) return NULL;
        if (!is_free) continue;
        Block *block = unpool(context, link);
        if (is_simulated && spoil(queue, block) < 0) return pool(context, block), NULL;
        assign_faults(&block->uses.faults, NULL);
        return block;
    }
    return new_block(context, bin);
}

static Buffer *new_buffer(Context *context) {
    Buffer *self = (Buffer *)BufferType.tp_alloc(&BufferType, 0);
    if (self) self->context = context;
    return self;
}

Buffer *take_memory(Queue *queue, size_t bytes, PyObject *name) {
    Buffer *self = new_buffer(queue->context);
    if (!self) return NULL;
    if (!(self->block = take_block(queue, Py_MAX(bytes, 1))) ||
        (name && !(self->account = allocate_on_device(queue->context->place, bytes, name)))) {
        Py_CLEAR(self);
    }
    return self;
}

Buffer *borrow_memory(Context *context, char *address, size_t size, PyObject *lender,
                      bool is_in_order) {
    if (!is_in_order && ON_DEVICE(context, return_borrowed(context)) < 0) return NULL;
    Buffer *self = new_buffer(context);
    if (!self) return NULL;
    if (!(self->block = PyMem_Malloc(sizeof(Block)))) {
        Py_DECREF(self);
        return (Buffer *)PyErr_NoMemory();
    }
    *self->block = (Block){.address = address, .size = size, .lender = Py_NewRef(lender)};
    self->fate = is_in_order ? TO_LENDER : TO_BORROWED;
    return self;
}

static void give_back(Buffer *self) {
    switch (self->fate) {
    case TO_POOL: pool(self->context, self->block); break;
    case TO_ESCAPED: push(&self->context->escaped, self->block); break;
    case TO_BORROWED: push(&self->context->borrowed, self->block); break;
    case TO_LENDER: forget_block(self->block); break;
    }
}

static void destroy(PyObject *object) {
    Buffer *self = (Buffer *)object;
    if (self->block) give_back(self);
    Py_XDECREF(self->account);
    Py_TYPE(object)->tp_free(object);
}

static PyObject *escape_method(PyObject *object, PyObject *Py_UNUSED(unused)) {
    Buffer *self = (Buffer *)object;
    if (self->fate == TO_POOL) self->fate = TO_ESCAPED;
    Py_RETURN_NONE;
}

static PyObject *get_address(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromVoidPtr(((Buffer *)self)->block->address);
}

static PyObject *get_size(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromSize_t(((Buffer *)self)->block->size);
}

static PyGetSetDef properties[] = {
    {"address", get_address, NULL, NULL, NULL},
    {"size", get_size, NULL, NULL, NULL},
    {0},
};

PyTypeObject BufferType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "opc.runtime._native.Buffer",
    .tp_basicsize = sizeof(Buffer),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = destroy,
    .tp_methods = (PyMethodDef[]){{"escape", escape_method, METH_NOARGS, NULL}, {0}},
    .tp_getset = properties,
};
