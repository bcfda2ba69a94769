/* Copies between an array and a tile of scratch. The array has `columns` runs of `rows` elements,
 * and each is a column of the tile, whose rows are `pitch` bytes apart and hold whole vectors. */

#if AVX2 && BYTES == 32 && BITS == 32
/* Loading the halves of a vector from two runs leaves no shuffle that crosses between them. */
OPC_INLINE void opc_transpose_square_V(char *to, i64 pitch, const char *from, i64 stride,
                                       int count) {
#pragma GCC unroll 2
    for (int half = 0; half < 2; half++, from += 16) {
        V v[4], pairs[4];
#pragma GCC unroll 4
        for (int k = 0; k < 4; k++) {
            __asm__("vmovups %1, %x0\n\tvinsertf128 $1, %2, %0, %0"
                    : "=&x"(v[k])
                    : "m"(*(const char (*)[16])(from + (k < count ? k : 0) * stride)),
                      "m"(*(const char (*)[16])(from + (k + 4 < count ? k + 4 : 0) * stride)));
        }
        const M low = {0, 8, 1, 9, 4, 12, 5, 13}, first = {0, 1, 8, 9, 4, 5, 12, 13};
#pragma GCC unroll 4
        for (int k = 0; k < 4; k++) pairs[k] = opc_shuffle_V(v[k & 2], v[k | 1], low + k % 2 * 2);
#pragma GCC unroll 4
        for (int k = 0; k < 4; k++, to += pitch) {
            opc_store_V(to, opc_shuffle_V(pairs[k / 2], pairs[k / 2 + 2], first + k % 2 * 2));
        }
    }
}
#endif

/* Transposes a square block in registers, by interleaving the halves of N vectors log2(N) times.
 * Only `count` vectors are read, and the first is repeated for the rest. */
OPC_INLINE void opc_transpose_square_V(char *to, i64 pitch, const char *from, i64 stride,
                                       int count) {
    const M low = opc_lanes_M() / 2 + opc_lanes_M() % 2 * N;
    V v[N], next[N];
#pragma GCC unroll 16
    for (int k = 0; k < N; k++) v[k] = opc_load_V(from + (k < count ? k : 0) * stride);
#pragma GCC unroll 4
    for (int round = 1; round < N; round *= 2) {
#pragma GCC unroll 8
        for (int k = 0; k < N / 2; k++) {
            next[2 * k] = opc_shuffle_V(v[k], v[k + N / 2], low);
            next[2 * k + 1] = opc_shuffle_V(v[k], v[k + N / 2], low + N / 2);
        }
#pragma GCC unroll 16
        for (int k = 0; k < N; k++) v[k] = next[k];
    }
#pragma GCC unroll 16
    for (int k = 0; k < N; k++) opc_store_V(to + k * pitch, v[k]);
}

/* Runs that are `stride` bytes apart. The last square overlaps the one before it, if any. */
static void opc_transpose_V(char *tile, i64 pitch, const char *runs, i64 stride, i64 rows,
                            i64 columns) {
    for (i64 column = 0; column < columns; column += N) {
        for (i64 next = 0; next < rows; next += N) {
            const i64 row = next && next + N > rows ? rows - N : next;
            const char *square = runs + column * stride + row * sizeof(T);
            i64 step = stride;
            V edge[N];
            if (__builtin_expect(column + N > columns || N > rows, 0)) {
                for (int k = 0; k < N; k++) {
                    const char *run = column + k < columns ? square + k * stride : square;
                    edge[k] = opc_load_first_V(run, rows < N ? rows : N);
                }
                square = (const char *)edge, step = BYTES;
            }
            opc_transpose_square_V(tile + row * pitch + column * sizeof(T), pitch, square, step, N);
        }
    }
}

/* The processor's own prefetcher follows no runs as short and as many as these. They are fetched as
 * far as L2, since in L1 those that are a power of two apart would evict each other. */
static void opc_transpose_ahead_V(char *tile, i64 pitch, const char *runs, i64 stride, i64 rows,
                                  i64 columns) {
    for (; columns > 0; columns -= N, tile += N * sizeof(T), runs += N * stride) {
        for (i64 next = N; next < 2 * N; next++) {
            for (i64 at = 0; at <= rows * (i64)sizeof(T); at += 64) {
                __builtin_prefetch(runs + next * stride + at, 0, 2);
            }
        }
        opc_transpose_V(tile, pitch, runs, stride, rows, columns < N ? columns : N);
    }
}

static void opc_transpose_back_V(const char *tile, i64 pitch, char *runs, i64 stride, i64 rows,
                                 i64 columns) {
    for (i64 column = 0; column < columns; column += N) {
        for (i64 next = 0; next < rows; next += N) {
            const i64 row = next && next + N > rows ? rows - N : next;
            char *square = runs + column * stride + row * sizeof(T);
            const int is_edge = column + N > columns || N > rows;
            V edge[N];
            opc_transpose_square_V(is_edge ? (char *)edge : square, is_edge ? BYTES : stride,
                                   tile + row * pitch + column * sizeof(T), pitch,
                                   rows < N ? rows : N);
            for (int k = 0; is_edge && k < N && column + k < columns; k++) {
                opc_store_first_V(square + k * stride, edge[k], rows < N ? rows : N);
            }
        }
    }
}

