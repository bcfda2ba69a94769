/* What the tests' own kernels may use, under either vendor. */
#ifndef __global__
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __launch_bounds__(n) __attribute__((amdgpu_flat_work_group_size(1, n)))
#endif

#ifdef __cplusplus
#define KERNEL extern "C" __global__
#else
#define KERNEL __global__
#endif

#if IS_HIP
#define WARP 64
#define THREAD __builtin_amdgcn_workitem_id_x()
#define BLOCK __builtin_amdgcn_workgroup_id_x()
#define BARRIER() __builtin_amdgcn_s_barrier()
#define WARP_BARRIER(mask) __builtin_amdgcn_wave_barrier()
#define SHUFFLE(mask, value, lane) __builtin_amdgcn_ds_bpermute(4 * (lane), value)
#else
#define WARP 32
#define THREAD threadIdx.x
#define BLOCK blockIdx.x
#define BARRIER() __syncthreads()
#define WARP_BARRIER(mask) __syncwarp(mask)
#define SHUFFLE(mask, value, lane) (int)__shfl_sync(mask, (unsigned)(value), lane)
#endif

typedef struct {
    const int *x;
    int *y, *fault, n;
    char padding[PADDING];
} kernel_args;
