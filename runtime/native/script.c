/* Runs the script of a jitted call: the reads, guards and effects before its program, and the
 * writes after it. `calls/script.py` describes the steps. */
#include "script.h"

#include <structmember.h>

enum { CALL, COPY_OF, RESULT, GIVE, GIVE_SCALAR };  /* `Action` */
enum { NOTHING, IS, TYPE, EQUAL, ARRAY, RAISES, INT64 }; /* `Check` */
enum { NONE, ITEM, ATTRIBUTE, CODE, GLOBALS, CELL }; /* `Shortcut` */
enum { NO_FAILURE, OF_PROGRAM, OF_STEP };           /* `Certainty` */

struct Step {
    int shortcut;
    Py_ssize_t position, misses, walks; /* For `find_item`. */
    int action, check, expected, count, is_effect, certainty;
    int *operands;
    PyObject *names, *key; /* Borrowed from the script's description, or NULL. */
};

static inline PyObject *value_of(const Run *run, int operand) {
    return operand < 0 ? PyTuple_GET_ITEM(run->script->constants, ~operand)
                       : objects(&run->registers)[operand];
}

static PyObject *call_step(Run *run, const Step *step, PyObject *record) {
    PyObject *local[8], **values = local;
    if (step->count > 8 && !(values = PyMem_New(PyObject *, step->count))) return PyErr_NoMemory();
    for (int k = 0; k < step->count; k++) values[k] = value_of(run, step->operands[k]);
    PyObject *result;
    if (record && step->key) {
        result = PyObject_CallMethod(record, "perform", "OiNO", step->key, step->is_effect,
                                     as_tuple(values, step->count),
                                     step->names ? step->names : Py_None);
    } else {
        size_t positional = step->count - 1 - (step->names ? PyTuple_GET_SIZE(step->names) : 0);
        result = PyObject_Vectorcall(values[0], values + 1,
                                     positional | PY_VECTORCALL_ARGUMENTS_OFFSET, step->names);
    }
    if (values != local) PyMem_Free(values);
    return result;
}

/* `dict.get`. A dict seldom moves an item, so its last position saves the search. */
static inline PyObject *find_item(Step *step, PyObject *dict, PyObject *key, PyObject *otherwise) {
    PyObject *found, *value;
    Py_ssize_t position = step->position;
    if (PyDict_Next(dict, &position, &found, &value) && found == key) return Py_NewRef(value);
    if (!(value = PyDict_GetItemWithError(dict, key))) {
        return PyErr_Occurred() ? NULL : Py_NewRef(otherwise);
    }
    /* Once it has missed often enough to pay for the walk. */
    if (step->misses++ >= PyDict_GET_SIZE(dict) * step->walks) {
        for (position = 0; step->position = position, PyDict_Next(dict, &position, &found, NULL);) {
            if (found == key) break;
        }
        step->walks++;
    }
    return Py_NewRef(value);
}

static inline PyObject *compute(Run *run, Step *step, PyObject *record) {
    if (step->action == COPY_OF) return Py_NewRef(value_of(run, step->operands[0]));
    if (record || !step->shortcut) return call_step(run, step, record);
    PyObject *owner = value_of(run, step->operands[1]), *name = value_of(run, step->operands[2]);
    switch (step->shortcut) {
    case ITEM:
        if (!PyDict_Check(owner)) break;
        return find_item(step, owner, name, value_of(run, step->operands[3]));
    case CODE:
        if (PyFunction_Check(owner)) return Py_NewRef(PyFunction_GET_CODE(owner));
        break;
    case GLOBALS:
        if (PyFunction_Check(owner)) return Py_NewRef(PyFunction_GET_GLOBALS(owner));
        break;
    case CELL:
        if (PyCell_Check(owner) && PyCell_GET(owner)) return Py_NewRef(PyCell_GET(owner));
        break;
    case ATTRIBUTE: return PyObject_GetAttr(owner, name);
    }
    return call_step(run, step, NULL);
}

static bool fits_64_bits(PyObject *value) {
    int too_large = 1;
    if (PyLong_CheckExact(value)) PyLong_AsLongLongAndOverflow(value, &too_large);
    return !too_large;
}

