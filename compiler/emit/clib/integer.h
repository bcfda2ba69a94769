/* Integer operations with NumPy's results. None traps: a division by zero gives 0. */

#if SIGNED || UNSIGNED
OPC_INLINE V opc_maximum_V(V a, V b) {
#if N == 1
    return (V){a[0] > b[0] ? a[0] : b[0]};
#elif (AVX512 || AVX2 && BITS < 64) && !NARROW
    V larger; /* GCC would compare and blend, which takes several times as long. */
    __asm__("vpmax$I %2, %1, %0" : "=v"(larger) : "v"(a), "v"(b));
    return larger;
#else
    return opc_select_V((M)(a > b), a, b);
#endif
}

OPC_INLINE V opc_minimum_V(V a, V b) {
#if N == 1
    return (V){a[0] < b[0] ? a[0] : b[0]};
#elif (AVX512 || AVX2 && BITS < 64) && !NARROW
    V smaller;
    __asm__("vpmin$I %2, %1, %0" : "=v"(smaller) : "v"(a), "v"(b));
    return smaller;
#else
    return opc_select_V((M)(a < b), a, b);
#endif
}

OPC_INLINE V opc_bitwise_left_shift_V(V a, V bits) {
    return (V)((U)a << ((U)bits & (BITS - 1))) & (V)((U)bits < BITS);
}

OPC_INLINE V opc_pow_V(V base, V exponent) {
    V result = opc_splat_V(1);
#if SIGNED
    /* Truncated, a negative power is 0 unless the base is 1 or -1, where only its parity matters.
     */
    const M inverse = (M)(exponent < 0);
    result &= ~inverse | (M)(base == 1) | (M)(base == -1);
    exponent = opc_select_V(inverse, exponent & 1, exponent);
#endif
    for (; opc_any_M((M)(exponent != 0)); exponent >>= 1, base *= base) {
        result = opc_select_V((M)((exponent & 1) != 0), result * base, result);
    }
    return result;
}
#endif

#if SIGNED || UNSIGNED
OPC_INLINE V opc_gcd_V(V x, V y) {
    U a = (U)opc_abs_V(x), b = (U)opc_abs_V(y);
#if N == 1
    while (a[0] > 1) {
        const U rest = b % a;
        b = a, a = rest;
    }
    return (V)(a[0] ? a : b);
#else
    /* Stein's method, since no vector unit divides. `twos` is the power of 2 that both have, and
     * `a` is always an odd multiple of it. A lane is done when `b` is 0, or `a` is that. */
    const U first = a, second = b, twos = (a | b) & -(a | b);
    const M is_odd = (M)((a & twos) != 0);
    a = opc_select_U(is_odd, first, second), b = opc_select_U(is_odd, second, first);
    while (opc_any_M((M)(b != 0) & (M)(a != twos))) {
        const M subtracts = (M)((b & twos) != 0);
        const U low = opc_minimum_U(a, b), high = opc_maximum_U(a, b);
        a = opc_select_U(subtracts, low, a);
        b = opc_select_U(subtracts, high - low, b) >> 1;
    }
    return (V)a;
#endif
}
#endif

#if SIGNED
OPC_INLINE V opc_abs_V(V a) { return opc_select_V((M)(a < 0), -a, a); }

OPC_INLINE V opc_sign_V(V a) { return (V)(a < 0) - (V)(a > 0); }

OPC_INLINE V opc_bitwise_right_shift_V(V a, V bits) {
    return a >> opc_select_V((M)((U)bits < BITS), bits, opc_splat_V(BITS - 1));
}

/* 1 in place of 0 and of -1, by which the least value cannot be divided. */
OPC_INLINE V opc_safe_divisor_V(V b) { return opc_select_V((M)((U)b + 1 < 2), opc_splat_V(1), b); }

OPC_INLINE V opc_fmod_V(V a, V b) { return a % opc_safe_divisor_V(b); }

OPC_INLINE V opc_remainder_V(V a, V b) {
    const V rest = opc_fmod_V(a, b);
    return rest + (b & (V)(rest != 0) & (V)((rest ^ b) < 0));
}

OPC_INLINE V opc_floor_divide_V(V a, V b) {
    const V divisor = opc_safe_divisor_V(b), truncated = a / divisor;
    const V rest = a - truncated * divisor;
    const V floored = truncated + ((V)(rest != 0) & (V)((rest ^ b) < 0));
    return opc_select_V((M)(b == divisor), floored, a * b);
}
#endif

#if UNSIGNED
OPC_INLINE V opc_abs_V(V a) { return a; }

OPC_INLINE V opc_sign_V(V a) { return (V)(a != 0) & 1; }

OPC_INLINE V opc_bitwise_count_V(V a) {
#if N == 1 && AVX2
    return (V){__builtin_popcountll(a[0])};
#else
    /* The counts of pairs, of nibbles and of bytes, which a product adds up in the top byte. */
    const T all = (T)~0ull;
    a -= a >> 1 & (T)(all / 3);
    a = (a & (T)(all / 5)) + (a >> 2 & (T)(all / 5));
    a = (a + (a >> 4)) & (T)(all / 17);
    return a * (T)(all / 255) >> (BITS - 8);
#endif
}

OPC_INLINE V opc_bitwise_right_shift_V(V a, V bits) {
    return (a >> (bits & (BITS - 1))) & (V)(bits < BITS);
}

OPC_INLINE V opc_fmod_V(V a, V b) { return a % (b - (V)(b == 0)); }

OPC_INLINE V opc_remainder_V(V a, V b) { return opc_fmod_V(a, b); }

OPC_INLINE V opc_floor_divide_V(V a, V b) { return a / (b - (V)(b == 0)) & (V)(b != 0); }
#endif
