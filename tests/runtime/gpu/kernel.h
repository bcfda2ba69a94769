/* What the tests' own kernels may use, under either vendor. */
#define THREAD OPC_THREAD
#define BLOCK OPC_BLOCK

#if IS_HIP
#define WARP 64
#define BARRIER() __builtin_amdgcn_s_barrier()
#define WARP_BARRIER(mask) __builtin_amdgcn_wave_barrier()
#define SHUFFLE(mask, value, lane) __builtin_amdgcn_ds_bpermute(4 * (lane), value)
#else
#define WARP 32
#define BARRIER() __syncthreads()
#define WARP_BARRIER(mask) __syncwarp(mask)
#define SHUFFLE(mask, value, lane) (int)__shfl_sync(mask, (unsigned)(value), lane)
#endif

typedef struct {
    const int *x;
    int *y, *fault, n;
    char padding[PADDING];
} kernel_args;
