/* A warp's matmul, on tiles of 16 rows, 16 columns and 16 terms. Strides are in elements.
 *
 * A fragment is what one lane holds of a tile. Each target has its sums where `gpu/fragments.py`
 * says, and a lane's own elements of a left factor are at those same places. */

#if MFMA && HALF
OPC_INSTRUCTION f32x4 opc_mfma_V(V a, V b, f32x4 c) {
#if F16
    typedef _Float16 halves __attribute__((vector_size(8)));
    return __builtin_amdgcn_mfma_f32_16x16x16f16((halves)a, (halves)b, c, 0, 0, 0);
#else
    return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k((M)a, (M)b, c, 0, 0, 0);
#endif
}
#endif

#if WMMA_GFX11 && HALF
OPC_INSTRUCTION f32x8 opc_wmma_V(V a, V b, f32x8 c) {
#if F16
    typedef _Float16 halves __attribute__((vector_size(32)));
    return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32((halves)a, (halves)b, c);
#else
    return __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32((M)a, (M)b, c);
#endif
}

/* Both halves of the warp hold the whole tile. */
OPC_INLINE V opc_load_left_V(const T *tile, int row) {
    return opc_load_V(tile + OPC_THREAD % 16 * row);
}

/* The halves get alternate sums, so this order of the columns gives each a run of 8. */
OPC_INLINE V opc_load_right_V(const T *tile, int column) {
    return opc_load_V(tile + (OPC_THREAD % 16 / 2 + OPC_THREAD % 2 * 8) * column);
}

/* A lane owns 8 terms of its row, and the lane across from it the others. */
OPC_INLINE V opc_own_left_V(const T *own) {
    const u32x4 mine = opc_load_u32x4((const u32 *)own);
    const int is_upper = OPC_THREAD % 32 >= 16;
    u32x8 all;
    OPC_UNROLL(4)
    for (int k = 0; k < 4; k++) {
        const u32 theirs = opc_from_other_half(mine[k]);
        all[k] = is_upper ? theirs : mine[k];
        all[k + 4] = is_upper ? mine[k] : theirs;
    }
    return (V)all;
}
#endif

#if WMMA_GFX11
/* The empty statement keeps it in its loop. Hoisted, it would double the factor's registers. */
OPC_INSTRUCTION u32 opc_from_other_half(u32 x) {
    asm volatile("" : "+v"(x));
    return __builtin_amdgcn_permlanex16(x, x, 0x76543210, 0xfedcba98, false, false);
}
#endif

#if WMMA_GFX12 && HALF
OPC_INSTRUCTION f32x8 opc_wmma_V(V a, V b, f32x8 c) {
#if F16
    typedef _Float16 halves __attribute__((vector_size(16)));
    return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12((halves)a, (halves)b, c);
#else
    return __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12((M)a, (M)b, c);
#endif
}
#endif

#if (MFMA || WMMA_GFX12) && HALF
/* A lane takes a run of terms. Any order of them serves, as long as both factors have it. */
OPC_INLINE V opc_load_left_V(const T *tile, int row) {
    return opc_load_V(tile + OPC_THREAD % 16 * row + OPC_THREAD % WARP / 16 * N);
}

OPC_INLINE V opc_load_right_V(const T *tile, int column) {
    return opc_load_left_V(tile, column);
}

OPC_INLINE V opc_own_left_V(const T *own) { return opc_load_V(own); }
#endif

#if (MFMA || WMMA_GFX11 || WMMA_GFX12) && HALF
/* The instruction gives a lane part of a column. With the factors swapped, that is of a row. */
OPC_INLINE void opc_multiply_tiles_V(f32 *sums, V left, V right) {
#if MFMA
    opc_store_f32x4(sums, opc_mfma_V(right, left, opc_load_f32x4(sums)));
#else
    opc_store_f32x8(sums, opc_wmma_V(right, left, opc_load_f32x8(sums)));
#endif
}
#endif

#if MMA_SYNC
/* Four blocks of 8 by 8, for which each lane gives the address of one line. */
OPC_INSTRUCTION u32x4 opc_ldmatrix(const void *line) {
    u32x4 x;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"((u32)__cvta_generic_to_shared(line))
                 : "memory");
    return x;
}

