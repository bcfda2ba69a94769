/* Loads and stores at any alignment. Those that take `count` touch only that many lanes, at least
 * one, and load zeros into the others. */

OPC_INLINE V opc_load_V(const char *from) {
    V v;
    __builtin_memcpy(&v, from, sizeof v);
    return v;
}

OPC_INLINE void opc_store_V(char *to, V v) { __builtin_memcpy(to, &v, sizeof v); }

static __attribute__((noinline)) V opc_load_lanes_V(const char *from, i64 stride, i64 count) {
    T lanes[N] = {0};
    for (i64 lane = 0; lane < count && lane < N; lane++) {
        __builtin_memcpy(&lanes[lane], from + lane * stride, sizeof(T));
    }
    return opc_load_V((const char *)lanes);
}

static __attribute__((noinline)) void opc_store_lanes_V(char *to, V v, i64 stride, i64 count) {
    for (i64 lane = 0; lane < count && lane < N; lane++) {
        const T element = v[lane];
        __builtin_memcpy(to + lane * stride, &element, sizeof(T));
    }
}

#if AVX512
OPC_INLINE u64 opc_low_bits(i64 count) { return __builtin_ia32_bzhi_di(~0ull, count); }

OPC_INLINE void opc_store_masked_V(char *to, V v, u64 mask) {
    __asm__("vmovdqu$BITS %1, %0%{%2%}" : "+m"(*(char (*)[BYTES])to) : "v"(v), "Yk"(mask));
}
#endif

OPC_INLINE V opc_load_first_V(const char *from, i64 count) {
    if (__builtin_constant_p(count) && count == N) return opc_load_V(from);
#if AVX512 && BYTES >= 16
    V v;
    __asm__("vmovdqu$BITS %1, %0%{%2%}%{z%}"
            : "=v"(v)
            : "m"(*(const char (*)[BYTES])from), "Yk"(opc_low_bits(count)));
    return v;
#elif AVX2 && BYTES >= 16 && BITS >= 32
    if (__builtin_expect(count == N, 1)) return opc_load_V(from);
    V v;
    const M mask = opc_lanes_M() < opc_splat_M(count);
    __asm__("vmaskmov$P %1, %2, %0" : "=x"(v) : "m"(*(const char (*)[BYTES])from), "x"(mask));
    return v;
#else
    return count == N ? opc_load_V(from) : opc_load_lanes_V(from, sizeof(T), count);
#endif
}

OPC_INLINE void opc_store_first_V(char *to, V v, i64 count) {
    if (count == N) {
        opc_store_V(to, v);
        return;
    }
#if AVX512 && BYTES >= 16
    opc_store_masked_V(to, v, opc_low_bits(count));
#else
    /* A piece for each bit of the count. AVX2's masked store is microcode on AMD's processors. */
    const char *from = (const char *)&v;
#pragma GCC unroll 6
    for (unsigned lanes = N / 2; lanes; lanes /= 2) {
        if (!(count & lanes)) continue;
        __builtin_memcpy(to, from, lanes * sizeof(T));
        to += lanes * sizeof(T), from += lanes * sizeof(T);
    }
#endif
}

/* How many elements come before the first aligned vector: all N if `to` is aligned already. */
OPC_INLINE i64 opc_head_V(const char *to) { return N - (u64)to % BYTES / sizeof(T); }

/* Bypasses the cache, which also saves reading the line that it overwrites. */
OPC_INLINE void opc_stream_V(char *to, V v, i64 count) {
    if (__builtin_expect(count < N || (u64)to % BYTES, 0)) {
        opc_store_first_V(to, v, count);
        return;
    }
#if AVX2
    __asm__("vmovntdq %1, %0" : "=m"(*(V *)to) : "v"(v));
#else
    __asm__("movntdq %1, %0" : "=m"(*(V *)to) : "x"(v));
#endif
}

/* Streamed stores are not ordered with the one that tells another thread that the work is done. */
OPC_INLINE void opc_finish_streaming(void) { __asm__ volatile("sfence" ::: "memory"); }

OPC_INLINE V opc_reverse_V(V v, i64 count) {
    return opc_shuffle_V(v, v, (opc_splat_M(count - 1) - opc_lanes_M()) & (N - 1));
}

OPC_INLINE V opc_load_reversed_V(const char *from, i64 count) {
    return opc_reverse_V(opc_load_first_V(from - (count - 1) * (i64)sizeof(T), count), count);
}

/* Lane by lane. A whole vector is put together in registers: loading it from memory would stall. */
OPC_INLINE V opc_load_each_V(const char *from, i64 stride, i64 count) {
#if N <= 16
    if (__builtin_expect(count == N, 1)) {
        T x[N];
#pragma GCC unroll 16
        for (int lane = 0; lane < N; lane++, from += stride) {
            __builtin_memcpy(&x[lane], from, sizeof(T));
        }
        return (V){$ELEMENTS};
    }
#endif
    return opc_load_lanes_V(from, stride, count);
}

