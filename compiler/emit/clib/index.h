/* Arithmetic on sizes and indices, and the host plan's checks. */

OPC_INLINE i64 opc_min(i64 a, i64 b) { return a < b ? a : b; }

OPC_INLINE i64 opc_max(i64 a, i64 b) { return a > b ? a : b; }

/* The same number up to 2^30, and beyond that the same sign. */
OPC_INLINE i32 opc_near(i64 a) { return (i32)opc_min(opc_max(a, -(1 << 30)), 1 << 30); }

OPC_INLINE i64 opc_floordiv(i64 a, i64 b) {
    if (b == 0 || b == -1) return a * b;
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

OPC_INLINE i64 opc_mod(i64 a, i64 b) { return (i64)((u64)a - (u64)b * (u64)opc_floordiv(a, b)); }

/* A stride matters only if its axis has two elements, and the array has any. */
OPC_INLINE int opc_has_strides(const __INTPTR_TYPE__ *shape, const __INTPTR_TYPE__ *strides,
                               int rank, const i64 *wanted) {
    int matches = 1, is_empty = 0;
    for (int axis = 0; axis < rank; axis++) {
        matches &= strides[axis] == wanted[axis] || shape[axis] == 1;
        is_empty |= shape[axis] == 0;
    }
    return matches || is_empty;
}

OPC_INLINE int opc_identical(f64 a, f64 b) {
    return a != a ? b != b : a == b && !__builtin_signbit(a) == !__builtin_signbit(b);
}

/* For bounding an expression without overflowing. */
OPC_INLINE f64 opc_magnitude(i64 a) { return __builtin_fabs((f64)a); }

OPC_INLINE int opc_fits(__int128_t a) { return a == (i64)a; }

OPC_INLINE void opc_raise(int *fault, int code) { __atomic_store_n(fault, code, __ATOMIC_RELAXED); }
OPC_INLINE int opc_has_fault(const int *fault) { return *(const volatile int *)fault; }

/* The last iteration that must run. All threads read it, so it has a cache line to itself. */
typedef struct { i64 last __attribute__((aligned(64))); } opc_cutoff;

OPC_INLINE int opc_is_cancelled(const opc_cutoff *cutoff, i64 iteration) {
    return iteration > __atomic_load_n(&cutoff->last, __ATOMIC_RELAXED);
}

/* Two threads may race, since either's iteration will do. */
OPC_INLINE void opc_cancel_after(opc_cutoff *cutoff, i64 iteration) {
    if (opc_is_cancelled(cutoff, iteration)) return;
    __atomic_store_n(&cutoff->last, iteration, __ATOMIC_RELAXED);
}

/* The index, counted from the end of its axis if negative; or `bound`, if it is out of range. */
OPC_INLINE i64 opc_checked_index(i64 given, i64 bound, int is_wanted, int *fault) {
    const i64 index = given < 0 ? given + bound : given;
    if (__builtin_expect((u64)index < (u64)bound, 1)) return index;
    if (is_wanted) opc_raise(fault, 1);
    return bound;
}

OPC_INLINE void opc_swap(char **a, char **b) {
    char *const first = *a;
    *a = *b, *b = first;
}

/* The empty statement keeps this a branch, so that no address waits for it. */
OPC_INLINE i64 opc_wrapped(i64 index, i64 length) {
    if (__builtin_expect((u64)index < (u64)length, 1)) return index;
#if !GPU
    __asm__ volatile("");
#endif
    return index < 0 ? index + length : index;
}
