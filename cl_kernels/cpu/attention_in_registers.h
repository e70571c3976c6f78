// The operands of `attention_tiles.cl` in f32, for the products of `attention_tiles.h`.

#define BEGIN_PRODUCTS()
#define END_PRODUCTS()

typedef Row Queries[DEPTH_VECTORS * WIDTH];

typedef struct {
    Key keys[BLOCK];
    Value values[BLOCK];
} Block;

// From `query` on, as vector `v` of a tile.
INLINE void copy_queries(TENSOR_PARAMETERS, uint g, uint query, uint v, Row* queries) {
    NO_UNROLL for (uint d = 0; d < DEPTH; d += WIDTH) {
        vec square[WIDTH];
        EACH_OF_SQUARE square[k] = load_query(TENSORS, g, query + k, d, LANES(d, DEPTH));
        transpose(square);
        EACH_OF_SQUARE queries[d + k][v] = square[k];
    }
}

INLINE void copy_block(TENSOR_PARAMETERS, uint g, uint first, uint tokens, Block* block) {
    NO_UNROLL for (uint j = 0; j < CEIL_DIV(tokens, STEPS) * STEPS; j++) {
        const uint token = first + LESSER(j, tokens - 1);
        UNROLL_A_LITTLE for (uint d = 0; d < DEPTH; d += WIDTH)
            block->keys[j].vectors[d / WIDTH] = load_key(TENSORS, g, token, d, LANES(d, DEPTH));
        UNROLL_A_LITTLE for (uint c = 0; c < COLUMNS; c += WIDTH)
            block->values[j].vectors[c / WIDTH] = load_value(TENSORS, g, token, c, LANES(c, COLUMNS));
    }
}

// With the STEPS keys from `token` on.
INLINE void multiply_keys(const Row* queries, const Block* block, uint token, Row* products) {
    multiply(queries, block->keys[token].at, FLOATS_IN(Key), DEPTH, products);
}

INLINE void add_weighted(Row* totals, const Block* block, uint token, Row* weights, uint count, const vec* fading) {
    add_values(totals, block->values + token, weights, count, fading);
}
