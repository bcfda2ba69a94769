/* Lets a host compiler take device source, as C or as C++. It follows `module.h`. */

static __attribute__((unused)) const opc_sim_thread *opc_sim;

/* GCC cannot tell that a matmul reads a register only under the guard that wrote it. */
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#define __global__
#define __device__
#define __launch_bounds__(...)
#define amdgpu_waves_per_eu(count)

#ifndef __cplusplus
#define __builtin_bit_cast(To, x)                                                   \
    ({                                                                              \
        __auto_type opc_from = (x);                                                 \
        To opc_to;                                                                  \
        _Static_assert(sizeof opc_from == sizeof opc_to, "a cast keeps the bits");  \
        __builtin_memcpy(&opc_to, &opc_from, sizeof opc_to);                        \
        opc_to;                                                                     \
    })
#endif

/* One block runs at a time, so a static serves as its shared memory. A section of their own lets
 * the simulator fill them with junk, but AddressSanitizer puts no guards in such a section. */
#ifdef __has_feature
#if __has_feature(address_sanitizer) && !defined __SANITIZE_ADDRESS__
#define __SANITIZE_ADDRESS__ 1
#endif
#endif
#if defined __ELF__ && !defined __SANITIZE_ADDRESS__
#define __shared__ static __attribute__((section("opc_shared")))
static char opc_sim_anchor __attribute__((section("opc_shared"), used));
extern char __start_opc_shared[] __attribute__((visibility("hidden")));
extern char __stop_opc_shared[] __attribute__((visibility("hidden")));
#define OPC_SIM_SHARED __start_opc_shared, __stop_opc_shared
#else
#define __shared__ static
#define OPC_SIM_SHARED 0, 0
#endif

#define OPC_SIM_INLINE static inline __attribute__((unused))

/* Each simulator has only its own vendor's names. */
#if OPC_SIM_WARP == 64
#define __builtin_amdgcn_workitem_id_x() (opc_sim->thread.x)
#define __builtin_amdgcn_workgroup_id_x() (opc_sim->block.x)
#define __builtin_amdgcn_s_barrier() opc_sim->barrier(__LINE__)
#define __builtin_amdgcn_wave_barrier() opc_sim->warp_barrier(0, __LINE__)
#define __builtin_amdgcn_fence(order, scope) ((void)0)
#define __builtin_amdgcn_ds_bpermute(address, value) \
    ((int)opc_sim->shuffle(0, (unsigned)(value), (unsigned)(address) / 4, __LINE__))
#define __builtin_elementwise_fma(a, b, c)                                               \
    ({                                                                                   \
        __typeof__(c) opc_sum = c;                                                       \
        for (unsigned k = 0; k < sizeof(c) / sizeof(float); k++) {                       \
            opc_sum[k] = __builtin_fmaf((a)[k], (b)[k], opc_sum[k]);                     \
        }                                                                                \
        opc_sum;                                                                         \
    })
#define __builtin_amdgcn_readlane(value, lane) __builtin_amdgcn_ds_bpermute(4 * (lane), value)
#define __builtin_amdgcn_ds_swizzle(value, pattern) opc_sim_swizzle(value, pattern, __LINE__)
#define __builtin_amdgcn_update_dpp(...) opc_sim_dpp(__VA_ARGS__, __LINE__)
#define __builtin_amdgcn_permlanex16(old, value, low, high, fetch_inactive, bound_ctrl) \
    opc_sim_permlanex16(value, (unsigned long long)(high) << 32 | (low), __LINE__)

/* These follow AMD's ISA manuals, but it is a fault to read a lane that does not take part. */

/* The lane that a DPP control reads for this one, or -1. A row has 16 lanes. */
OPC_SIM_INLINE int opc_sim_dpp_source(int lane, int control) {
    const int row = lane & ~15, place = lane & 15, by = control & 15;
    if (control < 0x100) return (lane & ~3) | (control >> 2 * (lane & 3) & 3); /* quad_perm */
    switch (control & ~15) {
    case 0x100: return place + by < 16 ? lane + by : -1; /* row_shl */
    case 0x110: return place >= by ? lane - by : -1;     /* row_shr */
    case 0x120: return row | ((place - by) & 15);        /* row_ror */
    case 0x150: return row | by;                         /* row_share, from gfx10 */
    case 0x160: return lane ^ by;                        /* row_xmask, from gfx10 */
    }
    switch (control) {
    case 0x140: return lane ^ 15;            /* row_mirror */
    case 0x141: return lane ^ 7;             /* row_half_mirror */
    case 0x142: return row - 1;              /* row_bcast:15, up to gfx9 */
    case 0x143: return lane >= 32 ? 31 : -1; /* row_bcast:31, up to gfx9 */
    }
    __builtin_trap();
}