static inline bool passes(const Run *run, const Step *step, PyObject *value) {
    PyObject *expected = value_of(run, step->expected);
    if (step->check == IS) return value == expected;
    switch (step->check) {
    case NOTHING: return true;
    case TYPE: return (PyObject *)Py_TYPE(value) == expected;
    case EQUAL: return same_value(value, expected);
    case ARRAY: return is_of_kind(value, expected);
    case INT64: return fits_64_bits(value);
    }
    return false;
}

static PyObject *take_exception(void) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback) PyException_SetTraceback(value, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
}

int run_begin(Run *run, Script *script, PyObject *const *roots, PyObject *record) {
    run->script = script;
    run->done = 0;
    run->last_effect = -1;
    run->has_raised = false;
    bytes_init(&run->registers);
    size_t count = script->roots + script->count;
    PyObject **registers = bytes_extend(&run->registers, count * sizeof *registers);
    if (!registers) return -1;
    memcpy(registers, roots, script->roots * sizeof *registers);
    if (record) {
        PyObject *suits = PyObject_CallMethod(record, "rewind", "(O)", script->keys);
        Py_XDECREF(suits);
        if (suits != Py_True) return suits ? 0 : -1;
    }
    for (PyObject **values = registers + script->roots; run->done < script->before;) {
        Step *step = &script->steps[run->done];
        PyObject *value = compute(run, step, record);
        bool has_raised = !value;
        /* Even an interrupt must go through the function's `finally` blocks. */
        if (has_raised && !step->is_effect && !PyErr_ExceptionMatches(PyExc_Exception)) return -1;
        if (has_raised) value = take_exception();
        if (step->is_effect) run->last_effect = run->done, run->has_raised = has_raised;
        values[run->done++] = value;
        bool goes_on = has_raised ? step->check == RAISES &&
                                        (PyObject *)Py_TYPE(value) == value_of(run, step->expected)
                                  : passes(run, step, value);
        if (!goes_on) return 0;
    }
    return 1;
}

void run_inputs(const Run *run, PyObject **inputs) {
    for (int k = 0; k < run->script->input_count; k++) {
        inputs[k] = value_of(run, run->script->inputs[k]);
    }
}

PyObject *run_record(const Run *run) {
    PyObject **values = objects(&run->registers) + run->script->roots;
    return PyObject_CallFunction(run->script->to_record, "Ni",
                                 as_tuple(values, run->last_effect + 1), run->has_raised);
}

bool run_again(const Run *run, PyObject **record) {
    PyObject *backup = value_of(run, run->script->backup), *answer = NULL;
    if (backup == Py_None || !PyErr_ExceptionMatches(PyExc_Exception) ||
        PyErr_ExceptionMatches(PyExc_MemoryError)) {
        return false;
    }
    PyObject *error = take_exception();
    if (*record || (*record = run_record(run))) {
        answer = PyObject_CallMethod(*record, "start_again", "OO", backup, error);
    }
    Py_DECREF(error);
    Py_XDECREF(answer);
    return answer != NULL;
}

/* After a `failure`, only the steps that outlive it run. No RESULT outlives the program's. */
static int run_rest(Run *run, const Call *call, PyObject *results, int failure) {
    PyObject **values = objects(&run->registers) + run->script->roots;
    while (run->done < run->script->count) {
        const Step *step = &run->script->steps[run->done];
        PyObject *value;
        if ((step->certainty & failure) != failure) {
            value = Py_NewRef(Py_None);
        } else if (step->action == CALL) {
            value = call_step(run, step, NULL);
        } else if (step->action == RESULT) {
            long position = PyLong_AsLong(value_of(run, step->operands[0]));
            value = Py_NewRef(PyTuple_GET_ITEM(results, position));
        } else {
            value = give_array(call, value_of(run, step->operands[0]), step->action == GIVE_SCALAR);
        }
        values[run->done++] = value ? value : Py_NewRef(Py_None);
        if (!value) return -1;
    }
    return 0;
}

PyObject *run_finish(Run *run, const Call *call, PyObject *results) {
    if (results && run_rest(run, call, results, NO_FAILURE) == 0) {
        return Py_NewRef(value_of(run, run->script->result));
    }
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    for (int failure = results ? OF_STEP : OF_PROGRAM; run_rest(run, call, results, failure) < 0;) {
        PyErr_Clear();
        failure |= OF_STEP;
    }
    PyErr_Restore(type, value, traceback);
    return NULL;
}

