/* The base of jitted functions and Programs: takes a call to its executable without running Python.
 *
 * It flattens the arguments, and looks for a route: a record of how a call like this one was run.
 * A call that no route takes goes to the subclass's `_route`, which compiles, or raises the error.
 * So every rule on arguments, and every message, is in Python; this file remembers verdicts. */
#include "script.h"

#include <structmember.h>

/* The fields of a route. All but the first two are those of `Route` in `calls/program.py`. */
enum { KEY, STATICS, EXECUTABLE, ORDER, FIRST_OUT, REBUILD, WRITTEN, SCRIPT, REFUSES_TENSORS };

typedef struct {
    PyObject_HEAD
    PyObject *routes;           /* A list, oldest first, since that is the most specialised. */
    PyObject *static_positions; /* Bytes: a flag for each position. The last stands for the rest. */
    PyObject *static_names;     /* A frozenset. */
    int has_own_out, references;
    uint64_t epoch; /* In which its routes were found. */
} Dispatcher;

static uint64_t epoch;

PyObject *forget_routes(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    epoch++;
    Py_RETURN_NONE;
}

static PyObject *or_none(PyObject *value) { return value ? value : Py_None; }

static Py_ssize_t index_at(PyObject *tuple, Py_ssize_t k) {
    return PyLong_AsSsize_t(PyTuple_GET_ITEM(tuple, k));
}

static int flatten(Dispatcher *self, PyObject *args, PyObject *kwargs, Call *call) {
    PyObject *out = NULL;
    Py_ssize_t last = PyBytes_GET_SIZE(self->static_positions) - 1;
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(args); k++) {
        bool is_static = PyBytes_AS_STRING(self->static_positions)[Py_MIN(k, last)];
        if (call_add(call, PyTuple_GET_ITEM(args, k), is_static) < 0) return -1;
    }
    PyObject *name, *value;
    for (Py_ssize_t k = 0; kwargs && PyDict_Next(kwargs, &k, &name, &value);) {
        if (!self->has_own_out && PyUnicode_CompareWithASCIIString(name, "out") == 0) {
            out = value == Py_None ? NULL : value;
            continue;
        }
        char *tag = bytes_extend(&call->key, 1);
        if (!tag) return -1;
        *tag = '=';
        int is_static = PySet_Contains(self->static_names, name);
        if (is_static < 0 || call_add(call, name, true) < 0) return -1;
        if (call_add(call, value, is_static) < 0) return -1;
    }
    return out ? call_add_out(call, out) : 0;
}

static bool matches(PyObject *route, const Call *call) {
    PyObject *key = PyTuple_GET_ITEM(route, KEY), *statics = PyTuple_GET_ITEM(route, STATICS);
    if ((size_t)PyBytes_GET_SIZE(key) != call->key.size) return false;
    if (memcmp(PyBytes_AS_STRING(key), call->key.data, call->key.size) != 0) return false;
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(statics); k++) {
        PyObject *then = PyTuple_GET_ITEM(statics, k), *now = objects(&call->statics)[k];
        if (then != now && !same_value(then, now)) return false;
    }
    return true;
}

/* Like `executable_call`, for an executable that is written in Python. */
static PyObject *call_python(PyObject *executable, PyObject **inputs, Py_ssize_t count,
                             PyObject **outs, Py_ssize_t out_count) {
    PyObject *arrays =
        PyObject_CallFunction(executable, "NN", as_tuple(inputs, count), as_tuple(outs, out_count));
    if (arrays == Py_None) Py_CLEAR(arrays);
    return arrays;
}

