/* Flattens a call's arguments. `tree.py` visits leaves in the same order. */
#include "extension.h"

void call_init(Call *call, int references, PyObject *loans) {
    call->references = references;
    call->loans = loans;
    bytes_init(&call->key);
    bytes_init(&call->statics);
    bytes_init(&call->leaves);
    bytes_init(&call->lenders);
    bytes_init(&call->foreign);
}

static void release(Bytes *list) {
    for (Py_ssize_t k = 0; k < count_objects(list); k++) Py_DECREF(objects(list)[k]);
    bytes_free(list);
}

void call_free(Call *call) {
    bytes_free(&call->key);
    release(&call->statics);
    release(&call->leaves);
    release(&call->lenders);
    release(&call->foreign);
}

static int keep(Bytes *list, PyObject *object) {
    PyObject **slot = bytes_extend(list, sizeof object);
    if (!slot) return -1;
    *slot = Py_NewRef(object);
    return 0;
}

static int mark(Call *call, char tag, const void *detail, size_t size) {
    char *slot = bytes_extend(&call->key, 1 + size);
    if (!slot) return -1;
    *slot = tag;
    memcpy(slot + 1, detail, size);
    return 0;
}

typedef struct {
    char kind; /* The stride is '0'; one element up or down, '+' or '-'; 'd'ense; or 'o'ther. */
    char rank; /* From 0 for the axis that is nearest in memory. */
} Axis;

/* A dense axis steps over exactly the axis that is ranked just before it. */
static void classify(PyArrayObject *array, Axis *axes) {
    int ndim = PyArray_NDIM(array), order[NPY_MAXDIMS];
    npy_intp *shape = PyArray_DIMS(array), size = PyArray_ITEMSIZE(array), strides[NPY_MAXDIMS];
    for (int k = ndim - 1, sorted = 0; k >= 0; k--, sorted++) {
        strides[k] = shape[k] == 1 ? 0 : PyArray_STRIDE(array, k);
        int place = sorted;
        for (; place && labs(strides[order[place - 1]]) > labs(strides[k]); place--) {
            order[place] = order[place - 1];
        }
        order[place] = k;
    }
    for (int rank = 0; rank < ndim; rank++) {
        npy_intp stride = strides[order[rank]];
        bool dense = rank && stride == strides[order[rank - 1]] * shape[order[rank - 1]];
        char kind = !stride           ? '0'
                    : stride == size  ? '+'
                    : stride == -size ? '-'
                    : dense           ? 'd'
                                      : 'o';
        axes[order[rank]] = (Axis){kind, (char)rank};
    }
}

PyObject *describe_layout(PyObject *Py_UNUSED(module), PyObject *object) {
    if (!PyArray_Check(object)) return PyErr_Format(PyExc_TypeError, "expected an array");
    PyArrayObject *array = (PyArrayObject *)object;
    if (PyArray_IS_C_CONTIGUOUS(array)) Py_RETURN_NONE;
    Axis axes[NPY_MAXDIMS];
    classify(array, axes);
    PyObject *result = PyTuple_New(PyArray_NDIM(array));
    for (int k = 0; result && k < PyArray_NDIM(array); k++) {
        PyObject *axis = Py_BuildValue("Ci", axes[k].kind, axes[k].rank);
        if (axis) PyTuple_SET_ITEM(result, k, axis);
        else Py_CLEAR(result);
    }
    return result;
}

/* All that a program is specialised on in an array, but for its sizes. */
typedef struct {
    uint64_t dtype, rank, ones;
    Axis axes[NPY_MAXDIMS]; /* Only for one that is not in C order. */
} Kind;

/* Gives the number of its bytes that count. */
static inline size_t find_kind(PyArrayObject *array, Kind *kind) {
    int ndim = PyArray_NDIM(array);
    bool is_strided = !PyArray_IS_C_CONTIGUOUS(array);
    kind->dtype = (uintptr_t)Py_TYPE(PyArray_DESCR(array));
    kind->rank = ndim << 2 | is_strided << 1 | PyArray_ISBYTESWAPPED(array);
    kind->ones = 0;
    for (int k = 0; k < ndim; k++) kind->ones |= (uint64_t)(PyArray_DIM(array, k) == 1) << k;
    if (is_strided) classify(array, kind->axes);
    return offsetof(Kind, axes) + is_strided * ndim * sizeof(Axis);
}

