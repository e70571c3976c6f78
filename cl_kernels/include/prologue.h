// What the kernels for packed weights share: a row of `a`, which may be computed as it is loaded.
//
// Expects  K, and FOLDS: those before the last are statistics of the row, such as a norm's
//          term(), which for the last fold gives `a`; identity(), combine()

// The lanes past the row's end hold `otherwise`.
INLINE vec term_or(TENSOR_PARAMETERS, uint m, uint k, int fold, const vec* folded, vec otherwise) {
    if (K % 32 != 0 && k >= K) return otherwise;
    const vec_lanes terms = {term(TENSORS, m, 0, k, LANES(k, K), fold, folded)};
    vec_lanes kept = {otherwise};
    UNROLL for (uint lane = 0; lane < WIDTH; lane++) kept.at[lane] = lane < LANES(k, K) ? terms.at[lane] : kept.at[lane];
    return kept.all;
}

INLINE vec load_a(TENSOR_PARAMETERS, uint m, uint k, const vec* folded) {
    return term_or(TENSORS, m, k, FOLDS - 1, folded, 0.0f);
}

INLINE float combine_scalars(int fold, float x, float y) {
    const vec_lanes combined = {combine(fold, x, y)};
    return combined.at[0];
}

// Of the vectors from `first` on, `stride` values apart.
INLINE float share_of_statistic(TENSOR_PARAMETERS, uint m, uint first, uint stride, int fold, const vec* folded) {
    vec_lanes share = {identity(fold)};
    NO_UNROLL for (uint k = first; k < K; k += stride)
        share.all = combine(fold, share.all, term_or(TENSORS, m, k, fold, folded, identity(fold)));
    float result = share.at[0];
    UNROLL for (uint lane = 1; lane < WIDTH; lane++) result = combine_scalars(fold, result, share.at[lane]);
    return result;
}
