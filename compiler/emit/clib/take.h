/* A vector of indices that are data, and the elements of a table that they name. */

/* As `opc_checked_index`, for the first `count` lanes. The others become `bound`. */
OPC_INLINE V opc_checked_indices_V(V given, i64 bound, int is_wanted, i64 count, int *fault) {
    const V end = opc_splat_V(bound);
    if (__builtin_expect(count == N && !opc_any_V((V)((U)given >= (U)end)), 1)) return given;
    const V index = given + ((V)(given < 0) & end);
    const V is_out = (V)((U)index >= (U)end), is_idle = (V)(opc_lanes_V() >= opc_splat_V(count));
    if (is_wanted && opc_any_V(is_out & ~is_idle)) opc_raise(fault, 1);
    return opc_select_V(is_out | is_idle, end, index);
}

/* Of a table with `length` elements; or 0, for an index beyond it. No index is negative. */
OPC_INLINE V opc_take_by_WIDTH_V(const char *table, i64 stride, i64 length, iWIDTHxN at) {
    V v = {0};
    if (length <= 0) return v;
    const iWIDTHxN is_inside = (iWIDTHxN)(at < opc_splat_iWIDTHxN(length));
#if AVX512 && BYTES >= 32 && BITS >= 32
    /* A small table fits in a few registers, and one shuffle looks in two of them. */
    if (__builtin_constant_p(length) && length <= 8 * N && stride == sizeof(T)) {
        const M index = __builtin_convertvector(at, M);
#pragma GCC unroll 4
        for (int k = 0; k < length; k += 2 * N) {
            const i64 left = length - k;
            const V a = opc_load_first_V(table + k * sizeof(T), opc_min(left, N));
            const V b =
                left > N ? opc_load_first_V(table + (k + N) * sizeof(T), opc_min(left - N, N)) : a;
            const V part = opc_shuffle_V(a, b, index & (2 * N - 1));
            v = k ? opc_select_V((M)(index >= k), part, v) : part;
        }
        return (V)((M)v & __builtin_convertvector(is_inside, M));
    }
#endif
    /* Lanes often agree, as when sorted values are searched for, and one load is much sooner. */
    const iWIDTHxN differs = (iWIDTHxN)(at != opc_splat_iWIDTHxN(at[0]));
    if (!opc_any_iWIDTHxN(differs) && at[0] < length) {
        return opc_splat_V(opc_load_V1(table + at[0] * stride)[0]);
    }
    const iWIDTHxN safe = at & is_inside;
    T x[N];
#pragma GCC unroll 16
    for (int lane = 0; lane < N; lane++) {
        __builtin_memcpy(&x[lane], table + safe[lane] * stride, sizeof(T));
    }
    return (V)((M)(V){$ELEMENTS} & __builtin_convertvector(is_inside, M));
}
