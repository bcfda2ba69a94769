/* Barriers, and how the threads of a warp pass values to each other.
 *
 * A run of `width` threads takes part, and `apart` is a power of two that is known when compiling. */

#if CUDA
OPC_INLINE u32 opc_team_mask(int width) {
    return ~0u >> (32 - width) << (OPC_THREAD % 32 & -width);
}

OPC_INLINE u32 opc_shuffle(u32 x, int lane, int width) {
    return __shfl_sync(opc_team_mask(width), x, lane);
}

OPC_INLINE u32 opc_shuffle_xor(u32 x, int apart, int width) {
    return __shfl_xor_sync(opc_team_mask(width), x, apart);
}

OPC_INLINE void opc_warp_barrier(int width) { __syncwarp(opc_team_mask(width)); }

OPC_INLINE void opc_block_barrier(void) { __syncthreads(); }
#endif

#if HIP
/* x from the lane that a DPP control names. A row has 16 lanes. */
#define OPC_DPP(x, control) (u32)__builtin_amdgcn_update_dpp(0, (int)(x), control, 0xf, 0xf, 1)

#define OPC_QUAD_PERM(a, b, c, d) ((a) | (b) << 2 | (c) << 4 | (d) << 6)
#define OPC_ROW_ROR(lanes) (0x120 + (lanes))
#define OPC_ROW_MIRROR 0x140
#define OPC_ROW_HALF_MIRROR 0x141
#define OPC_ROW_BCAST_15 0x142
#define OPC_ROW_BCAST_31 0x143
#define OPC_ROW_XMASK(mask) (0x160 + (mask))
#define OPC_SWIZZLE_XOR(mask) ((mask) << 10 | 0x1f)

OPC_INLINE u32 opc_shuffle(u32 x, int lane, OPC_UNUSED int width) {
    return __builtin_amdgcn_ds_bpermute(4 * lane, x);
}

OPC_INLINE u32 opc_shuffle_xor(u32 x, int apart, OPC_UNUSED int width) {
    switch (apart) {
    case 1: return OPC_DPP(x, OPC_QUAD_PERM(1, 0, 3, 2));
    case 2: return OPC_DPP(x, OPC_QUAD_PERM(2, 3, 0, 1));
#if WARP == 64
    case 4: return OPC_DPP(OPC_DPP(x, OPC_QUAD_PERM(3, 2, 1, 0)), OPC_ROW_HALF_MIRROR);
    case 8: return OPC_DPP(x, OPC_ROW_ROR(8));
    case 16: return __builtin_amdgcn_ds_swizzle(x, OPC_SWIZZLE_XOR(16));
    default: return __builtin_amdgcn_ds_bpermute(4 * (OPC_THREAD ^ 32), x);
#else
    case 4: return OPC_DPP(x, OPC_ROW_XMASK(4));
    case 8: return OPC_DPP(x, OPC_ROW_XMASK(8));
    default: return __builtin_amdgcn_permlanex16(x, x, 0x76543210, 0xfedcba98, 0, 1);
#endif
    }
}

/* The other operand of one step in reducing a wavefront. Only its last lane gets the whole. */
OPC_INLINE u32 opc_wave_step(u32 x, int apart) {
    switch (apart) {
    case 1: return OPC_DPP(x, OPC_QUAD_PERM(1, 0, 3, 2));
    case 2: return OPC_DPP(x, OPC_QUAD_PERM(2, 3, 0, 1));
    case 4: return OPC_DPP(x, OPC_ROW_HALF_MIRROR);
    case 8: return OPC_DPP(x, OPC_ROW_MIRROR);
    case 16: return OPC_DPP(x, OPC_ROW_BCAST_15);
    default: return OPC_DPP(x, OPC_ROW_BCAST_31);
    }
}

OPC_INLINE u32 opc_last_lane(u32 x) { return __builtin_amdgcn_readlane(x, 63); }

OPC_INLINE void opc_warp_barrier(OPC_UNUSED int width) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

OPC_INLINE void opc_block_barrier(void) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
#endif

#if SCALAR && !RECORD
OPC_INLINE V opc_from_thread_V(V x, int lane, int width) {
    const U bits = __builtin_bit_cast(U, x);
#if BITS == 64
    const U high = opc_shuffle(bits >> 32, lane, width);
    return __builtin_bit_cast(V, high << 32 | opc_shuffle(bits, lane, width));
#else
    return __builtin_bit_cast(V, (U)opc_shuffle(bits, lane, width));
#endif
}

OPC_INLINE V opc_from_member_V(V x, int member, int width) {
    return opc_from_thread_V(x, (OPC_THREAD % WARP & -width) + member, width);
}

OPC_INLINE V opc_shuffle_xor_V(V x, int apart, int width) {
    const U bits = __builtin_bit_cast(U, x);
#if BITS == 64
    const U high = opc_shuffle_xor(bits >> 32, apart, width);
    return __builtin_bit_cast(V, high << 32 | opc_shuffle_xor(bits, apart, width));
#else
    return __builtin_bit_cast(V, (U)opc_shuffle_xor(bits, apart, width));
#endif
}

OPC_INLINE V opc_wave_step_V(V x, int apart) {
    const U bits = __builtin_bit_cast(U, x);
#if BITS == 64
    const U high = opc_wave_step(bits >> 32, apart);
    return __builtin_bit_cast(V, high << 32 | opc_wave_step(bits, apart));
#else
    return __builtin_bit_cast(V, (U)opc_wave_step(bits, apart));
#endif
}

OPC_INLINE V opc_last_lane_V(V x) {
    const U bits = __builtin_bit_cast(U, x);
#if BITS == 64
    return __builtin_bit_cast(V, (U)opc_last_lane(bits >> 32) << 32 | opc_last_lane(bits));
#else
    return __builtin_bit_cast(V, (U)opc_last_lane(bits));
#endif
}
#endif

#if SCALAR && RECORD
OPC_INLINE V opc_shuffle_xor_V(V x, int apart, int width) {
    u32 words[(BYTES + 3) / 4] = {};
    __builtin_memcpy(words, &x, sizeof x);
    OPC_UNROLL(64)
    for (int k = 0; k < (BYTES + 3) / 4; k++) words[k] = opc_shuffle_xor(words[k], apart, width);
    __builtin_memcpy(&x, words, sizeof x);
    return x;
}
#endif

#if SCALAR && FLOAT
/* An integer that orders as x does, with -0 below +0. Every NaN becomes `nan`. */
OPC_INLINE M opc_to_key_V(V x, M nan) {
    const M bits = __builtin_bit_cast(M, x);
    return x != x ? nan : bits ^ (M)((U)(bits >> (BITS - 1)) >> 1);
}

OPC_INLINE V opc_from_key_V(M key) {
    return __builtin_bit_cast(V, key ^ (M)((U)(key >> (BITS - 1)) >> 1));
}
#endif
