// Hopper's `wgmma`: the tensor cores read local memory themselves, while the warps go on.

#define PUBLISH_COPIES() PTX(ON_HOPPER "fence.proxy.async.shared::cta;" ::: "memory")
#define BEGIN_BATCH_OF_PRODUCTS() PTX(ON_HOPPER "wgmma.fence.sync.aligned;" ::: "memory")
#define END_BATCH_OF_PRODUCTS() PTX(ON_HOPPER "wgmma.commit_group.sync.aligned;" ::: "memory")
#define AWAIT_PRODUCTS_BUT(batches) PTX(ON_HOPPER "wgmma.wait_group.sync.aligned %0;" ::"n"(batches) : "memory")

// Keeps the compiler from moving a use of these registers across this point.
#define PIN(sums, count) UNROLL for (uint pinned = 0; pinned < (count); pinned++) PTX("" : SUM((sums)[pinned])::"memory")

// Where an operand's 32 bytes of depth lie, in units of 16 bytes: the start, the distance to the next panel of
// 64 columns, and that to the next 8 lines. The top bits choose the swizzle of `chunk_at`.
INLINE ulong descriptor(Shared lines, bool along_k, uint step, uint panel_lines) {
    const uint start = lines / 16 + step * (along_k ? 2 : 128);
    return (ulong)(1u << 30 | 64) << 32 | (start + ((along_k ? 1 : 8 * panel_lines) << 16));
}
