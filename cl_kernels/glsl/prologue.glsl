// `include/prologue.h` for shaders: a row of `a`, which may be computed as it is loaded.

#include "glsl/scalar_folds.glsl"

// The lanes past the row's end hold `otherwise`.
vec term_or(uint m, uint k, int fold, Folded folded, vec otherwise) {
    return K % 32u == 0u || k < K ? only_lanes(LANES(k, K), term(m, 0u, k, LANES(k, K), fold, folded), otherwise) : otherwise;
}

vec load_a(uint m, uint k, Folded folded) { return term_or(m, k, int(FOLDS) - 1, folded, vec(0.0)); }

// All work items of the group must call it.
vec statistic(uint m, int fold, Folded folded) {
    vec share = identity(fold);
    for (uint k = ITEM * WIDTH; k < K; k += GROUP_SIZE * WIDTH) share = combine(fold, share, term_or(m, k, fold, folded, identity(fold)));
    return vec(combine_team(fold, combine_lanes(fold, share), GROUP_SIZE));
}
