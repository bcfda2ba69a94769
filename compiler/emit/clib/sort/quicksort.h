/* A quicksort of signed keys that has no branch on a key, and skips the ranks that nobody wants. */

#define OPC_MOST_KEY_V ((T)(~0ull >> (65 - BITS)))
#define OPC_LEAST_KEY_V (-OPC_MOST_KEY_V - 1)

/* The ranks from `first` up to `last`; and if there is a `list`, only those that are in it. */
typedef struct { i64 first, last; const char *list; i64 stride, count; } opc_ranks;

OPC_INLINE int opc_wants_any(const opc_ranks *ranks, i64 start, i64 end) {
    if (opc_max(start, ranks->first) >= opc_min(end, ranks->last)) return 0;
    for (i64 k = 0; k < ranks->count; k++) {
        const i64 rank = opc_load_i64x1(ranks->list + k * ranks->stride)[0];
        if (start <= rank && rank < end) return 1;
    }
    return !ranks->list;
}

/* A bit for each lane in which `a < b`. With AVX2 there is one for each four bytes. */
OPC_INLINE u32 opc_less_bits_V(V a, V b) {
#if N == 1
    return a[0] < b[0];
#elif AVX512
    u32 bits;
#if BITS == 32
    __asm__("vpcmpgtd %1, %2, %0" : "=k"(bits) : "v"(a), "v"(b));
#else
    __asm__("vpcmpgtq %1, %2, %0" : "=k"(bits) : "v"(a), "v"(b));
#endif
    return bits;
#else
    return __builtin_ia32_movmskps256((f32x8)(a < b));
#endif
}

OPC_INLINE u32 opc_first_bits_V(i64 count) {
    return opc_less_bits_V(opc_lanes_V(), opc_splat_V(count));
}

OPC_INLINE i64 opc_count_bits_V(u32 bits) {
#if N == 1
    return bits;
#elif AVX512 || BITS == 32
    return __builtin_popcount(bits);
#else
    return __builtin_popcount(bits) / 2;
#endif
}

/* The chosen lanes come first. The others follow in reverse order, or only if `keeps_others`. */
OPC_INLINE V opc_split_V(V v, u32 chosen, int keeps_others) {
#if N == 1
    (void)chosen, (void)keeps_others;
    return v;
#elif AVX512
    V split = {0};
    if (keeps_others) {
#if BITS == 32
        __asm__("vpcompressd %1, %0%{%2%}%{z%}" : "=v"(split) : "v"(v), "Yk"(~chosen), "0"(v));
#else
        __asm__("vpcompressq %1, %0%{%2%}%{z%}" : "=v"(split) : "v"(v), "Yk"(~chosen), "0"(v));
#endif
        split = opc_shuffle_V(split, split, N - 1 - opc_lanes_V());
    }
#if BITS == 32
    __asm__("vpcompressd %1, %0%{%2%}" : "+v"(split) : "v"(v), "Yk"(chosen));
#else
    __asm__("vpcompressq %1, %0%{%2%}" : "+v"(split) : "v"(v), "Yk"(chosen));
#endif
    return split;
#else
    const u64 bytes = __builtin_ia32_pdep_di(chosen, 0x0101010101010101) * 0xFF;
    u64 order = __builtin_ia32_pext_di(0x0706050403020100, bytes);
#if BITS == 32
    const u64 lanes = 0x0706050403020100;
#else
    const u64 lanes = 0x0607040502030001; /* Reversing puts each key's halves back in order. */
#endif
    if (keeps_others) order |= __builtin_bswap64(__builtin_ia32_pext_di(lanes, ~bytes));
    i32x8 index;
    __asm__("vpmovzxbd %1, %0" : "=x"(index) : "x"((u64x2){order}));
    return (V)opc_shuffle_i32x8((i32x8)v, (i32x8)v, index);
#endif
}

/* Adds the first `count` lanes to the keys at each end of a gap. Whole vectors are stored, so the
 * gap must have room for one at each end, or else for exactly one. */
OPC_INLINE void opc_deal_V(V v, i64 count, V pivot, T **low, T **high) {
    const u32 less = opc_less_bits_V(v, pivot) & (count == N ? ~0u : opc_first_bits_V(count));
    const V split = opc_split_V(v, less, 1);
    opc_store_V((char *)*low, split);
    opc_store_V((char *)(*high - N), split);
    *low += opc_count_bits_V(less), *high -= count - opc_count_bits_V(less);
}