OPC_INSTRUCTION u32x4 opc_ldmatrix_trans(const void *line) {
    u32x4 x;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"((u32)__cvta_generic_to_shared(line))
                 : "memory");
    return x;
}

OPC_INLINE void opc_pair_sums(f32 *sums, int count) {
    const int is_odd = OPC_THREAD % 2;
    OPC_UNROLL(32)
    for (int pair = 0; pair < count / 2; pair++) {
        f32 *first = sums + pair / 2 * 4 + pair % 2, *second = first + 2;
        const f32 theirs = opc_shuffle_xor_f32(is_odd ? *first : *second, 1, 32);
        *first = is_odd ? theirs : *first;
        *second = is_odd ? *second : theirs;
    }
}
#endif

#if MMA_SYNC && HALF
/* 16 rows by 8 columns. */
OPC_INSTRUCTION f32x4 opc_mma_V(u32x4 a, u32x2 b, f32x4 c) {
#if F16
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
#else
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
#endif
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
    return c;
}

/* Either stride may be that of one element. The blocks go down the rows first. */
OPC_INLINE V opc_load_left_V(const T *tile, int row, int term) {
    const T *block = tile + OPC_THREAD / 8 % 2 * 8 * row + OPC_THREAD / 16 % 2 * 8 * term;
    if (term == 1) return (V)opc_ldmatrix(block + OPC_THREAD % 8 * row);
    return (V)opc_ldmatrix_trans(block + OPC_THREAD % 8 * term);
}

/* These go along the terms first. */
OPC_INLINE V opc_load_right_V(const T *tile, int column, int term) {
    const T *block = tile + OPC_THREAD / 8 % 2 * 8 * term + OPC_THREAD / 16 % 2 * 8 * column;
    if (term == 1) return (V)opc_ldmatrix(block + OPC_THREAD % 8 * column);
    return (V)opc_ldmatrix_trans(block + OPC_THREAD % 8 * term);
}

OPC_INLINE V opc_own_left_V(const T *own, int row) {
    const u32x2 upper = opc_load_u32x2((const u32 *)own);
    const u32x2 lower = opc_load_u32x2((const u32 *)(own + row));
    const u32x4 blocks = {upper[0], lower[0], upper[1], lower[1]};
    return (V)blocks;
}

OPC_INLINE void opc_multiply_tiles_V(f32 *sums, int row, V left, V right) {
    f32x4 upper = opc_load_f32x4(sums), lower = opc_load_f32x4(sums + row);
    const u32x4 a = (u32x4)left, blocks = (u32x4)right;
    OPC_UNROLL(2)
    for (int k = 0; k < 4; k += 2) {
        const u32x2 b = {blocks[k], blocks[k + 1]};
        const f32x4 c = {upper[k], upper[k + 1], lower[k], lower[k + 1]};
        const f32x4 d = opc_mma_V(a, b, c);
        upper[k] = d[0], upper[k + 1] = d[1], lower[k] = d[2], lower[k + 1] = d[3];
    }
    opc_store_f32x4(sums, upper);
    opc_store_f32x4(sums + row, lower);
}
#endif

#if GPU && FLOAT
/* Without matrix cores, a lane gathers all 16 terms of its row from those that own them. */
OPC_INLINE V opc_own_left_V(const T *own) {
    V all;
    OPC_UNROLL(16)
    for (int k = 0; k < 16; k++) {
        const T mine = own[k % (256 / WARP)];
        all[k] = opc_from_thread_V1(mine, OPC_THREAD % 16 + k / (256 / WARP) * 16, WARP);
    }
    return all;
}

OPC_INLINE void opc_multiply_tiles_V(T *sums, V left, const T *tile, int column, int term) {
    const T *run = tile + OPC_THREAD % WARP / 16 * (256 / WARP) * column;
    OPC_UNROLL(8)
    for (int n = 0; n < 256 / WARP; n++) {
        OPC_UNROLL(16)
        for (int k = 0; k < 16; k++) {
            sums[n] = opc_fma_V1(left[k], run[n * column + k * term], sums[n]);
        }
    }
}
#endif
