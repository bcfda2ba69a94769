/* Matmuls. A tile of sums stays in registers while it goes down a panel of the right
 * operand: a strip of columns, one to four vectors wide. The left operand is read an element at a
 * time, so it may have any strides. */

/* Runs of bytes that will be needed soon, and how far prefetching them has come. */
typedef struct { const char *run; i64 length, stride, at, lines, steps, credit; } opc_ahead;

/* One of the `steps` over which `lines` are spread. All at once they would stall the matmul. */
OPC_INLINE void opc_fetch_some(opc_ahead *ahead) {
    for (ahead->credit += ahead->lines; ahead->credit > 0; ahead->credit -= ahead->steps) {
        __builtin_prefetch(ahead->run + ahead->at, 0, 2);
        ahead->at += 64;
        if (ahead->at >= ahead->length) ahead->at = 0, ahead->run += ahead->stride;
    }
}

#define OPC_STRETCH 32 /* Terms between prefetches. */

/* `sums`, `left` and `right` start a tile. Their strides are in bytes. */
typedef struct { i64 sums_row, left_row, left_step, right_step, depth, adds; } opc_layout;

OPC_INLINE V opc_add_term_V(V sum, T x, V column) {
#if FLOAT && NEON && BITS == 32
    __asm__("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sum) : "w"(column), "w"(x));
    return sum;
#elif FLOAT && NEON
    __asm__("fmla %0.2d, %1.2d, %2.d[0]" : "+w"(sum) : "w"(column), "w"(x));
    return sum;
#elif FLOAT
    return opc_fma_V(opc_splat_V(x), column, sum);
#else
    return sum + opc_splat_V(x) * column;
#endif
}

/* Rows past `rows` repeat the last one, and are not stored. */
OPC_INLINE void opc_tile_V(int height, int width, char *sums, const char *left, const char *right,
                           i64 rows, const opc_layout *layout, opc_ahead *ahead) {
    const i64 left_step = layout->left_step, right_step = layout->right_step;
    const char *row[6];
    V sum[6][4];
#pragma GCC unroll 6
    for (int i = 0; i < height; i++) {
        row[i] = left + opc_min(i, rows - 1) * layout->left_row;
#pragma GCC unroll 4
        for (int j = 0; j < width; j++) {
            sum[i][j] = (V){0};
            if (j * BYTES % 64 == 0) __builtin_prefetch(sums + i * layout->sums_row + j * BYTES);
        }
    }
    for (i64 remaining = layout->depth, at = 0; remaining > 0; remaining -= OPC_STRETCH) {
        opc_fetch_some(ahead);
#if !NEON
#pragma GCC unroll 2
#endif
        for (i64 k = opc_min(remaining, OPC_STRETCH); k; k--) {
#ifdef __clang__
            __asm__("" : "+r"(at)); /* Or it runs out of registers, with an index for each row. */
#endif
            V column[4];
#pragma GCC unroll 4
            for (int j = 0; j < width; j++) column[j] = opc_load_V(right + j * BYTES);
#pragma GCC unroll 6
            for (int i = 0; i < height; i++) {
                T x;
                __builtin_memcpy(&x, row[i] + at, sizeof x);
#pragma GCC unroll 4
                for (int j = 0; j < width; j++) {
                    sum[i][j] = opc_add_term_V(sum[i][j], x, column[j]);
                }
            }
            at += left_step, right += right_step;
        }
    }
    const i64 sums_row = layout->sums_row, adds = layout->adds;
#pragma GCC unroll 6
    for (int i = 0; i < height; i++, sums += sums_row) {
        if (i == rows) break;
#pragma GCC unroll 4
        for (int j = 0; j < width; j++) {
            char *const to = sums + j * BYTES;
            opc_store_V(to, adds ? opc_load_V(to) + sum[i][j] : sum[i][j]);
        }
    }
}

/* Whole panels are read and written, so both need room for the last one to overhang. */
OPC_INLINE void opc_multiply_V(int width, char *sums, const char *left, const char *right,
                               i64 panel, i64 rows, i64 columns, const opc_layout *layout,
                               opc_ahead *ahead) {
    const i64 panels = (columns + width * N - 1) / (width * N);
    ahead->steps = (rows + 5) / 6 * panels * ((layout->depth + OPC_STRETCH - 1) / OPC_STRETCH);
    while (rows > 0) {
        /* A tile of fewer than four rows waits for its own sums, so seven or eight split evenly. */
        const i64 height = opc_min(rows == 7 || rows == 8 ? 4 : 6, rows);
        for (i64 p = 0; p < panels; p++) {
            char *const to = sums + p * width * BYTES;
            const char *const from = right + p * panel;
            if (height > 4) opc_tile_V(6, width, to, left, from, height, layout, ahead);
            else if (height > 1) opc_tile_V(4, width, to, left, from, height, layout, ahead);
            else opc_tile_V(1, width, to, left, from, height, layout, ahead);
        }
        rows -= height, left += height * layout->left_row, sums += height * layout->sums_row;
    }
}

static __attribute__((noinline)) void opc_multiply_by_1_V(
    char *sums, const char *left, const char *right, i64 panel, i64 rows, i64 columns,
    const opc_layout *layout, opc_ahead *ahead) {
    opc_multiply_V(1, sums, left, right, panel, rows, columns, layout, ahead);
}

static __attribute__((noinline)) void opc_multiply_by_2_V(
    char *sums, const char *left, const char *right, i64 panel, i64 rows, i64 columns,
    const opc_layout *layout, opc_ahead *ahead) {
    opc_multiply_V(2, sums, left, right, panel, rows, columns, layout, ahead);
}

static __attribute__((noinline)) void opc_multiply_by_4_V(
    char *sums, const char *left, const char *right, i64 panel, i64 rows, i64 columns,
    const opc_layout *layout, opc_ahead *ahead) {
    opc_multiply_V(4, sums, left, right, panel, rows, columns, layout, ahead);
}
