// Attention of a few queries on a CPU, as in a decoder's step. Keys and values are read where they lie.
//
// A work item takes one query of each of HEADS heads that share their keys and values, so that a block of
// those comes from memory once. Vectors run along a key, and WIDTH dot products are summed up together. Each
// head keeps its highest score so far, and its sums are rescaled whenever that rises.
//
// Expects  DEPTH, COLUMNS, and what `attention.h` does
//          HEADS, which divides SHARING_HEADS; BLOCK, a multiple of WIDTH
//          load_query(), load_key(), load_value(), score(), finish()

#define DEPTH_VECTORS CEIL_DIV(DEPTH, WIDTH)
#define COLUMN_VECTORS CEIL_DIV(COLUMNS, WIDTH)
#define SUMS 8  // Vectors of columns in registers.
#define EACH_HEAD NO_UNROLL for (uint h = 0; h < HEADS; h++)
#define EACH_SUM(count) UNROLL for (uint s = 0; s < SUMS; s++) if (s < (count))

typedef struct {
    vec query[DEPTH_VECTORS], sums[COLUMN_VECTORS], weight;
    float highest;
} Head;

typedef union {
    vec vectors[BLOCK / WIDTH];
    float at[BLOCK];
} Weights;

// Of WIDTH tokens. Those past the end repeat the last.
INLINE vec dot_products(TENSOR_PARAMETERS, uint g, uint token, uint lanes, const Head* head) {
    vec sums[WIDTH];
    UNROLL for (uint k = 0; k < WIDTH; k++) sums[k] = 0.0f;
    NO_UNROLL for (uint d = 0; d < DEPTH; d += WIDTH)
        UNROLL for (uint k = 0; k < WIDTH; k++)
            sums[k] += head->query[d / WIDTH] * load_key(TENSORS, g, token + LESSER(k, lanes - 1), d, LANES(d, DEPTH));
    UNROLL for (uint half_count = WIDTH / 2; half_count > 0; half_count /= 2)
        UNROLL for (uint k = 0; k < WIDTH / 2; k++)
            if (k < half_count) sums[k] = every_other_lane(&sums[2 * k], 0) + every_other_lane(&sums[2 * k], 1);
    return sums[0];
}

// Gives the factor by which the earlier weights fade.
INLINE vec weigh(TENSOR_PARAMETERS, uint g, uint h, uint i, uint block, uint count, Head* head, Weights* weights) {
    vec top = head->highest;
    NO_UNROLL for (uint j = 0; j < count; j += WIDTH) {
        const uint lanes = LANES(block + j, TOKENS);
        const vec products = dot_products(TENSORS, g, block + j, lanes, head);
        vec_lanes scores = {score(TENSORS, g, h, i, block + j, lanes, &products)};
        NO_UNROLL for (uint lane = lanes; lane < WIDTH; lane++) scores.at[lane] = -INFINITY;
        weights->vectors[j / WIDTH] = scores.all;
        top = GREATER(scores.all, top);
    }
    float highest = head->highest;
    UNROLL for (uint lane = 0; lane < WIDTH; lane++) highest = GREATER(lane_of(top, lane), highest);

    const vec base = base_of(highest), fading = op_exp(head->highest - base);
    vec weight = 0.0f;
    NO_UNROLL for (uint j = 0; j < CEIL_DIV(count, WIDTH); j++) weight += weights->vectors[j] = op_exp(weights->vectors[j] - base);
    head->weight = head->weight * fading + weight;
    head->highest = highest;
    return fading;
}

INLINE void add_values(TENSOR_PARAMETERS, uint g, uint block, uint count, Head* head, const Weights* weights, vec fading,
                       uint first, uint vectors) {
    vec sums[SUMS];
    EACH_SUM(vectors) sums[s] = 0.0f;
    NO_UNROLL for (uint j = 0; j < count; j++) EACH_SUM(vectors) {
        const uint c = (first + s) * WIDTH;
        sums[s] += weights->at[j] * load_value(TENSORS, g, block + j, c, LANES(c, COLUMNS));
    }
    EACH_SUM(vectors) head->sums[first + s] = head->sums[first + s] * fading + sums[s];
}

EACH_ITEM(attention_step) {
    const uint first_head = item / QUERIES % (SHARING_HEADS / HEADS) * HEADS;
    const uint g = item / QUERIES / (SHARING_HEADS / HEADS), i = item % QUERIES;
    const Band band = band_of(TENSORS);
    Head heads[HEADS];
    Weights weights;

    for (bool visits_all = false;; visits_all = true) {
        EACH_HEAD {
            NO_UNROLL for (uint d = 0; d < DEPTH; d += WIDTH)
                heads[h].query[d / WIDTH] = only_lanes(LANES(d, DEPTH), load_query(TENSORS, g, first_head + h, i, d, LANES(d, DEPTH)));
            NO_UNROLL for (uint c = 0; c < COLUMN_VECTORS; c++) heads[h].sums[c] = 0.0f;
            heads[h].highest = -INFINITY, heads[h].weight = 0.0f;
        }

        const uint end = LESSER(CEIL_DIV(END_TOKEN(i, visits_all), WIDTH) * WIDTH, band.tokens);
        NO_UNROLL for (uint block = FIRST_TOKEN(i, visits_all) / WIDTH * WIDTH; block < end; block += BLOCK) EACH_HEAD {
            const uint count = LESSER(end - block, (uint)BLOCK);
            const vec fading = weigh(TENSORS, g, first_head + h, i, block, count, &heads[h], &weights);
            NO_UNROLL for (uint first = 0; first + SUMS <= COLUMN_VECTORS; first += SUMS)
                add_values(TENSORS, g, block, count, &heads[h], &weights, fading, first, SUMS);
            if (COLUMN_VECTORS % SUMS)
                add_values(TENSORS, g, block, count, &heads[h], &weights, fading, COLUMN_VECTORS / SUMS * SUMS, COLUMN_VECTORS % SUMS);
        }

        if (!MAY_REVISIT || visits_all) break;
        bool is_masked = false;
        EACH_HEAD is_masked |= heads[h].highest <= MASKED_SCORE;
        if (!is_masked) break;
    }

    EACH_HEAD {
        const float weight = sum_of_lanes(heads[h].weight);
        NO_UNROLL for (uint c = 0; c < COLUMNS; c += WIDTH) {
            const vec result = normalised(heads[h].sums[c / WIDTH], weight);
            finish(TENSORS, g, first_head + h, i, c, LANES(c, COLUMNS), &result);
        }
    }
}
