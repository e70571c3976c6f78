// A contraction on Hopper's tensor cores, in which each of GROUPS work groups takes tile after tile.
//
// The producer runs ahead into the next tile while the consumers finish theirs. With two TEAMS of consumers the
// tiles go to them in turn, so that one multiplies during the other's epilogue.
//
// Expects  GROUPS, TEAMS, and what `tensor_tiles.h` and `pipeline.h` do

#include "nvidia/tensor_tiles.h"
#include "nvidia/pipeline.h"

#define TILES (BATCH * SPLIT_K * TILES_M * TILES_N)
#define TEAM_WARPGROUPS (WARPGROUPS_M * WARPGROUPS_N)

INLINE void produce(TENSOR_PARAMETERS, Ring ring) {
    uint use = 0;
    NO_UNROLL for (uint number = get_group_id(0); number < TILES; number += GROUPS) {
        const Tile tile = tile_numbered(TENSORS, number);
        NO_UNROLL for (uint slice = 0; slice < SLICES; slice++, use++) {
            fetch(TENSORS, tile, slice, stage_to_fill(ring, use));
            end_filling(ring, use);
        }
    }
    AWAIT_ALL_COPIES();
}

// Each team has an mbarrier among `turns`, on which the other one says that it has read its last slice.
INLINE void consume(TENSOR_PARAMETERS, Ring ring, Shared turns, uint team, uint warpgroup) {
    NO_UNROLL for (uint turn = team; (uint)get_group_id(0) + turn * GROUPS < TILES; turn += TEAMS) {
        const uint first = turn * SLICES, end = first + SLICES;
        Sums sums;
        start_sums(sums);
        if (TEAMS > 1 && turn > 0) await_phase(turns + 8 * team, (turn - 1) / TEAMS);
        NO_UNROLL for (uint use = first; use != end; use++) {
            multiply_stage(stage_to_read(ring, use), warpgroup, sums);
            AWAIT_PRODUCTS(sums, SLICES_IN_USE - 1);
            if (SLICES_IN_USE == 1 || use != first) end_reading(ring, use + 1 - SLICES_IN_USE);
        }
        if (TEAMS > 1) arrive_as_warp(turns + 8 * ((team + 1) % TEAMS));
        AWAIT_PRODUCTS(sums, 0);
        if (SLICES_IN_USE > 1 && SLICES > 0) end_reading(ring, end - 1);
        finish_tile(TENSORS, tile_numbered(TENSORS, (uint)get_group_id(0) + turn * GROUPS), warpgroup, sums);
    }
}

KERNEL persistent_tiles(TENSOR_PARAMETERS) {
    __local uint4 memory[STAGES * STAGE_BYTES / 16 + STAGES + TEAMS] __attribute__((aligned(1024)));
    const Ring ring = {SHARED(memory), SHARED(memory) + STAGES * STAGE_BYTES, STAGES, STAGE_BYTES};
    const Shared turns = ring.barriers + 16 * STAGES;

    start_ring(ring, TEAM_WARPGROUPS);
    if (get_local_id(0) < TEAMS) start_barrier(turns + 8 * (uint)get_local_id(0), 4 * TEAM_WARPGROUPS);
    barrier(CLK_LOCAL_MEM_FENCE);

    const uint warpgroup = same_in_warp((uint)get_local_id(0) / 128);
    if (warpgroup == 0) {
        BECOME_PRODUCER();
        produce(TENSORS, ring);
    } else {
        BECOME_CONSUMER();
        consume(TENSORS, ring, turns, (warpgroup - 1) / TEAM_WARPGROUPS % TEAMS, (warpgroup - 1) % TEAM_WARPGROUPS);
    }
}
