/* Fourier transforms of an array's rows, of any length.
 *
 * Short rows take a lane each. A long one is seen as a matrix, whose columns and then rows are
 * short (the four-step algorithm). One with a large prime factor becomes a convolution of a longer
 * length that has none (Bluestein's). `passes/cpu/fourier.py` bounds the memory that these need.
 *
 * A sign is 1, or -1 for the inverse. */

/* Rows of numbers: the bytes from one element to the next, and from one row to the next. Only those
 * that are read may be real. */
typedef struct { char *start; i64 step, apart, is_real; } opc_fft_rows;

/* Its tables are that many bytes after it. A row of `n` is a matrix of `down` by `along`. */
typedef struct { opc_fft_stages down, along; i64 n, fine, coarse, chirp, filter; } opc_fft_plan;

/* How many vectors of rows are taken at once, where rows lie side by side and elements far apart.
 * Each element is then a run of several cache lines. */
#define OPC_FFT_GROUP 4

OPC_INLINE i64 opc_fft_group_V(opc_fft_rows rows, i64 n) {
    const i64 size = (2 - rows.is_real) * sizeof(T);
    const int is_wide = rows.apart == size && n * rows.step > 1 << 18;
    return is_wide ? OPC_FFT_GROUP * N : N;
}

/* Pairs between one block of N rows and the next: whole squares, and one to stagger them. */
OPC_INLINE i64 opc_fft_pitch_V(i64 n) { return (n + N - 1) / N * N + 1; }

static __attribute__((noinline)) V opc_fft_gather_V(const char *from, i64 stride, i64 count) {
    return opc_load_each_V(from, stride, opc_min(count, N));
}

static __attribute__((noinline)) void opc_pair_scatter_V(char *to, opc_pair_V x, i64 stride,
                                                         i64 count) {
    for (i64 lane = 0; lane < count && lane < N; lane++) {
        const T parts[] = {x.real[lane], x.imag[lane]};
        __builtin_memcpy(to + lane * stride, parts, sizeof parts);
    }
}

/* Up to N numbers, `stride` bytes apart. */
OPC_INLINE opc_pair_V opc_pair_read_V(const char *from, i64 stride, i64 count, i64 is_real) {
    if (is_real) {
        const int is_whole = stride == sizeof(T) && count >= N;
        const V real = is_whole ? opc_load_V(from) : opc_fft_gather_V(from, stride, count);
        return (opc_pair_V){real, {0}};
    }
    if (__builtin_expect(stride == 2 * sizeof(T), 1)) return opc_pair_load_V(from, count);
    return (opc_pair_V){opc_fft_gather_V(from, stride, count),
                        opc_fft_gather_V(from + sizeof(T), stride, count)};
}

OPC_INLINE void opc_pair_write_V(char *to, opc_pair_V x, i64 stride, i64 count) {
    if (__builtin_expect(stride == 2 * sizeof(T), 1)) opc_pair_store_V(to, x, count);
    else opc_pair_scatter_V(to, x, stride, count);
}

/* Gives each of `count` rows a lane in a block. The other lanes hold harmless numbers. */
static __attribute__((noinline)) void opc_fft_read_V(opc_pair_V *blocks, opc_fft_rows from, i64 n,
                                                     i64 count) {
    const i64 pitch = opc_fft_pitch_V(n), parts = 2 - from.is_real;
    if (from.step == parts * (i64)sizeof(T) && from.apart != from.step && count <= N) {
        opc_transpose_V((char *)blocks, BYTES << from.is_real, from.start, from.apart, parts * n,
                        count);
        for (i64 j = 0; from.is_real && j < n; j++) blocks[j].imag = (V){0};
        return;
    }
    for (i64 j = 0; j < n; j++, from.start += from.step) {
        opc_pair_V *to = blocks + j;
        for (i64 row = 0; row < count; row += N, to += pitch) {
            const char *at = from.start + row * from.apart;
            if (count > N) {
                __builtin_prefetch(at + 8 * from.step);
                __builtin_prefetch(at + 8 * from.step + BYTES);
            }
            *to = opc_pair_read_V(at, from.apart, count - row, from.is_real);
        }
    }
}