PyObject *give_array(const Call *call, PyObject *array, bool is_scalar) {
    if (call->lenders.size || call->loans) {
        Py_ssize_t leaf = count_objects(&call->leaves) - 1;
        while (leaf >= 0 && objects(&call->leaves)[leaf] != array) leaf--;
        if (call->loans) {
            return PyObject_CallMethod(call->loans, "give_array", "Oii", array, leaf >= 0, is_scalar);
        }
        if (leaf < 0 && PyArray_Check(array)) return as_tensor(array);
        if (leaf >= 0 && lender_of(call, leaf)) return Py_NewRef(lender_of(call, leaf));
    }
    Py_INCREF(array);
    return is_scalar && PyArray_Check(array) ? PyArray_Return((PyArrayObject *)array) : array;
}

/* Autograd must learn that a tensor has been written. */
static int mark_tensors(PyObject *route, const Call *call) {
    PyObject *written = PyTuple_GET_ITEM(route, WRITTEN);
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(written); k++) {
        PyObject *tensor = lender_of(call, index_at(written, k));
        if (tensor && mark_written(tensor) < 0) return -1;
    }
    return 0;
}

/* Tells the arrays' library of them, also after a run that failed. This takes `outcome`. */
static PyObject *after_writes(int (*tell_library)(PyObject *, const Call *), PyObject *route,
                              const Call *call, PyObject *outcome) {
    if (!outcome && !PyErr_Occurred()) return NULL;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (tell_library(route, call) < 0) Py_CLEAR(outcome);
    if (type) PyErr_Restore(type, value, traceback);
    return outcome;
}

/* As `executable_call`, for any executable. */
static PyObject *execute(PyObject *route, const Call *call, PyObject **inputs, Py_ssize_t count,
                         PyObject **outs, Py_ssize_t out_count) {
    PyObject *executable = PyTuple_GET_ITEM(route, EXECUTABLE);
    PyObject *arrays = PyObject_TypeCheck(executable, &ExecutableType)
                           ? executable_call(executable, inputs, out_count ? outs : NULL)
                           : call_python(executable, inputs, count, outs, out_count);
    return call->lenders.size ? after_writes(mark_tensors, route, call, arrays) : arrays;
}

/* A Program's results, nested as the function returned them. This takes `arrays`. */
static PyObject *rebuilt(PyObject *route, const Call *call, PyObject *arrays) {
    if (arrays && (call->lenders.size || call->loans)) {
        Py_SETREF(arrays, as_tuple(&PyTuple_GET_ITEM(arrays, 0), PyTuple_GET_SIZE(arrays)));
        for (Py_ssize_t k = 0; arrays && k < PyTuple_GET_SIZE(arrays); k++) {
            PyObject *given = give_array(call, PyTuple_GET_ITEM(arrays, k), false);
            if (given) Py_SETREF(PyTuple_GET_ITEM(arrays, k), given);
            else Py_CLEAR(arrays);
        }
    }
    PyObject *rebuild = PyTuple_GET_ITEM(route, REBUILD), *result = arrays;
    if (arrays && rebuild != (PyObject *)&PyTuple_Type) {
        result = rebuild == Py_None ? Py_NewRef(PyTuple_GET_ITEM(arrays, 0))
                                    : PyObject_CallOneArg(rebuild, arrays);
        Py_DECREF(arrays);
    }
    return result;
}

/* Gives the call's value; or NULL, with no exception set if the route does not take the call after
 * all. If it has had effects by then, `record` holds them, so that none happens twice. */
static PyObject *follow(PyObject *route, const Call *call, PyObject **record) {
    PyObject *order = PyTuple_GET_ITEM(route, ORDER), *result = NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(order), roots = index_at(route, FIRST_OUT);
    Script *script = (Script *)PyTuple_GET_ITEM(route, SCRIPT);
    if ((PyObject *)script == Py_None) script = NULL;
    Bytes memory;
    bytes_init(&memory);
    PyObject **leaves =
        bytes_extend(&memory, (count + (script ? script->input_count : 0)) * sizeof *leaves);
    if (!leaves) return NULL;
    for (Py_ssize_t k = 0; k < count; k++) leaves[k] = objects(&call->leaves)[index_at(order, k)];
    if (!script) {
        result = rebuilt(route, call,
                         execute(route, call, leaves, roots, leaves + roots, count - roots));
    } else {
        Run run;
        if (run_begin(&run, script, leaves, *record) == 1 && tell(*record, "before_program") == 0) {
            run_inputs(&run, leaves + count);
            PyObject *arrays = execute(route, call, leaves + count, script->input_count,
                                       leaves + roots, count - roots);
            if (arrays || (PyErr_Occurred() && !run_again(&run, record))) {
                result = run_finish(&run, call, arrays);
            }
            Py_XDECREF(arrays);
        }
        if (!result && run.last_effect >= 0 && !*record && !PyErr_Occurred()) {
            *record = run_record(&run);
        }
        run_free(&run);
    }
    bytes_free(&memory);
    return result;
}

