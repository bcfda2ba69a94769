/* An argsort is a sort of 64-bit keys, each with its index in the low bits, which makes it stable.
 *
 * Where both do not fit, the element's last bits are left out at first. The few keys that then
 * seem equal are sorted again, by those bits. */

/* As `opc_key_V`, but unsigned, and the same for both zeros and for every NaN. */
OPC_INLINE u64xN opc_wide_key_V(V x) {
#if FLOAT
    const M key = opc_select_M(opc_isnan_V(x), opc_splat_M(OPC_MOST_KEY_M), opc_key_V(x + 0));
#else
    const M key = opc_key_V(x);
#endif
    return __builtin_convertvector((U)(key ^ OPC_LEAST_KEY_M), u64xN);
}

OPC_INLINE i64xN opc_indexed_key_V(V x, i64xN index, u64 least, int shift, int bits) {
    return (i64xN)(((opc_wide_key_V(x) - least) >> shift << bits) ^ (1ull << 63)) | index;
}

static void opc_read_indexed_keys_V(const opc_row *given, i64 start, i64 count, char *keys) {
    const opc_row row = *given;
    for (i64 k = 0; k < count; k += N) {
        const V x = opc_row_elements_V(row.from + (start + k) * row.stride, row.stride, count - k);
        const i64xN index = opc_lanes_i64xN() + (start + k);
        opc_store_i64xN(keys + 8 * k, opc_indexed_key_V(x, index, row.least, row.shift, row.bits));
    }
}

/* How many bits the elements' keys take, once the row's `least` is subtracted. */
OPC_INLINE int opc_key_width_V(opc_row *row) {
#if FLOAT || BITS == 32
    (void)row;
    return BITS;
#else
    V least = opc_splat_V(opc_load_V1(row->from)[0]), most = least;
    for (i64 k = 0; k < row->length; k += N) {
        const i64 count = row->length - k;
        const V x = opc_row_elements_V(row->from + k * row->stride, row->stride, count);
        const M is_present = opc_lanes_M() < count;
        least = opc_select_V(is_present & (M)(x < least), x, least);
        most = opc_select_V(is_present & (M)(x > most), x, most);
    }
    u64 low = ~0ull, high = 0;
    for (int lane = 0; lane < N; lane++) {
        const u64 a = opc_wide_key_V(least)[lane], b = opc_wide_key_V(most)[lane];
        low = a < low ? a : low, high = b > high ? b : high;
    }
    row->least = low;
    return 64 - __builtin_clzll((high - low) | 1);
#endif
}

#if SIGNED
/* A run of keys that others follow, and that is often short or in order already. */
static void opc_sort_run_V(T *keys, i64 count) {
    i64 sorted = 1;
    while (sorted < count && keys[sorted - 1] < keys[sorted]) sorted++;
    if (sorted < count && count > 16) {
        T following[OPC_LEAF_V];
        __builtin_memcpy(following, keys + count, sizeof following);
        opc_sort_keys_V(keys, count, 0, &(opc_ranks){.last = count});
        __builtin_memcpy(keys + count, following, sizeof following);
        return;
    }
    for (; sorted < count; sorted++) {
        const T key = keys[sorted];
        i64 k = sorted;
        for (; k && keys[k - 1] > key; k--) keys[k] = keys[k - 1];
        keys[k] = key;
    }
}
#endif

/* Sorts each wanted run of keys that are equal but for their indices and the last `shift` bits. */
static void opc_break_ties_V(const opc_row *row, i64 *keys, i64 start, i64 end, int shift) {
    const i64 index = (i64)((1ull << row->bits) - 1);
    const int finer = (int)opc_max(shift - (64 - row->bits), 0);
    while (start + 1 < end) {
        const i64xN own = opc_load_i64xN((char *)(keys + start));
        const i64xN next = opc_load_i64xN((char *)(keys + start + 1));
        const u32 tied = opc_less_bits_i64xN((own ^ next) ^ OPC_LEAST_KEY_i64xN,
                                             opc_splat_i64xN(OPC_LEAST_KEY_i64xN + index + 1));
        if (!tied) {
            start += N;
            continue;
        }
        start += opc_count_bits_i64xN((tied & -tied) - 1);
        i64 stop = start + 1;
        while (stop < end && (keys[stop] | index) == (keys[start] | index)) stop++;
        if (stop - start > 1 && opc_wants_any(&row->ranks, start, stop)) {
            for (i64 k = start; k < stop; k++) {
                const i64x1 at = {keys[k] & index};
                const V1 x = opc_load_V1(row->from + at[0] * row->stride);
                keys[k] = opc_indexed_key_V1(x, at, row->least, finer, row->bits)[0];
            }
            opc_sort_run_i64xN(keys + start, stop - start);
            if (finer) opc_break_ties_V(row, keys, start, stop, finer);
        }
        start = stop;
    }
}

/* `keys` has room for the row, and for `OPC_LEAF_i64xN` more for each part. */
static __attribute__((noinline)) void opc_argsort_V(opc_row *row, char *keys) {
    const int direction = opc_direction_V(row);
    if (direction) {
        opc_number_in_order_i64xN(row, direction);
        return;
    }
#if !FLOAT
    if (opc_argsort_labels_V(row)) return;
#endif
    row->bits = 64 - __builtin_clzll(row->length);
    row->shift = (int)opc_max(opc_key_width_V(row) + row->bits - 64, 0);
    const opc_reader reader = {opc_read_indexed_keys_V};
    const opc_keys found = opc_rank_keys_i64xN(row, reader, (i64 *)keys);
    if (row->shift) opc_break_ties_V(row, (i64 *)found.keys, 0, found.count, row->shift);
    const i64 first = row->ranks.first, last = row->ranks.last, step = row->step;
    const i64 index = (i64)((1ull << row->bits) - 1);
    char *const to = row->to;
    for (i64 k = first; k < last; k += N) {
        const i64xN at = opc_load_i64xN(found.keys + 8 * k) & index;
        opc_scatter_i64xN(to + (k - first) * step, at, step, opc_min(last - k, N));
    }
}
