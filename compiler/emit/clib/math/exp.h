/* Exponentials: exp(x) = 2^n exp(r), where x = n log(2) + r and |r| <= log(2) / 2. */

#if F32
/* Even exp(x) / 2 has overflowed by here. */
#define OPC_EXP_LIMIT_V 90
#endif

#if F64
/* Even exp(x) / 2 has overflowed by here. */
#define OPC_EXP_LIMIT_V 711
#endif

#if FLOAT && !NARROW
/* Returns r and sets *n. The first product is exact, and so is the first difference. */
OPC_INLINE V opc_exp_reduce_V(V x, V *n) {
    *n = opc_affine_V(x, 1 / OPC_LN2, OPC_ROUNDER_V) - OPC_ROUNDER_V;
    x = opc_add_multiple_V(x, *n, -opc_ln2_parts_V[0]);
    return opc_add_multiple_V(x, *n, -opc_ln2_parts_V[1]);
}

OPC_INLINE V opc_expm1_reduced_V(V r) { return opc_fma_V(r * r, opc_expm1_polynomial_V(r), r); }

OPC_INLINE V opc_exp_V(V x) {
#if !AVX512 && !GPU
    /* Where the result is a normal number, n can be added to its exponent, for the same bits. */
    if (__builtin_expect(!opc_any_reaches_V(opc_abs_V(x), (OPC_BIAS_V - 3) * OPC_LN2), 1)) {
        V n, r = opc_exp_reduce_V(x, &n);
        const U exponent = (U)opc_affine_V(x, 1 / OPC_LN2, OPC_ROUNDER_V) << OPC_FRACTION_BITS_V;
        return (V)((U)opc_fma_V(opc_exp_polynomial_V(r), r, opc_splat_V(1)) + exponent);
    }
#endif
    V n, r = opc_exp_reduce_V(opc_at_most_V(x, OPC_EXP_LIMIT_V), &n);
    return opc_scale_V(opc_fma_V(opc_exp_polynomial_V(r), r, opc_splat_V(1)), n);
}

OPC_INLINE V opc_exp2_V(V x) {
    x = opc_at_most_V(x, OPC_BIAS_V + 2);
    V n = x + OPC_ROUNDER_V - OPC_ROUNDER_V, r = x - n;
    return opc_scale_V(opc_fma_V(opc_exp2_polynomial_V(r), r, opc_splat_V(1)), n);
}

/* 2^n (expm1(r) + (1 - 2^-n)), in which the inner difference is exact wherever it matters. */
OPC_INLINE V opc_expm1_V(V x) {
    V n, r = opc_exp_reduce_V(opc_at_least_V(opc_at_most_V(x, OPC_EXP_LIMIT_V), -40), &n);
    V sum = opc_expm1_reduced_V(r) + (1 - opc_two_to_V(-opc_at_most_V(n, 64)));
    return opc_copysign_V(opc_scale_V(sum, n), x);
}

/* exp(high + low), for a `low` of a few ULP of `high`. The error before the last rounding is
 * below half an ULP, so a result that is representable comes out exactly. */
OPC_INLINE V opc_long_exp_V(V high, V low) {
    low = opc_zero_unless_V(high < OPC_EXP_LIMIT_V, low);
    high = opc_at_most_V(high, OPC_EXP_LIMIT_V);
    V n = opc_affine_V(high, 1 / OPC_LN2, OPC_ROUNDER_V) - OPC_ROUNDER_V;
    high = opc_add_multiple_V(high, n, -opc_ln2_parts_V[0]);
    low = opc_add_multiple_V(low, n, -opc_ln2_parts_V[1]);
    V r = high + low;
    V rest = opc_fma_V(r * r, opc_expm1_polynomial_V(r), low);
    V sum = opc_add_carrying_V(opc_splat_V(1), high, &rest);
    return opc_scale_V(sum + rest, n);
}
#endif
