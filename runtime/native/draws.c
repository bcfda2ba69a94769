/* A generator's draws, by the C functions of NumPy's own distributions, with no Python between.
 *
 * The arrays of a step are vectors: the state, the parameters, the new state and the draws. */
#include "extension.h"

#include <numpy/random/distributions.h>

#include "bit_generators.h"

/* How a distribution is called: `Form` in `routines/generators.py`. */
typedef enum { REAL, SINGLE, COUNT, BINOMIAL, BOUNDED, PERMUTATION, UNIFORM, NORMAL } Form;

typedef struct {
    NativeRoutine routine;
    BitGenerator kind;
    Form form;
    void (*function)(void);
} Distribution;

#define CALL(Result, ...) ((Result(*)(bitgen_t *, ##__VA_ARGS__))self->function)

/* Nearly every normal draw is one 64-bit draw that falls inside its layer of a ziggurat. NumPy
 * branches on the sign there, which costs more than all the rest. So that case is done here, with
 * tables that are measured from NumPy's function, and every other is left to it. */
enum { LAYERS = 256, MAGNITUDE_BITS = 52, BLOCK = 1024 };
static struct {
    double widths[2 * LAYERS]; /* With the sign, which is the bit above the layer. */
    uint64_t limits[LAYERS];
} ziggurat;

static inline uint64_t magnitude_of(uint64_t bits) { return bits << 3 >> (64 - MAGNITUDE_BITS); }

static inline bool is_inside(uint64_t bits) {
    return magnitude_of(bits) < ziggurat.limits[bits % LAYERS];
}

static inline double inner_normal(uint64_t bits) {
    return (int64_t)magnitude_of(bits) * ziggurat.widths[bits % (2 * LAYERS)];
}

/* A generator that first gives the draws which have been made ahead. */
typedef struct {
    const bitgen_t *source;
    const uint64_t *next, *end;
} Ahead;

static uint64_t next_ahead(void *state) {
    Ahead *ahead = state;
    return ahead->next < ahead->end ? *ahead->next++
                                    : ahead->source->next_uint64(ahead->source->state);
}

static uint32_t half_ahead(void *state) { return next_ahead(state); }

static double double_ahead(void *state) {
    Ahead *ahead = state;
    return ahead->next < ahead->end ? to_double(*ahead->next++)
                                    : ahead->source->next_double(ahead->source->state);
}

static double numpys_normal(const Distribution *self, Ahead *ahead) {
    return CALL(double)(&(bitgen_t){ahead, next_ahead, half_ahead, double_ahead, next_ahead});
}

/* MT19937 makes a double from its bits in a way of its own, and so draws nothing ahead. */
static void fill_normal(const Distribution *self, bitgen_t *source, double *out, int64_t count) {
    uint64_t block[BLOCK];
    /* Each result takes at least one draw, so none is made in vain. */
    for (double *last = out + count; out < last;) {
        const int length = self->kind == MT19937 ? 1 : Py_MIN(last - out, BLOCK);
        next_block(self->kind, source->state, block, length);
        for (const uint64_t *next = block, *end = block + length; next < end; out++) {
            for (; next < end && is_inside(*next); next++) *out++ = inner_normal(*next);
            if (next == end) break;
            Ahead ahead = {source, next, end};
            *out = numpys_normal(self, &ahead);
            next = ahead.next;
        }
    }
}

static void fill_uniform(const Distribution *self, bitgen_t *source, double *out, int64_t count) {
    uint64_t block[BLOCK];
    for (int length; (length = Py_MIN(count, BLOCK)); count -= length) {
        next_block(self->kind, source->state, block, length);
        for (int k = 0; k < length; k++) *out++ = to_double(block[k]);
    }
}

/* NumPy's result from these bits, or NaN if it asks for more. */
static double probe(const Distribution *self, const bitgen_t *source, uint64_t bits) {
    const uint64_t block[] = {bits, 0};
    Ahead ahead = {source, block, block + 2};
    const double result = numpys_normal(self, &ahead);
    return ahead.next == block + 1 ? result : NAN;
}

/* Gives whether the tables then have NumPy's results, as they might not if its method changed. */
static bool measure_ziggurat(const Distribution *self) {
    uint64_t words[OWN + 4] = {[OWN + 2] = 1};
    bitgen_t source = interfaces[PCG64];
    source.state = words;
    for (uint64_t layer = 0; layer < LAYERS; layer++) {
        uint64_t low = 0, high = (uint64_t)1 << MAGNITUDE_BITS;
        while (low < high) {
            const uint64_t middle = (low + high) / 2;
            if (isnan(probe(self, &source, middle << 9 | layer))) high = middle;
            else low = middle + 1;
        }
        ziggurat.limits[layer] = low;
        ziggurat.widths[layer] = probe(self, &source, 1 << 9 | layer);
        ziggurat.widths[LAYERS + layer] = -ziggurat.widths[layer];
    }
    int inside = 0;
    for (int k = 0; k < 16 * LAYERS; k++) {
        const uint64_t bits = source.next_uint64(words);
        if (is_inside(bits) && inner_normal(bits) != probe(self, &source, bits)) return false;
        inside += is_inside(bits);
    }
    return inside > 15 * LAYERS;
}

static void permute(const Distribution *self, bitgen_t *source, int64_t *out, int64_t count) {
    for (int64_t k = 0; k < count; k++) out[k] = k;
    /* The swaps go apart from the draws, whose branches would keep their cache misses in turn. */
    for (int64_t k = count - 1, others[BLOCK]; k > 0;) {
        const int length = Py_MIN(k, BLOCK);
        for (int j = 0; j < length; j++) others[j] = CALL(uint64_t, uint64_t)(source, k - j);
        for (int j = 0; j < length; j++, k--) {
            const int64_t kept = out[k];
            out[k] = out[others[j]], out[others[j]] = kept;
        }
    }
}

