/* A vector is moved at once if it is aligned, and otherwise lane by lane. Those that take `count`
 * touch only that many lanes, and load zeros into the others. */

#if HIP
/* x[i], scaled in 32 bits. The instruction then takes x from scalar registers, and adds the two. */
#define OPC_AT(x, i) (*(__typeof__(x))((const char *)(x) + (i) * (int)sizeof *(x)))
#endif

#if SCALAR
/* For strides that are known only in bytes. */
OPC_INLINE T *opc_offset_V(const T *array, i64 bytes) { return (T *)((const char *)array + bytes); }

OPC_INLINE void opc_add_atomically_V(T *to, V x) {
    if (!x) return;
#if HIP
    __atomic_fetch_add(to, x, __ATOMIC_RELAXED);
#elif BITS == 64
    atomicAdd((unsigned long long *)to, (unsigned long long)x);
#else
    atomicAdd((u32 *)to, (u32)x);
#endif
}
#endif

#if GPU
OPC_INLINE V opc_load_V(const T *from) { return *(const V *)from; }

OPC_INLINE void opc_store_V(T *to, V v) { *(V *)to = v; }

OPC_INLINE V opc_gather_V(const T *from, i64 step, int count) {
    V v = {};
    OPC_UNROLL(N)
    for (int lane = 0; lane < N; lane++) {
        if (lane < count) v$MEMBER[lane] = from[lane * step];
    }
    return v;
}

OPC_INLINE void opc_scatter_V(T *to, V v, i64 step, int count) {
    OPC_UNROLL(N)
    for (int lane = 0; lane < N; lane++) {
        if (lane < count) to[lane * step] = v$MEMBER[lane];
    }
}

OPC_INLINE V opc_gather_pitched_V(const T *from, i64 bytes, int count) {
    V v = {};
    OPC_UNROLL(N)
    for (int lane = 0; lane < N; lane++) {
        if (lane < count) v$MEMBER[lane] = *opc_offset_V1(from, lane * bytes);
    }
    return v;
}

OPC_INLINE void opc_scatter_pitched_V(T *to, V v, i64 bytes, int count) {
    OPC_UNROLL(N)
    for (int lane = 0; lane < N; lane++) {
        if (lane < count) *opc_offset_V1(to, lane * bytes) = v$MEMBER[lane];
    }
}

OPC_INLINE V opc_load_first_V(const T *from, int count) {
    return count == N ? opc_load_V(from) : opc_gather_V(from, 1, count);
}

OPC_INLINE void opc_store_first_V(T *to, V v, int count) {
    if (count == N) opc_store_V(to, v);
    else opc_scatter_V(to, v, 1, count);
}
#endif
