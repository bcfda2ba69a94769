/* A GPU's types, and its arithmetic on indices. */

#if GPU
#define OPC_INLINE static __device__ inline __attribute__((always_inline))
#define OPC_COLD static __device__ __attribute__((noinline))
/* A call that passes vectors, or that calls on, would need a stack. */
#define OPC_SLOW_PATH OPC_INLINE
#define OPC_INSTRUCTION OPC_INLINE
#define OPC_SHARED(type, name, length) __shared__ __attribute__((aligned(16))) type name[length]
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

OPC_INLINE i32 opc_min32(i32 a, i32 b) { return a < b ? a : b; }

OPC_INLINE i32 opc_max32(i32 a, i32 b) { return a > b ? a : b; }

OPC_INLINE i32 opc_floordiv32(i32 a, i32 b) {
    if (b == 0 || b == -1) return a * b;
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

OPC_INLINE i32 opc_mod32(i32 a, i32 b) { return a - b * opc_floordiv32(a, b); }

OPC_INLINE void opc_raise(int *fault, int code) { *(volatile int *)fault = code; }
#endif

#if CUDA
#define OPC_REGISTERS(type, name, length) __attribute__((aligned(16))) type name[length]
#endif

#if HIP
/* A bare array would become one long vector, which is copied whole at each branch. */
#define OPC_REGISTERS(type, name, length) \
    struct { __attribute__((aligned(16))) type at[length]; } opc_##name##_storage; \
    type *const name = opc_##name##_storage.at
#endif

#if SCALAR && RECORD
typedef struct { $WORD words[$WORDS] __attribute__((aligned(ALIGNMENT))); } T;
#endif

#if GPU && !RECORD
OPC_VECTOR(T, N, V);

OPC_INLINE V opc_splat_V(T x) {
    V v;
    for (int lane = 0; lane < N; lane++) v[lane] = x;
    return v;
}

/* The first `count` lanes of x, and `fill` in the others. */
OPC_INLINE V opc_fill_rest_V(V x, int count, T fill) {
    OPC_UNROLL(N)
    for (int lane = 0; lane < N; lane++) x[lane] = lane < count ? x[lane] : fill;
    return x;
}

OPC_INLINE V opc_lanes_V(void) {
    const V v = {$LANES};
    return v;
}
#endif