PyObject *kind_of_array(PyObject *Py_UNUSED(module), PyObject *array) {
    if (!PyArray_Check(array)) return PyErr_Format(PyExc_TypeError, "expected an array");
    Kind kind;
    Py_ssize_t size = find_kind((PyArrayObject *)array, &kind);
    return Py_BuildValue("Oy#", Py_TYPE(array), &kind, size);
}

bool is_of_kind(PyObject *array, PyObject *expected) {
    if ((PyObject *)Py_TYPE(array) != PyTuple_GET_ITEM(expected, 0)) return false;
    PyObject *bytes = PyTuple_GET_ITEM(expected, 1);
    Kind kind;
    size_t size = find_kind((PyArrayObject *)array, &kind);
    return size == (size_t)PyBytes_GET_SIZE(bytes) && !memcmp(&kind, PyBytes_AS_STRING(bytes), size);
}

static inline int mark_array(Call *call, PyArrayObject *array) {
    Kind kind;
    if (mark(call, 'a', &kind, find_kind(array, &kind)) < 0) return -1;
    /* Each of these types has many dtypes, which differ in their fields, lengths or units. */
    if (PyArray_ISFLEXIBLE(array) || PyArray_ISDATETIME(array)) {
        if (keep(&call->statics, (PyObject *)PyArray_DESCR(array)) < 0) return -1;
    }
    return 0;
}

static int add_array(Call *call, PyObject *object) {
    if (mark_array(call, (PyArrayObject *)object) < 0) return -1;
    if (!PyArray_CheckExact(object)) {
        if (mark(call, 'c', "", 0) < 0) return -1;
        if (keep(&call->statics, (PyObject *)Py_TYPE(object)) < 0) return -1;
    }
    return keep(&call->leaves, object);
}

static int add_device_array(Call *call, DeviceArray *array) {
    if (mark(call, 'd', "", 0) < 0 || keep(&call->statics, array->device) < 0) return -1;
    if (mark_array(call, (PyArrayObject *)array->descriptor) < 0) return -1;
    return keep(&call->leaves, (PyObject *)array);
}

/* Whether it is an array of some other library, by DLPack or by the buffer protocol. */
static bool is_foreign(PyObject *value) {
    if (value == Py_None || PyLong_Check(value) || PyUnicode_Check(value) || PyType_Check(value) ||
        PyArray_DescrCheck(value) || PyArray_Check(value) || PyArray_IsScalar(value, Generic) ||
        PyObject_TypeCheck(value, &DeviceArrayType)) {
        return false;
    }
    static PyObject *dlpack;
    if (!dlpack && !(dlpack = PyUnicode_InternFromString("__dlpack__"))) PyErr_Clear();
    return PyObject_CheckBuffer(value) ||
           (dlpack && _PyType_Lookup(Py_TYPE(value), dlpack));
}

PyObject *ask_is_foreign(PyObject *Py_UNUSED(module), PyObject *value) {
    return PyBool_FromLong(is_foreign(value));
}

/* A tensor has the key of its view, so the two share their routes. This takes the view. */
static int add_tensor(Call *call, PyObject *tensor, PyObject *view) {
    int status = 0;
    while (status == 0 && call->lenders.size < call->leaves.size) {
        status = keep(&call->lenders, Py_None);
    }
    if (status == 0) status = keep(&call->lenders, tensor);
    if (status == 0) status = add_array(call, view);
    Py_DECREF(view);
    return status;
}

/* As `call_add`, where nothing is a reference. */
static int add_nested(Call *call, PyObject *value, bool is_static) {
    int references = call->references;
    call->references = NO_REFERENCES;
    int status = call_add(call, value, is_static);
    call->references = references;
    return status;
}