/* The way back, for blocks that have been transformed. */
static __attribute__((noinline)) void opc_fft_write_V(opc_fft_rows to, const opc_pair_V *blocks,
                                                      const opc_fft_stages *stages, i64 count,
                                                      i64 sign, T scale) {
    const i64 n = stages->n, pitch = opc_fft_pitch_V(n), *place = opc_fft_places(stages, sign);
    if (to.step == 2 * sizeof(T) && to.apart != to.step && count <= N) {
        opc_pair_V tile[32];
        for (i64 first = 0; first < n; first += 32, to.start += 32 * to.step) {
            const i64 length = opc_min(n - first, 32);
            for (i64 k = 0; k < length; k++, place += sign) {
                tile[k] = opc_pair_scale_V(blocks[*place], scale, scale);
            }
            opc_transpose_back_V((char *)tile, BYTES, to.start, to.apart, 2 * length, count);
        }
        return;
    }
    for (i64 k = 0; k < n; k++, place += sign, to.start += to.step) {
        const opc_pair_V *from = blocks + *place;
        for (i64 row = 0; row < count; row += N, from += pitch) {
            char *at = to.start + row * to.apart;
            if (count > N) {
                __builtin_prefetch(at + 8 * to.step, 1);
                __builtin_prefetch(at + 8 * to.step + BYTES, 1);
            }
            opc_pair_write_V(at, opc_pair_scale_V(*from, scale, scale), to.apart, count - row);
        }
    }
}

/* Takes the transforms of the `block`th N columns, with their twiddle factors, into blocks of rows.
 * That of element k in column block * N + lane is the product of one from each of two tables. */
OPC_INLINE void opc_fft_twiddle_V(opc_pair_V *rows, const opc_pair_V *columns, i64 block,
                                  const opc_fft_plan *plan, i64 sign) {
    const i64 n = plan->down.n, pitch = opc_fft_pitch_V(plan->along.n);
    const i64 *place = opc_fft_places(&plan->down, sign);
    const opc_pair_V *fine = (const opc_pair_V *)((const char *)plan + plan->fine);
    const T *coarse = (const T *)((const char *)plan + plan->coarse);
    rows += block * N;
    for (i64 first = 0; first < n; first += N, rows += pitch) {
        opc_pair_V square[N];
        for (i64 k = first; k < first + N; k++) {
            const i64 at = opc_min(k, n - 1);
            opc_pair_V root = opc_pair_splat_V(coarse + 2 * at * block);
            root = opc_pair_scale_V(opc_pair_multiply_V(root, fine[at]), 1, sign);
            square[k - first] = opc_pair_multiply_V(columns[place[at * sign]], root);
        }
        for (int part = 0; part < 2 * BYTES; part += BYTES) {
            opc_transpose_square_V((char *)rows + part, 2 * BYTES, (char *)square + part, 2 * BYTES,
                                   N);
        }
    }
}

/* Where a share of `n` rows starts. Each has whole groups. */
OPC_INLINE i64 opc_fft_share(i64 n, i64 group, i64 share, i64 shares) {
    return opc_min((n + group - 1) / group * share / shares * group, n);
}

/* The first half of a long row's transform, into a matrix at `work`. After that comes room for each
 * share's columns. */
static __attribute__((noinline)) void opc_fft_columns_V(opc_fft_rows from, const opc_fft_plan *plan,
                                                        i64 sign, char *work, i64 share,
                                                        i64 shares) {
    const i64 down = plan->down.n, along = plan->along.n, height = opc_fft_pitch_V(down);
    opc_pair_V *rows = (opc_pair_V *)work, *columns = rows + height / N * opc_fft_pitch_V(along);
    columns += share * OPC_FFT_GROUP * height;
    opc_fft_rows taken = {from.start, along * from.step, from.step, from.is_real};
    const i64 group = opc_fft_group_V(taken, down);
    const i64 end = opc_fft_share(along, group, share + 1, shares);
    for (i64 first = opc_fft_share(along, group, share, shares); first < end; first += group) {
        const i64 count = opc_min(end - first, group);
        taken.start = from.start + first * from.step;
        opc_fft_read_V(columns, taken, down, count);
        for (i64 k = 0; k * N < count; k++) {
            opc_fft_lanes_V(columns + k * height, &plan->down);
            opc_fft_twiddle_V(rows, columns + k * height, first / N + k, plan, sign);
        }
    }
}

