/* A GPU's own conversions of 16-bit floats. They round to nearest, even, and keep subnormals. */

#if SCALAR && HIP && F16
OPC_INSTRUCTION f32xN opc_widen_V(V x) {
    return __builtin_bit_cast(_Float16, x);
}
#endif

#if SCALAR && HIP && F32
/* The empty statement keeps what computed x in float32. Merged with the rounding, a product would
 * lose the sign of a zero, and a quotient would not be correctly rounded. */
OPC_INSTRUCTION f16xN opc_to_f16_V(V x) {
    asm("" : "+v"(x));
    return __builtin_bit_cast(f16, (_Float16)x);
}
#endif

#if SCALAR && HIP && F32 && CVT_BF16
/* The empty statement keeps what computed x in float32. */
OPC_INSTRUCTION bf16xN opc_to_bf16_V(V x) {
    asm("" : "+v"(x));
    return __builtin_bit_cast(bf16, (__bf16)x);
}
#endif

#if SCALAR && CUDA && F16
OPC_INSTRUCTION f32xN opc_widen_V(V x) {
    f32 wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
    return wide;
}
#endif

#if SCALAR && CUDA && F32
OPC_INSTRUCTION f16xN opc_to_f16_V(V x) {
    f16 narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(x));
    return narrow;
}
#endif

#if SCALAR && CUDA && F32 && CVT_BF16
OPC_INSTRUCTION bf16xN opc_to_bf16_V(V x) {
    bf16 narrow;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow) : "f"(x));
    return narrow;
}
#endif

#if SCALAR && F32 && !CVT_BF16
OPC_INLINE bf16xN opc_to_bf16_V(V x) {
    const u32 bits = __builtin_bit_cast(u32, x), rounded = bits + 0x7fff + (bits >> 16 & 1);
    return (x != x ? bits | 0x400000 : rounded) >> 16;
}
#endif

#if SCALAR && BF16
OPC_INLINE f32xN opc_widen_V(V x) { return __builtin_bit_cast(f32, (u32)x << 16); }
#endif

#if SCALAR && HALF
OPC_INLINE V opc_nextafter_V(V from, V to) {
    const f32 a = opc_widen_V(from), b = opc_widen_V(to);
    if (a != a || b != b) return 0x7fff;
#if F16
    if (a == b) return from; /* As in NumPy, which differs from C only in the sign of zero. */
#else
    if (a == b) return to;
#endif
    if (a == 0) return (to & 0x8000) | 1;
    return (a < b) == (a > 0) ? from + 1 : from - 1;
}
#endif

#if SCALAR && (SIGNED || UNSIGNED)
/* Packs the bits that float32 would round away into one, so that rounding again is as if done once.
 */
OPC_INLINE f32xN opc_to_odd_f32_V(V x) {
    const U magnitude = opc_abs_V(x);
    for (int dropped = 15; dropped + 9 < BITS; dropped += 15) {
        const V low = ((V)1 << dropped) - 1;
        if (magnitude >> (dropped + 9)) x = (x | ((x & low) + low)) & ~low;
    }
    return x;
}
#endif

#if SCALAR && F64
/* Rounds to the neighbour whose last bit is set, so that rounding again is as if done once. */
OPC_INLINE f32xN opc_to_odd_f32_V(V x) {
    const f32 nearest = x;
    const u32 is_inexact = nearest < x || nearest > x;
    const u32 is_too_far = is_inexact && (nearest < x) != (x > 0);
    return __builtin_bit_cast(f32, (__builtin_bit_cast(u32, nearest) - is_too_far) | is_inexact);
}
#endif
