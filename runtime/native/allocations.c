/* Accounts for the memory that opc holds, on the host and on devices. All of it needs the GIL. */
#include "extension.h"

#include "buffers.h"
#include "threads.h"

enum {
    MOST_PLACES = 256,
    LARGE_BYTES = 1 << 20, /* From here up, noting the user's line costs nothing that shows. */
};

Totals totals[MOST_PLACES];

static Allocation live = {.newer = &live, .older = &live};

static bool is_library(PyFrameObject *frame) {
    static PyObject *key;
    if (!key && !(key = PyUnicode_InternFromString("__name__"))) PyErr_Clear();
    PyObject *globals = PyFrame_GetGlobals(frame);
    PyObject *module = key ? PyDict_GetItem(globals, key) : NULL;
    Py_DECREF(globals);
    if (!module || !PyUnicode_Check(module) || !PyUnicode_IS_ASCII(module)) return false;
    const char *name = PyUnicode_DATA(module);
    return !strncmp(name, "opc.", 4) || !strcmp(name, "contextlib");
}

/* The innermost caller outside opc. Finding its line is slow, and waits until someone asks. */
static Site user_site(void) {
    PyFrameObject *frame = (PyFrameObject *)Py_XNewRef(PyEval_GetFrame());
    while (frame && is_library(frame)) Py_SETREF(frame, PyFrame_GetBack(frame));
    Site site = {frame ? PyFrame_GetCode(frame) : NULL, frame ? PyFrame_GetLasti(frame) : 0};
    Py_XDECREF(frame);
    return site;
}

PyObject *describe_site(Site site) {
    if (!site.code) return PyUnicode_FromString("");
    int line = PyCode_Addr2Line(site.code, site.offset);
    return PyUnicode_FromFormat("%U:%d", site.code->co_filename, line);
}

PyObject *user_line(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    Site site = user_site();
    PyObject *line = describe_site(site);
    Py_XDECREF(site.code);
    return line;
}

static Allocation *account(int place, size_t bytes, PyObject *name, size_t inside) {
    static int64_t serial;
    Allocation *self = PyObject_NewVar(Allocation, &AllocationType, inside);
    if (!self) return NULL;
    self->buffer = NULL;
    self->birth = (Record){ALLOC, place, Py_NewRef(name), .bytes = bytes, .serial = ++serial};
    if (is_recording() || bytes >= LARGE_BYTES) self->birth.site = user_site();
    if (is_recording()) {
        self->birth.start = opc_nanoseconds();
        self->birth.thread = PyThread_get_thread_ident();
        record(&self->birth);
    }
    self->newer = &live;
    self->older = live.older;
    live.older = self->older->newer = self;
    count_bytes(place, bytes);
    return self;
}

opc_buffer *take_buffer(size_t bytes, size_t spare) {
    opc_buffer *buffer = opc_buffer_take(bytes + spare);
    if (!buffer) {
        PyObject *memory = PyImport_ImportModule("opc.runtime.observe.memory");
        if (memory) PyObject_CallMethod(memory, "raise_out_of_memory", "K", (uint64_t)bytes);
        Py_XDECREF(memory);
    }
    return buffer;
}

Allocation *allocate_pooled(size_t bytes, size_t spare, PyObject *name) {
    opc_buffer *buffer = take_buffer(bytes, spare);
    Allocation *self = buffer ? account(HOST, bytes, name, 0) : NULL;
    if (self) self->buffer = buffer;
    else if (buffer) opc_buffer_give_back(buffer);
    return self;
}

Allocation *allocate_inside(size_t bytes, PyObject *name) {
    return account(HOST, bytes, name, bytes + 1);
}

Allocation *allocate_on_device(int place, size_t bytes, PyObject *name) {
    return account(place, bytes, name, 0);
}

static void destroy(PyObject *object) {
    Allocation *self = (Allocation *)object;
    self->newer->older = self->older;
    self->older->newer = self->newer;
    count_bytes(self->birth.place, -self->birth.bytes);
    if (is_recording()) {
        Record death = self->birth;
        death.kind = FREE;
        death.start = opc_nanoseconds();
        death.thread = PyThread_get_thread_ident();
        record(&death);
    }
    if (self->buffer) opc_buffer_give_back(self->buffer);
    record_clear(&self->birth);
    PyObject_Free(object);
}

PyObject *live_allocations(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    PyObject *found = PyList_New(0);
    int was_collecting = PyGC_Disable(); /* A collection could free one in mid-walk. */
    for (Allocation *each = live.newer; found && each != &live; each = each->newer) {
        PyObject *fields = record_as_tuple(&each->birth);
        if (!fields || PyList_Append(found, fields) < 0) Py_CLEAR(found);
        Py_XDECREF(fields);
    }
    if (was_collecting) PyGC_Enable();
    return found;
}

PyObject *describe_memory(PyObject *Py_UNUSED(module), PyObject *args) {
    unsigned char place;
    if (!PyArg_ParseTuple(args, "b", &place)) return NULL;
    return Py_BuildValue("LL", (long long)totals[place].live, (long long)totals[place].peak);
}

PyTypeObject AllocationType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "opc.runtime._native.Allocation",
    .tp_basicsize = offsetof(Allocation, inside),
    .tp_itemsize = 1,
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = destroy,
};