static int add_items(Call *call, PyObject *container, bool is_static) {
    bool is_dict = PyDict_Check(container);
    bool is_plain = is_dict ? PyDict_CheckExact(container) : true;
    /* A subclass of dict may keep an order of its own. */
    PyObject *items = is_plain ? Py_NewRef(container) : PyMapping_Items(container);
    if (!items) return -1;
    Py_ssize_t size = PyDict_Check(items) ? PyDict_GET_SIZE(items) : Py_SIZE(items);
    int status = mark(call, '(', &size, sizeof size);
    if (status == 0) status = keep(&call->statics, (PyObject *)Py_TYPE(container));
    PyObject *key, *item;
    for (Py_ssize_t k = 0; status == 0;) {
        if (PyDict_Check(items)) {
            if (!PyDict_Next(items, &k, &key, &item)) break;
        } else {
            if (k >= Py_SIZE(items)) break;
            item = PySequence_Fast_GET_ITEM(items, k);
            k++;
            if (is_dict && !PyArg_ParseTuple(item, "OO", &key, &item)) status = -1;
        }
        if (status == 0 && is_dict) status = add_nested(call, key, true);
        if (status == 0) status = call_add(call, item, is_static);
    }
    Py_DECREF(items);
    return status;
}

/* Whether a script must read from it, since a copy or a comparison would lose something. */
static bool is_reference(PyObject *value, bool is_static, int references) {
    if (references == NO_REFERENCES || PyTuple_Check(value)) return false;
    if (PyList_Check(value) || PyDict_Check(value)) {
        return references == OBJECTS_AND_CONTAINERS ||
               PyType_HasFeature(Py_TYPE(value), Py_TPFLAGS_HEAPTYPE);
    }
    bool is_value = value == Py_None || PyLong_Check(value) || PyUnicode_Check(value) ||
                    PyFloat_Check(value) || PyType_Check(value) || PyArray_DescrCheck(value) ||
                    PyArray_Check(value) || PyArray_IsScalar(value, Generic) ||
                    PyComplex_Check(value) || PyBytes_Check(value) || PyRange_Check(value) ||
                    PySlice_Check(value) || PyFrozenSet_Check(value) || value == Py_Ellipsis ||
                    PyObject_TypeCheck(value, &DeviceArrayType);
    return !is_value && (is_static || !is_foreign(value));
}

PyObject *ask_is_reference(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *value;
    int is_static, references;
    if (!PyArg_ParseTuple(args, "Opi", &value, &is_static, &references)) return NULL;
    return PyBool_FromLong(is_reference(value, is_static, references));
}

static int add_reference(Call *call, PyObject *value) {
    if (mark(call, 'o', "", 0) < 0) return -1;
    if (keep(&call->statics, (PyObject *)Py_TYPE(value)) < 0) return -1;
    return keep(&call->leaves, value);
}

