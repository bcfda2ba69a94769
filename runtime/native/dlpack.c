/* Arrays to and from DLPack. NumPy's own functions for that know neither bfloat16 nor devices. */
#include "dlpack.h"

enum { INT, UINT, FLOAT, BFLOAT = 4, COMPLEX, BOOL };

/* The last is bfloat16, whose number is known only once ml_dtypes has been imported. */
static struct {
    uint8_t code, bits;
    int number;
} types[] = {
    {FLOAT, 32, NPY_FLOAT32}, {FLOAT, 64, NPY_FLOAT64}, {FLOAT, 16, NPY_FLOAT16},
    {INT, 64, NPY_INT64},     {INT, 32, NPY_INT32},     {INT, 16, NPY_INT16},
    {INT, 8, NPY_INT8},       {UINT, 64, NPY_UINT64},   {UINT, 32, NPY_UINT32},
    {UINT, 16, NPY_UINT16},   {UINT, 8, NPY_UINT8},     {BOOL, 8, NPY_BOOL},
    {INT, 64, NPY_LONGLONG},  {UINT, 64, NPY_ULONGLONG},
    {COMPLEX, 64, NPY_COMPLEX64}, {COMPLEX, 128, NPY_COMPLEX128},
    {BFLOAT, 16, NPY_NOTYPE},
};

enum { TYPES = sizeof types / sizeof *types };

static int find_bfloat16(void) {
    if (types[TYPES - 1].number != NPY_NOTYPE) return 0;
    PyObject *module = PyImport_ImportModule("ml_dtypes");
    PyObject *scalar = module ? PyObject_GetAttrString(module, "bfloat16") : NULL;
    PyArray_Descr *dtype = scalar ? PyArray_DescrFromTypeObject(scalar) : NULL;
    if (dtype) types[TYPES - 1].number = dtype->type_num;
    Py_XDECREF(module);
    Py_XDECREF(scalar);
    Py_XDECREF(dtype);
    return dtype ? 0 : -1;
}

static PyArray_Descr *dtype_of(DLType type) {
    if (type.code == BFLOAT && find_bfloat16() < 0) return NULL;
    for (int k = 0; k < TYPES && type.lanes == 1; k++) {
        if (types[k].code != type.code || types[k].bits != type.bits) continue;
        return PyArray_DescrFromType(types[k].number);
    }
    PyErr_SetString(PyExc_BufferError, "opc does not have its dtype");
    return NULL;
}

/* It has no lanes if DLPack has no such type. */
static DLType type_of(PyArrayObject *array) {
    if (PyArray_ISUSERDEF(array) && find_bfloat16() < 0) PyErr_Clear();
    for (int k = 0; k < TYPES; k++) {
        if (types[k].number != PyArray_TYPE(array)) continue;
        return (DLType){types[k].code, types[k].bits, 1};
    }
    return (DLType){0};
}

bool has_dlpack_type(PyArrayObject *array) { return type_of(array).lanes; }

PyObject *array_over(const DLTensor *tensor, PyTypeObject *type, PyObject *owner,
                     bool is_writable) {
    static _Alignas(16) char nothing[1]; /* Given no address, NumPy would allocate. */
    if (tensor->rank < 0 || tensor->rank > NPY_MAXDIMS) {
        return PyErr_Format(PyExc_BufferError, "it has %d axes", tensor->rank);
    }
    npy_intp shape[NPY_MAXDIMS], strides[NPY_MAXDIMS];
    bool is_empty = false;
    for (int k = 0; k < tensor->rank; k++) {
        shape[k] = tensor->shape[k];
        if (tensor->strides) strides[k] = tensor->strides[k] * (tensor->dtype.bits / 8);
        is_empty |= !shape[k];
    }
    if (!tensor->data && !is_empty) return PyErr_Format(PyExc_BufferError, "it has no memory");
    PyArray_Descr *dtype = dtype_of(tensor->dtype);
    if (!dtype) return NULL;
    PyObject *array =
        PyArray_NewFromDescr(type, dtype, tensor->rank, shape, tensor->strides ? strides : NULL,
                             tensor->data ? tensor->data + tensor->byte_offset : nothing,
                             is_writable ? NPY_ARRAY_WRITEABLE : 0, NULL);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(owner)) < 0) {
        Py_CLEAR(array);
    }
    return array;
}

/* One allocation serves either version. */
typedef struct {
    DLManaged managed;
    DLUnversioned unversioned;
    PyObject *owner;
    int64_t sizes[];
} Export;

