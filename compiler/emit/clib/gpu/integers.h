/* Integer operations with NumPy's results, for scalars. None traps: a division by zero gives 0.
 * What may overflow is unsigned, since NVRTC has no -fwrapv. */

#if SCALAR && (SIGNED || UNSIGNED)
OPC_INLINE V opc_cut_V(u64 x) {
#if CUDA && BITS <= 16
    return opc_low_half(x);
#else
    return x;
#endif
}

OPC_INLINE V opc_maximum_V(V a, V b) {
#if CUDA && BITS <= 16
    return opc_word(a) > b ? a : b;
#else
    return a > b ? a : b;
#endif
}

OPC_INLINE V opc_minimum_V(V a, V b) {
#if CUDA && BITS <= 16
    return opc_word(a) < b ? a : b;
#else
    return a < b ? a : b;
#endif
}

OPC_INLINE V opc_bitwise_left_shift_V(V a, V bits) { return (U)bits < BITS ? (U)a << bits : 0; }

OPC_INLINE V opc_pow_V(V base, V exponent) {
#if SIGNED
    /* Truncated, a negative power is 0 unless the base is 1 or -1. */
    if (exponent < 0 && base != 1 && base != -1) return 0;
    if (exponent < 0) exponent &= 1;
#endif
#if BITS == 64
    u64 result = 1, power = base;
#else
    u32 result = 1, power = base;
#endif
    for (; exponent; exponent >>= 1, power *= power) {
        if (exponent & 1) result *= power;
    }
    return opc_cut_V(result);
}

/* Stein's method, since a GPU has no instruction that divides. `twos` is the power of 2 that both
 * have, and `a` is always an odd multiple of it. */
OPC_INLINE V opc_gcd_V(V x, V y) {
    const U first = opc_abs_V(x), second = opc_abs_V(y);
    const U twos = (first | second) & opc_cut_U(-(first | second));
    U a = first & twos ? first : second, b = first & twos ? second : first;
    for (; b && a != twos; b >>= 1) {
        if (!(b & twos)) continue;
        const U low = opc_minimum_U(a, b);
        b = opc_maximum_U(a, b) - low, a = low;
    }
    return a;
}
#endif

#if SCALAR && SIGNED
OPC_INLINE V opc_abs_V(V a) { return a < 0 ? opc_cut_V(-(U)a) : a; }

OPC_INLINE V opc_sign_V(V a) { return (a > 0) - (a < 0); }

OPC_INLINE V opc_bitwise_right_shift_V(V a, V bits) {
    return a >> ((U)bits < BITS ? bits : BITS - 1);
}

/* 1 in place of 0 and of -1, by which the least value cannot be divided. */
OPC_INLINE V opc_safe_divisor_V(V b) { return b == 0 || b == -1 ? 1 : b; }

OPC_INLINE V opc_fmod_V(V a, V b) { return a % opc_safe_divisor_V(b); }

OPC_INLINE V opc_remainder_V(V a, V b) {
    const V rest = opc_fmod_V(a, b);
    return rest != 0 && (rest ^ b) < 0 ? rest + b : rest;
}

OPC_INLINE V opc_floor_divide_V(V a, V b) {
    const V divisor = opc_safe_divisor_V(b), truncated = a / divisor, rest = a % divisor;
    if (b != divisor) return b ? opc_cut_V(-(U)a) : 0;
    return truncated - (rest != 0 && (rest ^ b) < 0);
}
#endif

#if SCALAR && UNSIGNED
OPC_INLINE V opc_abs_V(V a) { return a; }

OPC_INLINE V opc_sign_V(V a) { return a != 0; }

OPC_INLINE V opc_bitwise_count_V(V a) { return __builtin_popcountll(a); }

OPC_INLINE V opc_bitwise_right_shift_V(V a, V bits) { return bits < BITS ? a >> bits : 0; }

OPC_INLINE V opc_fmod_V(V a, V b) { return a % (b ? b : 1); }

OPC_INLINE V opc_remainder_V(V a, V b) { return opc_fmod_V(a, b); }

OPC_INLINE V opc_floor_divide_V(V a, V b) { return b ? a / b : 0; }
#endif

#if SCALAR && !RECORD
/* A constant at a limit of its type, of which a compiler would warn in a comparison. */
OPC_INLINE V opc_limit_V(V x) { return x; }
#endif
