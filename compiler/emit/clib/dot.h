/* Matmuls of bytes with 32-bit sums. Each lane holds four terms, and `matmul.h` has the tiles.
 *
 * Many processors multiply and sum the four in one instruction, which a kernel asks about as it
 * runs. Any other widens them in parts. No step saturates, so the sums are exact either way. */

#if I32
/* The bit of `runtime->features` that says so, as `machine.h` numbers it. */
OPC_INLINE unsigned opc_dot_feature_V(void) {
#if AVX512 || NEON
    return 1 << 16; /* OPC_CPU_DOT */
#elif AVX2
#if __GNUC__ >= 11 || __clang_major__ >= 12 /* An older one's assembler may not know it. */
    return 1 << 17; /* OPC_CPU_AVX_DOT */
#else
    return 0;
#endif
#else
    return 0;
#endif
}

/* The right operand must be as signed as the left one on NEON, and the opposite on x86. */
OPC_INLINE V opc_dot_V(int how, V sum, V left, V right) {
#if NEON
    /* By its encoding, since not every assembler lets one instruction go beyond the target. */
#define OPC_DOT_PRODUCT(code)                                                                  \
    __asm__(".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,"  \
            "27,28,29,30,31\n.set .Lopc_v\\n, \\n\n.endr\n"                                    \
            ".inst " #code " | .Lopc_%0 | (.Lopc_%1 << 5) | (.Lopc_%2 << 16)"                  \
            : "+w"(sum) : "w"(left), "w"(right))
    if (how & OPC_SIGNED_LEFT) OPC_DOT_PRODUCT(0x4e809400); /* sdot */
    else OPC_DOT_PRODUCT(0x6e809400);                       /* udot */
#else
    OPC_UNUSED const V u = how & OPC_SIGNED_LEFT ? right : left;
    OPC_UNUSED const V s = how & OPC_SIGNED_LEFT ? left : right;
#if AVX512
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(u), "v"(s));
#elif AVX2
#if __GNUC__ >= 11 || __clang_major__ >= 12
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(u), "x"(s));
#endif
#endif
#endif
    return sum;
}

/* Where it is not, its top bits are flipped. That moves each byte by what this byte stands for. */
OPC_INLINE T opc_flip_V(int how) {
    const int is_alike = !(how & OPC_SIGNED_LEFT) == !(how & OPC_SIGNED_RIGHT);
#if NEON
    return how & OPC_DOT && !is_alike ? (T)0x80808080 : 0;
#else
    return how & OPC_DOT && is_alike ? (T)0x80808080 : 0;
#endif
}

OPC_INLINE int opc_parts_V(int how) {
#if SSE2
    return !how || how & OPC_DOT ? 1 : 2;
#else
    return !how || how & OPC_DOT ? 1 : 4;
#endif
}

/* Two bytes of each lane as 16-bit integers on x86, and elsewhere one as the lane itself. */
OPC_INLINE V opc_widen_part_V(int is_signed, int part, V x) {
#if SSE2
    typedef i16 halves __attribute__((vector_size(BYTES)));
    typedef u16 bits __attribute__((vector_size(BYTES)));
    const bits high = part ? (bits)x : (bits)x << 8;
    return is_signed ? (V)((halves)high >> 8) : (V)(high >> 8);
#else
    const U high = (U)x << 8 * part;
    return is_signed ? (V)high >> 24 : (V)(high >> 24);
#endif
}

OPC_INLINE V opc_column_V(int how, int part, V column) {
    if (!how || how & OPC_DOT) return column ^ opc_flip_V(how);
    return opc_widen_part_V(how & OPC_SIGNED_RIGHT, part, column);
}

OPC_INLINE V opc_add_term_V(int how, int part, V sum, T x, V column) {
    V left = opc_splat_V(x);
    if (!how) return sum + left * column;
    if (how & OPC_DOT) return opc_dot_V(how, sum, left, column);
    left = opc_widen_part_V(how & OPC_SIGNED_LEFT, part, left);
#if AVX2
    __asm__("vpmaddwd %2, %1, %0" : "=v"(left) : "v"(left), "v"(column));
#elif SSE2
    __asm__("pmaddwd %1, %0" : "+x"(left) : "x"(column));
#else
    left *= column;
#endif
    return sum + left;
}

/* Takes from each row's sums what flipping has added. */
OPC_INLINE void opc_correct_V(int how, char *sums, const char *left, i64 rows, i64 columns,
                              const opc_layout *layout) {
    const V flip = opc_splat_V(opc_flip_V(how));
    for (i64 row = 0; flip[0] && row < rows; row++, sums += layout->sums_row) {
        V lanes = {0};
        for (i64 run = 0; run < layout->runs; run++) {
            const char *const from = opc_start_of_run(left, row, run, layout);
            for (i64 k = 0; k < layout->depth; k += N) {
                const V x = opc_load_first_V(from + k * sizeof(T), opc_min(N, layout->depth - k));
                lanes = opc_dot_V(how, lanes, x, flip);
            }
        }
#pragma GCC unroll 4
        for (int d = N / 2; d; d /= 2) lanes += opc_shuffle_V(lanes, lanes, opc_lanes_V() ^ d);
        for (char *to = sums; to < sums + columns * sizeof(T); to += BYTES) {
            opc_store_V(to, opc_load_V(to) - lanes);
        }
    }
}

OPC_INLINE void opc_multiply_bytes_V(int how, int width, unsigned features, char *sums,
                                     const char *left, const char *right, i64 panel, i64 rows,
                                     i64 columns, const opc_layout *layout, opc_ahead *ahead) {
    if (features & opc_dot_feature_V()) {
        how |= OPC_DOT;
        opc_multiply_V(how, width, sums, left, right, panel, rows, columns, layout, ahead);
    } else {
        opc_multiply_V(how, width, sums, left, right, panel, rows, columns, layout, ahead);
    }
}
#endif

static __attribute__((noinline)) void opc_multiply_u8_u8_by_WIDTH_V(
    unsigned features, char *sums, const char *left, const char *right, i64 panel, i64 rows,
    i64 columns, const opc_layout *layout, opc_ahead *ahead) {
    opc_multiply_bytes_V(OPC_BYTES, WIDTH,
                         features, sums, left, right, panel, rows, columns, layout, ahead);
}

static __attribute__((noinline)) void opc_multiply_u8_i8_by_WIDTH_V(
    unsigned features, char *sums, const char *left, const char *right, i64 panel, i64 rows,
    i64 columns, const opc_layout *layout, opc_ahead *ahead) {
    opc_multiply_bytes_V(OPC_BYTES | OPC_SIGNED_RIGHT, WIDTH,
                         features, sums, left, right, panel, rows, columns, layout, ahead);
}

static __attribute__((noinline)) void opc_multiply_i8_u8_by_WIDTH_V(
    unsigned features, char *sums, const char *left, const char *right, i64 panel, i64 rows,
    i64 columns, const opc_layout *layout, opc_ahead *ahead) {
    opc_multiply_bytes_V(OPC_BYTES | OPC_SIGNED_LEFT, WIDTH,
                         features, sums, left, right, panel, rows, columns, layout, ahead);
}

static __attribute__((noinline)) void opc_multiply_i8_i8_by_WIDTH_V(
    unsigned features, char *sums, const char *left, const char *right, i64 panel, i64 rows,
    i64 columns, const opc_layout *layout, opc_ahead *ahead) {
    opc_multiply_bytes_V(OPC_BYTES | OPC_SIGNED_LEFT | OPC_SIGNED_RIGHT, WIDTH,
                         features, sums, left, right, panel, rows, columns, layout, ahead);
}
