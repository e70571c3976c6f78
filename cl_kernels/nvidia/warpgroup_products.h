// The products of one slice of `tensor_tiles.cl`, by Hopper's `wgmma`: the tensor cores read local memory
// themselves, while the warps go on.
//
// Expects  WGMMA(sums, a, b), the instruction with one operand for each sum

// With enough stages, one slice is still being multiplied while the next is started.
#define SLICES_IN_USE (STAGES > 3 ? 2 : 1)
#define PRODUCTS_RUN_ALONE true
#define PUBLISH_COPIES() PTX(ON_HOPPER "fence.proxy.async.shared::cta;" ::: "memory")
#define AWAIT_PRODUCTS(sums, unfinished)                                                          \
    PTX(ON_HOPPER "wgmma.wait_group.sync.aligned %0;" ::"n"(unfinished) : "memory");              \
    if (!(unfinished)) pin(sums)

// Keeps the compiler from moving a use of the sums across this point.
INLINE void pin(total_lane sums[BLOCKS][WARPGROUP_N / 2]) {
    UNROLL for (uint i = 0; i < BLOCKS; i++)
        UNROLL for (uint j = 0; j < WARPGROUP_N / 2; j++) PTX("" : SUM(sums[i][j])::"memory");
}

// In units of 16 bytes: the start, the distance to the next 64 columns, and that to the next 8 lines.
// The top bits choose the swizzle of `chunk_at`.
INLINE ulong descriptor(Shared slice, bool along_k, uint first, uint step) {
    const uint start = (slice + first * 128) / 16 + step * (along_k ? 2 : 128);
    return (ulong)(1u << 30 | 64) << 32 | (start + ((along_k ? 1 : 512) << 16));
}

INLINE void multiply(Shared a, Shared b, uint warpgroup_m, uint warpgroup_n, total_lane sums[BLOCKS][WARPGROUP_N / 2]) {
    PTX(ON_HOPPER "wgmma.fence.sync.aligned;" ::: "memory");
    UNROLL for (uint step = 0; step < STEPS_PER_SLICE; step++)
        UNROLL for (uint i = 0; i < BLOCKS; i++)
            WGMMA(sums[i], descriptor(a, A_ALONG_K, warpgroup_m + 64 * i, step), descriptor(b, B_ALONG_K, warpgroup_n, step));
    PTX(ON_HOPPER "wgmma.commit_group.sync.aligned;" ::: "memory");
}
