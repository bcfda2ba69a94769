/* Works out a size from a call's inputs. `Formula` in `compiled/interface.py` has the encoding. */
#include "extension.h"

enum { NUMBER, SHAPE, STRIDE, VALUE, ADD, MULTIPLY, FLOORDIV, MIN, MAX, MOD };
enum { AXES = 64 };

static int64_t measure(int64_t code, PyObject *input, int axis) {
    if (code == VALUE) return PyLong_AsLongLong(input);
    PyArrayObject *array = (PyArrayObject *)input;
    if (axis >= PyArray_NDIM(array)) return 0; /* A hook has reshaped it in place. */
    return code == SHAPE ? PyArray_DIM(array, axis) : PyArray_STRIDE(array, axis);
}

static int64_t combine(int64_t code, int64_t a, int64_t b) {
    switch (code) {
    case ADD: return (uint64_t)a + (uint64_t)b;
    case MULTIPLY: return (uint64_t)a * (uint64_t)b;
    case MIN: return Py_MIN(a, b);
    case MAX: return Py_MAX(a, b);
    case MOD: return (uint64_t)a - (uint64_t)b * (uint64_t)combine(FLOORDIV, a, b);
    }
    if (b == 0 || b == -1) return (uint64_t)a * (uint64_t)b; /* Either could trap. */
    return a / b - (a % b && (a < 0) != (b < 0));
}

int64_t evaluate(PyObject *formula, PyObject *const *inputs) {
    const int64_t(*steps)[2] = (const void *)PyBytes_AS_STRING(formula);
    Py_ssize_t count = PyBytes_GET_SIZE(formula) / sizeof *steps, top = 0;
    int64_t stack[count + 1];
    stack[0] = 0;
    for (Py_ssize_t k = 0; k < count; k++) {
        int64_t code = steps[k][0], operand = steps[k][1];
        if (code == NUMBER) stack[++top] = operand;
        else if (code < ADD) stack[++top] = measure(code, inputs[operand / AXES], operand % AXES);
        else top--, stack[top] = combine(code, stack[top], stack[top + 1]);
    }
    return stack[top];
}

PyObject *evaluate_formula(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *formula, *inputs;
    if (!PyArg_ParseTuple(args, "SO!", &formula, &PyTuple_Type, &inputs)) return NULL;
    return PyLong_FromLongLong(evaluate(formula, &PyTuple_GET_ITEM(inputs, 0)));
}
