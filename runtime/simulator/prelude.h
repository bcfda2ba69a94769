/* Lets a host compiler take device source, as C or as C++. It follows `module.h`. */

static __attribute__((unused)) const opc_sim_thread *opc_sim;

/* GCC cannot tell that a matmul reads a register only under the guard that wrote it. */
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#define __global__
#define __device__
#define __launch_bounds__(threads)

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

/* Each simulator has only its own vendor's names. */
#if OPC_SIM_WARP == 64
#define __builtin_amdgcn_workitem_id_x() (opc_sim->thread.x)
#define __builtin_amdgcn_workgroup_id_x() (opc_sim->block.x)
#define __builtin_amdgcn_s_barrier() opc_sim->barrier(__LINE__)
#define __builtin_amdgcn_wave_barrier() opc_sim->warp_barrier(0, __LINE__)
#define __builtin_amdgcn_fence(order, scope) ((void)0)
#define __builtin_amdgcn_ds_bpermute(address, value) \
    ((int)opc_sim->shuffle(0, (unsigned)(value), (unsigned)(address) / 4, __LINE__))
#else
#define threadIdx (opc_sim->thread)
#define blockIdx (opc_sim->block)
#define atomicAdd(to, x) __atomic_fetch_add(to, x, __ATOMIC_RELAXED)
#define __syncthreads() opc_sim->barrier(__LINE__)
#define __syncwarp(mask) opc_sim->warp_barrier(mask, __LINE__)
#define __shfl_sync(mask, value, lane) opc_sim->shuffle(mask, value, (unsigned)(lane), __LINE__)
#endif

/* What the source defines as `OPC_INSTRUCTION`. The toolchain takes those definitions out. */
#define OPC_SIM_INSTRUCTION static inline __attribute__((unused))

typedef union {
    float value;
    unsigned bits;
} opc_sim_float;

/* Drops that many of the low bits, rounding to nearest, even. */
OPC_SIM_INSTRUCTION unsigned opc_sim_round_off(unsigned x, int dropped) {
    return (x + (1u << (dropped - 1)) - 1 + (x >> dropped & 1)) >> dropped;
}

OPC_SIM_INSTRUCTION float opc_half_to_float(unsigned short x) {
    const unsigned exponent = x >> 10 & 31, fraction = x & 0x3ff;
    opc_sim_float wide = {fraction * 0x1p-24f};
    if (exponent) wide.bits = (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13;
    wide.bits |= (x & 0x8000u) << 16;
    return wide.value;
}

OPC_SIM_INSTRUCTION unsigned short opc_float_to_half(float x) {
    const opc_sim_float given = {x};
    const unsigned sign = given.bits >> 16 & 0x8000, magnitude = given.bits & 0x7fffffff;
    const int exponent = (int)(magnitude >> 23) - 127;
    if (exponent > 15) return x != x ? 0x7fff : sign | 0x7c00;
    if (exponent >= -14) return sign | opc_sim_round_off(magnitude - (112 << 23), 13);
    if (exponent < -25) return sign;
    return sign | opc_sim_round_off((magnitude & 0x7fffff) | 0x800000, -1 - exponent);
}

OPC_SIM_INSTRUCTION unsigned short opc_float_to_bfloat(float x) {
    const opc_sim_float given = {x};
    return x != x ? 0x7fff : opc_sim_round_off(given.bits, 16);
}

/* The toolchain puts one of these after the source for each kernel. */
#define OPC_SIM_EXPORT(entry, threads)                                                  \
    static void entry##_thunk(const opc_sim_thread *thread, const void *args) {         \
        opc_sim = thread;                                                               \
        entry(*(const entry##_args *)args);                                             \
    }                                                                                   \
    opc_sim_kernel entry##_simulated = {entry##_thunk, #entry, sizeof(entry##_args),    \
                                        threads, OPC_SIM_SHARED};
