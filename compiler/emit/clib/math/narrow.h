/* A vector narrower than a register is repeated to fill one. So there is one routine to trust for
 * every lane count, and the instructions that it names have operands of a size that they take. */

#if FLOAT && NARROW
OPC_INLINE V128 opc_fill_V(V x) {
#if N == 1
    return opc_splat_V128(x[0]);
#else
    return (V128){x[0], x[1], x[0], x[1]};
#endif
}

OPC_INLINE V opc_low_V(V128 x) {
#if N == 1
    return (V){x[0]};
#else
    return (V){x[0], x[1]};
#endif
}

OPC_INLINE V opc_sqrt_V(V x) { return opc_low_V(opc_sqrt_V128(opc_fill_V(x))); }
OPC_INLINE V opc_round_V(V x) { return opc_low_V(opc_round_V128(opc_fill_V(x))); }
OPC_INLINE V opc_floor_V(V x) { return opc_low_V(opc_floor_V128(opc_fill_V(x))); }
OPC_INLINE V opc_ceil_V(V x) { return opc_low_V(opc_ceil_V128(opc_fill_V(x))); }
OPC_INLINE V opc_trunc_V(V x) { return opc_low_V(opc_trunc_V128(opc_fill_V(x))); }
OPC_INLINE V opc_exp_V(V x) { return opc_low_V(opc_exp_V128(opc_fill_V(x))); }
OPC_INLINE V opc_exp2_V(V x) { return opc_low_V(opc_exp2_V128(opc_fill_V(x))); }
OPC_INLINE V opc_expm1_V(V x) { return opc_low_V(opc_expm1_V128(opc_fill_V(x))); }
OPC_INLINE V opc_log_V(V x) { return opc_low_V(opc_log_V128(opc_fill_V(x))); }
OPC_INLINE V opc_log2_V(V x) { return opc_low_V(opc_log2_V128(opc_fill_V(x))); }
OPC_INLINE V opc_log10_V(V x) { return opc_low_V(opc_log10_V128(opc_fill_V(x))); }
OPC_INLINE V opc_log1p_V(V x) { return opc_low_V(opc_log1p_V128(opc_fill_V(x))); }
OPC_INLINE V opc_cbrt_V(V x) { return opc_low_V(opc_cbrt_V128(opc_fill_V(x))); }
OPC_INLINE V opc_sin_V(V x) { return opc_low_V(opc_sin_V128(opc_fill_V(x))); }
OPC_INLINE V opc_cos_V(V x) { return opc_low_V(opc_cos_V128(opc_fill_V(x))); }
OPC_INLINE V opc_tan_V(V x) { return opc_low_V(opc_tan_V128(opc_fill_V(x))); }
OPC_INLINE V opc_asin_V(V x) { return opc_low_V(opc_asin_V128(opc_fill_V(x))); }
OPC_INLINE V opc_acos_V(V x) { return opc_low_V(opc_acos_V128(opc_fill_V(x))); }
OPC_INLINE V opc_atan_V(V x) { return opc_low_V(opc_atan_V128(opc_fill_V(x))); }
OPC_INLINE V opc_sinh_V(V x) { return opc_low_V(opc_sinh_V128(opc_fill_V(x))); }
OPC_INLINE V opc_cosh_V(V x) { return opc_low_V(opc_cosh_V128(opc_fill_V(x))); }
OPC_INLINE V opc_tanh_V(V x) { return opc_low_V(opc_tanh_V128(opc_fill_V(x))); }
OPC_INLINE V opc_asinh_V(V x) { return opc_low_V(opc_asinh_V128(opc_fill_V(x))); }
OPC_INLINE V opc_acosh_V(V x) { return opc_low_V(opc_acosh_V128(opc_fill_V(x))); }
OPC_INLINE V opc_atanh_V(V x) { return opc_low_V(opc_atanh_V128(opc_fill_V(x))); }
OPC_INLINE V opc_erf_V(V x) { return opc_low_V(opc_erf_V128(opc_fill_V(x))); }
OPC_INLINE V opc_erfc_V(V x) { return opc_low_V(opc_erfc_V128(opc_fill_V(x))); }
OPC_INLINE V opc_erfinv_V(V x) { return opc_low_V(opc_erfinv_V128(opc_fill_V(x))); }
OPC_INLINE V opc_ndtri_V(V x) { return opc_low_V(opc_ndtri_V128(opc_fill_V(x))); }
OPC_INLINE V opc_gamma_V(V x) { return opc_low_V(opc_gamma_V128(opc_fill_V(x))); }
OPC_INLINE V opc_gammaln_V(V x) { return opc_low_V(opc_gammaln_V128(opc_fill_V(x))); }
OPC_INLINE V opc_digamma_V(V x) { return opc_low_V(opc_digamma_V128(opc_fill_V(x))); }
OPC_INLINE V opc_portable_log_V(V x) { return opc_low_V(opc_portable_log_V128(opc_fill_V(x))); }

OPC_INLINE V opc_fmod_V(V a, V b) {
    return opc_low_V(opc_fmod_V128(opc_fill_V(a), opc_fill_V(b)));
}

OPC_INLINE V opc_remainder_V(V a, V b) {
    return opc_low_V(opc_remainder_V128(opc_fill_V(a), opc_fill_V(b)));
}

OPC_INLINE V opc_floor_divide_V(V a, V b) {
    return opc_low_V(opc_floor_divide_V128(opc_fill_V(a), opc_fill_V(b)));
}

OPC_INLINE V opc_logaddexp_V(V a, V b) {
    return opc_low_V(opc_logaddexp_V128(opc_fill_V(a), opc_fill_V(b)));
}

OPC_INLINE V opc_pow_V(V a, V b) {
    return opc_low_V(opc_pow_V128(opc_fill_V(a), opc_fill_V(b)));
}

OPC_INLINE V opc_hypot_V(V a, V b) {
    return opc_low_V(opc_hypot_V128(opc_fill_V(a), opc_fill_V(b)));
}

OPC_INLINE V opc_atan2_V(V a, V b) {
    return opc_low_V(opc_atan2_V128(opc_fill_V(a), opc_fill_V(b)));
}

OPC_INLINE V opc_fma_V(V a, V b, V c) {
    return opc_low_V(opc_fma_V128(opc_fill_V(a), opc_fill_V(b), opc_fill_V(c)));
}
#endif

#if FLOAT && N == 1 && AVX2
/* a < b ? yes : no. GCC would branch, or go through the integer registers and back. */
OPC_INLINE V opc_select_less_V(V a, V b, V yes, V no) {
    T chosen;
    __asm__("vcmplt$S %2, %1, %0; vblendv$P %0, %3, %4, %0"
            : "=&x"(chosen)
            : "x"(a[0]), "x"(b[0]), "x"(yes[0]), "x"(no[0]));
    return (V){chosen};
}

/* The same for a <= b. */
OPC_INLINE V opc_select_at_most_V(V a, V b, V yes, V no) {
    T chosen;
    __asm__("vcmple$S %2, %1, %0; vblendv$P %0, %3, %4, %0"
            : "=&x"(chosen)
            : "x"(a[0]), "x"(b[0]), "x"(yes[0]), "x"(no[0]));
    return (V){chosen};
}
#endif
