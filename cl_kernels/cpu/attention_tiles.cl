// Attention on a CPU: out[g][i] = sum over j of softmax(score(query[g][i] . key[g][j])) * value[g][j].
//
// Each lane of a vector is another query, so the softmax needs no sum across lanes. A work item takes TILES tiles. It
// copies BLOCK tokens at a time, and passes each tile over them. Each query keeps its highest score
// so far, and its sums are rescaled whenever that rises.
//
// There are at least WIDTH queries. A vector that would pass their end moves back, and repeats some.
//
// Expects  what `attention_tiles.h` does; `attention_in_registers.h` or `attention_on_amx.h`
//          load_query(), load_key(), load_value(), score(), finish()

#define MOVED_BACK(query) LESSER(query, (uint)QUERIES - WIDTH)

typedef struct {
    Queries queries;
    Row sums[COLUMN_VECTORS * WIDTH], highest, weight;
} Tile;

INLINE void start_tile(TENSOR_PARAMETERS, uint g, uint query, Tile* tile) {
    NO_UNROLL for (uint v = 0; v < TILE_VECTORS; v++) copy_queries(TENSORS, g, MOVED_BACK(query + v * WIDTH), v, tile->queries);
    NO_UNROLL for (uint c = 0; c < COLUMN_VECTORS * WIDTH; c++) EACH_VECTOR tile->sums[c][v] = 0.0f;
    EACH_VECTOR tile->highest[v] = -INFINITY, tile->weight[v] = 0.0f;
}

// Turns products into weights, and gives the factor by which the earlier weights fade.
INLINE void weigh(TENSOR_PARAMETERS, uint g, uint query, uint token, uint count, Tile* tile, Row* products, vec* fading) {
    Row top, base, weight;
    EACH_VECTOR top[v] = tile->highest[v];
    NO_UNROLL for (uint j = 0; j < count; j++) EACH_VECTOR {
        const vec scores = score(TENSORS, g, MOVED_BACK(query + v * WIDTH), 0, token + j, WIDTH, &products[j][v]);
        products[j][v] = scores;
        top[v] = GREATER(scores, top[v]);
    }
    EACH_VECTOR {
        base[v] = base_of(top[v]);
        fading[v] = op_exp(tile->highest[v] - base[v]);
        tile->highest[v] = top[v];
        weight[v] = 0.0f;
    }
    NO_UNROLL for (uint j = 0; j < count; j++) EACH_VECTOR
        weight[v] += products[j][v] = softmax_exp(products[j][v] - base[v]);
    EACH_VECTOR tile->weight[v] = tile->weight[v] * fading[v] + weight[v];
}

INLINE void finish_tile(TENSOR_PARAMETERS, uint g, uint query, const Tile* tile) {
    NO_UNROLL for (uint v = 0; v < TILE_VECTORS && query < QUERIES; v++, query += WIDTH) {
        const uint first = MOVED_BACK(query);
        const vec_lanes weights = {tile->weight[v]};
        NO_UNROLL for (uint c = 0; c < COLUMNS; c += WIDTH) {
            vec square[WIDTH];
            EACH_OF_SQUARE square[k] = tile->sums[c + k][v];
            transpose(square);
            NO_UNROLL for (uint k = query - first; k < WIDTH; k++) {
                const vec result = normalised(square[k], weights.at[k]);
                finish(TENSORS, g, first + k, c, LANES(c, COLUMNS), &result);
            }
        }
    }
}

EACH_ITEM(attention_tiles) {
    // The last queries come first, since under a causal mask they take longest.
    const uint g = item / STRIPS, first = (STRIPS - 1 - item % STRIPS) * ITEM_QUERIES;
    const uint end = LESSER(first + ITEM_QUERIES, (uint)QUERIES), used = CEIL_DIV(end - first, TILE_QUERIES);
    const Band band = band_of(TENSORS);
    Tile tiles[TILES];
    Block copied;
    Row weights[BLOCK], fading;
    BEGIN_PRODUCTS();

    for (bool visits_all = false;; visits_all = true) {
        NO_UNROLL for (uint t = 0; t < used; t++) start_tile(TENSORS, g, first + t * TILE_QUERIES, &tiles[t]);

        const uint end_token = END_TOKEN(end - 1, visits_all);
        // Blocks start at fixed tokens, so that a query's result does not depend on which others share its tile.
        NO_UNROLL for (uint block = FIRST_TOKEN(MOVED_BACK(first), visits_all) / BLOCK * BLOCK; block < end_token; block += BLOCK) {
            const uint tokens = LESSER(end_token - block, (uint)BLOCK);
            copy_block(TENSORS, g, block, tokens, &copied);

            NO_UNROLL for (uint t = 0; t < used; t++) {
                const uint query = first + t * TILE_QUERIES;
                const uint skipped = (GREATER(FIRST_TOKEN(MOVED_BACK(query), visits_all), block) - block) / STEPS * STEPS;
                const uint stop = LESSER(END_TOKEN(query + TILE_QUERIES - 1, visits_all), block + tokens);
                if (stop <= block + skipped) continue;
                const uint count = stop - block - skipped;

                NO_UNROLL for (uint j = 0; j < count; j += STEPS) multiply_keys(tiles[t].queries, &copied, skipped + j, weights + j);
                weigh(TENSORS, g, query, block + skipped, count, &tiles[t], weights, fading);
                add_weighted(tiles[t].sums, &copied, skipped, weights, count, fading);
            }
        }

        if (!MAY_REVISIT || visits_all) break;
        bool is_masked = false;
        NO_UNROLL for (uint t = 0; t < used; t++) EACH_VECTOR is_masked |= is_any_masked(tiles[t].highest[v]);
        if (!is_masked) break;
    }
    END_PRODUCTS();
    NO_UNROLL for (uint t = 0; t < used; t++) finish_tile(TENSORS, g, first + t * TILE_QUERIES, &tiles[t]);
}
