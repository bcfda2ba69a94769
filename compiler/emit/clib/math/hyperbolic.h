/* The hyperbolic functions and their inverses. */

#if F32 && AVX512 && BYTES >= 16
/* Pieces widen with x, as floats do: the exponent and three fraction bits of x + 11/16 pick one. */
OPC_INLINE V opc_tanh_V(V x) {
    V size = opc_at_most_V(opc_abs_V(x), 10);
    U piece = (U)(size + 0.6875f) >> 20;
    V offset = size - opc_look_up_V(opc_tanh_pieces + 5 * 32, piece);
    return opc_flip_sign_V(opc_piecewise_V(offset, opc_tanh_pieces, piece), x);
}
#endif

#if FLOAT && !NARROW
/* e / (e + 2), where e = expm1(2x). By x = 20 that has rounded to 1. */
OPC_INLINE V opc_tanh_V(V x) {
#if FMA
    /* One part of log(2) is enough: where n is large, the quotient hardly depends on e. */
    const T rounder = OPC_ROUNDER_V + OPC_BIAS_V;
    V size = opc_at_most_V(opc_abs_V(x), 20), biased = opc_affine_V(size, 2 / OPC_LN2, rounder);
    V r = opc_add_multiple_V(size + size, biased - rounder, -OPC_LN2);
    V power = (V)((U)biased << OPC_FRACTION_BITS_V);
#else
    V n, r = opc_exp_reduce_V(2 * opc_at_most_V(opc_abs_V(x), 20), &n);
    V power = opc_two_to_V(n);
#endif
    V e = opc_fma_V(opc_expm1_reduced_V(r), power, power - 1);
    return opc_flip_sign_V(e / (e + 2), x);
}

/* exp(x) / 2, which is finite a little further than exp(x) is. */
OPC_INLINE V opc_half_exp_V(V x) {
    V n, r = opc_exp_reduce_V(opc_at_most_V(x, OPC_EXP_LIMIT_V), &n);
    return opc_scale_V(1 + opc_expm1_reduced_V(r), n - 1);
}

/* Below 1 the two exponentials cancel, so a polynomial stands in. */
OPC_INLINE V opc_sinh_V(V x) {
    V size = opc_abs_V(x), square = x * x, half = opc_half_exp_V(size);
    V small = opc_fma_V(size * square, opc_sinh_polynomial_V(square), size);
    return opc_flip_sign_V(opc_select_V(size < 1, small, half - 0.25f / half), x);
}

OPC_INLINE V opc_cosh_V(V x) {
    V half = opc_half_exp_V(opc_abs_V(x));
    return half + 0.25f / half;
}

/* log(1 + excess), where 1 + excess is x + sqrt(x^2 +- 1). For a large x the square may have
 * overflowed, and the sum is 2x. */
OPC_INLINE V opc_area_V(V x, V excess) {
    M large = x > 0x1p60f;
    V doublings = opc_zero_unless_V(large, opc_splat_V(1));
    return opc_shifted_log1p_V(opc_select_V(large, x, excess), doublings);
}

OPC_INLINE V opc_asinh_V(V x) {
    V size = opc_abs_V(x), square = x * x;
    return opc_flip_sign_V(opc_area_V(size, size + square / (1 + opc_sqrt_V(1 + square))), x);
}

OPC_INLINE V opc_acosh_V(V x) {
    V t = x - 1;
    return opc_nan_where_V(t < 0, opc_area_V(x, t + opc_sqrt_V(opc_fma_V(t, t, t + t))));
}

/* log1p(2x / (1 - x)) / 2. The quotient's leading term, 2x, is kept out of the division. */
OPC_INLINE V opc_atanh_V(V x) {
    V size = opc_at_most_V(opc_abs_V(x), 2), twice = size + size;
    return opc_copysign_V(0.5f * opc_log1p_V(twice + twice * size / (1 - size)), x);
}
#endif
