/* Hopper's `wgmma` and `cp.async`, by NVIDIA's layouts. It follows `matrix_cores.h`. */

#if OPC_SIM_WARP == 32
/* A copy spoils its target at once, and arrives only when it is waited for. */
typedef struct {
    void *to;
    const void *from;
    unsigned batch;
} opc_sim_copy;

enum { OPC_SIM_COPYING_THREADS = 256, OPC_SIM_COPIES = 128 };

static __attribute__((unused)) struct {
    opc_sim_copy ring[OPC_SIM_COPIES];
    unsigned started, arrived, batch;
} opc_sim_copies[OPC_SIM_COPYING_THREADS];

OPC_SIM_INLINE void opc_start_copy(void *to, const void *from, int exists) {
    __typeof__(&opc_sim_copies[0]) own = &opc_sim_copies[opc_sim->thread.x];
    const opc_sim_copy copy = {to, exists ? from : 0, own->batch};
    if (own->started - own->arrived == OPC_SIM_COPIES) __builtin_trap();
    __builtin_memset(to, 0xff, 16);
    /* A GPU would fail on a misaligned one. */
    if (((__UINTPTR_TYPE__)to | (__UINTPTR_TYPE__)copy.from) % 16) return;
    own->ring[own->started++ % OPC_SIM_COPIES] = copy;
}

OPC_SIM_INLINE void opc_sim_await_copies(unsigned pending) {
    __typeof__(&opc_sim_copies[0]) own = &opc_sim_copies[opc_sim->thread.x];
    for (own->batch++; own->arrived != own->started; own->arrived++) {
        const opc_sim_copy *copy = &own->ring[own->arrived % OPC_SIM_COPIES];
        if (own->batch - copy->batch <= pending) break;
        if (copy->from) __builtin_memcpy(copy->to, copy->from, 16);
        else __builtin_memset(copy->to, 0, 16);
    }
}

/* A descriptor here has a whole address in its low 48 bits, and above them a panel's lines. */
typedef unsigned long opc_sim_panels;

#define opc_panels(start, panel) ((opc_sim_panels)(start) | (opc_sim_panels)(panel) / 64 << 48)
#define opc_descriptor(panels, index) ((panels) + 2 * (index))

OPC_SIM_INLINE float opc_sim_in_panels(opc_sim_panels panels, int is_across, int index, int term,
                                       int is_bfloat) {
    const int line = is_across ? term : index, place = is_across ? index : term;
    const unsigned long start = panels << 16 >> 16, lines = panels >> 48;
    const unsigned long at = start + 2 * ((place / 64 * lines + line) * 64 + place % 64);
    return opc_sim_element((const void *)(at ^ (at >> 3 & 0x70)), 0, is_bfloat);
}

/* One warp's quarter. The left factor is the lane's `own` fragment, or else is at `a`. */
OPC_SIM_INLINE void opc_sim_wgmma(int is_bfloat, int columns, float *sums, int row, const void *own,
                                  opc_sim_panels a, int a_across, opc_sim_panels b, int b_across,
                                  int site) {
    static float lefts[16][16], rights[128][16];
    const int lane = opc_sim->thread.x % 32, first = opc_sim->thread.x / 32 % 4 * 16;
    const int g = lane / 4, t = lane % 4;
    for (int e = 0; e < 8; e++) {
        const int m = g + e / 2 % 2 * 8, k = 2 * t + e % 2 + e / 4 * 8;
        lefts[m][k] = own ? opc_sim_element(own, e, is_bfloat)
                          : opc_sim_in_panels(a, a_across, first + m, k, is_bfloat);
    }
    for (int e = lane; e < columns * 16; e += 32) {
        rights[e / 16][e % 16] = opc_sim_in_panels(b, b_across, e / 16, e % 16, is_bfloat);
    }
    opc_sim_converge(site);
    for (int e = 0; e < columns / 2; e++) {
        const int is_lower = e / 2 % 2, column = e / 4 * 8 + 2 * t + e % 2;
        float *sum = &sums[is_lower * row + e / 4 * 2 + e % 2];
        for (int k = 0; k < 16; k++) *sum += lefts[g + 8 * is_lower][k] * rights[column][k];
    }
    opc_sim_converge(site);
}

enum { opc_sim_is_bfloat_f16, opc_sim_is_bfloat_bf16 };

#define OPC_AWAIT_COPIES(pending) opc_sim_await_copies(pending)
#define opc_begin_group(sums, count) ((void)0)
#define opc_end_group(sums, count) ((void)0)
#define opc_settled(x) (x)
#define OPC_WGMMA_OWN(type, sums, row, a, ...) \
    opc_sim_wgmma(opc_sim_is_bfloat_##type, 64, sums, row, &(a), 0, 0, __VA_ARGS__, __LINE__)
#define OPC_WGMMA_64(type, sums, row, ...) \
    opc_sim_wgmma(opc_sim_is_bfloat_##type, 64, sums, row, 0, __VA_ARGS__, __LINE__)
#define OPC_WGMMA_128(type, sums, row, ...) \
    opc_sim_wgmma(opc_sim_is_bfloat_##type, 128, sums, row, 0, __VA_ARGS__, __LINE__)
#endif