/* Python takes tensors to a GPU's executable, and explains a route that refuses them. */
static bool suits_tensors(PyObject *route, const Call *call) {
    if (PyTuple_GET_ITEM(route, REFUSES_TENSORS) == Py_True) {
        PyObject *has = call->loans ? PyObject_GetAttrString(call->loans, "has_tensors") : NULL;
        Py_XDECREF(has);
        if (call->lenders.size || has == Py_True) return false;
    }
    return !call->lenders.size || Py_IS_TYPE(PyTuple_GET_ITEM(route, EXECUTABLE), &ExecutableType);
}

static PyObject *try_routes(Dispatcher *self, const Call *call, PyObject **record,
                            PyObject **taken) {
    while (self->epoch != epoch) {
        uint64_t now = epoch; /* Freeing a route may run Python, and so other threads. */
        if (PyList_SetSlice(self->routes, 0, PY_SSIZE_T_MAX, NULL) < 0) return NULL;
        self->epoch = now;
    }
    for (Py_ssize_t k = 0; k < PyList_GET_SIZE(self->routes); k++) {
        PyObject *route = Py_NewRef(PyList_GET_ITEM(self->routes, k)), *result = NULL;
        if (matches(route, call) && suits_tensors(route, call)) {
            result = follow(route, call, record);
        }
        if (result || PyErr_Occurred()) {
            *taken = route;
            return result;
        }
        Py_DECREF(route);
    }
    return NULL;
}

static PyObject *make_route(PyObject *found, const Call *call) {
    PyObject *order = PyTuple_GET_ITEM(found, ORDER - EXECUTABLE);
    if (PyTuple_GET_SIZE(order) != count_objects(&call->leaves)) {
        return PyErr_Format(PyExc_RuntimeError, "an argument changed while it was being traced");
    }
    PyObject *head = Py_BuildValue("y#N", call->key.data, (Py_ssize_t)call->key.size,
                                   as_tuple(objects(&call->statics), count_objects(&call->statics)));
    PyObject *route = head ? PySequence_Concat(head, found) : NULL;
    Py_XDECREF(head);
    return route;
}

/* Whether the call's program has raised, so that it is to be traced again. */
static bool has_failed(PyObject *record) {
    PyObject *flag = record && record != Py_None ? PyObject_GetAttrString(record, "has_failed") : NULL;
    Py_XDECREF(flag);
    return flag == Py_True;
}

/* Asks `_route`, which gives a `Decision` of `calls/program.py`, or else the result in a tuple. */
static PyObject *miss(Dispatcher *self, PyObject *args, PyObject *kwargs, const Call *call,
                      PyObject *record, PyObject **taken) {
    uint64_t begun = epoch;
    PyObject *found = PyObject_CallMethod((PyObject *)self, "_route", "OOOOi", args, or_none(kwargs),
                                          or_none(record), or_none(call->loans), call->references);
    if (!found) return NULL;
    PyObject *result = NULL;
    if (PyTuple_GET_SIZE(found) == 1) {
        result = Py_NewRef(PyTuple_GET_ITEM(found, 0));
    } else if ((*taken = make_route(PyTuple_GET_ITEM(found, 0), call))) {
        bool is_kept = PyTuple_GET_ITEM(found, 2) == Py_True && begun == epoch;
        record = PyTuple_GET_ITEM(found, 1); /* A Program has none, and no script. */
        bool had_failed = has_failed(record);
        if (!is_kept || PyList_Append(self->routes, *taken) == 0) {
            result = follow(*taken, call, &record);
        }
        if (!result && !PyErr_Occurred() && has_failed(record) && !had_failed) {
            Py_CLEAR(*taken);
            result = miss(self, args, kwargs, call, record, taken);
        } else if (!result && !PyErr_Occurred()) {
            PyErr_SetString(PyExc_SystemError, "a program refused the call it was chosen for");
        }
    }
    Py_DECREF(found);
    return result;
}