void run_free(Run *run) {
    PyObject **values = objects(&run->registers) + run->script->roots;
    for (int k = 0; k < run->done; k++) Py_DECREF(values[k]);
    bytes_free(&run->registers);
}

static PyObject *begin_method(PyObject *self, PyObject *args) {
    Script *script = (Script *)self;
    PyObject *roots, *record, *answer = NULL;
    if (!PyArg_ParseTuple(args, "O!O", &PyTuple_Type, &roots, &record)) return NULL;
    if (PyTuple_GET_SIZE(roots) != script->roots) {
        return PyErr_Format(PyExc_TypeError, "the script has %d roots", script->roots);
    }
    Run run;
    int status = run_begin(&run, script, &PyTuple_GET_ITEM(roots, 0), record);
    if (status == 0) answer = PyLong_FromLong(run.done - 1);
    if (status == 1 && (answer = PyTuple_New(script->input_count))) {
        run_inputs(&run, &PyTuple_GET_ITEM(answer, 0));
        for (int k = 0; k < script->input_count; k++) Py_INCREF(PyTuple_GET_ITEM(answer, k));
    }
    run_free(&run);
    return answer;
}

static int *integers(PyObject *tuple) {
    int *numbers = PyMem_New(int, PyTuple_GET_SIZE(tuple) + 1);
    if (!numbers) return (int *)PyErr_NoMemory();
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(tuple); k++) {
        numbers[k] = (int)PyLong_AsLong(PyTuple_GET_ITEM(tuple, k));
    }
    return numbers;
}

static int read_step(PyObject *fields, Step *step) {
    PyObject *operands;
    if (!PyArg_ParseTuple(fields, "iiO!OiiOpi", &step->action, &step->shortcut, &PyTuple_Type,
                          &operands, &step->names, &step->check, &step->expected, &step->key,
                          &step->is_effect, &step->certainty)) {
        return -1;
    }
    if (step->names == Py_None) step->names = NULL;
    if (step->key == Py_None) step->key = NULL;
    step->count = (int)PyTuple_GET_SIZE(operands);
    return (step->operands = integers(operands)) ? 0 : -1;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    Script *self = (Script *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->description = Py_NewRef(args);
    PyObject *steps, *inputs;
    if (PyArg_ParseTuple(args, "iO!O!iO!iiOO", &self->roots, &PyTuple_Type, &self->constants,
                         &PyTuple_Type, &steps, &self->before, &PyTuple_Type, &inputs,
                         &self->result, &self->backup, &self->keys, &self->to_record)) {
        self->input_count = (int)PyTuple_GET_SIZE(inputs);
        self->inputs = integers(inputs);
        self->steps = PyMem_Calloc(PyTuple_GET_SIZE(steps) + 1, sizeof(Step));
        if (!self->steps) PyErr_NoMemory();
        for (; !PyErr_Occurred() && self->count < PyTuple_GET_SIZE(steps); self->count++) {
            read_step(PyTuple_GET_ITEM(steps, self->count), &self->steps[self->count]);
        }
    }
    if (PyErr_Occurred()) Py_CLEAR(self);
    return (PyObject *)self;
}

static int traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((Script *)self)->description);
    return 0;
}

static void destroy(PyObject *object) {
    Script *self = (Script *)object;
    PyObject_GC_UnTrack(object);
    for (int k = 0; k < self->count; k++) PyMem_Free(self->steps[k].operands);
    PyMem_Free(self->steps);
    PyMem_Free(self->inputs);
    Py_XDECREF(self->description);
    Py_TYPE(object)->tp_free(object);
}

PyTypeObject ScriptType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "opc.runtime._native.Script",
    .tp_basicsize = sizeof(Script),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = create,
    .tp_traverse = traverse,
    .tp_dealloc = destroy,
    .tp_methods = (PyMethodDef[]){{"begin", begin_method, METH_VARARGS, NULL}, {0}},
    .tp_members = (PyMemberDef[]){{"keys", T_OBJECT, offsetof(Script, keys), READONLY, NULL}, {0}},
};
