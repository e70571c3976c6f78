// Any problem, as a plain loop nest: each output vector runs its own folds, then its stores.
//
// The kept positions are ROWS x COLUMNS, with vectors along the columns. A work item takes
// VECTORS_PER_ITEM of them in a row: one on a GPU, a long range on a CPU.
//
// Expects  ROWS, COLUMNS, VECTORS_PER_ITEM, ONE_VECTOR_EACH (whether that is 1), FOLDS
//          TILE_VECTORS, if a work group takes a tile of so many vectors from each of several rows
//          STEPS            the terms of each fold
//          STEPS_PER_CHUNK  terms combined apart first, so that long sums keep their accuracy
//          UNROLL_STEPS     UNROLL, UNROLL_A_LITTLE or NO_UNROLL
//          STORE_STEPS      STEPS if the stores run along the folded axes, otherwise 1
//          AHEAD, if the stores are more streams than a CPU follows by itself: how far to prefetch_stores()
//          SEGMENTS, if a tensor lists each position's steps: its name. segment_at() then takes the place of STEPS
//          term(), identity(), combine(), finish()

#define ROW_VECTORS CEIL_DIV(COLUMNS, (uint)WIDTH)

// Within the loops, so many streams would take PoCL twice as long to build.
#if defined(AHEAD) && defined(ON_POCL_CPU)
static __attribute__((noinline))
#else
INLINE
#endif
void run(TENSOR_PARAMETERS, uint row, uint column) {
    const uint lanes = LANES(column, COLUMNS);
#ifdef AHEAD
    prefetch_stores(TENSORS, row, column + AHEAD);
#endif
    total folded[FOLDS + 1];
#ifdef SEGMENTS
    const __global int* segment = SEGMENTS + segment_at(TENSORS, row, column);
    const uint end = segment[1];
    folded[0] = identity(0);
    NO_UNROLL for (uint chunk = segment[0]; chunk < end; chunk += STEPS_PER_CHUNK) {
        total part = identity(0);
        NO_UNROLL for (uint entry = chunk; entry < LESSER(chunk + STEPS_PER_CHUNK, end); entry++)
            part = combine(0, part, term(TENSORS, row, column, SEGMENTS[entry], lanes, 0, folded));
        folded[0] = combine(0, folded[0], part);
    }
#else
    UNROLL for (int fold = 0; fold < FOLDS; fold++) {
        NO_UNROLL for (uint chunk = 0; chunk == 0 || chunk < STEPS; chunk += STEPS_PER_CHUNK) {
            total part = identity(fold);
            UNROLL_STEPS for (uint step = chunk; step < chunk + STEPS_PER_CHUNK; step++) {
                if ((STEPS == 0 || STEPS % STEPS_PER_CHUNK != 0) && step >= STEPS) break;
                part = combine(fold, part, term(TENSORS, row, column, step, lanes, fold, folded));
            }
            folded[fold] = chunk == 0 ? part : combine(fold, folded[fold], part);
        }
    }
#endif
    NO_UNROLL for (uint step = 0; step < STORE_STEPS; step++) finish(TENSORS, row, column, step, lanes, folded);
}

EACH_ITEM(loop_nest) {
#ifdef TILE_VECTORS
    const uint tile = item / GROUP_SIZE, across = CEIL_DIV(ROW_VECTORS, TILE_VECTORS);
    const uint row = tile / across * (GROUP_SIZE / TILE_VECTORS) + item % GROUP_SIZE / TILE_VECTORS;
    const uint vector = tile % across * TILE_VECTORS + item % TILE_VECTORS;
    if (row < ROWS && vector < ROW_VECTORS) run(TENSORS, row, vector * WIDTH);
#elif ONE_VECTOR_EACH
    if (item < ROWS * ROW_VECTORS) run(TENSORS, item / ROW_VECTORS, item % ROW_VECTORS * WIDTH);
#else
    // Row by row, so that what depends on the row alone is worked out once.
    uint vector = item * VECTORS_PER_ITEM;
    const uint end = LESSER(vector + VECTORS_PER_ITEM, ROWS * ROW_VECTORS);
    NO_UNROLL for (uint row = vector / ROW_VECTORS; vector < end; row++) {
        const uint row_end = LESSER(end, (row + 1) * ROW_VECTORS);
        NO_UNROLL for (; vector < row_end; vector++) run(TENSORS, row, (vector - row * ROW_VECTORS) * WIDTH);
    }
#endif
}
