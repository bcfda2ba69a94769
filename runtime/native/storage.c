/* Memory that a run asks for as it goes: temporaries that have no bound, and late results.
 *
 * Only the calling thread asks. */
#include "executable.h"

#include "buffers.h"

struct Reserved {
    char *data;
    int64_t bytes;
    PyObject *owner;
};

/* An external kernel's traceback may hold views of any memory that the run has used. */
static int share(Runtime *runtime, PyObject *memory) {
    return runtime->owner ? PyList_Append(runtime->owner, memory) : 0;
}

static int add_slots(Runtime *runtime, int count) {
    if (count <= runtime->slot_count) return 0;
    Reserved *slots = PyMem_Realloc(runtime->slots, count * sizeof *slots);
    if (!slots) return PyErr_NoMemory(), -1;
    runtime->slots = slots;
    while (runtime->slot_count < count) slots[runtime->slot_count++] = (Reserved){0};
    return 0;
}

static int resize(Runtime *runtime, int number, int64_t bytes, int64_t kept) {
    Reserved *slot = &runtime->slots[number];
    char *data;
    if (runtime->on_device) {
        if (!(data = reserve_on_device(runtime, &slot->owner, bytes, kept))) return -1;
    } else {
        if (!kept) Py_CLEAR(slot->owner);
        Allocation *owner = allocate_pooled(bytes, 0, runtime->executable->workspace);
        if (!owner) return -1;
        data = owner->buffer->data;
        if (kept) memcpy(data, slot->data, kept);
        Py_XSETREF(slot->owner, (PyObject *)owner);
        if (share(runtime, slot->owner) < 0) return -1;
    }
    slot->data = data;
    slot->bytes = bytes;
    return 0;
}

/* Doubling keeps the copying in proportion to the last size. It is not worth failing for. */
static int grow(Runtime *runtime, int number, int64_t bytes, int64_t kept) {
    if (add_slots(runtime, number + 1) < 0) return -1;
    int64_t before = runtime->slots[number].bytes, ample = Py_MAX(2 * before, OPC_PAGE);
    kept = Py_MAX(Py_MIN(kept, before), 0);
    if (bytes >= 0 && bytes < ample) {
        if (resize(runtime, number, ample, kept) == 0) return 0;
        if (!bytes || !PyErr_ExceptionMatches(PyExc_MemoryError)) return -1;
        PyErr_Clear();
    }
    return resize(runtime, number, bytes < 0 ? INT64_MAX : bytes, kept);
}

char *reserve_slot(opc_runtime *table, int slot, int64_t bytes, int64_t kept) {
    Runtime *runtime = (Runtime *)table;
    if (runtime->status) return NULL;
    const Reserved *known = slot < runtime->slot_count ? &runtime->slots[slot] : NULL;
    if (known && known->data && bytes >= 0 && bytes <= known->bytes) return known->data;
    PyGILState_STATE state = PyGILState_Ensure();
    if (grow(runtime, slot, bytes, kept) < 0) stop_run(runtime, -1);
    PyGILState_Release(state);
    return runtime->status ? NULL : runtime->slots[slot].data;
}

void free_slots(Runtime *runtime) {
    for (int k = 0; k < runtime->slot_count; k++) Py_XDECREF(runtime->slots[k].owner);
    PyMem_Free(runtime->slots);
}

/* No plan has checked these sizes. As in NumPy, an empty array's others must fit too. */
static int check_size(Executable *self, int result, const npy_intp *shape) {
    int64_t bytes = PyDataType_ELSIZE((PyArray_Descr *)field(self, result, DTYPE));
    for (int k = 0; k < int_field(self, result, RANK); k++) {
        if (shape[k] < 0 || __builtin_mul_overflow(bytes, Py_MAX(shape[k], 1), &bytes)) {
            return raise_from_python("raise_too_large", field(self, result, NAME), NULL);
        }
    }
    return 0;
}

static char *new_result(Runtime *runtime, int result, npy_intp *shape) {
    Executable *self = runtime->executable;
    if (check_size(self, result, shape) < 0) return NULL;
    PyObject *array = new_output(self, result, shape, runtime->frame);
    if (!array) return NULL;
    Py_SETREF(PyTuple_GET_ITEM(runtime->outputs, result), array);
    DeviceRun *run = runtime->on_device;
    if ((run ? hold_output(run, array) : share(runtime, array)) < 0) return NULL;
    if (runtime->observer) {
        PyObject *answer = PyObject_CallMethod(runtime->observer, "place", "iO", result, array);
        if (!answer) return NULL;
        Py_DECREF(answer);
    }
    return PyArray_BYTES(descriptor_of(array));
}

char *place_result(opc_runtime *table, int result, const int64_t *shape) {
    Runtime *runtime = (Runtime *)table;
    if (runtime->status) return NULL;
    PyGILState_STATE state = PyGILState_Ensure();
    char *data = new_result(runtime, result, (npy_intp *)shape);
    if (!data) stop_run(runtime, -1);
    PyGILState_Release(state);
    return data;
}
