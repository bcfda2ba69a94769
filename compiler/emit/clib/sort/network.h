/* Sorts a few vectors of signed keys in registers, by a bitonic network.
 *
 * A key's place is taken to be `lane * count + vector`, so most comparators join two whole vectors
 * and need no shuffle. A transpose at the end gives the order of memory. */

OPC_INLINE V opc_lesser_V(V a, V b) {
#if AVX512 && N > 1 && BITS == 64
    V lesser;
    __asm__("vpminsq %2, %1, %0" : "=v"(lesser) : "v"(a), "v"(b));
    return lesser;
#elif AVX2 && N > 1 && BITS == 32
    V lesser;
    __asm__("vpminsd %2, %1, %0" : "=v"(lesser) : "v"(a), "v"(b));
    return lesser;
#else
    return opc_minimum_V(a, b);
#endif
}

/* A processor has more units for an exclusive or than for a second comparison. */
OPC_INLINE void opc_order_pair_V(V *low, V *high) {
    const V lesser = opc_lesser_V(*low, *high);
    *high ^= *low ^ lesser, *low = lesser;
}

/* Lanes whose number has the bit take the greater key, and the others the lesser. */
OPC_INLINE V opc_order_lanes_V(V own, V partners, T flipped, T bit) {
    const V other = opc_shuffle_V(partners, partners, opc_lanes_V() ^ flipped);
    V key = opc_lesser_V(own, other);
#if AVX512 && N > 1
    const u32 upper = opc_less_bits_V((V){0}, opc_lanes_V() & bit);
#if BITS == 32
    __asm__("vpternlogd $0x96, %2, %1, %0%{%3%}" : "+v"(key) : "v"(own), "v"(other), "Yk"(upper));
#else
    __asm__("vpternlogq $0x96, %2, %1, %0%{%3%}" : "+v"(key) : "v"(own), "v"(other), "Yk"(upper));
#endif
#else
    key ^= (own ^ other) & (V)((opc_lanes_V() & bit) != 0);
#endif
    return key;
}

/* Compares the vectors whose numbers differ in each of the low `levels` bits. */
OPC_INLINE void opc_order_vectors_V(V *v, int count, int levels) {
#pragma GCC unroll 4
    for (int level = levels - 1; level >= 0; level--) {
#pragma GCC unroll 16
        for (int k = 0; k < count; k++) {
            if (!(k >> level & 1)) opc_order_pair_V(&v[k], &v[k + (1 << level)]);
        }
    }
}

OPC_INLINE void opc_network_V(V *v, int depth) {
    const int count = 1 << depth;
#pragma GCC unroll 4
    for (int level = 0; level < depth; level++) {
#pragma GCC unroll 16
        for (int k = 0; k < count; k++) {
            if (!(k >> level & 1)) opc_order_pair_V(&v[k], &v[k ^ ((2 << level) - 1)]);
        }
        opc_order_vectors_V(v, count, level);
    }
#if N > 1
#pragma GCC unroll 1
    for (T half = 1; half < N; half *= 2) {
#pragma GCC unroll 8
        for (int k = 0; k < (count + 1) / 2; k++) {
            const V a = v[k], b = v[count - 1 - k];
            v[k] = opc_order_lanes_V(a, b, 2 * half - 1, half);
            v[count - 1 - k] = opc_order_lanes_V(b, a, 2 * half - 1, half);
        }
#pragma GCC unroll 1
        for (T bit = half / 2; bit; bit /= 2) {
#pragma GCC unroll 16
            for (int k = 0; k < count; k++) v[k] = opc_order_lanes_V(v[k], v[k], bit, bit);
        }
        opc_order_vectors_V(v, count, depth);
    }
    const V zip = (opc_lanes_V() >> 1) + (opc_lanes_V() & 1) * N;
#pragma GCC unroll 1
    for (int level = 0; level < depth; level++) {
        V zipped[16];
#pragma GCC unroll 16
        for (int k = 0; k < count; k++) {
            zipped[k] = opc_shuffle_V(v[k / 2], v[(k + count) / 2], zip + k % 2 * (N / 2));
        }
#pragma GCC unroll 16
        for (int k = 0; k < count; k++) v[k] = zipped[k];
    }
#endif
}

OPC_INLINE void opc_sort_vectors_V(T *keys, int depth) {
    const int count = 1 << depth;
    V v[16];
#pragma GCC unroll 16
    for (int k = 0; k < count; k++) v[k] = opc_load_V((char *)(keys + k * N));
    opc_network_V(v, depth);
#pragma GCC unroll 16
    for (int k = 0; k < count; k++) opc_store_V((char *)(keys + k * N), v[k]);
}

#define OPC_LEAF_V (16 * N)

/* Up to `OPC_LEAF_V` keys. It sorts some of those that follow too, so none of them may be less. */
static __attribute__((noinline)) void opc_sort_leaf_V(T *keys, i64 count) {
    if (count <= 2 * N) opc_sort_vectors_V(keys, 1);
    else if (count <= 4 * N) opc_sort_vectors_V(keys, 2);
    else if (count <= 8 * N) opc_sort_vectors_V(keys, 3);
    else opc_sort_vectors_V(keys, 4);
}