/* Python borrows the other libraries' arrays, and then calls `_call_with`. */
static PyObject *call_foreign(Dispatcher *self, PyObject *args, PyObject *kwargs, Call *call,
                              PyObject *record) {
    return PyObject_CallMethod((PyObject *)self, "_call_foreign", "OOONN", args, or_none(kwargs),
                               or_none(record),
                               as_tuple(objects(&call->lenders), count_objects(&call->lenders)),
                               as_tuple(objects(&call->foreign), count_objects(&call->foreign)));
}

/* Tells the loans which executable ran, and which of the caller's arrays it wrote. */
static int report(PyObject *route, const Call *call) {
    PyObject *written = PyTuple_GET_ITEM(route, WRITTEN);
    PyObject *arrays = PyTuple_New(PyTuple_GET_SIZE(written));
    for (Py_ssize_t k = 0; arrays && k < PyTuple_GET_SIZE(written); k++) {
        PyTuple_SET_ITEM(arrays, k, Py_NewRef(objects(&call->leaves)[index_at(written, k)]));
    }
    PyObject *answer = PyObject_CallMethod(call->loans, "ran", "ON",
                                           PyTuple_GET_ITEM(route, EXECUTABLE), arrays);
    Py_XDECREF(answer);
    return answer ? 0 : -1;
}

static inline PyObject *run(Dispatcher *self, PyObject *args, PyObject *kwargs, PyObject *record,
                            PyObject *loans) {
    if (!self->routes) return PyErr_Format(PyExc_TypeError, "the dispatcher is not initialised");
    Call call;
    call_init(&call, self->references, loans);
    PyObject *result = NULL, *route = NULL;
    Py_XINCREF(record);
    if (flatten(self, args, kwargs, &call) == 0 && !call.foreign.size) {
        result = try_routes(self, &call, &record, &route);
    }
    if (!result && !PyErr_Occurred()) {
        result = call.foreign.size || call.lenders.size
                     ? call_foreign(self, args, kwargs, &call, record)
                     : miss(self, args, kwargs, &call, record, &route);
    }
    if (route && loans) result = after_writes(report, route, &call, result);
    Py_XDECREF(route);
    Py_XDECREF(record);
    call_free(&call);
    return result;
}

static PyObject *dispatch(PyObject *self, PyObject *args, PyObject *kwargs) {
    return run((Dispatcher *)self, args, kwargs, NULL, NULL);
}

static PyObject *call_with(PyObject *self, PyObject *given) {
    PyObject *args, *kwargs, *record, *loans;
    if (!PyArg_ParseTuple(given, "O!O!OO", &PyTuple_Type, &args, &PyDict_Type, &kwargs, &record,
                          &loans)) {
        return NULL;
    }
    return run((Dispatcher *)self, args, kwargs, record == Py_None ? NULL : record,
               loans == Py_None ? NULL : loans);
}

static PyMethodDef methods[] = {{"_call_with", call_with, METH_VARARGS, NULL}, {0}};

static PyMemberDef members[] = {{"_references", T_INT, offsetof(Dispatcher, references)}, {0}};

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
    .tp_members = members,
    .tp_traverse = traverse,
    .tp_dealloc = destroy,
};
