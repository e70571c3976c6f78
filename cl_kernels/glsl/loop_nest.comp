// `generic/loop_nest.cl` as a shader: each output vector runs its own folds, then its stores.

#include "glsl/unrolling.glsl"

#define ROW_VECTORS CEIL_DIV(COLUMNS, WIDTH)

// UNROLL_STEPS is one of these. Drivers unroll short loops, and a long one takes eight terms a turn, which load together.
#define UNROLL true
#define UNROLL_A_LITTLE true
#define NO_UNROLL false

#ifdef SEGMENTS
#define STEP_OF(entry) SEGMENTS_read(entry)
#else
#define STEP_OF(entry) (entry)
#endif

total fold_of(uint row, uint column, uint lanes, int fold, Folded folded) {
#ifdef SEGMENTS
    uint first = SEGMENTS_read(segment_at(row, column)), end = SEGMENTS_read(segment_at(row, column) + 1u);
#else
    uint first = 0u, end = STEPS;
#endif
    total result = identity(fold);
    for (uint chunk = first; chunk < end; chunk += STEPS_PER_CHUNK) {
        total part = identity(fold);
        uint entry = chunk, last = min(chunk + STEPS_PER_CHUNK, end);
#define ADD_TERM(entry) part = combine(fold, part, term(row, column, STEP_OF(entry), lanes, fold, folded))
#ifdef UNROLL_STEPS
        if (UNROLL_STEPS && STEPS >= 16u) for (; entry + 8u <= last; entry += 8u) { UNROLL_8(i, 8u, ADD_TERM(entry + i)) }
#endif
        for (; entry < last; entry++) ADD_TERM(entry);
        result = combine(fold, result, part);
    }
    return result;
}

void kernel() {
#ifdef TILE_VECTORS
    uint tile = GLOBAL_ITEM / GROUP_SIZE, across = CEIL_DIV(ROW_VECTORS, TILE_VECTORS);
    uint row = tile / across * (GROUP_SIZE / TILE_VECTORS) + GLOBAL_ITEM % GROUP_SIZE / TILE_VECTORS;
    uint vector = tile % across * TILE_VECTORS + GLOBAL_ITEM % TILE_VECTORS;
    if (row >= ROWS || vector >= ROW_VECTORS) return;
#else
    if (GLOBAL_ITEM >= ROWS * ROW_VECTORS) return;
    uint row = GLOBAL_ITEM / ROW_VECTORS, vector = GLOBAL_ITEM % ROW_VECTORS;
#endif
    uint column = vector * WIDTH, lanes = LANES(column, COLUMNS);
    Folded folded = folded_as(identity(0));
    EACH_FOLD(folded[fold] = fold_of(row, column, lanes, fold, folded))
    for (uint entry = 0u; entry < STORE_STEPS; entry++) finish(row, column, entry, lanes, folded);
}
