/* sin, cos and tan. A multiple of pi is taken from the argument, one part of pi at a time (Cody
 * and Waite). Beyond OPC_TRIG_LIMIT the parts run out, and integers take over (Payne and Hanek). */

#define OPC_U128 unsigned __int128

/* The upper word of (high, low) << count, for count < 64. In cold code, a 128-bit shift may
 * become a call into the compiler's support library. */
OPC_INLINE u64 opc_funnel_shift(u64 high, u64 low, int count) {
    return high << count | low >> 1 >> (63 - count);
}

/* The fractional part of x / (2 pi) in units of 2^-128, for finite |x| >= 1. x is an integer times
 * 2^e, so the first e bits of 1 / (2 pi) give only whole turns, and are skipped. */
OPC_INLINE OPC_U128 opc_to_turns(f64 x) {
    u64 bits = opc_bits_of(x), significand = (bits << 12 >> 12) | (u64)1 << 52, window[3];
    int skipped = (int)(bits >> 52 & 0x7ff) - 1075 + 64;
    const u64 *words = opc_turns_per_radian + skipped / 64;
    for (int i = 0; i < 3; i++) window[i] = opc_funnel_shift(words[i], words[i + 1], skipped % 64);
    OPC_U128 turns = ((OPC_U128)window[0] << 64 | window[1]) * significand;
    turns += (OPC_U128)window[2] * significand >> 64;
    return x < 0 ? -turns : turns;
}

/* The angle in (-pi, pi), rounded once. No float64 is within 2^-64 turns of a right angle, so the
 * upper word is never 0. */
OPC_INLINE f64 opc_to_radians(OPC_U128 turns) {
    u64 pi = 0x6487ed5110b4611a; /* In units of 2^-61. */
#if !GPU
    __asm__("" : "+r"(pi)); /* Or GCC spends 0.2 s trying to multiply by it with shifts. */
#endif
    int negative = turns >> 127;
    OPC_U128 size = negative ? -turns : turns;
    int zeros = __builtin_clzll(size >> 64);
    i64 product = (OPC_U128)opc_funnel_shift(size >> 64, size, zeros) * pi >> 64;
    const u64 bits = (u64)negative << 63 | (u64)(1023 - 60 - zeros) << 52;
    f64 unit;
    __builtin_memcpy(&unit, &bits, sizeof unit);
    return product * unit;
}

/* The angle in [-pi/2, pi/2] that has the sine of x + quarters pi/2. */
OPC_COLD f64 opc_huge_sine_angle(f64 x, int quarters) {
    const OPC_U128 quarter = (OPC_U128)1 << 126;
    if (x - x != 0) return OPC_NAN;
    OPC_U128 turns = opc_to_turns(x) + quarters * quarter;
    return opc_to_radians((turns + quarter) >> 127 ? 2 * quarter - turns : turns);
}

/* x less the nearest multiple of pi/2. Sets *odd to whether that is an odd multiple. */
OPC_COLD f64 opc_huge_tangent_angle(f64 x, int *odd) {
    if (x - x != 0) return OPC_NAN;
    OPC_U128 turns = opc_to_turns(x), quarters = (turns + ((OPC_U128)1 << 125)) >> 126;
    *odd = quarters & 1;
    return opc_to_radians(turns - (quarters << 126));
}

#if F32 && FMA
#define OPC_TRIG_LIMIT_V 0x1p17f
#endif

#if F32 && !FMA
#define OPC_TRIG_LIMIT_V 0x1p12f
#endif

#if F64 && FMA
#define OPC_TRIG_LIMIT_V 0x1p40
#endif

#if F64 && !FMA
#define OPC_TRIG_LIMIT_V 0x1p20
#endif

#if FLOAT && !NARROW
/* x - n pi, where 2n is an integer. Every part of pi is positive, so -0 stays -0. */
OPC_INLINE V opc_less_half_turns_V(V x, V n) {
#pragma GCC unroll 4
    for (unsigned k = 0; k < sizeof opc_pi_parts_V / sizeof(T); k++) {
        x = opc_add_multiple_V(x, n, -opc_pi_parts_V[k]);
    }
    return x;
}

OPC_SLOW_PATH V opc_mend_sine_angle_V(V angle, V x, int quarters) {
    M huge = opc_reaches_V(opc_abs_V(x), OPC_TRIG_LIMIT_V);
    for (int lane = 0; lane < N; lane++) {
        if (huge[lane]) angle[lane] = opc_huge_sine_angle(x[lane], quarters);
    }
    return angle;
}

/* sin(x + quarters pi/2), for 0 or 1 quarters. One polynomial covers [-pi/2, pi/2], and each half
 * turn changes the sign. */
OPC_INLINE V opc_sine_V(V x, int quarters) {
    V count = quarters ? opc_affine_V(x, 1 / OPC_PI, 0.5) + OPC_ROUNDER_V
                       : opc_affine_V(x, 1 / OPC_PI, OPC_ROUNDER_V);
    V angle = opc_less_half_turns_V(x, count - OPC_ROUNDER_V - 0.5f * quarters);
    angle = (V)((U)angle ^ (U)count << (BITS - 1));
    if (opc_any_reaches_V(opc_abs_V(x), OPC_TRIG_LIMIT_V)) {
        angle = opc_mend_sine_angle_V(angle, x, quarters);
    }
    V square = angle * angle;
    V sine = angle * opc_fma_V(square, opc_sin_polynomial_V(square), opc_splat_V(1));
    return opc_at_least_V(opc_at_most_V(sine, 1), -1); /* Rounding can overshoot. */
}

OPC_INLINE V opc_sin_V(V x) { return opc_sine_V(x, 0); }

OPC_INLINE V opc_cos_V(V x) { return opc_sine_V(x, 1); }

/* tan(angle + pi/2) = -1 / tan(angle). */
OPC_INLINE V opc_tan_reduced_V(V angle, M odd) {
    V size = opc_abs_V(angle), square = angle * angle;
    V tangent = opc_fma_V(size * square, opc_tan_polynomial_V(square), size);
    return opc_flip_sign_V(opc_select_V(odd, -1 / tangent, tangent), angle);
}

OPC_SLOW_PATH V opc_mend_tan_V(V angle, M odd, V x) {
    M huge = opc_reaches_V(opc_abs_V(x), OPC_TRIG_LIMIT_V);
    for (int lane = 0; lane < N; lane++) {
        if (!huge[lane]) continue;
        int is_odd = 0;
        angle[lane] = opc_huge_tangent_angle(x[lane], &is_odd);
        odd[lane] = -is_odd;
    }
    return opc_tan_reduced_V(angle, odd);
}

OPC_INLINE V opc_tan_V(V x) {
    V count = opc_affine_V(x, 2 / OPC_PI, OPC_ROUNDER_V);
    V angle = opc_less_half_turns_V(x, 0.5f * (count - OPC_ROUNDER_V));
    M odd = -((M)count & 1);
    if (opc_any_reaches_V(opc_abs_V(x), OPC_TRIG_LIMIT_V)) return opc_mend_tan_V(angle, odd, x);
    return opc_tan_reduced_V(angle, odd);
}
#endif
