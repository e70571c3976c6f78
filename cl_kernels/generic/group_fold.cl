// Folds with many terms: softmax, statistics, and the dot products of a matrix and a vector.
//
// A work group takes one kept position. Its items stride through the terms a vector at a time,
// then combine their shares in a fixed order. On a CPU the group is a single item.
//
// Expects  FOLDS, STEPS (the terms of each fold), STORES_EVERY_STEP, GROUP_SIZE (a power of two)
//          term(), identity(), combine(), finish()

#define STRIDE (GROUP_SIZE * WIDTH)
#define CHUNK (STRIDE * 1024u)  // Combined apart first, so that long sums keep their accuracy.
#if HAS_SHORT_LOOP
#define UNROLL_STEPS NO_UNROLL
#else
#define UNROLL_STEPS UNROLL_A_LITTLE
#endif

INLINE total_lane combine_scalars(int fold, total_lane x, total_lane y) {
    const total_lanes combined = {combine(fold, x, y)};
    return combined.at[0];
}

INLINE total share_of(TENSOR_PARAMETERS, uint row, uint member, int fold, const total* folded) {
    total_lanes lane_numbers;
    UNROLL for (uint lane = 0; lane < WIDTH; lane++) lane_numbers.at[lane] = lane;

    total share = identity(fold);
    NO_UNROLL for (uint chunk = member * WIDTH; chunk < STEPS; chunk += CHUNK) {
        total part = identity(fold);
        UNROLL_STEPS for (uint step = chunk; step < LESSER(chunk + CHUNK, STEPS); step += STRIDE) {
            const uint lanes = LANES(step, STEPS);
            const total terms = term(TENSORS, row, step, lanes, fold, folded);
            part = combine(fold, part, lane_numbers.all < (total)(lanes) ? terms : identity(fold));
        }
        share = combine(fold, share, part);
    }
    return share;
}

INLINE void fold_row(TENSOR_PARAMETERS, uint row, uint member, __local total_lane (*shares)[GROUP_SIZE]) {
    total folded[FOLDS];
    UNROLL for (int fold = 0; fold < FOLDS; fold++) {
        const total_lanes share = {share_of(TENSORS, row, member, fold, folded)};
        total_lane sum = share.at[0];
        UNROLL for (uint lane = 1; lane < WIDTH; lane++) sum = combine_scalars(fold, sum, share.at[lane]);
#if GROUP_SIZE > 1
        shares[fold][member] = sum;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint reach = GROUP_SIZE / 2; reach > 0; reach /= 2) {
            if (member < reach)
                shares[fold][member] = combine_scalars(fold, shares[fold][member], shares[fold][member + reach]);
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        sum = shares[fold][0];
#endif
        folded[fold] = sum;
    }

#if STORES_EVERY_STEP
    NO_UNROLL for (uint step = member * WIDTH; step < STEPS; step += STRIDE)
        finish(TENSORS, row, step, LANES(step, STEPS), folded);
#else
    if (member == 0) finish(TENSORS, row, 0, 1, folded);
#endif
}

#if GROUP_SIZE > 1
KERNEL group_fold(TENSOR_PARAMETERS) {
    __local total_lane shares[FOLDS][GROUP_SIZE];
    fold_row(TENSORS, get_group_id(0), get_local_id(0), shares);
}
#else
EACH_ITEM(group_fold) { fold_row(TENSORS, item, 0, 0); }
#endif
