/* Types, and what every vector can do. `library.py` explains the templates.
 *
 * Nothing here includes a header: `immintrin.h` alone takes longer to compile than a kernel.
 * Where GCC and Clang spell a builtin differently, one line of assembly serves both. */

#define OPC_INLINE static inline __attribute__((always_inline))
#define OPC_UNUSED __attribute__((unused))
#define OPC_COLD static __attribute__((noinline, cold))
#define OPC_SLOW_PATH OPC_COLD
#define OPC_TABLE static const

typedef __INT8_TYPE__ i8;
typedef __INT16_TYPE__ i16;
typedef __INT32_TYPE__ i32;
typedef __INT64_TYPE__ i64;
typedef __UINT8_TYPE__ u8;
typedef __UINT16_TYPE__ u16;
typedef __UINT32_TYPE__ u32;
typedef __UINT64_TYPE__ u64;
typedef __UINT16_TYPE__ f16;
typedef __UINT16_TYPE__ bf16;
typedef float f32;
typedef double f64;
typedef struct { f64 real, imag; } opc_two_f64;
typedef T V __attribute__((vector_size(BYTES)));

OPC_INLINE V opc_splat_V(T x) { return x - (V){0}; }

/* 0, 1, 2, ... */
OPC_INLINE V opc_lanes_V(void) { return (V){$LANES}; }

OPC_INLINE V opc_select_V(M mask, V yes, V no) {
#if BITS == 64 && BYTES == 16 && !SSE4 && !NEON
#if defined(__SSE2__) && !defined(__clang__)
    /* GCC 12 may make a comparison of 64-bit integers from the mask, and crash for lack of one. */
    __asm__("" : "+x"(mask));
#endif
#endif
#if N == 1 && (SIGNED || UNSIGNED)
    return (V){mask[0] ? yes[0] : no[0]};
#else
    return (V)((mask & (M)yes) | (~mask & (M)no));
#endif
}

/* Each lane takes that element of `a` followed by `b` which its index names. */
OPC_INLINE V opc_shuffle_V(V a, V b, M index) {
#if defined(__clang__)
    V v;
#pragma unroll
    for (int lane = 0; lane < N; lane++) v[lane] = (index[lane] < N ? a : b)[index[lane] % N];
    return v;
#else
    return __builtin_shuffle(a, b, index);
#endif
}

#if SIGNED
/* Whether any lane of a mask is set. */
OPC_INLINE int opc_any_V(V mask) {
#if AVX512 && BYTES == 64 && BITS >= 32
    return __builtin_ia32_cvtd2mask512((i32x16)mask) != 0;
#elif AVX2 && BYTES == 32 && BITS >= 32
    return __builtin_ia32_movmskps256((f32x8)mask) != 0;
#elif SSE2 && BYTES == 16 && BITS >= 32
    return __builtin_ia32_movmskps((f32x4)mask) != 0;
#elif SSE2 && BYTES >= 16
    return opc_sign_bits_V(mask) != 0;
#elif BYTES == 16 && !GPU
    return (((u64x2)mask)[0] | ((u64x2)mask)[1]) != 0;
#else
    T any = 0;
    for (int lane = 0; lane < N; lane++) any |= mask[lane];
    return any != 0;
#endif
}

/* That of each byte. */
OPC_INLINE u64 opc_sign_bits_V(V mask) {
    typedef char bytes __attribute__((vector_size(BYTES)));
#if BYTES == 64
    return __builtin_ia32_cvtb2mask512((bytes)mask);
#elif BYTES == 32
    return (u32)__builtin_ia32_pmovmskb256((bytes)mask);
#else
    return (u32)__builtin_ia32_pmovmskb128((bytes)mask);
#endif
}

/* The first lane that is set, in a mask that has one. */
OPC_INLINE i64 opc_first_set_V(V mask) {
#if SSE2 && BYTES >= 16
    return __builtin_ctzll(opc_sign_bits_V(mask)) / sizeof(T);
#else
    i64 lane = 0;
    while (!mask[lane]) lane++;
    return lane;
#endif
}
#endif