/* The second half, out of that matrix. */
static __attribute__((noinline)) void opc_fft_finish_V(opc_fft_rows to, const opc_fft_plan *plan,
                                                       i64 sign, T scale, char *work, i64 share,
                                                       i64 shares) {
    const i64 down = plan->down.n, along = plan->along.n, width = opc_fft_pitch_V(along);
    opc_fft_rows taken = {to.start, down * to.step, to.step, 0};
    const i64 group = opc_fft_group_V(taken, along);
    const i64 end = opc_fft_share(down, group, share + 1, shares);
    for (i64 first = opc_fft_share(down, group, share, shares); first < end; first += group) {
        const i64 count = opc_min(end - first, group);
        opc_pair_V *blocks = (opc_pair_V *)work + first / N * width;
        for (i64 k = 0; k * N < count; k++) opc_fft_lanes_V(blocks + k * width, &plan->along);
        taken.start = to.start + first * to.step;
        opc_fft_write_V(taken, blocks, &plan->along, count, sign, scale);
    }
}

/* One long row. It reads all of `from` before it writes, so the two may be the same. */
OPC_INLINE void opc_fft_long_V(opc_fft_rows to, opc_fft_rows from, const opc_fft_plan *plan,
                               i64 sign, T scale, char *work) {
    opc_fft_columns_V(from, plan, sign, work, 0, 1);
    opc_fft_finish_V(to, plan, sign, scale, work, 0, 1);
}

/* A share of either half, for a row that threads divide among them. */
OPC_INLINE void opc_fft_half_V(opc_fft_rows to, opc_fft_rows from, const char *tables, i64 sign,
                               T scale, char *work, int half, i64 share, i64 shares) {
    const opc_fft_plan *plan = (const opc_fft_plan *)tables;
    if (half) opc_fft_finish_V(to, plan, sign, scale, work, share, shares);
    else opc_fft_columns_V(from, plan, sign, work, share, shares);
}

OPC_INLINE f64 opc_fft_root(i64 n) { return opc_sqrt_f64x2(opc_splat_f64x2(n))[0]; }

/* Of `count` rows, whose length has no large prime factor. */
static __attribute__((noinline)) void opc_fft_V(opc_fft_rows to, opc_fft_rows from, i64 count,
                                                const char *tables, i64 sign, T scale, char *work) {
    const opc_fft_plan *plan = (const opc_fft_plan *)tables;
    const i64 n = plan->n, is_long = plan->along.n > 1;
    const i64 group = is_long ? 1 : opc_max(opc_fft_group_V(from, n), opc_fft_group_V(to, n));
    for (; count > 0; count -= group) {
        const i64 taken = opc_min(count, group);
        if (is_long) {
            opc_fft_long_V(to, from, plan, sign, scale, work);
        } else {
            opc_pair_V *blocks = (opc_pair_V *)work;
            opc_fft_read_V(blocks, from, n, taken);
            for (i64 k = 0; k * N < taken; k++) {
                opc_fft_lanes_V(blocks + k * opc_fft_pitch_V(n), &plan->down);
            }
            opc_fft_write_V(to, blocks, &plan->down, taken, sign, scale);
        }
        from.start += group * from.apart, to.start += group * to.apart;
    }
}

/* Roughly, what it takes to transform `count` rows. */
static __attribute__((noinline)) i64 opc_fft_cost_V(i64 n, i64 count) {
    opc_fft_stages stages;
    i64 passes = 3;
    opc_fft_factor(stages.radices, n);
    for (const u8 *radix = stages.radices; *radix; radix++) passes++;
    return passes * n * ((count + N - 1) / N);
}

/* A row of at most `short_enough` elements takes a lane. Gives the end of the tables. */
static __attribute__((noinline)) char *opc_fft_plan_V(char *tables, i64 n, i64 short_enough) {
    opc_fft_plan *plan = (opc_fft_plan *)tables;
    i64 down = n, least = __INT64_MAX__;
    /* Neither side is above 8 sqrt(n). Some divisor is that close, since no prime is above 64. */
    for (i64 side = 1; n > short_enough && side * side <= n; side++) {
        if (64 * side * side < n || n % side) continue;
        const i64 cost = opc_fft_cost_V(side, n / side) + opc_fft_cost_V(n / side, side);
        if (cost - cost / 16 <= least) down = side, least = opc_min(cost, least);
    }
    plan->n = n;
    char *room = opc_fft_plan_stages_V(&plan->down, down, tables + (sizeof *plan + 63) / 64 * 64);
    if ((plan->along.n = n / down) == 1) return room;
    room = opc_fft_plan_stages_V(&plan->along, n / down, room);
    plan->fine = room - tables;
    for (i64 k = 0; k < down; k++, room += 2 * BYTES) {
        opc_fft_roots_V(room, 0, k, 0, n);
        *(opc_pair_V *)room = opc_pair_load_V(room, N);
    }
    plan->coarse = room - tables;
    opc_fft_powers_V(room, n / N + 1, N, n);
    return room + (n / N / N + 1) * 2 * BYTES;
}

