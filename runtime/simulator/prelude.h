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

/* The toolchain puts one of these after the source for each kernel. */
#define OPC_SIM_EXPORT(entry, threads)                                                  \
    static void entry##_thunk(const opc_sim_thread *thread, const void *args) {         \
        opc_sim = thread;                                                               \
        entry(*(const entry##_args *)args);                                             \
    }                                                                                   \
    opc_sim_kernel entry##_simulated = {entry##_thunk, #entry, sizeof(entry##_args),    \
                                        threads, OPC_SIM_SHARED};