/* The lanes of `b` where `which` is set, and of `a` elsewhere. A constant makes it one blend. */
OPC_INLINE V opc_blend_V(V a, V b, M which) {
    return opc_shuffle_V(a, b, opc_lanes_M() + (which & N));
}

/* Parts the elements of `rows` vectors by their index modulo `rows`, or puts them back.
 * For a power of two, each round parts the odd ones from the even. */
OPC_INLINE void opc_zip_even_V(V *v, int rows, int back) {
    const M even = opc_lanes_M() * 2, low = opc_lanes_M() / 2 + opc_lanes_M() % 2 * N;
#pragma GCC unroll 3
    for (int round = 1; round < rows; round *= 2) {
        V next[8];
#pragma GCC unroll 4
        for (int k = 0; k < rows / 2; k++) {
            if (back) {
                next[2 * k] = opc_shuffle_V(v[k], v[k + rows / 2], low);
                next[2 * k + 1] = opc_shuffle_V(v[k], v[k + rows / 2], low + N / 2);
            } else {
                next[k] = opc_shuffle_V(v[2 * k], v[2 * k + 1], even);
                next[k + rows / 2] = opc_shuffle_V(v[2 * k], v[2 * k + 1], even + 1);
            }
        }
#pragma GCC unroll 8
        for (int k = 0; k < rows; k++) v[k] = next[k];
    }
}

/* The same for an odd number. No two elements of a part share a lane, so blends collect them, and
 * one shuffle puts them in order. Modulo 16, the inverse of an odd number is its cube. */
OPC_INLINE void opc_zip_odd_V(V *v, int rows, int back) {
    const M lanes = opc_lanes_M(), count = opc_splat_M(rows);
    V next[8];
#pragma GCC unroll 7
    for (int k = 0; k < rows * back; k++) {
        const M order = (lanes - opc_splat_M(k)) * opc_splat_M(rows * rows * rows % N);
        v[k] = opc_shuffle_V(v[k], v[k], order & (N - 1));
    }
#pragma GCC unroll 7
    for (int to = 0; to < rows; to++) {
        next[to] = v[0];
#pragma GCC unroll 6
        for (int from = 1; from < rows; from++) {
            const M part = (lanes + opc_splat_M((back ? to : from) * N)) % count;
            next[to] = opc_blend_V(next[to], v[from], (M)(part == opc_splat_M(back ? from : to)));
        }
    }
#pragma GCC unroll 7
    for (int k = 0; k < rows; k++) {
        const M order = (lanes * count + opc_splat_M(k)) & (N - 1);
        v[k] = back ? next[k] : opc_shuffle_V(next[k], next[k], order);
    }
}

/* Runs that lie end to end. `rows` is a constant, at most 8, and is odd or a power of two. */
OPC_INLINE void opc_transpose_packed_V(char *tile, i64 pitch, const char *runs, int rows,
                                       i64 columns) {
    for (; columns > 0; columns -= N, tile += BYTES, runs += rows * BYTES) {
        V v[8], edge[8];
        const char *from = runs;
        if (__builtin_expect(columns < N, 0)) {
            for (i64 k = 0, left = columns * rows; k < rows; k++, left -= N) {
                edge[k] = left > 0 ? opc_load_first_V(runs + k * BYTES, left < N ? left : N)
                                   : (V){0};
            }
            from = (const char *)edge;
        }
#pragma GCC unroll 8
        for (int k = 0; k < rows; k++) v[k] = opc_load_V(from + k * BYTES);
        if (rows % 2) opc_zip_odd_V(v, rows, 0);
        else opc_zip_even_V(v, rows, 0);
#pragma GCC unroll 8
        for (int k = 0; k < rows; k++) opc_store_V(tile + k * pitch, v[k]);
    }
}

OPC_INLINE void opc_transpose_packed_back_V(const char *tile, i64 pitch, char *runs, int rows,
                                            i64 columns) {
    for (; columns > 0; columns -= N, tile += BYTES, runs += rows * BYTES) {
        V v[8], edge[8];
#pragma GCC unroll 8
        for (int k = 0; k < rows; k++) v[k] = opc_load_V(tile + k * pitch);
        if (rows % 2) opc_zip_odd_V(v, rows, 1);
        else opc_zip_even_V(v, rows, 1);
        char *to = __builtin_expect(columns < N, 0) ? (char *)edge : runs;
#pragma GCC unroll 8
        for (int k = 0; k < rows; k++) opc_store_V(to + k * BYTES, v[k]);
        for (i64 k = 0, left = columns * rows; columns < N && left > 0; k++, left -= N) {
            opc_store_first_V(runs + k * BYTES, edge[k], left < N ? left : N);
        }
    }
}