int call_add(Call *call, PyObject *value, bool is_static) {
    /* First, since a list may hold thousands, and each test for a subclass walks the bases. */
    if (PyFloat_CheckExact(value)) {
        double number = PyFloat_AS_DOUBLE(value);
        if (is_static) return mark(call, 'F', &number, sizeof number);
        return mark(call, 'f', "", 0) < 0 ? -1 : keep(&call->leaves, value);
    }
    if (!is_static && PyArray_Check(value)) return add_array(call, value);
    if (!is_static && PyArray_IsScalar(value, Generic) && !PyUnicode_Check(value)) {
        PyObject *array = PyArray_FromScalar(value, NULL);
        /* Unlike a 0-d array, it cannot be updated. */
        if (array) PyArray_CLEARFLAGS((PyArrayObject *)array, NPY_ARRAY_WRITEABLE);
        int status = array && mark(call, 'g', "", 0) == 0 ? add_array(call, array) : -1;
        Py_XDECREF(array);
        return status;
    }
    if (PyComplex_CheckExact(value) && !is_static) {
        return mark(call, 'z', "", 0) < 0 ? -1 : keep(&call->leaves, value);
    }
    if (PyLong_CheckExact(value)) {
        int too_large;
        long long number = PyLong_AsLongLongAndOverflow(value, &too_large);
        if (!too_large && is_static) return mark(call, 'I', &number, sizeof number);
        if (!too_large) return mark(call, 'i', "", 0) < 0 ? -1 : keep(&call->leaves, value);
    }
    if (PyTuple_Check(value) || PyList_Check(value) || PyDict_Check(value)) {
        if (is_reference(value, is_static, call->references)) return add_reference(call, value);
        if (Py_EnterRecursiveCall(" in a nested argument")) return -1;
        int status = add_items(call, value, is_static);
        Py_LeaveRecursiveCall();
        return status;
    }
    if (!is_static && PyObject_TypeCheck(value, &DeviceArrayType)) {
        return add_device_array(call, (DeviceArray *)value);
    }
    if (!is_static) {
        /* Once one array needs Python, all of them go that way. */
        PyObject *view = call->foreign.size ? NULL : borrow_tensor(value);
        if (view) return add_tensor(call, value, view);
        if (PyErr_Occurred()) return -1;
    }
    if (is_reference(value, is_static, call->references)) return add_reference(call, value);
    if (!is_static && is_foreign(value)) return keep(&call->foreign, value);
    return mark(call, 'S', "", 0) < 0 ? -1 : keep(&call->statics, value);
}

int call_add_out(Call *call, PyObject *out) {
    Py_ssize_t first = count_objects(&call->leaves);
    if (mark(call, 'O', "", 0) < 0 || add_nested(call, out, false) < 0) return -1;
    for (Py_ssize_t k = first; k < count_objects(&call->leaves); k++) {
        PyArrayObject *leaf = descriptor_of(objects(&call->leaves)[k]);
        bool writable = PyArray_Check(leaf) && PyArray_ISWRITEABLE(leaf);
        if (mark(call, writable ? 'w' : 'r', "", 0) < 0) return -1;
    }
    return 0;
}

/* Whether its own == misses a difference that its repr shows. As in `calls/arguments.py`. */
static bool has_loose_equality(PyObject *value) {
    if (PyUnicode_Check(value) || PyLong_Check(value) || PyArray_IsScalar(value, Integer)) {
        return false;
    }
    PyObject *type = (PyObject *)Py_TYPE(value);
    return PyComplex_Check(value) || PyFrozenSet_Check(value) || PyRange_Check(value) ||
           PySlice_Check(value) || PyArray_IsScalar(value, Generic) ||
           PyType_GetSlot(Py_TYPE(value), Py_nb_float) ||
           PyObject_HasAttrString(type, "__dataclass_fields__") ||
           PyObject_HasAttrString(type, "__attrs_attrs__");
}

/* Equality that tells 1 from 1.0 and True, and 0.0 from -0.0. */
bool same_value(PyObject *a, PyObject *b) {
    if (a == b) return true;
    if (!a || !b || Py_TYPE(a) != Py_TYPE(b) || PyArray_Check(a)) return false;
    if (PyFloat_Check(a) || PyArray_IsScalar(a, Floating)) {
        double x = PyFloat_AsDouble(a), y = PyFloat_AsDouble(b);
        return memcmp(&x, &y, sizeof x) == 0;
    }
    if (PyTuple_CheckExact(a)) {
        bool is_same = PyTuple_GET_SIZE(a) == PyTuple_GET_SIZE(b);
        for (Py_ssize_t k = 0; is_same && k < PyTuple_GET_SIZE(a); k++) {
            is_same = same_value(PyTuple_GET_ITEM(a, k), PyTuple_GET_ITEM(b, k));
        }
        return is_same;
    }
    int equal = PyObject_RichCompareBool(a, b, Py_EQ);
    if (equal > 0 && has_loose_equality(a)) {
        PyObject *x = PyObject_Repr(a), *y = x ? PyObject_Repr(b) : NULL;
        equal = y ? PyObject_RichCompareBool(x, y, Py_EQ) : -1;
        Py_XDECREF(x);
        Py_XDECREF(y);
    }
    if (equal < 0) PyErr_Clear();
    return equal > 0;
}
