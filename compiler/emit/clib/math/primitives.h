/* What the elementary functions are built from. */

#define OPC_PI 3.14159265358979323846
#define OPC_LN2 0.69314718055994530942

#if FLOAT && !NARROW
/* Adding this rounds a small number to an integer, and leaves that integer in the low bits. */
#define OPC_ROUNDER_V (OPC_INTEGRAL_V * 1.5f)

/* x * factor + addend. */
OPC_INLINE V opc_affine_V(V x, T factor, T addend) {
    return opc_fma_V(x, opc_splat_V(factor), opc_splat_V(addend));
}

/* sum + x * factor. */
OPC_INLINE V opc_add_multiple_V(V sum, V x, T factor) {
    return opc_fma_V(x, opc_splat_V(factor), sum);
}

/* terms[0] + terms[1] x + ... by Horner's rule. A long one runs its upper terms as two chains in
 * x^2, which costs a multiplication and halves the latency. */
OPC_INLINE V opc_polynomial_V(V x, const T *terms, int count) {
    int k = count - 1;
    V sum = opc_splat_V(terms[k--]);
    if (count > 8) {
        V square = x * x, lower = opc_splat_V(terms[k--]);
#if !GPU
/* Clang unrolls unasked. If asked, it does so before it knows the count, and leaves a loop. */
#ifndef __clang__
#pragma GCC unroll 16
#endif
#endif
        for (; k > 2; k -= 2) {
            sum = opc_fma_V(sum, square, opc_splat_V(terms[k]));
            lower = opc_fma_V(lower, square, opc_splat_V(terms[k - 1]));
        }
        sum = opc_fma_V(sum, x, lower);
    }
#if !GPU
#ifndef __clang__
#pragma GCC unroll 8
#endif
#endif
    for (; k >= 0; k--) sum = opc_fma_V(sum, x, opc_splat_V(terms[k]));
    return sum;
}

/* c - a * b, for c close to a * b, without the rounding error of the product. */
OPC_INLINE V opc_residual_V(V c, V a, V b) {
#if FMA
    return opc_fma_V(-a, b, c);
#else
    /* Products of half-length numbers are exact. */
    const int half = OPC_FRACTION_BITS_V / 2 + 1;
    V a_high = (V)((U)a >> half << half), a_low = a - a_high;
    V b_high = (V)((U)b >> half << half), b_low = b - b_high;
    return c - a_high * b_high - a_high * b_low - a_low * b_high - a_low * b_low;
#endif
}

/* Returns large + small, and adds the rounding error of that sum to *error. */
OPC_INLINE V opc_add_carrying_V(V large, V small, V *error) {
    V sum = large + small;
    *error += large - sum + small;
    return sum;
}

/* Where x is NaN, or not below the limit. GCC would compare, and then blend to negate. */
OPC_INLINE M opc_reaches_V(V x, T limit) {
#if AVX2 && BYTES == 32
    return (M)__builtin_ia32_cmp$P256(x, opc_splat_V(limit), 5);
#elif SSE2 && BYTES == 16
    return (M)__builtin_ia32_cmpnlt$P(x, opc_splat_V(limit));
#else
    return ~(x < limit);
#endif
}

OPC_INLINE int opc_any_reaches_V(V x, T limit) {
#if AVX512 && BYTES == 64
    return __builtin_ia32_cmp$P512_mask(x, opc_splat_V(limit), 5, -1, 4) != 0;
#else
    return opc_any_M(opc_reaches_V(x, limit));
#endif
}

/* 2^n, for an integer n in the range of normal exponents. */
OPC_INLINE V opc_two_to_V(V n) {
    return (V)((U)(n + (OPC_ROUNDER_V + OPC_BIAS_V)) << OPC_FRACTION_BITS_V);
}

/* x 2^n, for |x| < 2 and an integer n up to twice the largest exponent. Where n is so low that
 * the result must be 0, x is ignored, which spares a CPU a slow underflow. */