OPC_SIM_INLINE int opc_sim_dpp(int old, int value, int control, int row_mask, int bank_mask,
                              int bound_ctrl, int site) {
    const int lane = opc_sim->thread.x % OPC_SIM_WARP, source = opc_sim_dpp_source(lane, control);
    const int theirs = opc_sim->shuffle(0, value, source < 0 ? lane : source, site);
    if (!(row_mask >> lane / 16 & bank_mask >> lane / 4 % 4 & 1)) return old;
    return source >= 0 ? theirs : bound_ctrl ? 0 : old;
}

/* Within 32 lanes, by three masks: and, or, xor. With its top bit, it is a quad_perm instead. */
OPC_SIM_INLINE int opc_sim_swizzle(int value, int pattern, int site) {
    const int lane = opc_sim->thread.x % OPC_SIM_WARP;
    const int masked = (((lane & pattern) | pattern >> 5) ^ pattern >> 10) & 31;
    const int source = pattern >> 15 ? opc_sim_dpp_source(lane, pattern & 0xff) : (lane & 32) | masked;
    return opc_sim->shuffle(0, value, source, site);
}

/* Each place in a row has four bits that name a place in the other row of its pair. */
OPC_SIM_INLINE unsigned opc_sim_permlanex16(unsigned value, unsigned long long places, int site) {
    const unsigned lane = opc_sim->thread.x % OPC_SIM_WARP;
    return opc_sim->shuffle(0, value, ((lane & ~15) ^ 16) | (places >> lane % 16 * 4 & 15), site);
}
#else
#define threadIdx (opc_sim->thread)
#define blockIdx (opc_sim->block)
#define atomicAdd(to, x) __atomic_fetch_add(to, x, __ATOMIC_RELAXED)
#define __syncthreads() opc_sim->barrier(__LINE__)
#define __syncwarp(mask) opc_sim->warp_barrier(mask, __LINE__)
#define __shfl_sync(mask, value, lane) opc_sim->shuffle(mask, value, (unsigned)(lane), __LINE__)
#define __shfl_xor_sync(mask, value, apart) __shfl_sync(mask, value, threadIdx.x ^ (apart))
#endif

/* What the source defines as `OPC_INSTRUCTION`. The toolchain takes those definitions out. */

typedef union {
    float value;
    unsigned bits;
} opc_sim_float;

/* Drops that many of the low bits, rounding to nearest, even. */
OPC_SIM_INLINE unsigned opc_sim_round_off(unsigned x, int dropped) {
    return (x + (1u << (dropped - 1)) - 1 + (x >> dropped & 1)) >> dropped;
}

OPC_SIM_INLINE float opc_hardware_exp2_f32(float x) {
    if (!(x >= -126 && x < 128)) return x < 0 ? 0 : x * __builtin_inff();
    const int whole = (int)(x + 126.0) - 126;
    double power = 1;
    for (int k = 10; k > 0; k--) power = 1 + power * (x - whole) * 0.6931471805599453 / k;
    opc_sim_float scale;
    scale.bits = (unsigned)(whole + 127) << 23;
    return power * scale.value;
}

OPC_SIM_INLINE float opc_widen_f16(unsigned short x) {
    const unsigned exponent = x >> 10 & 31, fraction = x & 0x3ff;
    opc_sim_float wide = {fraction * 0x1p-24f};
    if (exponent) wide.bits = (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13;
    wide.bits |= (x & 0x8000u) << 16;
    return wide.value;
}

OPC_SIM_INLINE unsigned short opc_to_f16_f32(float x) {
    const opc_sim_float given = {x};
    const unsigned sign = given.bits >> 16 & 0x8000, magnitude = given.bits & 0x7fffffff;
    const int exponent = (int)(magnitude >> 23) - 127;
    if (exponent > 15) return x != x ? 0x7fff : sign | 0x7c00;
    if (exponent >= -14) return sign | opc_sim_round_off(magnitude - (112 << 23), 13);
    if (exponent < -25) return sign;
    return sign | opc_sim_round_off((magnitude & 0x7fffff) | 0x800000, -1 - exponent);
}

#if OPC_SIM_WARP == 32
OPC_SIM_INLINE float opc_hardware_max_f32(float a, float b) {
    if (a != a || b != b) return __builtin_nanf("");
    return a > b || (a == b && __builtin_signbit(b)) ? a : b;
}

OPC_SIM_INLINE float opc_hardware_min_f32(float a, float b) {
    return -opc_hardware_max_f32(-a, -b);
}

OPC_SIM_INLINE unsigned short opc_to_bf16_f32(float x) {
    const opc_sim_float given = {x};
    return x != x ? 0x7fff : opc_sim_round_off(given.bits, 16);
}
#endif

/* The toolchain puts one of these after the source for each kernel. */
#define OPC_SIM_EXPORT(entry, threads)                                                  \
    static void entry##_thunk(const opc_sim_thread *thread, const void *args) {         \
        opc_sim = thread;                                                               \
        entry(*(const entry##_args *)args);                                             \
    }                                                                                   \
    opc_sim_kernel entry##_simulated = {entry##_thunk, #entry, sizeof(entry##_args),    \
                                        threads, OPC_SIM_SHARED};
