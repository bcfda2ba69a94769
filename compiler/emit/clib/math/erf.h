/* The error function and its complement. */

#if F32 && AVX512 && BYTES >= 16
/* A piece for each multiple of 1/8. Adding 2^20 leaves the nearest one's number in the low bits,
 * and vreduce gives the distance from it. */
OPC_INLINE V opc_erf_V(V x) {
    V size = opc_at_most_V(opc_abs_V(x), 3.875f), offset;
    __asm__("vreduceps $0x38, %1, %0" : "=v"(offset) : "v"(size));
    return opc_flip_sign_V(opc_piecewise_V(offset, opc_erf_pieces, (U)(size + 0x1p20f)), x);
}
#endif

#if FLOAT && !NARROW
/* A polynomial below 1. Above, it is the logarithm of 1 - erf(x) that is nearly a polynomial. */
OPC_INLINE V opc_erf_V(V x) {
#if F32
    const T saturated = 4;
#else
    const T saturated = 6;
#endif
    V size = opc_at_most_V(opc_abs_V(x), saturated);
    V inner = opc_fma_V(size, opc_erf_polynomial_V(size * size), size);
    V outer = 1 - opc_exp_V(opc_erf_tail_polynomial_V(size - 1));
    return opc_flip_sign_V(opc_select_V(size < 1, inner, outer), x);
}

/* exp(-x^2) (1 + bend) / (1 + 2x), where the bend is small, and smooth in x / (x + 3). The
 * exponential magnifies its argument's error, so that is kept in two parts. */
OPC_INLINE V opc_erfc_V(V x) {
    V size = opc_at_most_V(opc_abs_V(x), 28), square = size * size;
    V w = size / (size + 3), bend = w * opc_erfc_polynomial_V(w - 0.5f);
    V gaussian = opc_long_exp_V(-square, opc_residual_V(square, size, size));
    V divisor = 1 + 2 * size, lost = 1 - divisor + 2 * size;
    V tail = opc_fma_V(gaussian, bend - lost / divisor, gaussian) / divisor;
    return opc_select_V(x < 0, 2 - tail, tail);
}
#endif
