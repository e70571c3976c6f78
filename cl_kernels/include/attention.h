// What the attention kernels share: which tokens a query has to visit, and how its sums become its result.
//
// Expects  QUERIES, TOKENS
//          HAS_BAND        whether the mask hides each token for which token - query is outside of
//                          LOWEST_DIAGONAL to HIGHEST_DIAGONAL
//          LOWEST_FROM_POSITION, HIGHEST_FROM_POSITION
//                          if defined, further such diagonals, counted from position(). They hide by minus infinity
//          MAY_REVISIT     whether it hides them by a finite value. They still count for a query that finds
//                          no score above MASKED_SCORE, so its tile starts again and visits all tokens
//          ZEROES_NAN      whether a query whose weights would be NaN gives zeros
//          ZEROES_MASKED   whether one whose scores are all minus infinity does

#define GREATER(a, b) ((a) > (b) ? (a) : (b))

// The diagonals of this run, and how many tokens are in use. Later ones may hold anything, even NaN.
typedef struct {
    int lowest, highest;
    uint tokens;
} Band;

// No token lies beyond these limits, and within them a diagonal fits in 32 bits whatever the position is.
INLINE int diagonal_at(ivec position, int offset, uint queries, uint tokens) {
    const ivec_lanes each = {position};
    const long lowest = -(long)queries - offset, highest = (long)tokens - offset;
    return (int)(LESSER(GREATER((long)each.at[0], lowest), highest) + offset);
}

INLINE Band band_of(TENSOR_PARAMETERS) {
    Band band = {0, 0, TOKENS};
#if HAS_BAND
    band.lowest = LOWEST_DIAGONAL, band.highest = HIGHEST_DIAGONAL;
#endif
#ifdef LOWEST_FROM_POSITION
    const int lowest = diagonal_at(position(TENSORS), LOWEST_FROM_POSITION, QUERIES, TOKENS);
    band.lowest = GREATER(band.lowest, lowest);
#endif
#ifdef HIGHEST_FROM_POSITION
    const int highest = diagonal_at(position(TENSORS), HIGHEST_FROM_POSITION, QUERIES, TOKENS);
    band.highest = LESSER(band.highest, highest);
    band.tokens = LESSER((uint)highest + QUERIES, band.tokens);
#endif
    return band;
}

// These read the kernel's `band`.
#if HAS_BAND
#define AMONG_TOKENS(token) ((int)(token) < 0 ? 0u : LESSER((uint)(token), band.tokens))
#define FIRST_TOKEN(query, visits_all) ((visits_all) ? 0u : AMONG_TOKENS((uint)(query) + band.lowest))
#define END_TOKEN(query, visits_all) ((visits_all) ? band.tokens : AMONG_TOKENS((uint)(query) + band.highest + 1))
#else
#define FIRST_TOKEN(query, visits_all) 0u
#define END_TOKEN(query, visits_all) band.tokens
#endif

// Of the sum of a query's weights.
#define GIVES_ZEROS(weight) (ZEROES_NAN ? !((weight) > 0.0f) : ZEROES_MASKED && (weight) == 0.0f)

// What is subtracted from the scores. While every token so far is masked out, there is nothing to subtract.
INLINE vec base_of(vec highest) { return highest == -INFINITY ? (vec)(0.0f) : highest; }

INLINE vec normalised(vec sums, float weight) { return GIVES_ZEROS(weight) ? (vec)(0.0f) : sums * (1.0f / weight); }

INLINE vec normalising(vec weight) {
    vec_lanes each = {weight};
    UNROLL for (uint lane = 0; lane < WIDTH; lane++) each.at[lane] = GIVES_ZEROS(each.at[lane]) ? 0.0f : 1.0f / each.at[lane];
    return each.all;
}

INLINE float lane_of(vec values, uint lane) {
    const vec_lanes each = {values};
    return each.at[lane];
}

// Of two vectors, from the lane `first` on. Oclgrind's check for uninitialised values crashes on `.even`.
INLINE vec every_other_lane(const vec* pair, uint first) {
#ifdef ON_POCL_CPU
    return first ? (vec)(pair[0].odd, pair[1].odd) : (vec)(pair[0].even, pair[1].even);
#else
    vec_lanes picked;
    UNROLL for (uint lane = 0; lane < WIDTH; lane++) picked.at[lane] = lane_of(pair[2 * lane / WIDTH], 2 * lane % WIDTH + first);
    return picked.all;
#endif
}

// A load may repeat its value in the lanes past the end, which a dot product must not count.
INLINE vec only_lanes(uint lanes, vec values) {
    vec_lanes each = {values};
    UNROLL for (uint lane = 0; lane < WIDTH; lane++) each.at[lane] = lane < lanes ? each.at[lane] : 0.0f;
    return each.all;
}

INLINE bool is_any_masked(vec highest) {
    bool found = false;
    UNROLL for (uint lane = 0; lane < WIDTH; lane++) found |= lane_of(highest, lane) <= MASKED_SCORE;
    return found;
}

// A vote of the whole work group. `scratch`, with a byte for each work item, may be in other use before and after.
INLINE bool holds_for_any(bool holds, volatile __local uint* scratch) {
    barrier(CLK_LOCAL_MEM_FENCE);
    ((volatile __local uchar*)scratch)[get_local_id(0) % GROUP_SIZE] = holds;
    barrier(CLK_LOCAL_MEM_FENCE);
    uint found = 0;
    UNROLL_A_LITTLE for (uint item = 0; item < GROUP_SIZE / 4; item++) found |= scratch[item];
    barrier(CLK_LOCAL_MEM_FENCE);
    return found;
}
