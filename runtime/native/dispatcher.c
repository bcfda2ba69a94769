/* The base of jitted functions and Programs: takes a call to its executable without running Python.
 *
 * It flattens the arguments, and looks for a route: a record of how a call like this one was run.
 * A call that no route takes goes to the subclass's `_route`, which compiles, or raises the error.
 * So every rule on arguments, and every message, is in Python; this file remembers verdicts. */
#include "extension.h"

/* The fields of a route. All but the first two are those of `Route` in `calls/program.py`. */
enum { KEY, STATICS, EXECUTABLE, ORDER, FIRST_OUT, WATCHES, REBUILD, WRITTEN, RECEIVERS };

typedef struct {
    PyObject_HEAD
    PyObject *routes;           /* A list, oldest first, since that is the most specialised. */
    PyObject *static_positions; /* Bytes: a flag for each position. The last stands for the rest. */
    PyObject *static_names;     /* A frozenset. */
    int has_own_out;
    uint64_t epoch; /* In which its routes were found. */
} Dispatcher;

static uint64_t epoch;

PyObject *forget_routes(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    epoch++;
    Py_RETURN_NONE;
}

static _Thread_local PyObject *collected; /* The watches of the trace in progress, or NULL. */

PyObject *collect_watches(PyObject *Py_UNUSED(module), PyObject *list) {
    Py_XSETREF(collected, PyList_Check(list) ? Py_NewRef(list) : NULL);
    Py_RETURN_NONE;
}

static Py_ssize_t index_at(PyObject *tuple, Py_ssize_t k) {
    return PyLong_AsSsize_t(PyTuple_GET_ITEM(tuple, k));
}

static int flatten(Dispatcher *self, PyObject *args, PyObject *kwargs, Call *call, PyObject **out) {
    Py_ssize_t last = PyBytes_GET_SIZE(self->static_positions) - 1;
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(args); k++) {
        bool is_static = PyBytes_AS_STRING(self->static_positions)[Py_MIN(k, last)];
        if (call_add(call, PyTuple_GET_ITEM(args, k), is_static) < 0) return -1;
    }
    PyObject *name, *value;
    for (Py_ssize_t k = 0; kwargs && PyDict_Next(kwargs, &k, &name, &value);) {
        if (!self->has_own_out && PyUnicode_CompareWithASCIIString(name, "out") == 0) {
            *out = value == Py_None ? NULL : value;
            continue;
        }
        char *tag = bytes_extend(&call->key, 1);
        if (!tag) return -1;
        *tag = '=';
        int is_static = PySet_Contains(self->static_names, name);
        if (is_static < 0 || call_add(call, name, true) < 0) return -1;
        if (call_add(call, value, is_static) < 0) return -1;
    }
    return *out ? call_add_out(call, *out) : 0;
}

/* Objects that are equal may still differ in the attributes that a method reads. */
static bool is_receiver(PyObject *route, PyObject *value) {
    PyObject *receivers = PyTuple_GET_ITEM(route, RECEIVERS);
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(receivers); k++) {
        if (PyTuple_GET_ITEM(receivers, k) == value) return true;
    }
    return false;
}

static bool matches(PyObject *route, const Call *call) {
    PyObject *key = PyTuple_GET_ITEM(route, KEY), *statics = PyTuple_GET_ITEM(route, STATICS);
    if ((size_t)PyBytes_GET_SIZE(key) != call->key.size) return false;
    if (memcmp(PyBytes_AS_STRING(key), call->key.data, call->key.size) != 0) return false;
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(statics); k++) {
        PyObject *then = PyTuple_GET_ITEM(statics, k), *now = objects(&call->statics)[k];
        if (then != now && (is_receiver(route, then) || !same_value(then, now))) return false;
    }
    return true;
}

/* A watch is (a dict of globals or a cell, the name, a tuple of its value or of nothing). */
static bool is_unchanged(PyObject *watch) {
    PyObject *holder = PyTuple_GET_ITEM(watch, 0), *seen = PyTuple_GET_ITEM(watch, 2);
    PyObject *then = PyTuple_GET_SIZE(seen) ? PyTuple_GET_ITEM(seen, 0) : NULL;
    PyObject *name = PyTuple_GET_ITEM(watch, 1); /* A string, so looking it up cannot fail. */
    PyObject *now =
        PyCell_Check(holder) ? PyCell_GET(holder) : PyDict_GetItemWithError(holder, name);
    if (now == then) return true;
    bool is_atom = now && (PyFloat_Check(now) || PyLong_Check(now) || PyUnicode_Check(now));
    return is_atom && same_value(now, then);
}

/* Like `executable_call`, for a GPU's executable, which is written in Python. */
static PyObject *call_gpu(PyObject *route, PyObject **inputs) {
    Py_ssize_t count = PyLong_AsSsize_t(PyTuple_GET_ITEM(route, FIRST_OUT));
    Py_ssize_t outs = PyTuple_GET_SIZE(PyTuple_GET_ITEM(route, ORDER)) - count;
    PyObject *arrays =
        PyObject_CallFunction(PyTuple_GET_ITEM(route, EXECUTABLE), "NN", as_tuple(inputs, count),
                              as_tuple(inputs + count, outs));
    if (arrays == Py_None) Py_CLEAR(arrays);
    return arrays;
}

