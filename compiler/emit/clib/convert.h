/* Conversions that C lacks. A 16-bit float is held as its bits, and rounds to nearest, even. */

#if FLOAT
/* Brings `x` into the range of an integer type. NaN becomes 0. */
OPC_INLINE V opc_clamp_V(V x, T low, T high) {
#if AVX2 && !NARROW
    const V number = (V)((M)x & (M)(x == x));
    return opc_smaller_V(opc_larger_V(number, opc_splat_V(low)), opc_splat_V(high));
#else
    const V inside = (V)((M)x & (M)(x >= low));
    return opc_select_V((M)(x > high), opc_splat_V(high),
                        opc_select_V((M)(x < low), opc_splat_V(low), inside));
#endif
}
#endif

/* Each is one instruction. Of `__builtin_convertvector`, GCC makes one for each half, and more. */
OPC_INLINE i16xN opc_as_i16_V(V x) { return (i16xN){$ELEMENTS}; }
OPC_INLINE i32xN opc_as_i32_V(V x) { return (i32xN){$ELEMENTS}; }
OPC_INLINE i64xN opc_as_i64_V(V x) { return (i64xN){$ELEMENTS}; }
OPC_INLINE f64xN opc_as_f64_V(V x) { return (f64xN){$ELEMENTS}; }

#if AVX512
/* To a quarter or an eighth of the width, which GCC would do a lane at a time. */
OPC_INLINE iWIDTHxN opc_truncate_by_WIDTH_V(V x) {
    u64x2 packed;
#if BITS == 32
    __asm__("vpmovdb %1, %0" : "=v"(packed) : "v"(x));
#else
    if (WIDTH == 8) __asm__("vpmovqb %1, %0" : "=v"(packed) : "v"(x));
    else __asm__("vpmovqw %1, %0" : "=v"(packed) : "v"(x));
#endif
    iWIDTHxN narrow;
    __builtin_memcpy(&narrow, &packed, sizeof narrow);
    return narrow;
}
#endif

#if BF16 && AVX2
OPC_INLINE f32xN opc_widen_V(V x) { return (f32xN)((u32xN)opc_as_i32_V(x) << 16); }
#endif

#if BF16
OPC_INLINE f32xN opc_widen_V(V x) { return (f32xN)(__builtin_convertvector(x, u32xN) << 16); }
#endif

#if F16
OPC_INLINE f32xN opc_widen_by_bits_V(V x) {
    const i32xN bits = (i32xN) __builtin_convertvector(x, u32xN), magnitude = bits & 0x7fff;
    const i32xN normal =
        (magnitude << 13) + (112 << 23) + ((i32xN)(magnitude >= 0x7c00) & 112 << 23);
    const f32xN subnormal = __builtin_convertvector(magnitude, f32xN) * 0x1p-24f;
    const i32xN wide = opc_select_i32xN((i32xN)(magnitude < 0x400), (i32xN)subnormal, normal);
    return (f32xN)((u32xN)wide | (u32xN)(bits & 0x8000) << 16);
}

OPC_INLINE f32xN opc_widen_V(V x) {
#if AVX2 && N >= 8
    f32xN wide;
    __asm__("vcvtph2ps %1, %0" : "=v"(wide) : "v"(x));
    return wide;
#else
    return opc_widen_by_bits_V(x);
#endif
}
#endif

#if HALF
OPC_INLINE V opc_nextafter_V(V from, V to) {
    const f32xN a = opc_widen_V(from), b = opc_widen_V(to);
    const M up = __builtin_convertvector((i32xN)(a < b), M);
    const M down = __builtin_convertvector((i32xN)(a > b), M);
    const M equal = __builtin_convertvector((i32xN)(a == b), M);
    const M outward = opc_select_M((M)((M)from < 0), down, up);
    V next = from - 1 + ((V)outward & 2);
    next = opc_select_V((M)((from & 0x7fff) == 0), (to & 0x8000) | 1, next);
#if F16
    const V tie = from; /* As in NumPy, which differs from C only in the sign of zero. */
#else
    const V tie = to;
#endif
    return opc_select_V(up | down, next, opc_select_V(equal, tie, opc_splat_V(0x7fff)));
}
#endif

#if F32
OPC_INLINE bf16xN opc_to_bf16_V(V x) {
    const U bits = (U)x, rounded = bits + 0x7fff + (bits >> 16 & 1);
#if AVX2 && N == 8
    /* All ones is a NaN. GCC would mask and pack where one shuffle takes the upper halves. */
    const u16x16 halves = (u16x16)(rounded | (U)(x != x));
    const u16x16 odd = {1, 3, 5, 7, 1, 3, 5, 7, 9, 11, 13, 15, 9, 11, 13, 15};
    u64x4 quarters = (u64x4)opc_shuffle_u16x16(halves, halves, (i16x16)odd);
    quarters = opc_shuffle_u64x4(quarters, quarters, (i64x4){0, 2, 0, 2});
    return (bf16xN)(u64x2){quarters[0], quarters[1]};
#else
    return __builtin_convertvector(opc_select_U((M)(x != x), bits | 0x400000, rounded) >> 16,
                                   bf16xN);
#endif
}

OPC_INLINE f16xN opc_to_f16_by_bits_V(V x) {
    const M magnitude = (M)x & 0x7fffffff;
    const M normal = (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    /* Beside 0.5, a float32's last place is that of a subnormal float16. */
    const M subnormal = (M)((V)magnitude + 0.5f) - 0x3f000000;
    M bits = opc_select_M((M)(magnitude < 113 << 23), subnormal, normal);
    bits = opc_select_M((M)(magnitude >= 143 << 23), 0x7c00 | ((M)(x != x) & 0x200), bits);
    return __builtin_convertvector((U)bits | ((U)x >> 16 & 0x8000), f16xN);
}

OPC_INLINE f16xN opc_to_f16_V(V x) {
#if AVX2 && N >= 8
    f16xN narrow;
    __asm__("vcvtps2ph $0, %1, %0" : "=v"(narrow) : "v"(x));
    return narrow;
#else
    return opc_to_f16_by_bits_V(x);
#endif
}
#endif

#if SIGNED || UNSIGNED
/* Packs the bits that float32 would round away into one, so that rounding again is as if done once.
 */
OPC_INLINE f32xN opc_to_odd_f32_V(V x) {
    const U magnitude = (U)opc_abs_V(x);
    for (int dropped = 15; dropped + 9 < BITS; dropped += 15) {
        const V low = opc_splat_V(((T)1 << dropped) - 1);
        x = opc_select_V((M)(magnitude >> (dropped + 9) != 0), (x | ((x & low) + low)) & ~low, x);
    }
    return __builtin_convertvector(x, f32xN);
}
#endif

#if F64
/* Rounds to the neighbour whose last bit is set, so that rounding again is as if done once. */
OPC_INLINE f32xN opc_to_odd_f32_V(V x) {
    const f32xN nearest = __builtin_convertvector(x, f32xN);
    const V back = __builtin_convertvector(nearest, V);
    const M inexact = (M)(back < x) | (M)(back > x);
    const M too_far = inexact & ((M)(back < x) ^ (M)(x > 0));
    const i32xN truncated = (i32xN)nearest + __builtin_convertvector(too_far, i32xN);
    return (f32xN)(truncated | (__builtin_convertvector(inexact, i32xN) & 1));
}
#endif
