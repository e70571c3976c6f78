// Two products in a chain on a CPU: out[g][i] = sum over j of coefficient(query[g][i] . key[g][j]) * value[g][j].
// With no values, it gives the statistics of a softmax over the scores instead.
//
// The work is split as in `attention_tiles.cl`, but the last vector of queries may be short.
//
// Expects  DEPTH, TILES, and what `attention_tiles.h` does
//          COLUMNS       0 for the statistics
//          SECOND_DEPTH  that of a second dot product which the coefficient needs, or 0
//          load_query(), load_key(), load_second_query(), load_second_key(), load_value()
//          score(), coefficient(), finish()

#define SECOND_VECTORS CEIL_DIV(SECOND_DEPTH, WIDTH)
#define FETCH(operand, token, size, into) \
    UNROLL_A_LITTLE for (uint d = 0; d < size; d += WIDTH) into.vectors[d / WIDTH] = load_##operand(TENSORS, g, token, d, LANES(d, size))
#define FETCH_TRANSPOSED(operand, size, into)                                                                             \
    NO_UNROLL for (uint d = 0; d < size; d += WIDTH) {                                                                    \
        vec square[WIDTH];                                                                                                \
        EACH_OF_SQUARE square[k] = load_##operand(TENSORS, g, LESSER(query + v * WIDTH + k, (uint)QUERIES - 1), d, LANES(d, size)); \
        transpose(square);                                                                                                \
        EACH_OF_SQUARE into[d + k][v] = square[k];                                                                        \
    }

typedef struct {
    Row queries[DEPTH_VECTORS * WIDTH], second_queries[SECOND_VECTORS * WIDTH + 1], sums[COLUMN_VECTORS * WIDTH + 1];
    Row highest, weight;
} Tile;
DEFINE_TOKEN(SecondKey, SECOND_VECTORS)

INLINE void start_tile(TENSOR_PARAMETERS, uint g, uint query, Tile* tile) {
    NO_UNROLL for (uint v = 0; v < TILE_VECTORS; v++) {
        FETCH_TRANSPOSED(query, DEPTH, tile->queries)
#if SECOND_DEPTH
        FETCH_TRANSPOSED(second_query, SECOND_DEPTH, tile->second_queries)
#endif
    }
    NO_UNROLL for (uint c = 0; c <= COLUMN_VECTORS * WIDTH; c++) EACH_VECTOR tile->sums[c][v] = 0.0f;
    EACH_VECTOR tile->highest[v] = -INFINITY, tile->weight[v] = 0.0f;
}

// Turns one vector's products into its coefficients, or adds its scores to the statistics.
INLINE void weigh(TENSOR_PARAMETERS, uint g, uint query, uint lanes, uint v, uint token, uint count, Tile* tile,
                  Row* products, Row* seconds) {
    vec top = tile->highest[v];
    NO_UNROLL for (uint j = 0; j < count; j++) {
        vec folded[3] = {products[j][v], SECOND_DEPTH ? seconds[j][v] : (vec)(0.0f), (vec)(0.0f)};
        folded[2] = score(TENSORS, g, query, token + j, lanes, folded);
#if COLUMNS
        products[j][v] = coefficient(TENSORS, g, query, token + j, lanes, folded);
#else
        products[j][v] = folded[2];
        top = GREATER(folded[2], top);
#endif
    }
#if !COLUMNS
    const vec base = base_of(top);
    vec weight = 0.0f;
    NO_UNROLL for (uint j = 0; j < count; j++) weight += op_exp(products[j][v] - base);
    tile->weight[v] = tile->weight[v] * op_exp(tile->highest[v] - base) + weight;
    tile->highest[v] = top;
#endif
}

INLINE void finish_tile(TENSOR_PARAMETERS, uint g, uint query, const Tile* tile) {
    NO_UNROLL for (uint v = 0; v < TILE_VECTORS && query < QUERIES; v++, query += WIDTH) {
#if COLUMNS
        NO_UNROLL for (uint c = 0; c < COLUMNS; c += WIDTH) {
            vec square[WIDTH];
            EACH_OF_SQUARE square[k] = tile->sums[c + k][v];
            transpose(square);
            NO_UNROLL for (uint k = 0; k < LANES(query, QUERIES); k++) finish(TENSORS, g, query + k, c, LANES(c, COLUMNS), &square[k]);
        }
#else
        const vec statistics[2] = {base_of(tile->highest[v]), normalising(tile->weight[v])};
        finish(TENSORS, g, query, LANES(query, QUERIES), statistics);
#endif
    }
}

EACH_ITEM(chained_products) {
    const uint g = item / STRIPS, first = item % STRIPS * ITEM_QUERIES;
    const uint end = LESSER(first + ITEM_QUERIES, (uint)QUERIES), used = CEIL_DIV(end - first, TILE_QUERIES);
    const Band band = band_of(TENSORS);
    Tile tiles[TILES];
    Key keys[BLOCK];
    SecondKey second_keys[BLOCK];
    Value values[BLOCK];
    Row products[BLOCK], seconds[BLOCK], ones;
    EACH_VECTOR ones[v] = 1.0f;

    NO_UNROLL for (uint t = 0; t < used; t++) start_tile(TENSORS, g, first + t * TILE_QUERIES, &tiles[t]);

    const uint end_token = END_TOKEN(end - 1, false);
    NO_UNROLL for (uint block = FIRST_TOKEN(first, false); block < end_token; block += BLOCK) {
        const uint tokens = LESSER(end_token - block, (uint)BLOCK);
        NO_UNROLL for (uint j = 0; j < CEIL_DIV(tokens, STEPS) * STEPS; j++) {
            const uint token = block + LESSER(j, tokens - 1);
            FETCH(key, token, DEPTH, keys[j]);
#if SECOND_DEPTH
            FETCH(second_key, token, SECOND_DEPTH, second_keys[j]);
#endif
#if COLUMNS
            FETCH(value, token, COLUMNS, values[j]);
#endif
        }

        NO_UNROLL for (uint t = 0; t < used; t++) {
            const uint query = first + t * TILE_QUERIES;
            const uint stop = LESSER(END_TOKEN(query + TILE_QUERIES - 1, false), block + tokens);
            if (stop <= block || FIRST_TOKEN(query, false) >= stop) continue;
            const uint count = stop - block;

            NO_UNROLL for (uint j = 0; j < count; j += STEPS) {
                multiply(tiles[t].queries, keys[j].at, FLOATS_IN(Key), DEPTH, products + j);
                if (SECOND_DEPTH) multiply(tiles[t].second_queries, second_keys[j].at, FLOATS_IN(SecondKey), SECOND_DEPTH, seconds + j);
            }
            NO_UNROLL for (uint v = 0, own = query; v < TILE_VECTORS && own < QUERIES; v++, own += WIDTH) {
                // Apart, so that whole vectors need not ask for their length in each load.
                if (LANES(own, QUERIES) == WIDTH) weigh(TENSORS, g, own, WIDTH, v, block, count, &tiles[t], products, seconds);
                else weigh(TENSORS, g, own, LANES(own, QUERIES), v, block, count, &tiles[t], products, seconds);
            }
            add_values(tiles[t].sums, values, products, count, ones);
        }
    }
    NO_UNROLL for (uint t = 0; t < used; t++) finish_tile(TENSORS, g, first + t * TILE_QUERIES, &tiles[t]);
}
