/* Division by a number that all lanes share, as a multiplication by its reciprocal. See Granlund
 * and Montgomery, "Division by invariant integers using multiplication". */

/* The least power of 2 that is no less, as its exponent. */
OPC_INLINE int opc_ceil_log2(u64 x) { return x > 1 ? 64 - __builtin_clzll(x - 1) : 0; }

/* `high * 2^64 / divisor`, where `high` is the less. C would call a library for it. */
OPC_INLINE u64 opc_divide_wide(u64 high, u64 divisor) {
    u64 quotient = 0;
#if defined(__x86_64__)
    __asm__ volatile("divq %2" : "+a"(quotient), "+d"(high) : "r"(divisor) : "cc");
#else
    for (int bit = 0; bit < 64; bit++) {
        const u64 fits = high >= divisor - high;
        high += high - (divisor & -fits), quotient += quotient + fits;
    }
#endif
    return quotient;
}

#if SIGNED || UNSIGNED
OPC_INLINE u64 opc_magnitude_V(V x) { return ((U)opc_abs_V(x))[0]; }

/* That of a byte has 16 bits. Any other has one more than its divisor, the first left out. */
OPC_INLINE u64 opc_reciprocal_V(V divisor) {
    const u64 d = opc_magnitude_V(divisor);
    if (d == 0) return 0;
#if BITS == 8
    return 0xffff / (u32)d;
#elif BITS < 64
    return (((1ull << opc_ceil_log2(d)) - d) << BITS) / d + 1;
#else
    const int shift = opc_ceil_log2(d);
    return opc_divide_wide((shift < 64 ? 1ull << shift : 0) - d, d) + 1;
#endif
}

OPC_INLINE V opc_quotient_V(V a, V1 divisor, u64 reciprocal) {
#if SIGNED
    /* Flipping the bits of a number takes it to -1 less it, which turns a floor into a ceiling. */
    const V is_negative = opc_splat_V(-(divisor[0] < 0)), flips = (V)(a < -is_negative);
    const U magnitude = (U)((a + is_negative) ^ flips);
    const U floor = opc_unsigned_quotient_U(magnitude, opc_magnitude_V1(divisor), reciprocal);
    return (V)floor ^ ((flips ^ is_negative) & opc_splat_V(-(divisor[0] != 0)));
#else
    return opc_unsigned_quotient_V(a, divisor[0], reciprocal);
#endif
}

OPC_INLINE V opc_residue_V(V a, V1 divisor, u64 reciprocal) {
    const V multiple = opc_quotient_V(a, divisor, reciprocal) * opc_splat_V(divisor[0]);
    return (a - multiple) & opc_splat_V(-(divisor[0] != 0));
}
#endif

#if U8
/* The reciprocal is rounded down, and adding 1 makes up for that. */
OPC_INLINE V opc_unsigned_quotient_V(V a, OPC_UNUSED u64 divisor, u64 reciprocal) {
#if N == 1
    return (V){(T)((a[0] + 1) * reciprocal >> 16)};
#else
    const u16xH even = opc_multiply_high_u16xH(((u16xH)a & 0xff) + 1, reciprocal);
    const u16xH odd = opc_multiply_high_u16xH(((u16xH)a >> 8) + 1, reciprocal);
    return (V)(even | odd << 8);
#endif
}
#endif

#if UNSIGNED && !U8
OPC_INLINE V opc_unsigned_quotient_V(V a, u64 divisor, u64 reciprocal) {
    const T shift = opc_ceil_log2(divisor), first = shift > 0, second = shift - first;
    const V high = opc_multiply_high_V(a, reciprocal);
    return (high + ((a - high) >> first)) >> second & opc_splat_V(-(divisor != 0));
}

/* The upper half of each product. */
OPC_INLINE V opc_multiply_high_V(V a, T b) {
#if BITS == 16 && AVX2 && !NARROW
    __asm__("vpmulhuw %1, %0, %0" : "+v"(a) : "v"(opc_splat_V(b)));
    return a;
#elif BITS == 16 && SSE2 && !NARROW
    __asm__("pmulhuw %1, %0" : "+x"(a) : "x"(opc_splat_V(b)));
    return a;
#elif BITS == 32 && SSE2 && !NARROW
    const u64xH even = opc_multiply_low_halves_u64xH((u64xH)a, b);
    const u64xH odd = opc_multiply_low_halves_u64xH((u64xH)a >> 32, b);
    return (V)(even >> 32 | (odd & 0xffffffff00000000));
#elif BITS == 64 && AVX2 && BYTES >= 32
    const V low = opc_multiply_low_halves_V(a, b);
    const V left = opc_multiply_low_halves_V(a >> 32, b) + (low >> 32);
    const V right = opc_multiply_low_halves_V(a, b >> 32) + (left & 0xffffffff);
    return opc_multiply_low_halves_V(a >> 32, b >> 32) + (left >> 32) + (right >> 32);
#else
    for (int lane = 0; lane < N; lane++) {
#if BITS == 64
        a[lane] = (T)((__uint128_t)a[lane] * b >> BITS);
#else
        a[lane] = (T)((u64)a[lane] * b >> BITS);
#endif
    }
    return a;
#endif
}
#endif

#if U64 && SSE2
OPC_INLINE V opc_multiply_low_halves_V(V a, T b) {
#if AVX2
    V product;
    __asm__("vpmuludq %2, %1, %0" : "=v"(product) : "v"(a), "v"(opc_splat_V(b)));
    return product;
#else
    __asm__("pmuludq %1, %0" : "+x"(a) : "x"(opc_splat_V(b)));
    return a;
#endif
}
#endif
