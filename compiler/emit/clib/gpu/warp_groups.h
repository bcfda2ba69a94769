/* Hopper's matmul by four warps, and the copies that feed it. Both run while the threads go on.
 *
 * A lane has two rows of sums, `row` elements apart, at the same places as for `mma.sync`. */

#if WGMMA
/* The swizzle goes by address, and repeats after 1024 bytes. */
#define OPC_PANELS(type, name, length) __shared__ __attribute__((aligned(1024))) type name[length]

OPC_INLINE i32 opc_swizzle(i32 index) { return index ^ (index >> 3 & 0x38); }

/* Of 16 bytes, which are zeros unless the source exists. */
OPC_INSTRUCTION void opc_start_copy(void *to, const void *from, int exists) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"((u32)__cvta_generic_to_shared(to)), "l"(from), "r"(exists ? 16 : 0)
                 : "memory");
}

#define OPC_AWAIT_COPIES(pending) \
    asm volatile("cp.async.commit_group; cp.async.wait_group " #pending "; " \
                 "fence.proxy.async.shared::cta;" ::: "memory")

/* The low word of a descriptor: the step to the next panel and the start, in units of 16 bytes. The
 * shuffle tells the compiler that it is the same in all lanes, as the instruction needs it. */
OPC_INSTRUCTION u64 opc_panels(const void *start, u32 panel) {
    return __shfl_sync(~0u, panel / 8 << 16 | (u32)__cvta_generic_to_shared(start) >> 4 & 0x3fff, 0);
}

/* The high word asks for a swizzle of 128 bytes, and gives the step to the next 8 lines. */
OPC_INSTRUCTION u64 opc_descriptor(u64 panels, u32 index) {
    return (u64)1 << 62 | (u64)64 << 32 | ((u32)panels + index / 8);
}

/* The empty statements keep other uses of the sums out of the time when the cores have them. */
OPC_INSTRUCTION void opc_begin_group(f32 *sums, int count) {
    OPC_UNROLL(128)
    for (int k = 0; k < count; k++) asm volatile("" : "+f"(sums[k]) :: "memory");
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

OPC_INSTRUCTION void opc_end_group(f32 *sums, int count) {
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
    OPC_UNROLL(128)
    for (int k = 0; k < count; k++) asm volatile("" : "+f"(sums[k]) :: "memory");
}

/* The same for a left factor, which must be computed before the group begins. It must not be needed
 * again in the next step of a loop: ptxas 13.0 may take its registers for free. */
OPC_INSTRUCTION u32x4 opc_settled(u32x4 x) {
    asm volatile("" : "+r"(x[0]), "+r"(x[1]), "+r"(x[2]), "+r"(x[3]) :: "memory");
    return x;
}

#define OPC_SUMS_4(x, row) "+f"((x)[0]), "+f"((x)[1]), "+f"((x)[row]), "+f"((x)[row + 1])
#define OPC_SUMS_8(x, row) OPC_SUMS_4(x, row), OPC_SUMS_4(x + 2, row)
#define OPC_SUMS_16(x, row) OPC_SUMS_8(x, row), OPC_SUMS_8(x + 4, row)
#define OPC_SUMS_32(x, row) OPC_SUMS_16(x, row), OPC_SUMS_16(x + 8, row)

#define OPC_FIRST_32 \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
    "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"

#define OPC_NEXT_32 \
    "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
    "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

#define OPC_WGMMA(type, columns) \
    "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." #type "." #type " "

/* For 64 columns, and a left factor in registers. A descriptor is followed by whether its lines go
 * across the terms. These are macros, since the instruction takes that as a constant. */
#define OPC_WGMMA_OWN(type, sums, row, a, b, b_across) \
    asm volatile(OPC_WGMMA(type, 64) "{" OPC_FIRST_32 "}, " \
                 "{%32, %33, %34, %35}, %36, 1, 1, 1, " #b_across ";" \
                 : OPC_SUMS_32(sums, row) \
                 : "r"((a)[0]), "r"((a)[1]), "r"((a)[2]), "r"((a)[3]), "l"(b) : "memory")

#define OPC_WGMMA_64(type, sums, row, a, a_across, b, b_across) \
    asm volatile(OPC_WGMMA(type, 64) "{" OPC_FIRST_32 "}, " \
                 "%32, %33, 1, 1, 1, " #a_across ", " #b_across ";" \
                 : OPC_SUMS_32(sums, row) : "l"(a), "l"(b) : "memory")

#define OPC_WGMMA_128(type, sums, row, a, a_across, b, b_across) \
    asm volatile(OPC_WGMMA(type, 128) "{" OPC_FIRST_32 ", " OPC_NEXT_32 "}, " \
                 "%64, %65, 1, 1, 1, " #a_across ", " #b_across ";" \
                 : OPC_SUMS_32(sums, row), OPC_SUMS_32(sums + 16, row) : "l"(a), "l"(b) : "memory")
#endif

#if WGMMA && HALF
OPC_INLINE u32x4 opc_group_left_V(const T *own, int row) {
    return opc_settled((u32x4)opc_own_left_V(own, row));
}
#endif