OPC_INLINE void opc_store_each_V(char *to, V v, i64 stride, i64 count) {
#if N <= 16
    if (__builtin_expect(count == N, 1)) {
#pragma GCC unroll 16
        for (int lane = 0; lane < N; lane++, to += stride) {
            const T element = v[lane];
            __builtin_memcpy(to, &element, sizeof(T));
        }
        return;
    }
#endif
    opc_store_lanes_V(to, v, stride, count);
}

/* No operand can say what a gather reads. Unless it is volatile, GCC takes it out of a loop. */
OPC_INLINE V opc_gather_V(const char *from, i64 stride, i64 count) {
    if (stride == sizeof(T)) return opc_load_first_V(from, count);
#if AVX512 && BYTES >= 16 && BITS >= 32
    if (stride > -(1 << 26) && stride < 1 << 26) {
        V v = {0};
        u64 mask = opc_low_bits(count);
#if BITS == 32
        __asm__ volatile("vpgatherdd (%2,%3), %0%{%1%}"
#else
        __asm__ volatile("vpgatherqq (%2,%3), %0%{%1%}"
#endif
                : "+&v"(v), "+Yk"(mask)
                : "r"(from), "v"(opc_lanes_M() * opc_splat_M(stride))
                : "memory");
        return v;
    }
#endif
    return opc_load_each_V(from, stride, count);
}

OPC_INLINE void opc_scatter_V(char *to, V v, i64 stride, i64 count) {
    if (stride == sizeof(T)) opc_store_first_V(to, v, count);
    else opc_store_each_V(to, v, stride, count);
}

/* Every second, third or fourth element: `step` is a constant. */
OPC_INLINE V opc_load_every_V(const char *from, int step, i64 count) {
#if (SSE4 || NEON) && BYTES >= 8 && N >= 4
    if (__builtin_expect(count == N, 1)) {
        V whole = opc_load_V(from);
        const M order = opc_lanes_M() * opc_splat_M(step);
        whole = opc_shuffle_V(whole, whole, order & (N - 1));
#pragma GCC unroll 4
        for (int k = 1; k < step; k++) {
            /* The last part ends with the last element, since the array may. */
            const int start = k * N - (k == step - 1 ? step - 1 : 0);
            const M at = order - opc_splat_M(start), is_here = (M)(at >= 0) & (M)(at < N);
            const V part = opc_load_V(from + start * sizeof(T));
            whole = opc_shuffle_V(whole, part, opc_select_M(is_here, at + N, opc_lanes_M()));
        }
        return whole;
    }
#endif
#if AVX2 && BYTES >= 16 && BITS >= 32
    const M wanted = opc_lanes_M() * step;
    V v = {0};
#pragma GCC unroll 4
    for (int k = 0; k < step; k++) {
        const i64 left = (count - 1) * step + 1 - k * N;
        if (left <= 0) break;
        const V part = opc_load_first_V(from + k * BYTES, left < N ? left : N);
        v = opc_shuffle_V(v, part, opc_select_M(wanted / N == k, wanted % N + N, opc_lanes_M()));
    }
    return v;
#else
    return opc_load_each_V(from, step * sizeof(T), count);
#endif
}

OPC_INLINE V opc_load_every_reversed_V(const char *from, int step, i64 count) {
    const char *lowest = from - (count - 1) * step * (i64)sizeof(T);
    return opc_reverse_V(opc_load_every_V(lowest, step, count), count);
}

OPC_INLINE void opc_store_every_V(char *to, V v, int step, i64 count) {
#if AVX512 && BYTES >= 16 && BITS >= 32
    const u64 pattern = step == 2   ? 0x5555555555555555
                        : step == 3 ? 0x9249249249249249
                                    : ~0ull / 15;
    const u64 mask = pattern & opc_low_bits(count * step);
#pragma GCC unroll 4
    for (int k = 0; k < step; k++) {
        const V spread = opc_shuffle_V(v, v, (opc_lanes_M() + k * N) / step);
        opc_store_masked_V(to + k * BYTES, spread, mask >> k * N);
    }
#else
    opc_store_each_V(to, v, step * sizeof(T), count);
#endif
}

/* One part of consecutive complex numbers, of which `from` has the first. The other part's load
 * reads the same two vectors, and so shares them. */
OPC_INLINE V opc_load_part_V(const char *from, int part, i64 count) {
    from -= part * sizeof(T);
    V low = opc_load_first_V(from, 2 * count < N ? 2 * count : N);
    V high = 2 * count > N ? opc_load_first_V(from + BYTES, 2 * count - N) : (V){0};
#if AVX2 && BYTES >= 16
    __asm__("" : "+v"(low), "+v"(high)); /* Or GCC loads each again for the second shuffle. */
#endif
    return opc_shuffle_V(low, high, opc_lanes_M() * 2 + opc_splat_M(part));
}

/* A lane of each in turn. */
OPC_INLINE void opc_store_pairs_V(char *to, V even, V odd, i64 count) {
    const M order = (opc_lanes_M() >> 1) + (opc_lanes_M() & 1) * N;
    opc_store_first_V(to, opc_shuffle_V(even, odd, order), 2 * count < N ? 2 * count : N);
    if (2 * count <= N) return;
    opc_store_first_V(to + BYTES, opc_shuffle_V(even, odd, order + N / 2), 2 * count - N);
}
