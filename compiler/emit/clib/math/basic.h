/* Floating-point operations with one right answer: signs, classes, order and square roots.
 *
 * On one target, every function in this folder gives the same bits at every lane count, whatever
 * the other lanes hold. Targets differ only in the functions that are not exact. */

#define OPC_INFINITY __builtin_inff()
#define OPC_NAN __builtin_nanf("")

OPC_INLINE u64 opc_bits_of(f64 x) {
    u64 bits;
    __builtin_memcpy(&bits, &x, sizeof bits);
    return bits;
}

#if F32
#define OPC_FRACTION_BITS_V 23
#define OPC_BIAS_V 127
#define OPC_MIN_NORMAL_V 0x1p-126f
/* From here up, every number is an integer. */
#define OPC_INTEGRAL_V 0x1p23f
#endif

#if F64
#define OPC_FRACTION_BITS_V 52
#define OPC_BIAS_V 1023
#define OPC_MIN_NORMAL_V 0x1p-1022
/* From here up, every number is an integer. */
#define OPC_INTEGRAL_V 0x1p52
#endif

#if F64 && N == 1
/* A mask would take a lone number through an integer register. */
OPC_INLINE V opc_abs_V(V x) { return (V){__builtin_fabs(x[0])}; }
#endif

#if F32 && N == 1
OPC_INLINE V opc_abs_V(V x) { return (V){__builtin_fabsf(x[0])}; }
#endif

#if FLOAT
OPC_INLINE U opc_sign_bit_V(V x) { return (U)x & (U)opc_splat_V(-0.0); }

OPC_INLINE V opc_abs_V(V x) { return (V)((U)x & ~(U)opc_splat_V(-0.0)); }

OPC_INLINE V opc_copysign_V(V x, V sign) { return (V)((U)opc_abs_V(x) | opc_sign_bit_V(sign)); }

/* x, negated where `sign` has its sign bit set. */
OPC_INLINE V opc_flip_sign_V(V x, V sign) { return (V)((U)x ^ opc_sign_bit_V(sign)); }

OPC_INLINE V opc_zero_unless_V(M mask, V x) { return (V)(mask & (M)x); }

/* A mask's lane is itself a NaN. */
OPC_INLINE V opc_nan_where_V(M mask, V x) { return (V)(mask | (M)x); }

OPC_INLINE M opc_isnan_V(V x) { return x != x; }

OPC_INLINE M opc_isinf_V(V x) { return opc_abs_V(x) == OPC_INFINITY; }

OPC_INLINE M opc_isfinite_V(V x) { return opc_abs_V(x) < OPC_INFINITY; }

OPC_INLINE M opc_signbit_V(V x) { return (M)x >> (BITS - 1); }

OPC_INLINE V opc_sign_V(V x) {
    V unit = opc_copysign_V(opc_splat_V(1), x);
    return opc_nan_where_V(opc_isnan_V(x), opc_zero_unless_V(x != 0, unit));
}

/* a > b ? a : b, so b if either is NaN. */
OPC_INLINE V opc_larger_V(V a, V b) {
#if AVX2 && BYTES >= 16
    V larger;
    __asm__("vmax$P %2, %1, %0" : "=v"(larger) : "v"(a), "v"(b));
    return larger;
#elif SSE2 && BYTES == 16
    return __builtin_ia32_max$P(a, b);
#elif N == 1 && AVX2
    T larger;
    __asm__("vmax$S %2, %1, %0" : "=x"(larger) : "x"(a[0]), "x"(b[0]));
    return (V){larger};
#else
    return opc_select_V(a > b, a, b);
#endif
}

/* a < b ? a : b, so b if either is NaN. */
OPC_INLINE V opc_smaller_V(V a, V b) {
#if AVX2 && BYTES >= 16
    V smaller;
    __asm__("vmin$P %2, %1, %0" : "=v"(smaller) : "v"(a), "v"(b));
    return smaller;
#elif SSE2 && BYTES == 16
    return __builtin_ia32_min$P(a, b);
#elif N == 1 && AVX2
    T smaller;
    __asm__("vmin$S %2, %1, %0" : "=x"(smaller) : "x"(a[0]), "x"(b[0]));
    return (V){smaller};
#else
    return opc_select_V(a < b, a, b);
#endif
}

/* Keeps a NaN. */
OPC_INLINE V opc_at_most_V(V x, T limit) { return opc_smaller_V(opc_splat_V(limit), x); }

/* Keeps a NaN. */
OPC_INLINE V opc_at_least_V(V x, T limit) { return opc_larger_V(opc_splat_V(limit), x); }

/* NaN if either is, and b on a tie. */
OPC_INLINE V opc_maximum_V(V a, V b) {
#if AVX512 && BYTES >= 16
    u16 ordered;
    __asm__("vcmpord$P %1, %1, %0" : "=Yk"(ordered) : "v"(a));
    __asm__("vmax$P %1, %0, %0%{%2%}" : "+v"(a) : "v"(b), "Yk"(ordered));
    return a;
#else
    return opc_nan_where_V(opc_isnan_V(a), opc_larger_V(a, b));
#endif
}

/* NaN if either is, and b on a tie. */
OPC_INLINE V opc_minimum_V(V a, V b) {
#if AVX512 && BYTES >= 16
    u16 ordered;
    __asm__("vcmpord$P %1, %1, %0" : "=Yk"(ordered) : "v"(a));
    __asm__("vmin$P %1, %0, %0%{%2%}" : "+v"(a) : "v"(b), "Yk"(ordered));
    return a;
#else
    return opc_nan_where_V(opc_isnan_V(a), opc_smaller_V(a, b));
#endif
}

/* Neighbouring numbers of one sign have neighbouring bits. */
OPC_INLINE V opc_nextafter_V(V x, V toward) {
    M shrinks = (x < toward) ^ (x > 0);
    V next = opc_select_V(x == 0, (V)(opc_sign_bit_V(toward) | 1), (V)((M)x + (shrinks | 1)));
    next = opc_select_V(x == toward, toward, next);
    return opc_nan_where_V(opc_isnan_V(x) | opc_isnan_V(toward), next);
}
#endif

#if FLOAT && !NARROW
OPC_INLINE V opc_sqrt_V(V x) {
    V root;
#if AVX2
    __asm__("vsqrt$P %1, %0" : "=v"(root) : "v"(x));
#elif SSE2
    __asm__("sqrt$P %1, %0" : "=x"(root) : "x"(x));
#elif NEON
    __asm__("fsqrt %0.$A, %1.$A" : "=w"(root) : "w"(x));
#else
    for (int lane = 0; lane < N; lane++) root[lane] = __builtin_sqrt$F(x[lane]);
#endif
    return root;
}

/* a * b + c, rounded once if the target has FMA. */
OPC_INLINE V opc_fma_V(V a, V b, V c) {
#if FMA
#if __has_builtin(__builtin_elementwise_fma)
    return __builtin_elementwise_fma(a, b, c);
#else
#if NEON
    __asm__("fmla %0.$A, %1.$A, %2.$A" : "+w"(c) : "w"(a), "w"(b));
    return c;
#elif AVX512 && BYTES == 64
    return __builtin_ia32_vfmadd$P512_mask(a, b, c, -1, 4);
#elif BYTES == 32
    return __builtin_ia32_vfmadd$P256(a, b, c);
#else
    return __builtin_ia32_vfmadd$P(a, b, c);
#endif
#endif
#else
    return a * b + c;
#endif
}
#endif
