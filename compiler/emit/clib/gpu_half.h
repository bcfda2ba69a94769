/* A GPU's own conversions of 16-bit floats. They round to nearest, even, and keep subnormals. */

#if HIP
OPC_INSTRUCTION f32 opc_half_to_float(f16 x) {
    return __builtin_bit_cast(_Float16, x);
}

/* The empty statement keeps what computed x in float32. Merged with the rounding, a product would
 * lose the sign of a zero, and a quotient would not be correctly rounded. */
OPC_INSTRUCTION f16 opc_float_to_half(f32 x) {
    asm("" : "+v"(x));
    return __builtin_bit_cast(f16, (_Float16)x);
}

OPC_INSTRUCTION bf16 opc_float_to_bfloat(f32 x) {
    asm("" : "+v"(x));
    return __builtin_bit_cast(bf16, (__bf16)x);
}
#endif

#if CUDA
OPC_INSTRUCTION f32 opc_half_to_float(f16 x) {
    f32 wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
    return wide;
}

OPC_INSTRUCTION f16 opc_float_to_half(f32 x) {
    f16 narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(x));
    return narrow;
}

OPC_INSTRUCTION bf16 opc_float_to_bfloat(f32 x) {
    bf16 narrow;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow) : "f"(x));
    return narrow;
}
#endif

#if GPU && F16
OPC_INLINE f32xN opc_widen_V(V x) {
    f32xN wide;
    for (int lane = 0; lane < N; lane++) wide[lane] = opc_half_to_float(x[lane]);
    return wide;
}
#endif

#if GPU && F32
OPC_INLINE f16xN opc_to_f16_V(V x) {
    f16xN narrow;
    for (int lane = 0; lane < N; lane++) narrow[lane] = opc_float_to_half(x[lane]);
    return narrow;
}
#endif

#if GPU && F32 && CVT_BF16
OPC_INLINE bf16xN opc_to_bf16_V(V x) {
    bf16xN narrow;
    for (int lane = 0; lane < N; lane++) narrow[lane] = opc_float_to_bfloat(x[lane]);
    return narrow;
}
#endif
