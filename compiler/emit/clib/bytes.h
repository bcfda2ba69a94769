/* Elements of a custom dtype that are no integer's size, such as `bytes12`. They are only moved. */

#if RECORD
typedef struct { $WORD words[$WORDS]; } T;
typedef struct { T lanes[N]; } V;

OPC_INLINE V opc_splat_V(T x) {
    V v;
#pragma GCC unroll 16
    for (int lane = 0; lane < N; lane++) v.lanes[lane] = x;
    return v;
}

OPC_INLINE V opc_select_V(M mask, V yes, V no) {
#pragma GCC unroll 16
    for (int lane = 0; lane < N; lane++) {
        if (mask[lane]) no.lanes[lane] = yes.lanes[lane];
    }
    return no;
}

OPC_INLINE V opc_shuffle_V(V a, V b, M index) {
    V v;
    for (int lane = 0; lane < N; lane++) {
        v.lanes[lane] = index[lane] < N ? a.lanes[index[lane]] : b.lanes[index[lane] - N];
    }
    return v;
}

OPC_INLINE V opc_load_V(const char *from) {
    V v;
    __builtin_memcpy(&v, from, sizeof v);
    return v;
}

OPC_INLINE void opc_store_V(char *to, V v) {
    __builtin_memcpy(to, &v, sizeof v);
}

OPC_INLINE V opc_gather_V(const char *from, i64 stride, i64 count) {
    V v = {};
#pragma GCC unroll 16
    for (int lane = 0; lane < N; lane++) {
        if (lane < count) v.lanes[lane] = opc_load_V1(from + lane * stride).lanes[0];
    }
    return v;
}

OPC_INLINE void opc_scatter_V(char *to, V v, i64 stride, i64 count) {
#pragma GCC unroll 16
    for (int lane = 0; lane < N; lane++) {
        if (lane < count) opc_store_V1(to + lane * stride, opc_splat_V1(v.lanes[lane]));
    }
}

OPC_INLINE V opc_load_first_V(const char *from, i64 count) {
    return count == N ? opc_load_V(from) : opc_gather_V(from, sizeof(T), count);
}

OPC_INLINE void opc_store_first_V(char *to, V v, i64 count) {
    if (count == N) opc_store_V(to, v);
    else opc_scatter_V(to, v, sizeof(T), count);
}

static void opc_transpose_V(char *to, i64 pitch, const char *from, i64 stride, i64 rows,
                            i64 columns) {
    for (i64 column = 0; column < columns; column++) {
        for (i64 row = 0; row < rows; row++) {
            opc_store_V1(to + row * pitch + column * sizeof(T),
                         opc_load_V1(from + column * stride + row * sizeof(T)));
        }
    }
}
#endif