/* Ends a call that had tensors: its new results become tensors, and autograd learns of writes. */
static int give_back_tensors(PyObject *route, const Call *call, PyObject *arrays, bool has_out) {
    PyObject *written = PyTuple_GET_ITEM(route, WRITTEN);
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(written); k++) {
        PyObject *tensor = lender_of(call, index_at(written, k));
        if (tensor && mark_written(tensor) < 0) return -1;
    }
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(arrays); k++) {
        PyObject *result = has_out ? Py_XNewRef(lender_of(call, index_at(written, k)))
                                   : as_tensor(PyTuple_GET_ITEM(arrays, k));
        if (result) Py_SETREF(PyTuple_GET_ITEM(arrays, k), result);
        else if (!has_out) return -1;
    }
    return 0;
}

/* Like `executable_call`, but with the results nested as the function returned them. */
static PyObject *follow(PyObject *route, const Call *call, PyObject *out) {
    PyObject *order = PyTuple_GET_ITEM(route, ORDER), **leaves = objects(&call->leaves);
    Bytes memory;
    bytes_init(&memory);
    PyObject **inputs = bytes_extend(&memory, PyTuple_GET_SIZE(order) * sizeof *inputs);
    if (!inputs) return NULL;
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(order); k++) inputs[k] = leaves[index_at(order, k)];
    PyObject **outs = out ? inputs + index_at(route, FIRST_OUT) : NULL;
    PyObject *executable = PyTuple_GET_ITEM(route, EXECUTABLE);
    bool is_native = Py_IS_TYPE(executable, &ExecutableType);
    PyObject *arrays =
        is_native ? executable_call(executable, inputs, outs) : call_gpu(route, inputs);
    for (Py_ssize_t k = 0; is_native && arrays && outs && k < PyTuple_GET_SIZE(arrays); k++) {
        Py_SETREF(PyTuple_GET_ITEM(arrays, k), Py_NewRef(outs[k]));
    }
    bytes_free(&memory);
    if (arrays && call->lenders.size && give_back_tensors(route, call, arrays, out) < 0) {
        Py_CLEAR(arrays);
    }
    PyObject *rebuild = PyTuple_GET_ITEM(route, REBUILD), *result = arrays;
    if (arrays && rebuild != (PyObject *)&PyTuple_Type) {
        result = rebuild == Py_None ? Py_NewRef(PyTuple_GET_ITEM(arrays, 0))
                                    : PyObject_CallOneArg(rebuild, arrays);
        Py_DECREF(arrays);
    }
    return result;
}

static PyObject *try_routes(Dispatcher *self, const Call *call, PyObject *out, PyObject **taken) {
    while (self->epoch != epoch) {
        uint64_t now = epoch; /* Freeing a route may run Python, and so other threads. */
        if (PyList_SetSlice(self->routes, 0, PY_SSIZE_T_MAX, NULL) < 0) return NULL;
        self->epoch = now;
    }
    for (Py_ssize_t k = 0; k < PyList_GET_SIZE(self->routes); k++) {
        PyObject *route = Py_NewRef(PyList_GET_ITEM(self->routes, k)), *result = NULL;
        PyObject *watches = PyTuple_GET_ITEM(route, WATCHES);
        bool applies = matches(route, call);
        for (Py_ssize_t w = 0; applies && w < PyTuple_GET_SIZE(watches); w++) {
            applies = is_unchanged(PyTuple_GET_ITEM(watches, w));
        }
        if (applies && call->lenders.size) {
            applies = Py_IS_TYPE(PyTuple_GET_ITEM(route, EXECUTABLE), &ExecutableType);
        }
        if (applies) result = follow(route, call, out);
        /* A trace keeps this result as a constant, and so depends on the same variables. */
        if (result && collected &&
            PyList_SetSlice(collected, PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, watches) < 0) {
            Py_CLEAR(result);
        }
        if (result) *taken = route;
        else Py_DECREF(route);
        if (result || PyErr_Occurred()) return result;
    }
    return NULL;
}

static PyObject *add_route(Dispatcher *self, PyObject *found, const Call *call, uint64_t begun) {
    PyObject *statics = as_tuple(objects(&call->statics), count_objects(&call->statics));
    PyObject *order = PyTuple_GET_ITEM(found, ORDER - EXECUTABLE);
    if (statics && PyTuple_GET_SIZE(order) != count_objects(&call->leaves)) {
        Py_DECREF(statics);
        return PyErr_Format(PyExc_RuntimeError, "an argument changed while it was being traced");
    }
    PyObject *head = Py_BuildValue("y#N", call->key.data, (Py_ssize_t)call->key.size, statics);
    PyObject *route = head ? PySequence_Concat(head, found) : NULL;
    Py_XDECREF(head);
    if (route && begun == epoch && PyList_Append(self->routes, route) < 0) Py_CLEAR(route);
    return route;
}

