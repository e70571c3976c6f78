// A square of 32 x 32 sums on AMX: tiles 0 to 3 are its quarters, 4 and 5 hold rows of `a`, and 6 and 7 columns of `b`.
// Each pointer leads to words, and is followed by the stride of its rows. It follows `amx.h`.

#define SIDE 32
#define STEP 16  // The words that one step adds to each sum.
#define LINE_ALIGNED __attribute__((aligned(64)))

// For rows of so many words. An odd number of cache lines spreads them over the cache's sets.
#define PITCH_FOR(words) ((CEIL_DIV(words, STEP) | 1) * STEP)

#define EACH_QUARTER(access, sums, stride)                                                        \
    do {                                                                                          \
        total_lane* first = (total_lane*)(sums);                                                  \
        access(0, first, stride);                                                                 \
        access(1, first + 16, stride);                                                            \
        access(2, first + 16 * (stride), stride);                                                 \
        access(3, first + 16 * (stride) + 16, stride);                                            \
    } while (0)

#define MULTIPLY_STEP(a, a_stride, b, b_stride, has_lower_half)                                   \
    do {                                                                                          \
        TILE_LOAD(4, a, a_stride);                                                                \
        TILE_LOAD(6, b, b_stride);                                                                \
        TILE_MULTIPLY(0, 4, 6);                                                                   \
        TILE_LOAD(7, (b) + 16, b_stride);                                                         \
        TILE_MULTIPLY(1, 4, 7);                                                                   \
        if (!(has_lower_half)) break;                                                             \
        TILE_LOAD(5, (a) + 16 * (a_stride), a_stride);                                            \
        TILE_MULTIPLY(2, 5, 6);                                                                   \
        TILE_MULTIPLY(3, 5, 7);                                                                   \
    } while (0)
