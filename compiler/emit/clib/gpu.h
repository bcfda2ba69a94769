/* What is different on a GPU: accesses that are aligned or else go lane by lane, and teamwork. */

#if GPU
#define OPC_INLINE static __device__ inline __attribute__((always_inline))
#define OPC_COLD static __device__ __attribute__((noinline))
/* A call that passes vectors, or that calls on, would need a stack. */
#define OPC_SLOW_PATH OPC_INLINE
#define OPC_INSTRUCTION OPC_INLINE
#define OPC_TABLE static __device__ const

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long u64;
typedef unsigned short f16;
typedef unsigned short bf16;
OPC_VECTOR(T, N, V);

OPC_INLINE i32 opc_min32(i32 a, i32 b) { return a < b ? a : b; }

OPC_INLINE i32 opc_max32(i32 a, i32 b) { return a > b ? a : b; }

OPC_INLINE i32 opc_floordiv32(i32 a, i32 b) {
    if (b == 0 || b == -1) return a * b;
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

OPC_INLINE i32 opc_mod32(i32 a, i32 b) { return a - b * opc_floordiv32(a, b); }

OPC_INLINE void opc_raise(int *fault, int code) { *(volatile int *)fault = code; }

OPC_INLINE V opc_splat_V(T x) {
    V v;
    for (int lane = 0; lane < N; lane++) v[lane] = x;
    return v;
}

OPC_INLINE V opc_lanes_V(void) {
    const V v = {$LANES};
    return v;
}

OPC_INLINE V opc_load_V(const char *from) {
    V v;
    __builtin_memcpy(&v, __builtin_assume_aligned(from, ALIGNMENT), sizeof v);
    return v;
}

OPC_INLINE void opc_store_V(char *to, V v) {
    __builtin_memcpy(__builtin_assume_aligned(to, ALIGNMENT), &v, sizeof v);
}

OPC_INLINE V opc_gather_V(const char *from, i64 stride, int count) {
    V v = opc_splat_V(0);
    OPC_UNROLL(N)
    for (int lane = 0; lane < N; lane++) {
        if (lane < count) v[lane] = opc_load_V1(from + lane * stride)[0];
    }
    return v;
}

OPC_INLINE void opc_scatter_V(char *to, V v, i64 stride, int count) {
    OPC_UNROLL(N)
    for (int lane = 0; lane < N; lane++) {
        if (lane < count) opc_store_V1(to + lane * stride, opc_splat_V1(v[lane]));
    }
}

OPC_INLINE V opc_load_first_V(const char *from, int count) {
    return count == N ? opc_load_V(from) : opc_gather_V(from, sizeof(T), count);
}

OPC_INLINE void opc_store_first_V(char *to, V v, int count) {
    if (count == N) opc_store_V(to, v);
    else opc_scatter_V(to, v, sizeof(T), count);
}

OPC_INLINE void opc_add_atomically_V(char *to, V v) {
#if BITS == 64
    OPC_ADD_ATOMICALLY((unsigned long long *)to, (unsigned long long)v[0]);
#else
    OPC_ADD_ATOMICALLY((u32 *)to, (u32)v[0]);
#endif
}

/* The value that another thread of this warp gives. A run of `width` threads must all ask. */
OPC_INLINE V opc_from_thread_V(V x, int thread, int width) {
    const u64 bits = ((U)x)[0];
    u64 theirs = opc_exchange(bits, thread % WARP, width);
#if BITS == 64
    theirs |= (u64)opc_exchange(bits >> 32, thread % WARP, width) << 32;
#endif
    return (V)opc_splat_U(theirs);
}
#endif

#if CUDA
#define OPC_ADD_ATOMICALLY(to, x) atomicAdd(to, x)

OPC_INLINE u32 opc_team_mask(int width) {
    return ~0u >> (32 - width) << (OPC_THREAD % 32 & -width);
}

OPC_INLINE u32 opc_exchange(u32 x, int lane, int width) {
    return __shfl_sync(opc_team_mask(width), x, lane);
}

OPC_INLINE void opc_warp_barrier(int width) { __syncwarp(opc_team_mask(width)); }

OPC_INLINE void opc_block_barrier(void) { __syncthreads(); }
#endif

#if HIP
#define OPC_ADD_ATOMICALLY(to, x) __atomic_fetch_add(to, x, __ATOMIC_RELAXED)

OPC_INLINE u32 opc_exchange(u32 x, int lane, OPC_UNUSED int width) {
    return __builtin_amdgcn_ds_bpermute(4 * lane, x);
}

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

#if GPU && FLOAT
OPC_INLINE V opc_sqrt_V(V x) {
    for (int lane = 0; lane < N; lane++) x[lane] = __builtin_sqrt$F(x[lane]);
    return x;
}

OPC_INLINE V opc_fma_V(V a, V b, V c) {
    for (int lane = 0; lane < N; lane++) c[lane] = __builtin_fma$F(a[lane], b[lane], c[lane]);
    return c;
}
#endif