static PyObject *miss(Dispatcher *self, PyObject *args, PyObject *kwargs, const Call *call,
                      PyObject *out, PyObject **taken) {
    uint64_t begun = epoch;
    PyObject *found =
        PyObject_CallMethod((PyObject *)self, "_route", "OO", args, kwargs ? kwargs : Py_None);
    if (!found) return NULL;
    PyObject *result = NULL;
    if (PyTuple_GET_SIZE(found) == 1) { /* It was inlined into a trace, and this is its result. */
        result = Py_NewRef(PyTuple_GET_ITEM(found, 0));
    } else {
        if ((*taken = add_route(self, found, call, begun))) result = follow(*taken, call, out);
        if (!result && !PyErr_Occurred()) {
            PyErr_SetString(PyExc_SystemError, "a program refused the call it was chosen for");
        }
    }
    Py_DECREF(found);
    return result;
}

/* Python borrows the other libraries' arrays, and then calls `_call_reporting`. */
static PyObject *call_foreign(Dispatcher *self, PyObject *args, PyObject *kwargs, Call *call) {
    return PyObject_CallMethod((PyObject *)self, "_call_foreign", "OONN", args,
                               kwargs ? kwargs : Py_None,
                               as_tuple(objects(&call->lenders), count_objects(&call->lenders)),
                               as_tuple(objects(&call->foreign), count_objects(&call->foreign)));
}

/* (The result, the executable that gave it, and those of the caller's arrays that it wrote). */
static PyObject *report(PyObject *result, PyObject *route, const Call *call) {
    if (!route) return Py_BuildValue("NO()", result, Py_None);
    PyObject *written = PyTuple_GET_ITEM(route, WRITTEN);
    PyObject *arrays = PyTuple_New(PyTuple_GET_SIZE(written));
    for (Py_ssize_t k = 0; arrays && k < PyTuple_GET_SIZE(written); k++) {
        PyTuple_SET_ITEM(arrays, k, Py_NewRef(objects(&call->leaves)[index_at(written, k)]));
    }
    return Py_BuildValue("NON", result, PyTuple_GET_ITEM(route, EXECUTABLE), arrays);
}

static inline PyObject *run(PyObject *object, PyObject *args, PyObject *kwargs, bool reports) {
    Dispatcher *self = (Dispatcher *)object;
    if (!self->routes) return PyErr_Format(PyExc_TypeError, "the dispatcher is not initialised");
    Call call;
    call_init(&call);
    PyObject *out = NULL, *result = NULL, *route = NULL;
    if (flatten(self, args, kwargs, &call, &out) == 0 && !call.foreign.size) {
        result = try_routes(self, &call, out, &route);
    }
    if (!result && !PyErr_Occurred()) {
        result = call.foreign.size || call.lenders.size
                     ? call_foreign(self, args, kwargs, &call)
                     : miss(self, args, kwargs, &call, out, &route);
    }
    if (result && reports) result = report(result, route, &call);
    Py_XDECREF(route);
    call_free(&call);
    return result;
}

static PyObject *dispatch(PyObject *self, PyObject *args, PyObject *kwargs) {
    return run(self, args, kwargs, false);
}

static PyObject *call_reporting(PyObject *self, PyObject *args, PyObject *kwargs) {
    return run(self, args, kwargs, true);
}

static PyMethodDef methods[] = {
    {"_call_reporting", (PyCFunction)(void *)call_reporting, METH_VARARGS | METH_KEYWORDS, NULL},
    {0},
};

static int init(PyObject *object, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    Dispatcher *self = (Dispatcher *)object;
    PyObject *routes, *positions, *names;
    if (!PyArg_ParseTuple(args, "O!SO!p", &PyList_Type, &routes, &positions, &PyFrozenSet_Type,
                          &names, &self->has_own_out)) {
        return -1;
    }
    Py_XSETREF(self->routes, Py_NewRef(routes));
    Py_XSETREF(self->static_positions, Py_NewRef(positions));
    Py_XSETREF(self->static_names, Py_NewRef(names));
    return 0;
}

static int traverse(PyObject *object, visitproc visit, void *arg) {
    Py_VISIT(((Dispatcher *)object)->routes);
    return 0;
}

static void destroy(PyObject *object) {
    Dispatcher *self = (Dispatcher *)object;
    PyObject_GC_UnTrack(object);
    Py_XDECREF(self->routes);
    Py_XDECREF(self->static_positions);
    Py_XDECREF(self->static_names);
    Py_TYPE(object)->tp_free(object);
}

PyTypeObject DispatcherType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "opc.runtime._native.Dispatcher",
    .tp_basicsize = sizeof(Dispatcher),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_init = init,
    .tp_call = dispatch,
    .tp_methods = methods,
    .tp_traverse = traverse,
    .tp_dealloc = destroy,
};
