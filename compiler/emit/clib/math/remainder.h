/* Exact remainders, and the floor division that goes with them. */

/* a mod b for any a, b >= 0, by long division of their significands. */
OPC_COLD f64 opc_long_remainder(f64 a, f64 b) {
    if (!(a < OPC_INFINITY && b > 0)) return OPC_NAN;
    if (a < b) return a;
    u64 a_bits = opc_bits_of(a), b_bits = opc_bits_of(b);
    /* Subnormals share the exponent of the smallest normal numbers, and lack the leading bit. */
    u64 a_exponent = a_bits >> 52 ? (a_bits >> 52) - 1 : 0;
    u64 b_exponent = b_bits >> 52 ? (b_bits >> 52) - 1 : 0;
    u64 divisor = b_bits - (b_exponent << 52);
    u64 rest = (a_bits - (a_exponent << 52)) % divisor;
    for (int gap = a_exponent - b_exponent; gap > 0; gap -= 11) {
        rest = (rest << (gap < 11 ? gap : 11)) % divisor;
    }
    return (i64)rest * (b / (i64)divisor);
}

#if FLOAT && !NARROW
OPC_SLOW_PATH V opc_mend_remainder_V(V rest, M wrong, V a, V b) {
    for (int lane = 0; lane < N; lane++) {
        if (wrong[lane]) rest[lane] = opc_long_remainder(a[lane], b[lane]);
    }
    return rest;
}

/* Has the sign of x. A short quotient is right or one too large, and its residual is exact. */
OPC_INLINE V opc_fmod_V(V x, V y) {
#if FMA
    const T longest = OPC_INTEGRAL_V;
#else
    const T longest = 1 << (OPC_FRACTION_BITS_V / 2 - 1);
#endif
    V a = opc_abs_V(x), b = opc_abs_V(y);
    V quotient = opc_trunc_V(a / b);
    V rest = opc_residual_V(a, quotient, b);
    rest += opc_zero_unless_V(rest < 0, b);
    M wrong = ~((quotient < longest) & opc_isfinite_V(rest));
    if (opc_any_M(wrong)) rest = opc_mend_remainder_V(rest, wrong, a, b);
    return opc_copysign_V(rest, x);
}

/* Where rounding the quotient down differs from rounding it toward zero, which left `rest`. */
OPC_INLINE M opc_floor_differs_V(V rest, V y) { return opc_flip_sign_V(rest, y) < 0; }

/* Has the sign of y. */
OPC_INLINE V opc_remainder_V(V x, V y) {
    V rest = opc_fmod_V(x, y);
    return opc_copysign_V(rest + opc_zero_unless_V(opc_floor_differs_V(rest, y), y), y);
}

/* As in NumPy, the quotient comes from the exact remainder: 2 // 0.1 is 19, though 2 / 0.1 is 20.
 * It is then close to an integer, and goes to the nearest one, with halves going down. */
OPC_INLINE V opc_floor_divide_V(V x, V y) {
    const V one = opc_splat_V(1);
    V rest = opc_zero_unless_V(y != 0, opc_fmod_V(x, y));
    V quotient = (x - rest) / y - opc_zero_unless_V(opc_floor_differs_V(rest, y), one);
    V whole = opc_floor_V(quotient);
    whole += opc_zero_unless_V(quotient - whole > 0.5f, one);
    return opc_copysign_V(whole, opc_flip_sign_V(x, y));
}
#endif
