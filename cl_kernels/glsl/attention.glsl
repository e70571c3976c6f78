// `include/attention.h` for shaders: which tokens a query has to visit, and how its sums become its result.

// The diagonals of this run, and how many tokens are in use. Later ones may hold anything, even NaN.
struct Band {
    int lowest, highest;
    uint tokens;
};

// No token lies beyond these limits, and within them a diagonal fits in 32 bits whatever the position is.
int diagonal_at(ivec position, uint offset) {
    INTEGER inside = integer_min(integer_max(lane_of(position, 0u), as_int(0u - QUERIES - offset)), as_int(TOKENS - offset));
    return int(low_word(inside) + offset);
}

Band band_of() {
    Band band = Band(0, 0, TOKENS);
#ifdef LOWEST_DIAGONAL
    band.lowest = int(LOWEST_DIAGONAL), band.highest = int(HIGHEST_DIAGONAL);
#endif
#ifdef LOWEST_FROM_POSITION
    band.lowest = max(band.lowest, diagonal_at(position(), LOWEST_FROM_POSITION));
#endif
#ifdef HIGHEST_FROM_POSITION
    int highest = diagonal_at(position(), HIGHEST_FROM_POSITION);
    band.highest = min(band.highest, highest);
    band.tokens = min(uint(highest) + QUERIES, band.tokens);
#endif
    return band;
}

uint among_tokens(Band band, int token) { return min(uint(max(token, 0)), band.tokens); }

uint first_token(Band band, uint query, bool visits_all) {
    return visits_all || HAS_BAND == 0u ? 0u : among_tokens(band, int(query) + band.lowest);
}

uint end_token(Band band, uint query, bool visits_all) {
    return visits_all || HAS_BAND == 0u ? band.tokens : among_tokens(band, int(query) + band.highest + 1);
}

// A NaN is passed over here. It reaches the result through its own weight.
float higher(float score, float highest) { return is_nan(score) ? highest : max(score, highest); }
LIFT_2(vec, higher, vec)

// What is subtracted from the scores. While every token so far is masked out, there is nothing to subtract.
float base_of(float highest) { return highest == -INFINITY ? 0.0 : highest; }
LIFT_1(vec, base_of, vec)

// Of the sum of a query's weights.
bool gives_zeros(float weight) { return is_nan(weight) ? ZEROES_NAN != 0u : (ZEROES_NAN | ZEROES_MASKED) != 0u && weight == 0.0; }
vec normalised(vec sums, float weight) { return gives_zeros(weight) ? vec(0.0) : sums * (1.0 / weight); }
float normalising(float weight) { return gives_zeros(weight) ? 0.0 : 1.0 / weight; }
LIFT_1(vec, normalising, vec)

// A load may repeat its value in the lanes past the end, which a dot product must not count.
#define LOAD_PADDED(loaded, first, count) only_lanes(LANES(first, count), loaded, vec(0.0))
