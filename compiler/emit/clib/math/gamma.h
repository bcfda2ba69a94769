/* The gamma function, its logarithm and that one's derivative, with SciPy's special values.
 *
 * From 8 up they follow Stirling's series. Below 1/2 they step up by 1, and below -1/2 they are
 * reflected. In between, one polynomial in (x - 2) / (x + 2) multiplies the function's roots. */

#define OPC_HALF_LOG_TWO_PI 0.91893853320467274178

#if F64 && !NARROW
/* sin(pi x), for |x| <= 1/2. */
OPC_INLINE V opc_sin_half_turns_V(V x) {
    V angle = x * OPC_PI, square = angle * angle;
    return opc_fma_V(angle * square, opc_sin_polynomial_V(square), angle);
}

OPC_INLINE V opc_gammaln_V(V x) {
    M reflected = x < -0.5;
    V z = opc_select_V(reflected, -x, x);
    M small = z < 0.5, large = z >= 8;
    V step = opc_zero_unless_V(small, opc_splat_V(1)), less_two = z + (step - 2);
    V ratio = opc_select_V(large, opc_splat_V(1), less_two) /
              opc_select_V(large, z, z + (step + 2));
    V log = opc_log_V(opc_abs_V(z));
    V middle = (z + (step - 1)) * less_two * opc_gammaln_polynomial_V(ratio);
    V rest = opc_fma_V(ratio, opc_stirling_polynomial_V(ratio * ratio),
                       opc_splat_V(OPC_HALF_LOG_TWO_PI - 0.5));
    /* Adding 0 takes the sign off the zero at 1. */
    V y = opc_select_V(large, opc_fma_V(z - 0.5, log - 1, rest),
                       middle + opc_zero_unless_V(small, -log));
    if (opc_any_M(reflected)) {
        V sine = opc_sin_half_turns_V(opc_abs_V(x - opc_round_V(x)));
        V mirror = -opc_log_V(z * sine * (1 / OPC_PI)) - y;
        mirror = opc_select_V(sine == 0, opc_splat_V(OPC_INFINITY), mirror);
        y = opc_select_V(reflected, opc_select_V(opc_isinf_V(x), x, mirror), y);
    }
    return y;
}

/* For 24 <= x <= 200. The exponential magnifies its argument's error, so that is in two parts. */
OPC_INLINE V opc_large_gamma_V(V x) {
    V log_low, log_high = opc_long_log_V(x, &log_low) - 1, power = x - 0.5, inverse = 1 / x;
    V high = power * log_high;
    V low = opc_fma_V(power, log_low, -opc_residual_V(high, power, log_high));
    V rest = opc_fma_V(inverse, opc_stirling_polynomial_V(inverse * inverse),
                       opc_splat_V(OPC_HALF_LOG_TWO_PI - 0.5));
    high = opc_add_carrying_V(high, rest, &low);
    return opc_long_exp_V(high, low);
}

/* Below 24 it steps to within 1/2 of 2, so each factorial that a float holds comes out exactly. */
OPC_INLINE V opc_gamma_V(V x) {
    const V one = opc_splat_V(1);
    M reflected = x < -0.5;
    V z = opc_select_V(reflected, -x, x);
    M large = z >= 24;
    V near = opc_select_V(large, one, z), product = one, lost = opc_splat_V(0);
    V divisor = opc_select_V(near < 1.5, near, one);
    divisor = opc_select_V(near < 0.5, opc_fma_V(near, near, near), divisor);
    divisor = opc_copysign_V(divisor, near);
    for (M steps = near >= 2.5; opc_any_M(steps); steps = near >= 2.5) {
        near -= opc_zero_unless_V(steps, one);
        V factor = opc_select_V(steps, near, one), next = product * factor;
        lost = opc_fma_V(lost, factor, -opc_residual_V(next, product, factor));
        product = next;
    }
    V offset = near - opc_zero_unless_V(near >= 0.5, one) - opc_zero_unless_V(near >= 1.5, one);
    divisor = opc_fma_V(divisor * offset, opc_gamma_polynomial_V(offset), divisor);
    V y = opc_copysign_V((product + lost) / divisor, z);
    if (opc_any_M(large)) y = opc_select_V(large, opc_large_gamma_V(opc_at_most_V(z, 200)), y);
    if (opc_any_M(reflected)) {
        V whole = opc_round_V(x), half = 0.5 * whole, sine = opc_sin_half_turns_V(x - whole);
        sine = opc_select_V(opc_round_V(half) == half, sine, -sine);
        y = opc_select_V(reflected, opc_nan_where_V(x == whole, OPC_PI / (z * sine) / y), y);
    }
    return y;
}

OPC_INLINE V opc_digamma_V(V x) {
    M reflected = x < -0.5;
    V z = opc_select_V(reflected, -x, x), inverse = 1 / z, square = inverse * inverse;
    M small = z < 0.5, large = z >= 8;
    V step = opc_zero_unless_V(small, opc_splat_V(1)), scale = 1 / (z + (step + 2));
    V distance = z + (step - opc_digamma_root_parts_V[0]) - opc_digamma_root_parts_V[1];
    V y = distance * scale * opc_digamma_polynomial_V((z + (step - 2)) * scale);
    y -= opc_zero_unless_V(small, inverse);
    if (opc_any_M(large)) {
        V rest = opc_fma_V(square, opc_digamma_tail_polynomial_V(square), 0.5 * inverse);
        y = opc_select_V(large, opc_log_V(z) - rest, y);
    }
    if (opc_any_M(reflected)) {
        V offset = x - opc_round_V(x);
        V cotangent = opc_sin_half_turns_V(0.5 - opc_abs_V(offset)) / opc_sin_half_turns_V(offset);
        V mirror = opc_add_multiple_V(y + inverse, cotangent, -OPC_PI);
        y = opc_select_V(reflected, opc_nan_where_V(offset == 0, mirror), y);
    }
    return y;
}
#endif
