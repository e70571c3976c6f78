// A fold down the columns of a tall matrix, such as a batch norm's sums over channel-last images.
//
// A work group is ACROSS vectors of neighbouring positions by DOWN steps, so it reads whole rows. It strides
// through one of SPLITS ranges of the steps, then combines each column's shares in a fixed order. All folds
// advance together, so a tensor that several of them read is loaded once.
//
// Expects  COLUMNS, STEPS, FOLDS, SPLITS, ACROSS, GROUP_SIZE (both powers of two)
//          term(), identity(), combine(), finish()

#define DOWN (GROUP_SIZE / ACROSS)
#define STRIPS CEIL_DIV(COLUMNS, (uint)ACROSS * WIDTH)
#define SPLIT_STEPS CEIL_DIV(STEPS, (uint)SPLITS)

KERNEL column_fold(TENSOR_PARAMETERS) {
    __local total shares[GROUP_SIZE];
    const uint item = get_local_id(0), part = (uint)get_group_id(0) / STRIPS;
    const uint column = ((uint)get_group_id(0) % STRIPS * ACROSS + item % ACROSS) * WIDTH;
    const uint end = column < COLUMNS ? LESSER((part + 1) * SPLIT_STEPS, STEPS) : 0;

    total folded[FOLDS];
    UNROLL for (int fold = 0; fold < FOLDS; fold++) folded[fold] = identity(fold);
    UNROLL_A_LITTLE for (uint step = part * SPLIT_STEPS + item / ACROSS; step < end; step += DOWN) {
        UNROLL for (int fold = 0; fold < FOLDS; fold++)
            folded[fold] = combine(fold, folded[fold], term(TENSORS, 0, column, step, LANES(column, COLUMNS), fold, folded));
    }

    UNROLL for (int fold = 0; fold < FOLDS; fold++) {
        if (fold) barrier(CLK_LOCAL_MEM_FENCE);
        shares[item] = folded[fold];
        NO_UNROLL for (uint reach = GROUP_SIZE / 2; reach >= ACROSS; reach /= 2) {
            barrier(CLK_LOCAL_MEM_FENCE);
            if (item < reach) shares[item] = folded[fold] = combine(fold, folded[fold], shares[item + reach]);
        }
    }
    if (item < ACROSS && column < COLUMNS) finish(TENSORS, part, column, LANES(column, COLUMNS), folded);
}
