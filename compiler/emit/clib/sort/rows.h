/* `kernel.sort`. A row's elements become signed keys, which are sorted in scratch and turned back.
 *
 * A sample of the keys brackets the ranks that are wanted, and one pass keeps only the keys within.
 * That is how a top-k or a median is selected, and how threads each take a part of a long row. */

typedef struct {
    const char *from;
    i64 stride, length;
    char *to; /* It gets the `ranks`, `step` bytes apart. */
    i64 step;
    opc_ranks ranks;
    i64 part, parts;
    u64 least; /* An argsort subtracts this, drops `shift` bits, and appends an index of `bits`. */
    int shift, bits;
} opc_row;

/* The keys of these ranks, of which the wanted ones are in place. */
typedef struct { char *keys; i64 first, count; } opc_keys;

/* Each reader stores whole vectors of the keys of `count` elements, from the one at `start`. */
typedef struct { void (*read)(const opc_row *, i64 start, i64 count, char *keys); } opc_reader;

#define OPC_SAMPLE 1024

OPC_INLINE V opc_row_elements_V(const char *from, i64 stride, i64 count) {
    if (count >= N && stride == sizeof(T)) return opc_load_V(from);
    if (count >= N && stride == -(i64)sizeof(T)) return opc_load_reversed_V(from, N);
    if (stride == sizeof(T)) return opc_load_first_V(from, count);
    return opc_load_each_V(from, stride, opc_min(count, N));
}

/* Counts the keys below `least`, and unless `kept` is null, stores those from there to `most`. */
static opc_keys opc_sift_V(const opc_row *row, opc_reader reader, T least, T most, T *kept) {
    _Alignas(64) T block[OPC_SAMPLE];
    const V low = opc_splat_V(least), high = opc_splat_V(most);
    i64 below = 0, count = 0;
    for (i64 start = 0; start < row->length; start += OPC_SAMPLE) {
        const i64 length = opc_min(row->length - start, OPC_SAMPLE);
        reader.read(row, start, length, (char *)block);
        const T *key = block;
        for (; key + N <= block + length; key += N) {
            const V v = opc_load_V((const char *)key);
            const u32 less = opc_less_bits_V(v, low);
            below += opc_count_bits_V(less);
            if (!kept) continue;
            const u32 outside = less | opc_less_bits_V(high, v);
            opc_store_V((char *)(kept + count), opc_split_V(v, ~outside, 0));
            count += N - opc_count_bits_V(outside);
        }
        for (; key < block + length; key++) {
            below += *key < least;
            if (kept && least <= *key && *key <= most) kept[count++] = *key;
        }
    }
    return (opc_keys){(char *)kept, below, count};
}

/* Three standard deviations of the place in a sample that a rank falls at, and a little more. */
OPC_INLINE i64 opc_margin(i64 place, i64 size) {
    i64 margin = 0;
    while (margin * margin * size < 9 * place * (size - place)) margin++;
    return margin + 3;
}

/* The keys of this part of the row, or else those around the wanted ranks if the sample is fair. */
static opc_keys opc_bracket_V(const opc_row *row, opc_reader reader, T *keys) {
    _Alignas(64) T sample[OPC_SAMPLE + OPC_LEAF_V];
    const i64 gap = (opc_max(row->length / OPC_SAMPLE, 32) + 1) | 1, size = row->length / gap;
    opc_row sparse = *row;
    sparse.stride *= gap;
    reader.read(&sparse, 0, size, (char *)sample);
    i64 low = row->part ? size * row->part / row->parts : -1;
    i64 high = size * (row->part + 1) / row->parts;
    if (row->parts == 1) {
        low = opc_min(row->ranks.first / gap, size), high = opc_min(row->ranks.last / gap, size);
        low -= opc_margin(low, size), high += opc_margin(high, size);
    }
    opc_sort_keys_V(sample, size, 0, &(opc_ranks){.first = low, .last = high + 1});
    const T index = (T)((1ull << row->bits) - 1);
    const T least = low < 0 ? OPC_LEAST_KEY_V : sample[low] | index;
    const T most = high < size ? sample[high] | index : OPC_MOST_KEY_V;
    if (row->parts == 1) return opc_sift_V(row, reader, least & ~index, most, keys);
    if (!row->part) return opc_sift_V(row, reader, least, most, keys);
    if (least == most) return (opc_keys){0};
    /* The parts lie in order in `keys`, each with room after it. */
    keys += opc_sift_V(row, reader, least + 1, most, 0).first + row->part * OPC_LEAF_V;
    return opc_sift_V(row, reader, least + 1, most, keys);
}

