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

/* `sums`, `left` and `right` start a tile. Their strides are in bytes. A row's terms are `runs` of
 * `depth` each. If it `is_indirect`, `left` holds the address of each run. */
typedef struct {
    i64 sums_row, left_row, left_step, right_step, runs, depth, is_indirect, adds;
} opc_layout;

OPC_INLINE const char *opc_start_of_run(const char *left, i64 row, i64 run,
                                        const opc_layout *layout) {
    left += row * layout->left_row;
    return layout->is_indirect ? ((const char *const *)left)[run] : left;
}

/* Each function below takes `how`: 0, or those of these that hold where a lane is four bytes. */
#define OPC_BYTES 1
#define OPC_SIGNED_LEFT 2
#define OPC_SIGNED_RIGHT 4
#define OPC_DOT 8

#if !I32
OPC_INLINE int opc_parts_V(OPC_UNUSED int how) { return 1; }

OPC_INLINE V opc_column_V(OPC_UNUSED int how, OPC_UNUSED int part, V column) { return column; }

OPC_INLINE V opc_add_term_V(OPC_UNUSED int how, OPC_UNUSED int part, V sum, T x, V column) {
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

OPC_INLINE void opc_correct_V(int how, char *sums, const char *left, i64 rows, i64 columns,
                              const opc_layout *layout) {
    (void)how, (void)sums, (void)left, (void)rows, (void)columns, (void)layout;
}
#endif

/* Rows past `rows` repeat the last one, and are not stored. */
OPC_INLINE void opc_tile_V(int how, int height, int width, char *sums, const char *left,
                           const char *right, i64 rows, const opc_layout *layout,
                           opc_ahead *ahead) {
    const i64 left_step = layout->left_step, right_step = layout->right_step;
    V sum[8][4];
#pragma GCC unroll 8
    for (int i = 0; i < height; i++) {
#pragma GCC unroll 4
        for (int j = 0; j < width; j++) {
            sum[i][j] = (V){0};
            if (layout->adds && j * BYTES % 64 == 0) {
                __builtin_prefetch(sums + i * layout->sums_row + j * BYTES);
            }
        }
    }
    for (i64 run = 0; run < layout->runs; run++) {
        const char *row[8];
#pragma GCC unroll 8
        for (int i = 0; i < height; i++) {
            row[i] = opc_start_of_run(left, opc_min(i, rows - 1), run, layout);
        }
        for (i64 remaining = layout->depth, at = 0; remaining > 0; remaining -= OPC_STRETCH) {
            opc_fetch_some(ahead);
#if !NEON
#pragma GCC unroll 2
#endif
            for (i64 k = opc_min(remaining, OPC_STRETCH); k; k--) {
#ifdef __clang__
                __asm__("" : "+r"(at)); /* Or it has an index for each row, and spills. */
#endif
#pragma GCC unroll 4
                for (int part = 0; part < opc_parts_V(how); part++) {
                    V column[4];
#pragma GCC unroll 4
                    for (int j = 0; j < width; j++) {
                        column[j] = opc_column_V(how, part, opc_load_V(right + j * BYTES));
                    }
#pragma GCC unroll 8
                    for (int i = 0; i < height; i++) {
                        T x;
                        __builtin_memcpy(&x, row[i] + at, sizeof x);
#pragma GCC unroll 4
                        for (int j = 0; j < width; j++) {
                            sum[i][j] = opc_add_term_V(how, part, sum[i][j], x, column[j]);
                        }
                    }
                }
                at += left_step, right += right_step;
            }
        }
    }
    const i64 sums_row = layout->sums_row, adds = layout->adds;
#pragma GCC unroll 8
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
OPC_INLINE void opc_multiply_V(int how, int width, char *sums, const char *left, const char *right,
                               i64 panel, i64 rows, i64 columns, const opc_layout *layout,
                               opc_ahead *ahead) {
    /* With fewer than eight sums, each would wait for its own last step. */
    const int most = width == 1 ? 8 : 6;
    const i64 panels = (columns + width * N - 1) / (width * N);
    const i64 stretches = layout->runs * ((layout->depth + OPC_STRETCH - 1) / OPC_STRETCH);
    ahead->steps = (rows + most - 1) / most * panels * stretches;
    while (rows > 0) {
        const i64 height = opc_min(rows > most && rows <= 8 ? 4 : most, rows);
        for (i64 p = 0; p < panels; p++) {
            char *const to = sums + p * width * BYTES;
            const char *const from = right + p * panel;
            if (height > 4) opc_tile_V(how, most, width, to, left, from, height, layout, ahead);
            else if (height > 1) opc_tile_V(how, 4, width, to, left, from, height, layout, ahead);
            else opc_tile_V(how, 1, width, to, left, from, height, layout, ahead);
        }
        opc_correct_V(how, sums, left, height, panels * width * N, layout);
        rows -= height, left += height * layout->left_row, sums += height * layout->sums_row;
    }
}

static __attribute__((noinline)) void opc_multiply_by_WIDTH_V(
    char *sums, const char *left, const char *right, i64 panel, i64 rows, i64 columns,
    const opc_layout *layout, opc_ahead *ahead) {
    opc_multiply_V(0, WIDTH, sums, left, right, panel, rows, columns, layout, ahead);
}
