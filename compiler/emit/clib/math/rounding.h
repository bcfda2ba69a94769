/* Rounding to an integer. On x86, bit 3 of the immediate keeps the inexact flag clear. */

#if FLOAT && !NARROW
/* Halves go to the even neighbour. */
OPC_INLINE V opc_round_V(V x) {
    V whole;
#if AVX512 && BYTES == 64
    __asm__("vrndscale$P $8, %1, %0" : "=v"(whole) : "v"(x));
#elif AVX2
    __asm__("vround$P $8, %1, %0" : "=x"(whole) : "x"(x));
#elif SSE4
    __asm__("round$P $8, %1, %0" : "=x"(whole) : "x"(x));
#elif NEON
    __asm__("frintn %0.$A, %1.$A" : "=w"(whole) : "w"(x));
#else
    V size = opc_abs_V(x);
    V shift = opc_zero_unless_V(size < OPC_INTEGRAL_V, opc_splat_V(OPC_INTEGRAL_V));
    whole = opc_flip_sign_V(size + shift - shift, x);
#endif
    return whole;
}

OPC_INLINE V opc_floor_V(V x) {
    V whole;
#if AVX512 && BYTES == 64
    __asm__("vrndscale$P $9, %1, %0" : "=v"(whole) : "v"(x));
#elif AVX2
    __asm__("vround$P $9, %1, %0" : "=x"(whole) : "x"(x));
#elif SSE4
    __asm__("round$P $9, %1, %0" : "=x"(whole) : "x"(x));
#elif NEON
    __asm__("frintm %0.$A, %1.$A" : "=w"(whole) : "w"(x));
#else
    whole = opc_round_V(x);
    whole -= opc_zero_unless_V(whole > x, opc_splat_V(1));
#endif
    return whole;
}

OPC_INLINE V opc_ceil_V(V x) {
    V whole;
#if AVX512 && BYTES == 64
    __asm__("vrndscale$P $10, %1, %0" : "=v"(whole) : "v"(x));
#elif AVX2
    __asm__("vround$P $10, %1, %0" : "=x"(whole) : "x"(x));
#elif SSE4
    __asm__("round$P $10, %1, %0" : "=x"(whole) : "x"(x));
#elif NEON
    __asm__("frintp %0.$A, %1.$A" : "=w"(whole) : "w"(x));
#else
    whole = -opc_floor_V(-x);
#endif
    return whole;
}

OPC_INLINE V opc_trunc_V(V x) {
    V whole;
#if AVX512 && BYTES == 64
    __asm__("vrndscale$P $11, %1, %0" : "=v"(whole) : "v"(x));
#elif AVX2
    __asm__("vround$P $11, %1, %0" : "=x"(whole) : "x"(x));
#elif SSE4
    __asm__("round$P $11, %1, %0" : "=x"(whole) : "x"(x));
#elif NEON
    __asm__("frintz %0.$A, %1.$A" : "=w"(whole) : "w"(x));
#else
    whole = opc_flip_sign_V(opc_floor_V(opc_abs_V(x)), x);
#endif
    return whole;
}
#endif
