// Folds with many terms: softmax, statistics, and the dot products of a matrix and a vector.
//
// A team of TEAM work items takes one kept position. They stride through the terms a vector at a time, then
// combine their shares in a fixed order. A work group is one team, or on a GPU several, if the rows are short.
// On a CPU it is a single item.
//
// Expects  ROWS (if a group has several), FOLDS, STEPS (the terms of each fold), STORES_EVERY_STEP
//          TEAM and GROUP_SIZE (powers of two)
//          ROUNDS  the vectors of each work item, if they are a few: its loads are then all under way at once
//          term(), identity(), combine(), finish()

#define TEAMS (GROUP_SIZE / TEAM)
#define STRIDE (TEAM * WIDTH)
#define CHUNK (STRIDE * 1024u)  // Combined apart first, so that long sums keep their accuracy.
#if HAS_SHORT_LOOP
#define UNROLL_STEPS NO_UNROLL
#else
#define UNROLL_STEPS UNROLL_A_LITTLE
#endif

#ifdef HAS_PTX
#include "nvidia/shuffles.h"
#endif

INLINE total_lane combine_scalars(int fold, total_lane x, total_lane y) {
    const total_lanes combined = {combine(fold, x, y)};
    return combined.at[0];
}

#define EACH_ROUND UNROLL for (uint round = 0, step = member * WIDTH; round < ROUNDS; round++, step += STRIDE) \
    if ((round + 1) * STRIDE <= STEPS || step < STEPS)

INLINE total with_step(TENSOR_PARAMETERS, total share, uint row, uint step, int fold, const total* folded) {
    total_lanes lane_numbers;
    UNROLL for (uint lane = 0; lane < WIDTH; lane++) lane_numbers.at[lane] = lane;
    const uint lanes = LANES(step, STEPS);
    const total terms = term(TENSORS, row, step, lanes, fold, folded);
    return combine(fold, share, lane_numbers.all < (total)(lanes) ? terms : identity(fold));
}

INLINE total share_of(TENSOR_PARAMETERS, uint row, uint member, int fold, const total* folded) {
    total share = identity(fold);
#if ROUNDS
    EACH_ROUND share = with_step(TENSORS, share, row, step, fold, folded);
#else
    NO_UNROLL for (uint chunk = member * WIDTH; chunk < STEPS; chunk += CHUNK) {
        total part = identity(fold);
        UNROLL_STEPS for (uint step = chunk; step < LESSER(chunk + CHUNK, STEPS); step += STRIDE)
            part = with_step(TENSORS, part, row, step, fold, folded);
        share = combine(fold, share, part);
    }
#endif
    return share;
}

INLINE void fold_row(TENSOR_PARAMETERS, uint row, uint item, __local total_lane (*shares)[GROUP_SIZE]) {
    // A team past the last row still has to reach the barriers.
    const bool exists = TEAMS == 1 || row < ROWS;
    const uint member = item % TEAM;
    total folded[FOLDS];
    UNROLL for (int fold = 0; fold < FOLDS; fold++) {
        const total_lanes share = {share_of(TENSORS, exists ? row : 0, member, fold, folded)};
        total_lane sum = share.at[0];
        UNROLL for (uint lane = 1; lane < WIDTH; lane++) sum = combine_scalars(fold, sum, share.at[lane]);
#if defined(HAS_PTX) && GROUP_SIZE >= 32 && !TOTALS_ARE_INTEGERS && !defined(HAS_DOUBLES)
        // A warp's items trade their shares directly, so only a team of several warps needs a barrier.
        UNROLL for (uint reach = 1; reach < LESSER(TEAM, 32); reach *= 2) sum = combine_scalars(fold, sum, from_lane(sum, reach));
        if (TEAM > 32) {
            if (item % 32 == 0) shares[fold][item / 32] = sum;
            barrier(CLK_LOCAL_MEM_FENCE);
            sum = shares[fold][0];
            UNROLL for (uint warp = 1; warp < TEAM / 32; warp++) sum = combine_scalars(fold, sum, shares[fold][warp]);
        }
#elif GROUP_SIZE > 1
        shares[fold][item] = sum;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint reach = TEAM / 2; reach > 0; reach /= 2) {
            if (member < reach) shares[fold][item] = combine_scalars(fold, shares[fold][item], shares[fold][item + reach]);
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        sum = shares[fold][item - member];
#endif
        folded[fold] = sum;
    }
    if (!exists) return;

#if STORES_EVERY_STEP && ROUNDS
    EACH_ROUND finish(TENSORS, row, step, LANES(step, STEPS), folded);
#elif STORES_EVERY_STEP
    NO_UNROLL for (uint step = member * WIDTH; step < STEPS; step += STRIDE)
        finish(TENSORS, row, step, LANES(step, STEPS), folded);
#else
    if (member == 0) finish(TENSORS, row, 0, 1, folded);
#endif
}

#if GROUP_SIZE > 1
KERNEL group_fold(TENSOR_PARAMETERS) {
    __local total_lane shares[FOLDS][GROUP_SIZE];
    const uint item = (uint)get_local_id(0) % GROUP_SIZE;
    fold_row(TENSORS, (uint)get_group_id(0) * TEAMS + item / TEAM, item, shares);
}
#else
EACH_ITEM(group_fold) { fold_row(TENSORS, item, 0, 0); }
#endif
