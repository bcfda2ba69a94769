/* Philox4x32-10, from "Parallel random numbers: as easy as 1, 2, 3" by Salmon and others. */

#if U64
/* The product of the lower halves of x and of the factor. */
OPC_INLINE V opc_widening_multiply_V(V x, T factor) {
#if AVX2 && BYTES >= 16
    V product; /* GCC would multiply all 64 bits. */
    __asm__("vpmuludq %2, %1, %0" : "=v"(product) : "v"(x), "v"(opc_splat_V(factor)));
    return product;
#elif SSE2 && BYTES == 16
    __asm__("pmuludq %1, %0" : "+x"(x) : "x"(opc_splat_V(factor)));
    return x;
#else
    return (x & 0xffffffff) * factor;
#endif
}

/* The first two words of the block, for a counter of 128 bits. Each word is the lower half of a
 * lane, whose upper half is ignored. */
OPC_INLINE V opc_philox_V(V key, V low, V high) {
    V a = low, b = low >> 32, c = high, d = high >> 32, second_key = key >> 32;
#pragma GCC unroll 10
    for (int round = 0; round < 10; round++) {
        V first = opc_widening_multiply_V(a, 0xd2511f53);
        V second = opc_widening_multiply_V(c, 0xcd9e8d57);
        a = (second >> 32) ^ b ^ key;
        c = (first >> 32) ^ d ^ second_key;
        b = second, d = first;
        key += 0x9e3779b9, second_key += 0xbb67ae85;
    }
    return (a & 0xffffffff) | b << 32;
}
#endif
