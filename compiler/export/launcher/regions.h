/* Which bytes an array occupies. */
#ifndef OPC_REGIONS_H
#define OPC_REGIONS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#include "abi.h"

typedef struct {
    const opc_array *array;
    int rank;
    int64_t element, bytes; /* In one element, and in all. */
    uintptr_t low, high;    /* The first byte, and the byte after the last. */
    bool is_contiguous;
} Region;

/* The bytes between the ends of an axis. */
static inline int64_t reach(const Region *region, int axis) {
    int64_t steps = region->array->shape[axis] - 1;
    return steps > 0 ? steps * labs(region->array->strides[axis]) : 0;
}

/* False only if each axis steps over all that the axes with smaller strides reach. */
static inline bool overlaps_itself(const Region *region) {
    const intptr_t *shape = region->array->shape, *strides = region->array->strides;
    for (int axis = 0; !region->is_contiguous && axis < region->rank; axis++) {
        int64_t inside = region->element;
        for (int k = 0; k < region->rank; k++) {
            if (k != axis && labs(strides[k]) <= labs(strides[axis])) inside += reach(region, k);
        }
        if (shape[axis] > 1 && labs(strides[axis]) < inside) return true;
    }
    return false;
}

/* The length of the interval that holds every byte, if addresses are taken modulo `period`. */
static inline int64_t width(const Region *region, int64_t period) {
    int64_t bytes = region->element;
    for (int k = 0; k < region->rank; k++) {
        if (region->array->strides[k] % period) bytes += reach(region, k);
    }
    return bytes;
}

/* Whether `b` lies in the gaps that one of `a`'s strides leaves, as a matrix's other columns do. */
static inline bool lies_between(const Region *a, const Region *b) {
    for (int k = 0; k < a->rank; k++) {
        int64_t period = labs(a->array->strides[k]);
        if (!reach(a, k)) continue;
        int64_t start = ((int64_t)(b->low - a->low) % period + period) % period;
        if (width(a, period) <= start && start + width(b, period) <= period) return true;
    }
    return false;
}

/* False only if they share no byte. */
static inline bool overlap(const Region *a, const Region *b) {
    if (!a->bytes || !b->bytes || a->high <= b->low || b->high <= a->low) return false;
    return !lies_between(a, b) && !lies_between(b, a);
}

#endif
