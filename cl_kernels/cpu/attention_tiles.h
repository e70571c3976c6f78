// The two products of attention on a CPU. Each lane of a vector is another query, so both broadcast single
// keys or values against a tile of TILE_VECTORS vectors.
//
// Expects  DEPTH, COLUMNS, TILES, TILE_VECTORS, and what `attention.h` does
//          STEPS  the keys, or the columns of the values, whose sums are in registers. It divides BLOCK

#define TILE_QUERIES (TILE_VECTORS * WIDTH)
#define ITEM_QUERIES (TILES * TILE_QUERIES)
#define STRIPS CEIL_DIV(QUERIES, (uint)ITEM_QUERIES)
#define DEPTH_VECTORS CEIL_DIV(DEPTH, WIDTH)
#define COLUMN_VECTORS CEIL_DIV(COLUMNS, WIDTH)

#define EACH_VECTOR UNROLL for (uint v = 0; v < TILE_VECTORS; v++)
#define EACH_STEP(count) UNROLL for (uint s = 0; s < STEPS; s++) if (s < (count))
#define EACH_OF_SQUARE UNROLL for (uint k = 0; k < WIDTH; k++)

typedef vec Row[TILE_VECTORS];  // One number for each query of a tile.

// An odd number of vectors to a token spreads the tokens over the cache's sets.
#define DEFINE_TOKEN(name, count) typedef union { vec vectors[(count) | 1]; float at[((count) | 1) * WIDTH]; } name;
#define FLOATS_IN(Token) (sizeof(Token) / sizeof(float))
DEFINE_TOKEN(Key, DEPTH_VECTORS)
DEFINE_TOKEN(Value, COLUMN_VECTORS)

INLINE void transpose(vec* square) {
    UNROLL for (uint round = 1; round < WIDTH; round *= 2) {
        vec next[WIDTH];
        UNROLL for (uint k = 0; k < WIDTH / 2; k++) {
            next[k] = every_other_lane(&square[2 * k], 0);
            next[k + WIDTH / 2] = every_other_lane(&square[2 * k], 1);
        }
        EACH_OF_SQUARE square[k] = next[k];
    }
}

// Of a tile with STEPS keys that lie `stride` floats apart.
INLINE void multiply(const Row* queries, const float* keys, size_t stride, size_t depth, Row* products) {
    Row sums[STEPS];
    EACH_STEP(STEPS) EACH_VECTOR sums[s][v] = 0.0f;
    _Pragma("unroll 2") for (size_t d = 0; d < depth; d++)
        EACH_STEP(STEPS) EACH_VECTOR sums[s][v] += keys[s * stride + d] * queries[d][v];
    EACH_STEP(STEPS) EACH_VECTOR products[s][v] = sums[s][v];
}

INLINE void add_columns(Row* totals, const Value* values, Row* weights, uint count, const vec* fading, size_t c, uint columns) {
    Row sums[STEPS];
    EACH_STEP(columns) EACH_VECTOR sums[s][v] = 0.0f;
    NO_UNROLL for (size_t j = 0; j < count; j++)
        EACH_STEP(columns) EACH_VECTOR sums[s][v] += values[j].at[c + s] * weights[j][v];
    EACH_STEP(columns) EACH_VECTOR totals[c + s][v] = totals[c + s][v] * fading[v] + sums[s][v];
}

INLINE void add_values(Row* totals, const Value* values, Row* weights, uint count, const vec* fading) {
    NO_UNROLL for (uint c = 0; c + STEPS <= COLUMNS; c += STEPS) add_columns(totals, values, weights, count, fading, c, STEPS);
    if (COLUMNS % STEPS) add_columns(totals, values, weights, count, fading, COLUMNS / STEPS * STEPS, COLUMNS % STEPS);
}
