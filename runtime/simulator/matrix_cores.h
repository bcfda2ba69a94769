/* The matrix instructions, by the vendors' own lane layouts. It follows `prelude.h`.
 *
 * Each lane puts its elements of A and B where the layout says, and then takes its elements of D.
 * Only one warp runs at a time, so one pair of matrices serves them all. */

typedef enum { OPC_SIM_MFMA, OPC_SIM_GFX11, OPC_SIM_GFX12, OPC_SIM_MMA } opc_sim_layout;

/* Each lane asks the next, so none goes on until the whole warp is at this site. */
OPC_SIM_INLINE void opc_sim_converge(int site) {
    opc_sim->shuffle(OPC_SIM_WARP == 32 ? ~0u : 0, 0, opc_sim->thread.x + 1, site);
}

OPC_SIM_INLINE float opc_sim_element(const void *vector, int e, int is_bfloat) {
    unsigned short x;
    __builtin_memcpy(&x, (const char *)vector + 2 * e, 2);
    opc_sim_float wide;
    wide.bits = (unsigned)x << 16;
    return is_bfloat ? wide.value : opc_widen_f16(x);
}

/* Which of the 16 terms a lane holds in element `e` of A or B, on AMD. */
OPC_SIM_INLINE int opc_sim_term(opc_sim_layout layout, int lane, int e) {
    if (layout == OPC_SIM_MFMA) return lane / 16 * 4 + e;
    return layout == OPC_SIM_GFX11 ? e : e / 4 * 8 + lane / 16 * 4 + e % 4;
}

OPC_SIM_INLINE void opc_sim_multiply(opc_sim_layout layout, int is_bfloat, const void *a,
                                     const void *b, void *c, int site) {
    /* As [copy][row or column][term]. On gfx11 each half of the warp gives a copy. */
    static float lefts[2][16][16], rights[2][16][16];
    const int lane = opc_sim->thread.x % OPC_SIM_WARP, half = lane / 16, g = lane / 4, t = lane % 4;
    const int is_mma = layout == OPC_SIM_MMA, is_gfx11 = layout == OPC_SIM_GFX11;
    const int copy = is_gfx11 ? half : 0, terms = is_gfx11 ? 16 : 256 / OPC_SIM_WARP;
    for (int e = 0; e < terms; e++) {
        const float x = opc_sim_element(a, e, is_bfloat);
        if (is_mma) lefts[0][g + e / 2 % 2 * 8][2 * t + e % 2 + e / 4 * 8] = x;
        else lefts[copy][lane % 16][opc_sim_term(layout, lane, e)] = x;
    }
    for (int e = 0; e < (is_mma ? 4 : terms); e++) {
        const float x = opc_sim_element(b, e, is_bfloat);
        if (is_mma) rights[0][g][2 * t + e % 2 + e / 2 * 8] = x;
        else rights[copy][lane % 16][opc_sim_term(layout, lane, e)] = x;
    }
    opc_sim_converge(site);
    const int count = is_mma ? 4 : 256 / OPC_SIM_WARP;
    float sums[8];
    __builtin_memcpy(sums, c, count * sizeof(float));
    for (int e = 0; e < count; e++) {
        const int row = is_mma ? g + e / 2 * 8 : is_gfx11 ? 2 * e + half : count * half + e;
        const int column = is_mma ? 2 * t + e % 2 : lane % 16;
        for (int k = 0; k < 16; k++) sums[e] += lefts[0][row][k] * rights[0][column][k];
        if (is_gfx11 && (__builtin_memcmp(lefts[0][row], lefts[1][row], 64) ||
                         __builtin_memcmp(rights[0][column], rights[1][column], 64))) {
            sums[e] = __builtin_nanf("");
        }
    }
    __builtin_memcpy(c, sums, count * sizeof(float));
    opc_sim_converge(site);
}

OPC_SIM_INLINE void opc_sim_ldmatrix(const void *line, int transposes, void *to, int site) {
    static const char *lines[32];
    const int lane = opc_sim->thread.x % 32;
    lines[lane] = (const char *)line;
    opc_sim_converge(site);
    for (int e = 0; e < 8; e++) {
        const int g = lane / 4, k = lane % 4 * 2 + e % 2;
        const char *from = lines[e / 2 * 8 + (transposes ? k : g)];
        char *element = (char *)to + 2 * e;
        /* A GPU would fail on a misaligned line. */
        if ((__UINTPTR_TYPE__)from % 16) __builtin_memset(element, 0xff, 2);
        else __builtin_memcpy(element, from + 2 * (transposes ? g : k), 2);
    }
    opc_sim_converge(site);
}

/* These are macros, since the source defines the vector types later. */
#define OPC_SIM_MULTIPLY(layout, is_bfloat, Sums, a, b, c) ({            \
        Sums given = c;                                                  \
        opc_sim_multiply(layout, is_bfloat, &(a), &(b), &given, __LINE__); \
        given;                                                           \
    })
#define OPC_SIM_LDMATRIX(line, transposes) ({                    \
        u32x4 blocks;                                            \
        opc_sim_ldmatrix(line, transposes, &blocks, __LINE__);   \
        blocks;                                                  \
    })

#define __builtin_amdgcn_sched_barrier(mask) ((void)0)

#if OPC_SIM_WARP == 64
#define opc_mfma_f16x4(...) OPC_SIM_MULTIPLY(OPC_SIM_MFMA, 0, f32x4, __VA_ARGS__)
#define opc_mfma_bf16x4(...) OPC_SIM_MULTIPLY(OPC_SIM_MFMA, 1, f32x4, __VA_ARGS__)
#else
#define opc_wmma_f16x16(...) OPC_SIM_MULTIPLY(OPC_SIM_GFX11, 0, f32x8, __VA_ARGS__)
#define opc_wmma_bf16x16(...) OPC_SIM_MULTIPLY(OPC_SIM_GFX11, 1, f32x8, __VA_ARGS__)
#define opc_wmma_f16x8(...) OPC_SIM_MULTIPLY(OPC_SIM_GFX12, 0, f32x8, __VA_ARGS__)
#define opc_wmma_bf16x8(...) OPC_SIM_MULTIPLY(OPC_SIM_GFX12, 1, f32x8, __VA_ARGS__)
#define opc_from_other_half(own) opc_sim->shuffle(~0u, own, opc_sim->thread.x ^ 16, __LINE__)
#define opc_mma_f16x8(...) OPC_SIM_MULTIPLY(OPC_SIM_MMA, 0, f32x4, __VA_ARGS__)
#define opc_mma_bf16x8(...) OPC_SIM_MULTIPLY(OPC_SIM_MMA, 1, f32x4, __VA_ARGS__)
#define opc_ldmatrix(line) OPC_SIM_LDMATRIX(line, 0)
#define opc_ldmatrix_trans(line) OPC_SIM_LDMATRIX(line, 1)
#endif
