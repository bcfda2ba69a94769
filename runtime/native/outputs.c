/* Where a call's outputs go: into the caller's arrays if that is safe, or else into new ones. */
#include "executable.h"

#include "buffers.h"
#include "threads.h"

PyObject *new_output(Executable *self, Py_ssize_t output, npy_intp *shape, Frame *frame) {
    PyArray_Descr *dtype = (PyArray_Descr *)field(self, output, DTYPE);
    PyObject *name = field(self, output, NAME);
    int rank = int_field(self, output, RANK);
    if (frame->queue) return new_device_array(frame->queue, dtype, rank, shape, NULL, name);
    size_t bytes = PyDataType_ELSIZE(dtype); /* The shape has been checked for overflow. */
    for (int k = 0; k < rank; k++) bytes *= shape[k];
    frame->bytes += bytes;
    char *data = NULL;
    Allocation *owner = NULL;
    if (bytes >= POOLED_BYTES) {
        if (!(owner = allocate_pooled(bytes, OPC_PAGE, name))) return NULL;
        /* A load stalls behind a recent store to the same place in any page. Starting each result
         * a little behind the inputs keeps its stores from ever being just ahead of their loads. */
        frame->page_use = (frame->page_use - 320) % OPC_PAGE / 64 * 64;
        data = owner->buffer->data + frame->page_use;
    } else if (is_recording()) { /* NumPy would not say when it frees its own. */
        if (!(owner = allocate_inside(bytes, name))) return NULL;
        data = owner->inside;
    }
    return array_in(owner, data, dtype, rank, shape, NULL);
}

static int copy(PyObject *destination, PyObject *source, PyObject *name) {
    if (is_on_device(destination)) return copy_on_device(destination, source);
    PyArrayObject *to = (PyArrayObject *)destination, *from = (PyArrayObject *)source;
    if (!is_recording()) return PyArray_CopyInto(to, from);
    Record event = {COPY, HOST, name, opc_nanoseconds(), .bytes = PyArray_NBYTES(to)};
    int status = PyArray_CopyInto(to, from);
    event.end = opc_nanoseconds();
    event.thread = PyThread_get_thread_ident();
    record(&event);
    return status;
}

/* An array with the same strides. */
static PyObject *new_twin(PyArrayObject *array, PyObject *name, Frame *frame) {
    PyArray_Descr *dtype = PyArray_DESCR(array);
    int rank = PyArray_NDIM(array);
    npy_intp *shape = PyArray_DIMS(array), *strides = PyArray_STRIDES(array);
    if (frame->queue) return new_device_array(frame->queue, dtype, rank, shape, strides, name);
    Span span = span_of(array);
    Allocation *owner = allocate_pooled(span.high - span.low, 1, name);
    if (!owner) return NULL;
    return array_in(owner, owner->buffer->data - span.low, dtype, rank, shape, strides);
}

/* Compares bounds only, so arrays that interleave count as overlapping. */
static bool overlap(PyArrayObject *a, PyArrayObject *b) {
    Span x = span_of(a), y = span_of(b);
    if (x.low == x.high || y.low == y.high) return false;
    return PyArray_BYTES(a) + x.low < PyArray_BYTES(b) + y.high &&
           PyArray_BYTES(b) + y.low < PyArray_BYTES(a) + x.high;
}

/* False only if each axis steps over all that the axes with smaller strides reach. */
static bool overlaps_itself(PyArrayObject *array) {
    if (PyArray_IS_C_CONTIGUOUS(array)) return false;
    npy_intp *shape = PyArray_DIMS(array), *strides = PyArray_STRIDES(array);
    for (int axis = 0; axis < PyArray_NDIM(array); axis++) {
        npy_intp reach = PyArray_ITEMSIZE(array), stride = labs(strides[axis]);
        for (int k = 0; k < PyArray_NDIM(array); k++) {
            if (k != axis && labs(strides[k]) <= stride) reach += (shape[k] - 1) * labs(strides[k]);
        }
        if (shape[axis] > 1 && stride < reach) return true;
    }
    return false;
}

static bool is_same_view(PyArrayObject *a, PyArrayObject *b) {
    return PyArray_BYTES(a) == PyArray_BYTES(b) && PyArray_IS_C_CONTIGUOUS(a) &&
           PyArray_IS_C_CONTIGUOUS(b);
}

/* The caller's array in which an output must end up, or NULL if it is a new result. */
static PyObject *destination(Executable *self, Py_ssize_t output, PyObject *const *inputs,
                             PyObject *const *outs) {
    if (output >= self->results) return inputs[int_field(self, output, ARGUMENT)];
    return outs ? outs[output] : NULL;
}

