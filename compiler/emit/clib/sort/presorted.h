/* Shortcuts for rows that are in order already, or nearly. Each soon gives up on any other row. */

/* 1 if the row is sorted, -1 if each element must go before the previous one, and else 0. */
static int opc_direction_V(const opc_row *row) {
    const i64 stride = row->stride, pairs = row->length - 1;
    int rises = 0, falls = 0;
    for (i64 k = 0; k < pairs && !(rises && falls); k += N) {
        const V a = opc_row_elements_V(row->from + k * stride, stride, pairs - k);
        const V b = opc_row_elements_V(row->from + (k + 1) * stride, stride, pairs - k);
        M is_in_order = (M)(a <= b);
#if FLOAT
        is_in_order |= opc_isnan_V(b);
#endif
        const M is_present = (M)(opc_lanes_M() < opc_splat_M(opc_min(pairs - k, N)));
        rises |= opc_any_M(is_present & is_in_order), falls |= opc_any_M(is_present & ~is_in_order);
    }
    return !falls ? 1 : !rises ? -1 : 0;
}

/* Leaves the row with this part's equal share of the ranks. */
OPC_INLINE void opc_share_ranks(opc_row *row) {
    const i64 first = row->ranks.first, wanted = row->ranks.last - first;
    row->ranks.first = first + wanted * row->part / row->parts;
    row->ranks.last = first + wanted * (row->part + 1) / row->parts;
    row->to += (row->ranks.first - first) * row->step;
}

static void opc_copy_in_order_V(opc_row *row, int direction) {
    opc_share_ranks(row);
    const i64 first = row->ranks.first, last = row->ranks.last, step = row->step;
    const i64 stride = direction * row->stride;
    const char *const from = row->from + (direction < 0) * (row->length - 1) * row->stride;
    char *const to = row->to;
    for (i64 k = first; k < last; k += N) {
        const V x = opc_row_elements_V(from + k * stride, stride, last - k);
        opc_scatter_V(to + (k - first) * step, x, step, opc_min(last - k, N));
    }
}

static void opc_number_in_order_V(opc_row *row, int direction) {
    opc_share_ranks(row);
    const i64 first = row->ranks.first, last = row->ranks.last, step = row->step;
    const i64 end = row->length - 1;
    char *const to = row->to;
    for (i64 k = first; k < last; k += N) {
        const V rank = opc_lanes_V() + k, at = direction < 0 ? end - rank : rank;
        opc_scatter_V(to + (k - first) * step, at, step, opc_min(last - k, N));
    }
}

/* Sorts the keys if few are out of place: it sets those aside, sorts them, and merges them in.
 * Both keys of a falling pair are set aside, since either may be the stray. */
static int opc_sort_strays_V(T *keys, i64 count) {
    _Alignas(64) T strays[OPC_SAMPLE + OPC_LEAF_V];
    const i64 most = opc_min(count / 64, OPC_SAMPLE);
    i64 kept = 0, held = 0;
    while (kept + held < count) {
        const T *const next = keys + kept + held;
        if (kept && *next < keys[kept - 1]) {
            if (held + 2 > most) {
                __builtin_memcpy(keys + kept, strays, held * sizeof(T));
                return 0;
            }
            strays[held++] = *next, strays[held++] = keys[--kept];
        } else if (kept + held + N < count && !opc_less_bits_V(opc_load_V((const char *)(next + 1)),
                                                               opc_load_V((const char *)next))) {
            opc_store_V((char *)(keys + kept), opc_load_V((const char *)next));
            kept += N;
        } else {
            keys[kept++] = *next;
        }
    }
    opc_sort_keys_V(strays, held, 0, &(opc_ranks){.last = held});
    while (held) {
        const T stray = strays[held - 1];
        for (; kept >= N && keys[kept - N] > stray; kept -= N) {
            opc_store_V((char *)(keys + kept - N + held), opc_load_V((char *)(keys + kept - N)));
        }
        for (; kept && keys[kept - 1] > stray; kept--) keys[kept - 1 + held] = keys[kept - 1];
        keys[kept + --held] = stray;
    }
    return 1;
}
