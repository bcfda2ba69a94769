/* Powers and roots. */

#if FLOAT && !NARROW
/* Turns |x|^y, which is right for finite y and finite x > 0, into C99's pow. */
OPC_SLOW_PATH V opc_mend_pow_V(V power, V x, V y) {
    V size = opc_abs_V(x), half = 0.5f * y;
    M whole = opc_trunc_V(y) == y, odd = whole & (opc_trunc_V(half) != half);
    M extreme_base = (size == 0) | opc_isinf_V(x);
    V limit = opc_zero_unless_V((size > 1) ^ (y < 0), opc_splat_V(OPC_INFINITY));
    power = opc_select_V(extreme_base | opc_isinf_V(y), limit, power);
    power = opc_select_V(size == 1, size, power);
    power = opc_flip_sign_V(power, opc_zero_unless_V(odd, x));
    M complex_result = (x < 0) & ~extreme_base & ~whole;
    power = opc_nan_where_V(complex_result | opc_isnan_V(x) | opc_isnan_V(y), power);
    return opc_select_V((y == 0) | (x == 1), opc_splat_V(1), power);
}

/* exp(y log(x)). The exponential magnifies its argument's error, so that is kept in two parts. */
OPC_INLINE V opc_pow_V(V x, V y) {
    V log_low, log_high = opc_long_log_V(opc_abs_V(x), &log_low);
    V high = y * log_high;
    V power = opc_long_exp_V(high, opc_fma_V(y, log_low, -opc_residual_V(high, y, log_high)));
    if (opc_any_M(~((x > 0) & opc_isfinite_V(high)))) power = opc_mend_pow_V(power, x, y);
    return power;
}

/* 2^(k/3) for k = -1, 0 or 1, from the parabola through those three points. */
OPC_INLINE V opc_cbrt_of_two_to_V(V k) {
    const double up = 1.2599210498948732, down = 1 / up;
    return opc_fma_V(opc_affine_V(k, (up + down) / 2 - 1, (up - down) / 2), k, opc_splat_V(1));
}

/* One step of Newton's method, which doubles the number of correct bits. */
OPC_INLINE V opc_refine_cbrt_V(V root, V x) {
    V square = root * root;
    return root + opc_residual_V(x, square, root) / (3 * square);
}

/* x = m 2^(3n + k), where k is -1, 0 or 1. The first guess at cbrt(m 2^k) has 16 bits. */
OPC_INLINE V opc_cbrt_V(V x) {
    V e, m = opc_decompose_V(opc_abs_V(x), &e);
    V n = opc_affine_V(e, 1.0 / 3, OPC_ROUNDER_V) - OPC_ROUNDER_V, k = opc_add_multiple_V(e, n, -3);
    V root = opc_cbrt_polynomial_V(m) * opc_cbrt_of_two_to_V(k);
    m *= opc_two_to_V(k);
    root = opc_refine_cbrt_V(root, m);
#if F64
    root = opc_refine_cbrt_V(root, m);
#endif
    return opc_select_V(opc_isfinite_V(e), opc_flip_sign_V(root * opc_two_to_V(n), x), x);
}

/* Operands whose squares would leave the range are scaled by a power of two. */
OPC_INLINE V opc_hypot_V(V x, V y) {
#if F32
    const T large = 0x1p50f, step = 0x1p90f;
#else
    const T large = 0x1p450, step = 0x1p650;
#endif
    V size = opc_larger_V(opc_abs_V(x), opc_abs_V(y));
    V scale = opc_select_V(size > large, opc_splat_V(1 / step), opc_splat_V(1));
    scale = opc_select_V(size < 1 / large, opc_splat_V(step), scale);
    V inverse = (V)(2 * (U)opc_splat_V(1) - (U)scale); /* Negates the exponent. */
    V a = x * scale, b = y * scale;
    V length = opc_sqrt_V(opc_fma_V(a, a, b * b)) * inverse;
    return opc_select_V(opc_isinf_V(x) | opc_isinf_V(y), opc_splat_V(OPC_INFINITY), length);
}
#endif
