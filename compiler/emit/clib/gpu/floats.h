/* What the routines of `math/` are built from, for scalars. A mask is 0 or -1. */

#if SCALAR
OPC_INLINE V opc_select_V(M mask, V yes, V no) { return mask ? yes : no; }
#endif

#if SCALAR && SIGNED
OPC_INLINE int opc_any_V(V mask) { return mask != 0; }
#endif

#if SCALAR && FLOAT
OPC_INLINE V opc_abs_V(V x) { return __builtin_fabs$F(x); }

OPC_INLINE V opc_zero_unless_V(M mask, V x) { return mask ? x : 0; }

OPC_INLINE V opc_nan_where_V(M mask, V x) { return mask ? OPC_NAN : x; }

/* a > b ? a : b, so b if either is NaN. */
OPC_INLINE V opc_larger_V(V a, V b) { return a > b ? a : b; }

/* a < b ? a : b, so b if either is NaN. */
OPC_INLINE V opc_smaller_V(V a, V b) { return a < b ? a : b; }

/* Keeps a NaN. */
OPC_INLINE V opc_at_most_V(V x, T limit) { return limit < x ? limit : x; }

/* Keeps a NaN. */
OPC_INLINE V opc_at_least_V(V x, T limit) { return limit > x ? limit : x; }

/* NaN if either is, and b on a tie. */
OPC_INLINE V opc_maximum_V(V a, V b) { return a > b || a != a ? a : b; }

/* NaN if either is, and b on a tie. */
OPC_INLINE V opc_minimum_V(V a, V b) { return a < b || a != a ? a : b; }

/* Where x is NaN, or not below the limit. */
OPC_INLINE M opc_reaches_V(V x, T limit) { return x < limit ? 0 : -1; }

OPC_INLINE int opc_any_reaches_V(V x, T limit) { return !(x < limit); }

OPC_INLINE V opc_sqrt_V(V x) { return __builtin_sqrt$F(x); }

OPC_INLINE V opc_fma_V(V a, V b, V c) { return __builtin_fma$F(a, b, c); }

OPC_INLINE V opc_mend_remainder_V(V rest, M wrong, V a, V b) {
    return wrong ? (V)opc_long_remainder(a, b) : rest;
}

OPC_INLINE V opc_mend_sine_angle_V(V angle, V x, int quarters) {
    const int is_huge = opc_any_reaches_V(opc_abs_V(x), OPC_TRIG_LIMIT_V);
    return is_huge ? (V)opc_huge_sine_angle(x, quarters) : angle;
}

OPC_INLINE V opc_mend_tan_V(V angle, M odd, V x) {
    int is_odd = odd;
    if (opc_any_reaches_V(opc_abs_V(x), OPC_TRIG_LIMIT_V)) {
        angle = opc_huge_tangent_angle(x, &is_odd);
    }
    return opc_tan_reduced_V(angle, is_odd);
}
#endif

#if SCALAR && F32
/* To about 2 ULP, and with 0 for a subnormal. */
OPC_INSTRUCTION V opc_hardware_exp2_V(V x) {
#if HIP
    return __builtin_amdgcn_exp2f(x);
#else
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#endif
}
#endif

#if SCALAR && F32 && MMA_SYNC
/* They give NaN if either is one, and take -0 for less than +0. */
OPC_INSTRUCTION V opc_hardware_max_V(V a, V b) {
    V most;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(most) : "f"(a), "f"(b));
    return most;
}

OPC_INSTRUCTION V opc_hardware_min_V(V a, V b) {
    V least;
    asm("min.NaN.f32 %0, %1, %2;" : "=f"(least) : "f"(a), "f"(b));
    return least;
}
#endif

#if F32
OPC_INLINE V opc_approximate_exp_V(V x) { return opc_hardware_exp2_V(x * 1.44269504f); }
#endif

#if SCALAR && FLOAT && HIP
/* x 2^n, for |x| < 2 and an integer n. Where the result must be 0 by n alone, x is ignored. */
OPC_INLINE V opc_scale_V(V x, V n) {
    const U zero = __builtin_bit_cast(U, OPC_ROUNDER_V);
    const V scaled = __builtin_ldexp$F(x, (int)(__builtin_bit_cast(U, n + OPC_ROUNDER_V) - zero));
    return n < -(OPC_BIAS_V + OPC_FRACTION_BITS_V) ? 0 : scaled;
}
#endif

#if GPU && F32 && PACKED_F32
OPC_INLINE V opc_fma_V(V a, V b, V c) { return __builtin_elementwise_fma(a, b, c); }
#endif