OPC_INLINE V opc_scale_V(V x, V n) {
    const T lowest = -(OPC_BIAS_V + OPC_FRACTION_BITS_V);
#if AVX512
    u16 nonzero;
    V scaled;
    __asm__("vcmpnlt$P %2, %1, %0" : "=Yk"(nonzero) : "v"(n), "v"(opc_splat_V(lowest)));
    __asm__("vscalef$P %2, %1, %0%{%3%}%{z%}" : "=v"(scaled) : "v"(x), "v"(n), "Yk"(nonzero));
    return scaled;
#else
    /* 2^n may be out of range, but each of its halves is not. */
    M nonzero = opc_reaches_V(n, lowest);
    U both = (U)(n + (OPC_ROUNDER_V + 2 * OPC_BIAS_V)) & (U)nonzero, first = both >> 1;
    x = opc_zero_unless_V(nonzero, x) * (V)(first << OPC_FRACTION_BITS_V);
    return x * (V)((both - first) << OPC_FRACTION_BITS_V);
#endif
}

/* Returns m in [3/4, 3/2) and sets the integer *exponent, so that x = m 2^exponent. The exponent
 * of 0 is -inf and that of inf is inf, with a finite m. For x < 0 or NaN, one of them is NaN. */
OPC_INLINE V opc_decompose_V(V x, V *exponent) {
#if AVX512
    V m, x_exponent, m_exponent;
    __asm__("vgetmant$P $11, %1, %0" : "=v"(m) : "v"(x));
    __asm__("vgetexp$P %1, %0" : "=v"(x_exponent) : "v"(x));
    __asm__("vgetexp$P %1, %0" : "=v"(m_exponent) : "v"(m));
    *exponent = x_exponent - m_exponent;
    return m;
#else
    V offset = opc_splat_V(OPC_INTEGRAL_V + OPC_BIAS_V);
    M tiny = x < OPC_MIN_NORMAL_V;
    if (__builtin_expect(opc_any_M(opc_reaches_V(x, OPC_INFINITY) | tiny), 0)) {
        offset += opc_zero_unless_V(tiny, opc_splat_V(OPC_FRACTION_BITS_V));
        offset = opc_select_V(x == 0, opc_splat_V(OPC_INFINITY), offset);
        offset = opc_nan_where_V(x < 0, opc_select_V(x < OPC_INFINITY, offset, -x));
        x = opc_select_V(tiny, x * OPC_INTEGRAL_V, x);
    }
    /* The addition carries into the exponent's field from 3/2 up. */
    const U start = (U)opc_splat_V(0.75), fraction = (U)opc_splat_V(OPC_MIN_NORMAL_V) - 1;
    U bits = (U)x + ((U)opc_splat_V(1) - start);
    *exponent = (V)(bits >> OPC_FRACTION_BITS_V | (U)opc_splat_V(OPC_INTEGRAL_V)) - offset;
    return (V)((bits & fraction) + start);
#endif
}
#endif

#if F32 && AVX512 && BYTES >= 16
/* table[index % 32]. A narrower vector is the low end of a full register. */
OPC_INLINE V opc_look_up_V(const f32 *table, U index) {
    const f32x16 *halves = (const f32x16 *)table;
    __asm__("vpermi2ps %2, %1, %g0" : "+v"(index) : "v"(halves[0]), "v"(halves[1]));
    return (V)index;
}

/* One of 32 quartics in x, chosen for each lane by the low bits of `piece`. */
OPC_INLINE V opc_piecewise_V(V x, const f32 *pieces, U piece) {
    V sum = opc_look_up_V(pieces + 4 * 32, piece);
#pragma GCC unroll 4
    for (int k = 3; k >= 0; k--) sum = opc_fma_V(sum, x, opc_look_up_V(pieces + k * 32, piece));
    return sum;
}
#endif
