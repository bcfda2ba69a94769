/* The bounded buffers that profiles record into. They need no lock but the GIL: a call that lets go
 * of it keeps its kernels' times to itself, and records them when it has it back. */
#include "extension.h"

#include <structmember.h>

struct Log {
    PyObject_HEAD
    Record *records;
    Py_ssize_t count, capacity, limit, dropped;
    PyObject *inherited; /* The allocations that were live when it opened. */
    Log *next;           /* Among the open ones, each of which that list owns. */
};

Log *open_logs;
PyObject *reporter;
bool is_attached;

static bool grow(Log *log) {
    if (log->count == log->limit) return false;
    Py_ssize_t capacity = Py_MIN(log->limit, 2 * log->capacity + 1024);
    Record *larger = PyMem_RawRealloc(log->records, capacity * sizeof(Record));
    if (larger) log->records = larger, log->capacity = capacity;
    return larger;
}

bool record(const Record *event) {
    bool is_kept = false;
    for (Log *log = open_logs; log; log = log->next) {
        if (log->count == log->capacity && !grow(log)) {
            log->dropped++;
            continue;
        }
        log->records[log->count++] = *event;
        Py_INCREF(event->subject);
        Py_XINCREF(event->site.code);
        is_kept = true;
    }
    return is_kept;
}

void record_clear(Record *event) {
    Py_DECREF(event->subject);
    Py_XDECREF(event->site.code);
}

PyObject *record_as_tuple(const Record *event) {
    return Py_BuildValue("iiOLLLkNL", event->kind, event->place, event->subject,
                         (long long)event->start, (long long)event->end, (long long)event->bytes,
                         event->thread, describe_site(event->site), (long long)event->count);
}

PyObject *record_object(PyObject *Py_UNUSED(module), PyObject *event) {
    return PyBool_FromLong(record(&(Record){OBJECT, .subject = event}));
}

PyObject *ask_is_recording(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyBool_FromLong(is_recording());
}

PyObject *set_reporter(PyObject *Py_UNUSED(module), PyObject *function) {
    Py_XSETREF(reporter, function == Py_None ? NULL : Py_NewRef(function));
    is_attached = reporter || open_logs;
    Py_RETURN_NONE;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    Py_ssize_t limit;
    if (!PyArg_ParseTuple(args, "n", &limit)) return NULL;
    Log *self = (Log *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    if (!(self->inherited = live_allocations(NULL, NULL))) {
        Py_DECREF(self);
        return NULL;
    }
    self->limit = Py_MAX(limit, 0);
    self->next = open_logs;
    open_logs = (Log *)Py_NewRef(self);
    is_attached = true;
    return (PyObject *)self;
}

static PyObject *close_method(PyObject *object, PyObject *Py_UNUSED(unused)) {
    Log **link = &open_logs;
    while (*link && *link != (Log *)object) link = &(*link)->next;
    if (*link) {
        *link = (*link)->next;
        Py_DECREF(object);
    }
    is_attached = reporter || open_logs;
    Py_RETURN_NONE;
}

static Py_ssize_t length(PyObject *object) { return ((Log *)object)->count; }

static PyObject *item(PyObject *object, Py_ssize_t k) {
    Log *self = (Log *)object;
    if (k < 0 || k >= self->count) return PyErr_Format(PyExc_IndexError, "no record");
    Record copy = self->records[k]; /* Making a tuple may free an array, and move them. */
    return record_as_tuple(&copy);
}

static void destroy(PyObject *object) {
    Log *self = (Log *)object;
    for (Py_ssize_t k = 0; k < self->count; k++) record_clear(&self->records[k]);
    PyMem_RawFree(self->records);
    Py_XDECREF(self->inherited);
    Py_TYPE(object)->tp_free(object);
}

static PyMemberDef members[] = {
    {"dropped", T_PYSSIZET, offsetof(Log, dropped), READONLY, NULL},
    {"inherited", T_OBJECT, offsetof(Log, inherited), READONLY, NULL},
    {0},
};

PyTypeObject LogType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "opc.runtime._native.Log",
    .tp_basicsize = sizeof(Log),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create,
    .tp_dealloc = destroy,
    .tp_as_sequence = &(PySequenceMethods){.sq_length = length, .sq_item = item},
    .tp_methods = (PyMethodDef[]){{"close", close_method, METH_NOARGS, NULL}, {0}},
    .tp_members = members,
};