/* Leaves the row's `ranks` as those that are among the keys, counting from the first key. */
static opc_keys opc_rank_keys_V(opc_row *row, opc_reader reader, T *keys) {
    opc_ranks *const ranks = &row->ranks;
    /* To look through a longer list would take longer than to sort. */
    if (ranks->count > 256) ranks->list = 0, ranks->count = 0;
    const i64 wanted = ranks->last - ranks->first;
    opc_keys found = {0};
    if (row->parts > 1 || (row->length >= 8 * OPC_LEAF_V && wanted <= row->length / 4)) {
        found = opc_bracket_V(row, reader, keys);
    }
    const int has_all = found.first <= ranks->first && found.first + found.count >= ranks->last;
    if (row->parts == 1 && !has_all) {
        reader.read(row, 0, row->length, (char *)keys);
        found = (opc_keys){(char *)keys, 0, row->length};
    }
    row->to += opc_max(found.first - ranks->first, 0) * row->step;
    ranks->first = opc_max(ranks->first - found.first, 0);
    ranks->last = opc_min(ranks->last - found.first, found.count);
    const int is_whole = wanted == row->length && !ranks->list;
    const T ties = row->shift && !is_whole ? (T)((1ull << row->bits) - 1) : 0;
    const int may_stray = is_whole && found.count >= OPC_SAMPLE;
    if (may_stray && opc_sort_strays_V((T *)found.keys, found.count)) return found;
    if (found.count) opc_sort_keys_V((T *)found.keys, found.count, ties, ranks);
    return found;
}

/* Keys are in the order of the elements, and no two elements share one. A negative NaN wraps
 * around, to join the positive ones at the end. */
OPC_INLINE M opc_key_V(V x) {
#if FLOAT
    const M negative_nans = (opc_splat_M(1) << OPC_FRACTION_BITS_V) - 1;
    return ((M)x ^ (M)((U)((M)x >> (BITS - 1)) >> 1)) - negative_nans;
#elif UNSIGNED
    return (M)x ^ OPC_LEAST_KEY_M;
#else
    return x;
#endif
}

OPC_INLINE V opc_from_key_V(M key) {
#if FLOAT
    key += (opc_splat_M(1) << OPC_FRACTION_BITS_V) - 1;
    return (V)(key ^ (M)((U)(key >> (BITS - 1)) >> 1));
#else
    return (V)opc_key_V((V)key);
#endif
}

static void opc_read_keys_V(const opc_row *row, i64 start, i64 count, char *keys) {
    const i64 stride = row->stride;
    const char *const from = row->from + start * stride;
    for (i64 k = 0; k < count; k += N) {
        const V x = opc_row_elements_V(from + k * stride, stride, count - k);
        opc_store_M(keys + k * sizeof(T), opc_key_V(x));
    }
}

/* `keys` has room for the row, and for `OPC_LEAF_M` more for each part. */
static __attribute__((noinline)) void opc_sort_V(opc_row *row, char *keys) {
    const int direction = opc_direction_V(row);
    if (direction) {
        opc_copy_in_order_V(row, direction);
        return;
    }
    keys = opc_rank_keys_M(row, (opc_reader){opc_read_keys_V}, (void *)keys).keys;
    const i64 first = row->ranks.first, last = row->ranks.last, step = row->step;
    char *const to = row->to;
    for (i64 k = first; k < last; k += N) {
        const V x = opc_from_key_V(opc_load_M(keys + k * sizeof(T)));
        opc_scatter_V(to + (k - first) * step, x, step, opc_min(last - k, N));
    }
}