/* A parameter has an element for each draw, or one for all. */
#define PARAMETER(Type, number) \
    (*(Type *)((char *)step->data[number] + (step->shape[number] > 1) * k * *step->strides[number]))

static double real(const Distribution *self, bitgen_t *source, const opc_step *step, int64_t k) {
    switch (step->arrays - 3) {
    case 0: return CALL(double)(source);
    case 1: return CALL(double, double)(source, PARAMETER(double, 1));
    case 2: return CALL(double, double, double)(source, PARAMETER(double, 1), PARAMETER(double, 2));
    default:
        return CALL(double, double, double, double)(source, PARAMETER(double, 1),
                                                    PARAMETER(double, 2), PARAMETER(double, 3));
    }
}

static void one_by_one(const Distribution *self, bitgen_t *source, const opc_step *step, void *out,
                       int64_t count) {
    int64_t k = 0, *integers = out;
    if (self->form == SINGLE) {
        for (; k < count; k++) ((float *)out)[k] = CALL(float)(source);
    } else if (self->form == COUNT) {
        for (; k < count; k++) integers[k] = CALL(int64_t, double)(source, PARAMETER(double, 1));
    } else if (self->form == BINOMIAL) {
        for (binomial_t cache = {0}; k < count; k++) {
            integers[k] = CALL(int64_t, double, int64_t, binomial_t *)(
                source, PARAMETER(double, 2), PARAMETER(int64_t, 1), &cache);
        }
    } else if (self->form == BOUNDED) {
        for (const int64_t run = Py_MAX(step->shape[1], step->shape[2]) > 1 ? 1 : count; k < count;
             k += run) {
            const uint64_t first = PARAMETER(uint64_t, 1), span = PARAMETER(uint64_t, 2) - first;
            CALL(void, uint64_t, uint64_t, npy_intp, bool, void *)(source, first, span, run, false,
                                                                   integers + k);
        }
    } else {
        for (; k < count; k++) ((double *)out)[k] = real(self, source, step, k);
    }
}

/* Only IR that was written by hand could fail this. Loading has checked the dtypes and ranks. */
static inline bool fits(const Distribution *self, const opc_step *step) {
    const int last = step->arrays - 1, words = state_words[self->kind];
    bool does = step->shape[0] == words && step->shape[last - 1] == words && *step->strides[0] == 8;
    for (int k = 1; k < last - 1; k++) {
        does &= step->shape[k] == 1 || step->shape[k] == step->shape[last];
    }
    return does;
}

static bool draw(const NativeRoutine *routine, const opc_step *step) {
    const Distribution *self = (const Distribution *)routine;
    if (!fits(self, step)) return false;
    const int last = step->arrays - 1;
    bitgen_t source = interfaces[self->kind];
    /* Word by word, since a wider load would have to wait for the last draw's stores. */
    uint64_t *words = source.state = step->data[last - 1];
    const volatile uint64_t *before = step->data[0];
    if (self->kind == MT19937) memcpy(words, step->data[0], 8 * state_words[MT19937]);
    else for (int k = 0; k < state_words[self->kind]; k++) words[k] = before[k];

    void *out = step->data[last];
    const int64_t count = step->shape[last];
    if (self->form == NORMAL) fill_normal(self, &source, out, count);
    else if (self->form == UNIFORM && count > 1) fill_uniform(self, &source, out, count);
    else if (self->form == PERMUTATION) permute(self, &source, out, count);
    else one_by_one(self, &source, step, out, count);
    return true;
}

PyObject *distribution(PyObject *Py_UNUSED(module), PyObject *args) {
    unsigned kind, form;
    unsigned long long address;
    if (!PyArg_ParseTuple(args, "IIK", &kind, &form, &address)) return NULL;
    if (kind >= BIT_GENERATORS || form > NORMAL) return PyErr_Format(PyExc_ValueError, "no draw");
    Distribution self = {{draw}, kind, form, (void (*)(void))(uintptr_t)address};
    static int has_tables = -1;
    if (form == NORMAL && has_tables < 0) has_tables = measure_ziggurat(&self);
    if (form == NORMAL ? !has_tables : form == UNIFORM && kind == MT19937) self.form = REAL;
    return PyBytes_FromStringAndSize((const char *)&self, sizeof self);
}

static void free_interface(PyObject *capsule) {
    PyMem_Free(PyCapsule_GetPointer(capsule, "BitGenerator"));
}

PyObject *bit_generator(PyObject *Py_UNUSED(module), PyObject *args) {
    unsigned kind;
    PyArrayObject *words;
    if (!PyArg_ParseTuple(args, "IO!", &kind, &PyArray_Type, &words)) return NULL;
    if (kind >= BIT_GENERATORS || !PyArray_ISCARRAY(words) ||
        PyArray_NBYTES(words) != 8 * state_words[kind]) {
        return PyErr_Format(PyExc_ValueError, "that is not a bit generator's state");
    }
    bitgen_t *interface = PyMem_Malloc(sizeof *interface);
    if (!interface) return PyErr_NoMemory();
    *interface = interfaces[kind];
    interface->state = PyArray_DATA(words);
    PyObject *capsule = PyCapsule_New(interface, "BitGenerator", free_interface);
    if (!capsule) PyMem_Free(interface);
    return capsule;
}