static void release_export(Export *export) {
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(export->owner);
        PyGILState_Release(state);
    }
    free(export);
}

static void release_managed(DLManaged *self) { release_export(self->context); }
static void release_unversioned(DLUnversioned *self) { release_export(self->context); }

DLManaged *managed_from(PyArrayObject *array, PyObject *owner, DLDevice device) {
    int rank = PyArray_NDIM(array);
    DLType type = type_of(array);
    if (!type.lanes) {
        PyErr_Format(PyExc_BufferError, "DLPack has no dtype %S", PyArray_DESCR(array));
        return NULL;
    }
    Export *export = malloc(sizeof *export + 2 * rank * sizeof *export->sizes);
    if (!export) return (DLManaged *)PyErr_NoMemory();
    int64_t *shape = export->sizes, *strides = shape + rank;
    DLTensor tensor = {PyArray_DATA(array), device, rank, type, shape, strides, 0};
    for (int k = 0; k < rank; k++) {
        shape[k] = PyArray_DIM(array, k);
        strides[k] = PyArray_STRIDE(array, k) / PyArray_ITEMSIZE(array);
    }
    uint64_t flags = PyArray_ISWRITEABLE(array) ? 0 : DL_READ_ONLY;
    export->managed = (DLManaged){DL_MAJOR, 0, export, release_managed, flags, tensor};
    export->unversioned = (DLUnversioned){tensor, export, release_unversioned};
    export->owner = Py_NewRef(owner);
    return &export->managed;
}

static const char VERSIONED[] = "dltensor_versioned", UNVERSIONED[] = "dltensor";

/* Whoever takes a capsule's tensor renames the capsule, and then this leaves it alone. */
static void release_capsule(PyObject *capsule) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback); /* Releasing may run Python. */
    if (PyCapsule_IsValid(capsule, VERSIONED)) {
        DLManaged *held = PyCapsule_GetPointer(capsule, VERSIONED);
        if (held->release) held->release(held);
    } else if (PyCapsule_IsValid(capsule, UNVERSIONED)) {
        DLUnversioned *held = PyCapsule_GetPointer(capsule, UNVERSIONED);
        if (held->release) held->release(held);
    }
    PyErr_Restore(type, value, traceback);
}

PyObject *to_capsule(PyObject *Py_UNUSED(module), PyObject *args) {
    PyArrayObject *array;
    PyObject *owner;
    DLDevice device;
    int is_versioned, is_copy = false;
    if (!PyArg_ParseTuple(args, "O!O(ii)p|p", &PyArray_Type, &array, &owner, &device.type,
                          &device.id, &is_versioned, &is_copy)) {
        return NULL;
    }
    Export *export = (Export *)managed_from(array, owner, device);
    if (!export) return NULL;
    if (is_copy) export->managed.flags |= DL_IS_COPIED;
    PyObject *capsule = is_versioned
                            ? PyCapsule_New(&export->managed, VERSIONED, release_capsule)
                            : PyCapsule_New(&export->unversioned, UNVERSIONED, release_capsule);
    if (!capsule) release_export(export);
    return capsule;
}

PyObject *from_capsule(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule;
    PyTypeObject *type;
    int is_writable; /* If the capsule does not say. */
    if (!PyArg_ParseTuple(args, "OO!p", &capsule, &PyType_Type, &type, &is_writable)) return NULL;
    bool is_versioned = PyCapsule_IsValid(capsule, VERSIONED);
    const char *name = is_versioned ? VERSIONED : UNVERSIONED;
    if (!PyCapsule_IsValid(capsule, name)) {
        return PyErr_Format(PyExc_BufferError, "its __dlpack__ gave no unused DLPack capsule");
    }
    void *held = PyCapsule_GetPointer(capsule, name);
    DLTensor *tensor = &((DLUnversioned *)held)->tensor;
    if (is_versioned) {
        DLManaged *managed = held;
        if (managed->major != DL_MAJOR) {
            return PyErr_Format(PyExc_BufferError, "it is of DLPack %u", managed->major);
        }
        tensor = &managed->tensor;
        is_writable = !(managed->flags & (DL_READ_ONLY | DL_IS_COPIED));
    }
    PyObject *owner = PyCapsule_New(held, name, release_capsule);
    if (!owner) return NULL;
    PyCapsule_SetName(capsule, is_versioned ? "used_dltensor_versioned" : "used_dltensor");
    PyObject *array = array_over(tensor, type, owner, is_writable);
    Py_DECREF(owner);
    return array;
}
