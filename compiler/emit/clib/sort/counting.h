/* An argsort by counting, for integers that lie close together, as labels and bytes do. */

#define OPC_LABELS 512

OPC_INLINE u64 opc_label_V(const opc_row *row, i64 k, u64 least) {
    return opc_wide_key_V1(opc_load_V1(row->from + k * row->stride))[0] - least;
}

/* Adds to the counts of the labels from `start` up to `end`, unless an element is no label.
 * Neighbours count in different tables, since one increment of a cell must wait for another. */
static int opc_count_labels_V(const opc_row *row, i64 start, i64 end, u64 least, i64 *counts) {
    i64 tables[OPC_LABELS][4] = {{0}};
    for (i64 k = start; k < end; k++) {
        const u64 label = opc_label_V(row, k, least);
        if (label >= OPC_LABELS) return 0;
        tables[label][k & 3]++;
    }
    for (int label = 0; label < OPC_LABELS; label++) {
        for (int k = 0; k < 4; k++) counts[label] += tables[label][k];
    }
    return 1;
}

/* Of a whole row, unless some element is far from the first. Each part counts all of the row, and
 * then places its own share of the elements. */
static int opc_argsort_labels_V(const opc_row *given) {
    const opc_row row = *given;
    if (row.length < 8 * OPC_LABELS || row.ranks.last - row.ranks.first < row.length) return 0;
    const u64 first = opc_label_V(&row, 0, 0), most = 0ull - OPC_LABELS;
    const u64 below = first < OPC_LABELS / 2 ? 0 : first - OPC_LABELS / 2;
    const u64 least = below < most ? below : most;
    const i64 start = row.length * row.part / row.parts;
    const i64 end = row.length * (row.part + 1) / row.parts;
    i64 places[OPC_LABELS] = {0}, later[OPC_LABELS] = {0};
    if (!opc_count_labels_V(&row, 0, start, least, places)) return 0;
    if (!opc_count_labels_V(&row, start, row.length, least, later)) return 0;
    for (i64 label = 0, less = 0; label < OPC_LABELS; label++) {
        places[label] += less;
        less = places[label] + later[label];
    }
    for (i64 k = start; k < end; k++) {
        __builtin_memcpy(row.to + places[opc_label_V(&row, k, least)]++ * row.step, &k, sizeof k);
    }
    return 1;
}
