// The operands and products of `attention_tiles.cl` on AMX, in words that hold two bf16 values. The rows of a square
// of sums are tokens, and then columns of the values; its columns are queries. STEPS and TILE_QUERIES are SIDE.

#define DEPTH_WORDS (CEIL_DIV(DEPTH, 2 * STEP) * STEP)
#define KEY_PITCH PITCH_FOR(DEPTH_WORDS)
#define VALUE_PITCH PITCH_FOR(BLOCK / 2)

#define BEGIN_PRODUCTS take_tiles
#define END_PRODUCTS release_tiles

typedef Row Queries[DEPTH_WORDS];

// Whatever follows the last column gives sums that are never read.
typedef struct {
    vec keys[BLOCK][KEY_PITCH / WIDTH], values[CEIL_DIV(COLUMNS, SIDE) * SIDE][VALUE_PITCH / WIDTH];
} Block;

// With zeros past the end.
#define PADDED(load, row, d) ((d) < DEPTH ? only_lanes(LANES(d, DEPTH), load(TENSORS, g, row, d, LANES(d, DEPTH))) : 0.0f)
#define WORDS_OF(load, row, word) side_by_side(PADDED(load, row, 2 * (word)), PADDED(load, row, 2 * (word) + WIDTH))

INLINE void copy_queries(TENSOR_PARAMETERS, uint g, uint query, uint v, Row* queries) {
    NO_UNROLL for (uint word = 0; word < DEPTH_WORDS; word += WIDTH) {
        vec square[WIDTH];
        EACH_OF_SQUARE square[k] = WORDS_OF(load_query, query + k, word);
        transpose(square);
        EACH_OF_SQUARE queries[word + k][v] = square[k];
    }
}

INLINE void copy_block(TENSOR_PARAMETERS, uint g, uint first, uint tokens, Block* block) {
    NO_UNROLL for (uint j = 0; j < tokens; j++)
        UNROLL_A_LITTLE for (uint word = 0; word < DEPTH_WORDS; word += WIDTH)
            block->keys[j][word / WIDTH] = WORDS_OF(load_key, first + j, word);

#define VALUE(j) ((j) < tokens ? load_value(TENSORS, g, first + (j), c, LANES(c, COLUMNS)) : 0.0f)
    NO_UNROLL for (uint j = 0; j < CEIL_DIV(tokens, STEPS) * STEPS; j += 2 * WIDTH) {
        NO_UNROLL for (uint c = 0; c < COLUMNS; c += WIDTH) {
            vec square[WIDTH];
            NO_UNROLL for (uint k = 0; k < WIDTH; k++) square[k] = interleaved(VALUE(j + 2 * k), VALUE(j + 2 * k + 1));
            transpose(square);
            EACH_OF_SQUARE block->values[c + k][j / 2 / WIDTH] = square[k];
        }
    }
}

// Of SIDE rows of `a` with every query's column of `b`.
INLINE void multiply_rows(const vec* a, uint pitch, const Row* b, uint steps, Row* sums) {
    ZERO_SUMS();
    NO_UNROLL for (uint word = 0; word < steps * STEP; word += STEP)
        MULTIPLY_STEP((const float*)a + word, pitch, (const float*)b[word], SIDE, true);
    EACH_QUARTER(TILE_STORE, sums, SIDE);
}

INLINE void multiply_keys(const Row* queries, const Block* block, uint token, Row* products) {
    multiply_rows(block->keys[token], KEY_PITCH, queries, DEPTH_WORDS / STEP, products);
}

// The weights become words in place.
INLINE void add_weighted(Row* totals, const Block* block, uint token, Row* weights, uint count, const vec* fading) {
    const uint steps = CEIL_DIV(count, STEPS);
    NO_UNROLL for (uint j = count; j < steps * STEPS; j++) EACH_VECTOR weights[j][v] = 0.0f;
    NO_UNROLL for (size_t j = 0; j < steps * STEP; j++) EACH_VECTOR weights[j][v] = interleaved(weights[2 * j][v], weights[2 * j + 1][v]);

    NO_UNROLL for (uint c = 0; c < COLUMNS; c += SIDE) {
        Row sums[SIDE] LINE_ALIGNED;
        multiply_rows(&block->values[c][token / 2 / WIDTH], VALUE_PITCH, weights, steps, sums);
        NO_UNROLL for (size_t s = 0; s < LESSER(COLUMNS - c, SIDE); s++) EACH_VECTOR totals[c + s][v] = totals[c + s][v] * fading[v] + sums[s][v];
    }
}
