/* A stable merge sort. A team sorts a tile in shared memory, or finds what two sorted runs give to
 * one tile of their merger. Each member merges OPC_SHARE elements into its registers.
 *
 * A slot is a place in the tile. Where indices are wanted, slots go with the keys. Whether they
 * are, and the size of the team, are known when compiling. */

#if GPU
#define OPC_SHARE 16

/* A row of `length`, of which `count` ranks from `first` on go to `to`, `step` bytes apart.
 * `keys` and `order` have two halves of that length, for the passes before the last. */
typedef struct {
    void *to;
    i64 step;
    void *keys;
    i64 *order;
    i64 length, first, count;
    int has_indices;
} opc_sorted_row;

/* With these gaps, the members' shares start in different banks. */
OPC_INLINE int opc_padded(int slot) { return slot + (slot >> 5); }

/* Where a team's part of shared memory starts. Each has a spare slot at its end. */
OPC_INLINE int opc_team_start(int team) {
    return OPC_THREAD / team * (opc_padded(team * OPC_SHARE) + 1);
}

/* A team of more than 32 is the whole block. */
OPC_INLINE void opc_team_barrier(int team) {
    if (team > 32) opc_block_barrier();
    else opc_warp_barrier(team);
}
#endif

#if SCALAR && !RECORD
OPC_INLINE int opc_sorts_before_V(V a, V b) {
#if FLOAT
    return !(a >= b) & (a == a);
#else
    return a < b;
#endif
}

/* What fills up a tile. Nothing sorts after it. */
OPC_INLINE V opc_last_key_V(void) {
#if FLOAT
    return __builtin_bit_cast(V, ~(U)0);
#elif SIGNED
    return ~(U)0 >> 1;
#else
    return ~(U)0;
#endif
}

/* A share, from `rank` on, of the merger of the two runs that meet at `middle`. */
OPC_INLINE void opc_merge_share_V(V *own, int *from, const V *keys, int begin, int middle, int end,
                                  int rank) {
    int low = opc_max32(rank - (end - middle), 0), high = opc_min32(rank, middle - begin);
    while (low < high) {
        const int taken = (low + high) >> 1;
        const V left = keys[opc_padded(begin + taken)];
        if (opc_sorts_before_V(keys[opc_padded(middle + rank - 1 - taken)], left)) high = taken;
        else low = taken + 1;
    }
    int i = begin + low, j = middle + rank - low;
    V left = keys[opc_padded(i)], right = keys[opc_padded(j)];
    OPC_UNROLL(16)
    for (int k = 0; k < OPC_SHARE; k++) {
        const int is_right = (j < end) & ((i >= middle) | opc_sorts_before_V(right, left));
        own[k] = is_right ? right : left, from[k] = is_right ? j : i;
        const V next = keys[opc_padded(from[k] + 1)];
        left = is_right ? left : next, right = is_right ? next : right;
        i += !is_right, j += is_right;
    }
}

/* Puts each member's share in the tile, once all have finished with what was there. */
OPC_INLINE void opc_publish_V(opc_sorted_row row, V *keys, u16 *slots, int team, const V *own,
                              const int *from) {
    const int first = OPC_THREAD % team * OPC_SHARE;
    opc_team_barrier(team);
    OPC_UNROLL(16)
    for (int k = 0; k < OPC_SHARE; k++) {
        keys[opc_padded(first) + k] = own[k];
        if (row.has_indices) slots[opc_padded(first) + k] = from[k];
    }
    opc_team_barrier(team);
}

/* Stores the `count` keys of the tile at `start`, and each member's indices for them: in that half
 * of the row's scratch, or if there is none, those that the result wants. */
OPC_INLINE void opc_store_tile_V(opc_sorted_row row, int half, i64 start, int count, int team,
                                 const V *keys, const i64 *indices) {
    const int member = OPC_THREAD % team;
    if (half >= 0) {
        const i64 first = half * row.length + start + member;
        OPC_UNROLL(16)
        for (int k = 0; k < OPC_SHARE; k++) {
            const int slot = k * team + member;
            if (slot < count) ((V *)row.keys + first)[k * team] = keys[opc_padded(slot)];
            if (slot < count && row.has_indices) (row.order + first)[k * team] = indices[k];
        }
        return;
    }
    const int low = opc_min(opc_max(row.first - start, 0), count);
    const int high = opc_min(opc_max(row.first + row.count - start, 0), count);
    OPC_UNROLL(16)
    for (int k = 0; k < OPC_SHARE; k++) {
        const int slot = k * team + member;
        if (slot < low || slot >= high) continue;
        char *const to = (char *)row.to + (start + slot - row.first) * row.step;
        if (row.has_indices) *(i64 *)to = indices[k];
        else *(V *)to = keys[opc_padded(slot)];
    }
}