/* If not, the output is computed in new memory and then copied. */
static bool can_write_directly(Executable *self, Py_ssize_t output, PyObject *const *inputs,
                               PyObject *const *outs) {
    PyArrayObject *out = descriptor_of(destination(self, output, inputs, outs));
    if (field(self, output, IS_LATE) == Py_True) return false;
    if (field(self, output, STRIDED) != Py_True && !PyArray_IS_C_CONTIGUOUS(out)) return false;
    for (Py_ssize_t k = outs ? 0 : self->results; k < PyTuple_GET_SIZE(self->outputs); k++) {
        if (k == output) continue;
        if (overlap(out, descriptor_of(destination(self, k, inputs, outs)))) return false;
    }
    const char *may_overwrite = PyBytes_AS_STRING(field(self, output, MAY_OVERWRITE));
    int own = int_field(self, output, ARGUMENT);
    for (Py_ssize_t k = 0; k < PyBytes_GET_SIZE(self->inputs); k++) {
        if (PyBytes_AS_STRING(self->inputs)[k] != 'a') continue;
        PyArrayObject *input = descriptor_of(inputs[k]);
        if (!overlap(out, input)) continue;
        if (!may_overwrite[k]) return false;
        if (k == own ? overlaps_itself(out) : !is_same_view(out, input)) return false;
    }
    return true;
}

/* The array that the kernels write for an output; or NULL, with no exception set if the caller's
 * will not do. */
static PyObject *place(Executable *self, Py_ssize_t output, int rank, npy_intp *shape,
                       PyObject *const *inputs, PyObject *const *outs, Frame *frame) {
    PyObject *given = destination(self, output, inputs, outs);
    if (!given) return new_output(self, output, shape, frame);
    PyArrayObject *out = descriptor_of(given);
    bool is_late = field(self, output, IS_LATE) == Py_True;
    if (!is_late && !PyArray_CompareLists(PyArray_DIMS(out), shape, rank)) return NULL;
    if (!PyArray_ISWRITEABLE(out)) return NULL;
    if (can_write_directly(self, output, inputs, outs)) {
        frame->bytes += PyArray_NBYTES(out);
        return Py_NewRef(given);
    }
    if (output < self->results) return new_output(self, output, shape, frame);
    PyObject *name = field(self, output, NAME), *twin = new_twin(out, name, frame);
    bool is_prefilled = field(self, output, PREFILLED) == Py_True;
    if (twin && is_prefilled && copy(twin, given, name) < 0) Py_CLEAR(twin);
    return twin;
}

PyObject *place_outputs(Executable *self, PyObject *const *inputs, PyObject *const *outs,
                        Frame *frame) {
    Py_ssize_t count = PyTuple_GET_SIZE(self->outputs);
    opc_array *views =
        frame->arrays + PyBytes_GET_SIZE(self->inputs) + PyTuple_GET_SIZE(self->constants);
    PyObject *arrays = PyTuple_New(count);
    npy_intp *shape = frame->shapes;
    for (Py_ssize_t k = 0; arrays && k < count; k++) {
        int rank = int_field(self, k, RANK);
        PyObject *array = place(self, k, rank, shape, inputs, outs, frame);
        if (array) {
            PyTuple_SET_ITEM(arrays, k, array);
            views[k] = view(array);
        } else {
            Py_CLEAR(arrays);
        }
        shape += rank;
    }
    return arrays;
}

/* Updates go first, as they would if the results were assigned to `out=` after the call. */
static int copy_back(Executable *self, PyObject *arrays, PyObject *const *inputs,
                     PyObject *const *outs) {
    Py_ssize_t count = PyTuple_GET_SIZE(arrays);
    for (Py_ssize_t step = 0; step < count; step++) {
        Py_ssize_t k = (self->results + step) % count;
        PyObject *array = PyTuple_GET_ITEM(arrays, k), *out = destination(self, k, inputs, outs);
        if (!out || out == array) continue;
        if (!PyArray_SAMESHAPE(descriptor_of(out), descriptor_of(array))) {
            return raise_from_python("raise_wrong_out", out, array);
        }
        if (copy(out, array, field(self, k, NAME)) < 0) return -1;
        Py_SETREF(PyTuple_GET_ITEM(arrays, k), Py_NewRef(out));
    }
    return 0;
}

static void keep_updates(Executable *self, PyObject *arrays, PyObject *const *inputs) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    for (Py_ssize_t k = self->results; k < PyTuple_GET_SIZE(arrays); k++) {
        PyObject *array = PyTuple_GET_ITEM(arrays, k), *out = destination(self, k, inputs, NULL);
        if (out == array || field(self, k, PREFILLED) != Py_True) continue;
        if (copy(out, array, field(self, k, NAME)) < 0) PyErr_Clear();
    }
    PyErr_Restore(type, value, traceback);
}

PyObject *deliver_outputs(Executable *self, PyObject *arrays, PyObject *const *inputs,
                          PyObject *const *outs, int status) {
    bool has_updates = self->results < PyTuple_GET_SIZE(arrays);
    if (status < 0) keep_updates(self, arrays, inputs);
    else if (outs || has_updates) status = copy_back(self, arrays, inputs, outs);
    if (status < 0) Py_CLEAR(arrays);
    else if (has_updates) Py_SETREF(arrays, PyTuple_GetSlice(arrays, 0, self->results));
    return arrays;
}