/* Of more than `OPC_LEAF_V` keys, moves those below the pivot to the front, and counts them.
 * Some at each end wait in `held`, which leaves gaps. It always reads beside the smaller gap. */
static __attribute__((noinline)) i64 opc_partition_V(T *keys, i64 count, T pivot) {
    enum { VECTORS = 8, STEP = VECTORS * N };
    const V pivots = opc_splat_V(pivot);
    const i64 spare = count % STEP;
    T *low = keys, *high = keys + count, *front = low + STEP + spare, *back = high - STEP;
    T held[3 * STEP];
    __builtin_memcpy(held, back, STEP * sizeof(T));
    __builtin_memcpy(held + STEP, low, 2 * STEP * sizeof(T));
    while (front < back) {
        const int is_front = front - low < high - back;
        const T *const from = is_front ? front : back - STEP;
        front += is_front ? STEP : 0, back -= is_front ? 0 : STEP;
        V v[VECTORS];
#pragma GCC unroll 8
        for (int k = 0; k < VECTORS; k++) v[k] = opc_load_V((const char *)(from + k * N));
#pragma GCC unroll 8
        for (int k = 0; k < VECTORS; k++) opc_deal_V(v[k], N, pivots, &low, &high);
    }
    const T *const whole = held + 2 * STEP + spare - spare % N;
    if (spare % N) opc_deal_V(opc_load_V((const char *)whole), spare % N, pivots, &low, &high);
    for (const T *from = held; from < whole; from += N) {
        opc_deal_V(opc_load_V((const char *)from), N, pivots, &low, &high);
    }
    return low - keys;
}

/* Near the median: that of the lanes, each of which is the median of three. */
OPC_INLINE T opc_pivot_V(const T *keys, i64 count) {
    V v[3];
#pragma GCC unroll 3
    for (int k = 0; k < 3; k++) v[k] = opc_load_V((const char *)(keys + count / 6 * (2 * k + 1)));
    opc_order_pair_V(&v[0], &v[1]), opc_order_pair_V(&v[1], &v[2]), opc_order_pair_V(&v[0], &v[1]);
    opc_network_V(&v[1], 0);
    return v[1][N / 2];
}

/* Sorts the wanted ones of the ranks from `start` up to `end`. `keys[0]` has rank 0, and each key
 * is from `least` to `most`. Keys that differ only in the bits of `ties` stay together, unsorted.
 *
 * Once its `patience` with pivots is spent it halves that range, so no input makes it quadratic. */
static void opc_quicksort_V(T *keys, i64 start, i64 end, T least, T most, T ties, int patience,
                            const opc_ranks *ranks) {
    while ((least | ties) < most && opc_wants_any(ranks, start, end)) {
        if (end - start <= OPC_LEAF_V) {
            opc_sort_leaf_V(keys + start, end - start);
            return;
        }
        T pivot = (least >> 1) + (most >> 1) + 1;
        if (patience-- > 0) pivot = opc_pivot_V(keys + start, end - start);
        pivot = (pivot & ~ties) > least ? pivot & ~ties : (least | ties) + 1;
        const i64 middle = start + opc_partition_V(keys + start, end - start, pivot);
        opc_quicksort_V(keys, start, middle, least, pivot - 1, ties, patience, ranks);
        start = middle, least = pivot;
    }
}

/* Any `count` keys. It overwrites up to `OPC_LEAF_V` that follow them, which a leaf may sort. */
static void opc_sort_keys_V(T *keys, i64 count, T ties, const opc_ranks *ranks) {
    const V most = opc_splat_V(OPC_MOST_KEY_V);
    T *const last = keys + count / N * N;
    const V is_key = (V)(opc_lanes_V() < (T)(count % N));
    opc_store_V((char *)last, opc_select_V(is_key, opc_load_V((char *)last), most));
    for (i64 k = N; k <= opc_min(count + N, OPC_LEAF_V / 2); k += N) {
        opc_store_V((char *)(last + k), most);
    }
    const int patience = 2 * (64 - __builtin_clzll(count | 1));
    opc_quicksort_V(keys, 0, count, OPC_LEAST_KEY_V, OPC_MOST_KEY_V, ties, patience, ranks);
}