OPC_INLINE void opc_sort_tile_V(opc_sorted_row row, V *keys, u16 *slots, int team, i64 tile,
                                const V *source, i64 step) {
    const int member = OPC_THREAD % team, first = member * OPC_SHARE, size = team * OPC_SHARE;
    const i64 start = tile * size;
    const int count = opc_min(row.length - start, size);
    keys += opc_team_start(team);
    if (row.has_indices) slots += opc_team_start(team);
    V own[OPC_SHARE];
    int from[OPC_SHARE];
    OPC_UNROLL(16)
    for (int k = 0; k < OPC_SHARE; k++) {
        const int slot = k * team + member;
        own[k] = slot < count ? *opc_offset_V(source, (start + slot) * step) : opc_last_key_V();
    }
    OPC_UNROLL(16)
    for (int k = 0; k < OPC_SHARE; k++) keys[opc_padded(k * team + member)] = own[k];
    opc_team_barrier(team);
    OPC_UNROLL(16)
    for (int k = 0; k < OPC_SHARE; k++) own[k] = keys[opc_padded(first) + k], from[k] = first + k;

    /* Only neighbours change places, so equals keep their order. */
    OPC_UNROLL(16)
    for (int round = 0; round < OPC_SHARE; round++) {
        OPC_UNROLL(8)
        for (int pair = 0; pair < OPC_SHARE / 2; pair++) {
            const int k = 2 * pair + round % 2;
            if (k == OPC_SHARE - 1) continue;
            const V a = own[k], b = own[k + 1];
            const int i = from[k], j = from[k + 1], swaps = opc_sorts_before_V(b, a);
            own[k] = swaps ? b : a, own[k + 1] = swaps ? a : b;
            from[k] = swaps ? j : i, from[k + 1] = swaps ? i : j;
        }
    }
    opc_publish_V(row, keys, slots, team, own, from);
    OPC_UNROLL(1)
    for (int run = OPC_SHARE; run < count; run *= 2) {
        const int begin = first & -2 * run;
        opc_merge_share_V(own, from, keys, begin, begin + run, begin + 2 * run, first - begin);
        OPC_UNROLL(16)
        for (int k = 0; k < OPC_SHARE; k++) {
            if (row.has_indices) from[k] = slots[opc_padded(from[k])];
        }
        opc_publish_V(row, keys, slots, team, own, from);
    }

    i64 indices[OPC_SHARE];
    OPC_UNROLL(16)
    for (int k = 0; k < OPC_SHARE; k++) {
        indices[k] = row.has_indices ? start + slots[opc_padded(k * team + member)] : 0;
    }
    opc_store_tile_V(row, row.length > size ? 0 : -1, start, count, team, keys, indices);
    opc_team_barrier(team);
}

/* How many of the left run are among the first `rank` of its merger with the right one, which
 * follows it. Sixteen threads each try one place, since every step waits for memory. */
OPC_INLINE i64 opc_merge_path_V(const V *runs, i64 left, i64 right, i64 rank) {
    i64 low = opc_max(rank - right, 0), high = opc_min(rank, left);
    while (low < high) {
        const i64 step = (high - low + 15) >> 4, at = low + (OPC_THREAD % 16 + 1) * step - 1;
        u32 passed = at < high && !opc_sorts_before_V(runs[left + rank - 1 - at], runs[at]);
        OPC_UNROLL(4)
        for (int apart = 1; apart < 16; apart *= 2) passed += opc_shuffle_xor(passed, apart, 16);
        low += passed * step, high = opc_min(high, low + step - 1);
    }
    return low;
}

/* The team is a whole block. */
OPC_INLINE void opc_merge_runs_V(opc_sorted_row row, V *keys, u16 *slots, int team, i64 tile,
                                 int level) {
    const int member = OPC_THREAD % team, size = team * OPC_SHARE;
    const i64 run = (i64)size << level, start = tile * size, pair = start & -2 * run;
    const i64 left = opc_min(row.length - pair, run);
    const i64 right = opc_min(row.length - pair - left, run);
    const i64 source = level % 2 * row.length + pair;
    const int count = opc_min(row.length - start, size);
    const V *const runs = (const V *)row.keys + source;
    OPC_SHARED(i64, cuts, 2);
    if (member < 32) {
        const i64 cut = opc_merge_path_V(runs, left, right, start - pair + member / 16 * count);
        if (member % 16 == 0) cuts[member / 16] = cut;
    }
    opc_block_barrier();
    /* Each slot is as far past one of these in the runs: the first if it is before the middle. */
    const int middle = cuts[1] - cuts[0];
    const i64 of_left = cuts[0], of_right = left + start - pair - cuts[1];

    V own[OPC_SHARE];
    int from[OPC_SHARE];
    OPC_UNROLL(16)
    for (int k = 0; k < OPC_SHARE; k++) {
        const int slot = k * team + member;
        const V *const first = slot < middle ? runs + of_left : runs + of_right;
        own[k] = slot < count ? first[slot] : opc_last_key_V();
    }
    OPC_UNROLL(16)
    for (int k = 0; k < OPC_SHARE; k++) keys[opc_padded(k * team + member)] = own[k];
    opc_block_barrier();
    opc_merge_share_V(own, from, keys, 0, middle, size, member * OPC_SHARE);
    opc_publish_V(row, keys, slots, team, own, from);

    i64 indices[OPC_SHARE];
    OPC_UNROLL(16)
    for (int k = 0; k < OPC_SHARE; k++) {
        const int slot = row.has_indices ? slots[opc_padded(k * team + member)] : count;
        const i64 at = source + (slot < middle ? of_left : of_right) + slot;
        indices[k] = slot < count ? row.order[at] : 0;
    }
    const int half = row.length > 2 * run ? 1 - level % 2 : -1;
    opc_store_tile_V(row, half, start, count, team, keys, indices);
}
#endif
