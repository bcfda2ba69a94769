/* Logarithms: log(x) = e log(2) + log(m), where x = m 2^e and m is near 1. For zero, infinity and
 * negative numbers, `opc_decompose` gives an e or m that makes the sum right. */

#if FLOAT && !NARROW
/* log(1 + f) = f + factor * tail, for f in [-1/4, 1/2]. Returns the tail. */
OPC_INLINE V opc_log_tail_V(V f, V *factor) {
#if F32
    *factor = f * f;
    return opc_log_polynomial_V(f);
#else
    /* A polynomial in f would need 20 terms. log(1 + f) is 2 atanh(s), and 2s is f - s f. */
    V s = f / (2 + f), square = s * s;
    *factor = s;
    return opc_fma_V(square, opc_log_polynomial_V(square), -f);
#endif
}

/* log(2^shift x). */
OPC_INLINE V opc_shifted_log_V(V x, V shift) {
    V e, f = opc_decompose_V(x, &e) - 1;
    V factor, tail = opc_log_tail_V(f, &factor);
    return opc_add_multiple_V(opc_fma_V(factor, tail, f), e + shift, OPC_LN2);
}

/* Adding -0 changes nothing, so the compiler drops it. */
OPC_INLINE V opc_log_V(V x) { return opc_shifted_log_V(x, opc_splat_V(-0.0)); }

/* Most of f / log(2) is f itself, which cancels against e without error. */
OPC_INLINE V opc_log2_V(V x) {
    const T log2_e_less_one = 0.44269504088896340736;
    V e, f = opc_decompose_V(x, &e) - 1;
    V factor, tail = opc_log_tail_V(f, &factor);
    return e + f + opc_add_multiple_V(f * log2_e_less_one, factor * tail, 1 / OPC_LN2);
}

/* Most of f / log(10) is f / 2, whose leading bits add to e log10(2) without error. The last
 * addition is then the only large rounding, so powers of ten give integers. */
OPC_INLINE V opc_log10_V(V x) {
    const T log10_e = 0.43429448190325182765, log10_e_less_half = -0.06570551809674817235;
    V e, f = opc_decompose_V(x, &e) - 1;
    V factor, tail = opc_log_tail_V(f, &factor);
    V half = 0.5f * f, leading = half + 768 - 768;
    V rest = opc_add_multiple_V(e * opc_log10_2_parts_V[1], f, log10_e_less_half);
    rest = opc_add_multiple_V(rest, factor * tail, log10_e) + (half - leading);
    return opc_add_multiple_V(leading, e, opc_log10_2_parts_V[0]) + rest;
}

/* log(2^shift (1 + x)). What rounding takes from 1 + x comes back as a first-order term. */
OPC_INLINE V opc_shifted_log1p_V(V x, V shift) {
    V sum = 1 + x;
    V lost = (x - (sum - 1)) / sum;
    return opc_shifted_log_V(sum, shift) + opc_zero_unless_V(opc_isfinite_V(lost), lost);
}

OPC_INLINE V opc_log1p_V(V x) {
    return opc_copysign_V(opc_shifted_log1p_V(x, opc_splat_V(-0.0)), x);
}

OPC_INLINE V opc_logaddexp_V(V a, V b) {
    V high = opc_larger_V(a, b), low = opc_smaller_V(b, a); /* A NaN reaches one of them. */
    V gap = opc_zero_unless_V(a != b, low - high); /* Equal infinities have none. */
    /* The exponential would magnify what the difference rounded away. */
    V taken = low - gap, lost = (low - (gap + taken)) + (taken - high);
    return high + opc_log1p_V(opc_long_exp_V(gap, opc_zero_unless_V(opc_abs_V(lost) < 1, lost)));
}

/* log(x) as the sum of the result and *low, to about 11 bits more than one number holds.
 * log(m) = 2 atanh(t/2) = t + t^3/12 + ..., where t = 2 (m - 1) / (m + 1). Those two terms need
 * their rounding errors. */
OPC_INLINE V opc_long_log_V(V x, V *low) {
    V e, f = opc_decompose_V(x, &e) - 1;
    V half = 0.5f * f, inverse = 1 / (1 + half);
    V t = f * inverse, t_low = opc_residual_V(f - t, t, half) * inverse;
    V square = t * t, cube = square * t, cubic = cube * (T)(1.0 / 12);
    V cube_excess = opc_fma_V(opc_residual_V(square, t, t), t, opc_residual_V(cube, square, t));
    V cubic_low = opc_residual_V(cube, cubic, opc_splat_V(12)) - cube_excess;
    V slope = opc_fma_V(opc_affine_V(square, 1.0 / 16, 1.0 / 4), square, opc_splat_V(1));

    V rest = opc_add_multiple_V(t_low * slope, cubic_low, 1.0 / 12);
    rest = opc_add_multiple_V(rest, e, opc_ln2_parts_V[1]);
    V sum = opc_add_carrying_V(e * opc_ln2_parts_V[0], t, &rest);
    sum = opc_add_carrying_V(sum, cubic, &rest);
    rest = opc_fma_V(cube * square, opc_long_log_polynomial_V(square), rest);
    V high = sum + rest;
    *low = sum - high + rest;
    return high;
}
#endif