/* Multiplies a row by a table, or for the inverse by its conjugate. */
static __attribute__((noinline)) void opc_fft_weigh_V(opc_fft_rows to, opc_fft_rows from,
                                                      const char *table, i64 n, i64 sign, T scale) {
    for (i64 j = 0; j < n; j += N, table += 2 * BYTES) {
        const opc_pair_V weight = opc_pair_scale_V(opc_pair_load_V(table, N), scale, sign * scale);
        const opc_pair_V x =
            opc_pair_read_V(from.start + j * from.step, from.step, n - j, from.is_real);
        opc_pair_write_V(to.start + j * to.step, opc_pair_multiply_V(x, weight), to.step, n - j);
    }
}

OPC_INLINE void opc_fft_clear_V(char *row, i64 first, i64 n) {
    for (i64 j = first; j < n; j += N) {
        opc_pair_store_V(row + j * 2 * sizeof(T), (opc_pair_V){{0}, {0}}, n - j);
    }
}

/* For any length. The chirp is exp(-pi i j^2 / n), and the filter is its transform. */
OPC_INLINE void opc_fft_plan_any_V(char *tables, i64 n, i64 short_enough, char *work) {
    opc_fft_plan *plan = (opc_fft_plan *)tables;
    if (opc_fft_factor(plan->down.radices, n) == 1) {
        opc_fft_plan_V(tables, n, short_enough);
        plan->chirp = 0;
        return;
    }
    i64 unit = 16;
    while (16 * unit < 2 * n) unit *= 2;
    const i64 least = (2 * n - 2) / unit + 1, size = 2 * sizeof(T);
    const i64 padded = unit * (least <= 10 ? least : least <= 12 ? 12 : 16);
    char *filter = opc_fft_plan_V(tables, padded, 0), *chirp = filter + padded * size;
    plan->n = n, plan->filter = filter - tables, plan->chirp = chirp - tables;
    for (i64 j = 0, square = 0; j < n; square = (square + N * (2 * j + N)) % (2 * n), j += N) {
        opc_fft_roots_V(chirp + j * size, square, 2 * j, 1, 2 * n);
    }
    opc_fft_clear_V(filter, n, padded);
    for (i64 j = 0; j < n; j++) {
        __builtin_memcpy(filter + j * size, chirp + j * size, size);
        __builtin_memcpy(filter + (j ? padded - j : 0) * size, chirp + j * size, size);
    }
    const opc_fft_rows row = {filter, size, 0, 0};
    opc_fft_long_V(row, row, plan, 1, 1.0 / padded, work);
}

static __attribute__((noinline)) void opc_fft_any_V(opc_fft_rows to, opc_fft_rows from, i64 count,
                                                    const char *tables, i64 sign, T scale,
                                                    char *work) {
    const opc_fft_plan *plan = (const opc_fft_plan *)tables;
    if (!plan->chirp) {
        opc_fft_V(to, from, count, tables, sign, scale, work);
        return;
    }
    const i64 n = plan->n, padded = plan->down.n * plan->along.n;
    const opc_fft_rows row = {work, 2 * sizeof(T), 0, 0};
    work += padded * row.step;
    for (; count > 0; count--, from.start += from.apart, to.start += to.apart) {
        opc_fft_weigh_V(row, from, tables + plan->chirp, n, sign, 1);
        opc_fft_clear_V(row.start, n, padded);
        opc_fft_long_V(row, row, plan, 1, 1, work);
        opc_fft_weigh_V(row, row, tables + plan->filter, padded, -sign, 1);
        opc_fft_long_V(row, row, plan, -1, 1, work);
        opc_fft_weigh_V(to, row, tables + plan->chirp, n, sign, scale);
    }
}

/* A row that turns out to be short, or to need a convolution, is left to one thread. */
OPC_INLINE void opc_fft_half_any_V(opc_fft_rows to, opc_fft_rows from, const char *tables, i64 sign,
                                   T scale, char *work, int half, i64 share, i64 shares) {
    const opc_fft_plan *plan = (const opc_fft_plan *)tables;
    if (!plan->chirp && plan->along.n > 1) {
        opc_fft_half_V(to, from, tables, sign, scale, work, half, share, shares);
    } else if (half && !share) {
        opc_fft_any_V(to, from, 1, tables, sign, scale, work);
    }
}
