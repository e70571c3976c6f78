// A contraction on tensor cores, with one tile for each work group. Its warps both copy and multiply.
//
// Expects  FITS_IN_RING  whether SLICES is a constant, and at most STAGES
//          and what `tensor_tiles.h` does

#include "nvidia/tensor_tiles.h"

#if FITS_IN_RING
#define AHEAD SLICES
#else
#define AHEAD (STAGES - SLICES_IN_USE)
#endif

KERNEL tensor_tiles(TENSOR_PARAMETERS) {
    __local uint4 ring[STAGES * STAGE_BYTES / 16] __attribute__((aligned(1024)));
    const Tile tile = tile_numbered(TENSORS, get_group_id(0));
    const uint warpgroup = (uint)get_local_id(0) % GROUP_SIZE / 128;

    UNROLL for (uint slice = 0; slice < AHEAD; slice++) {
        if (slice < SLICES) fetch(TENSORS, tile, slice, SHARED(ring) + slice * STAGE_BYTES);
        END_BATCH_OF_COPIES();
    }

    Sums sums;
    start_sums(sums);
    NO_UNROLL for (uint slice = 0; slice < SLICES; slice++) {
        AWAIT_ALL_BUT(AHEAD - 1);
        PUBLISH_COPIES();
        barrier(CLK_LOCAL_MEM_FENCE);
        const Shared stage = SHARED(ring) + slice % STAGES * STAGE_BYTES;
        if (PRODUCTS_RUN_ALONE) multiply_stage(stage, warpgroup, sums);
        if (slice + AHEAD < SLICES) fetch(TENSORS, tile, slice + AHEAD, SHARED(ring) + (slice + AHEAD) % STAGES * STAGE_BYTES);
        END_BATCH_OF_COPIES();
        if (!PRODUCTS_RUN_ALONE) multiply_stage(stage, warpgroup, sums);
        AWAIT_PRODUCTS(sums, SLICES_IN_USE - 1);
    }
    AWAIT_PRODUCTS(sums, 0);
    finish_tile(TENSORS, tile, warpgroup, sums);
}
