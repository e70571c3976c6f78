// Attention of a few queries on any GPU, as in a decoder's step. The tokens are split among work groups.
//
// A work group takes one query of each of HEADS heads that share their keys and values, and one of SPLITS shares
// of the tokens in use. Each work item loads one vector of every STRIDE-th key and value, all of a block at once.
// The products of a key's vectors meet in local memory. Each item then sums its values with a running softmax of
// its own, and those are merged at the end.
//
// Expects  DEPTH, COLUMNS, SPLITS, PASSES, WIDTH = 8, and what `attention.h` does
//          HEADS, which divides SHARING_HEADS
//          load_query(), load_key(), load_value(), score()
//          finish()   of the result; or, with several splits, of a split's sums, weight and highest score

#define DEPTH_VECTORS CEIL_DIV(DEPTH, WIDTH)
#define COLUMN_VECTORS CEIL_DIV(COLUMNS, WIDTH)
#define VECTORS GREATER(DEPTH_VECTORS, COLUMN_VECTORS)
#define STRIDE (GROUP_SIZE / VECTORS)
#define BLOCK (PASSES * STRIDE)
#define EACH_HEAD UNROLL for (uint h = 0; h < HEADS; h++)
#define EACH_PASS UNROLL for (uint pass = 0, j = own; pass < PASSES; pass++, j += STRIDE)
#define SYNCHRONISE() barrier(CLK_LOCAL_MEM_FENCE)

INLINE float scalar_exp(float x) { return lane_of(op_exp((vec)(x)), 0); }

INLINE float scalar_base(float highest) { return lane_of(base_of((vec)(highest)), 0); }

INLINE float highest_of(const __local float* each) {
    float top = -INFINITY;
    UNROLL for (uint other = 0; other < STRIDE; other++) top = GREATER(each[other], top);
    return top;
}

KERNEL attention_split(TENSOR_PARAMETERS) {
    __local union {
        float products[HEADS][DEPTH_VECTORS][BLOCK + 4];  // The padding spreads a token's over the memory banks.
        vec sums[HEADS][STRIDE][COLUMN_VECTORS];
    } all;
    __local float scores[HEADS][BLOCK], all_highest[HEADS][STRIDE], all_weights[HEADS][STRIDE];

    const uint item = (uint)get_local_id(0) % GROUP_SIZE, group = (uint)get_group_id(0);
    const uint first_head = group % (SHARING_HEADS / HEADS) * HEADS, rest = group / (SHARING_HEADS / HEADS);
    const uint split = rest % SPLITS, i = rest / SPLITS % QUERIES, g = rest / SPLITS / QUERIES;
    const uint own = LESSER(item / VECTORS, (uint)STRIDE - 1), vector = item % VECTORS;
    const uint d = LESSER(vector, (uint)DEPTH_VECTORS - 1) * WIDTH, c = LESSER(vector, (uint)COLUMN_VECTORS - 1) * WIDTH;
    const bool takes_keys = item < STRIDE * VECTORS && vector < DEPTH_VECTORS;
    const bool takes_values = item < STRIDE * VECTORS && vector < COLUMN_VECTORS;

    vec queries[HEADS];
    EACH_HEAD queries[h] = only_lanes(LANES(d, DEPTH), load_query(TENSORS, g, first_head + h, i, d, LANES(d, DEPTH)));

    // Where the mask is finite, visiting all tokens at once costs less than a vote on whether to.
    const Band band = band_of(TENSORS);
    const uint last = END_TOKEN(i, MAY_REVISIT), start = LESSER(FIRST_TOKEN(i, MAY_REVISIT), last);
    const uint share = CEIL_DIV(last - start, (uint)SPLITS), first = start + split * share, end = LESSER(first + share, last);

    vec sums[HEADS];
    float highest[HEADS], weights[HEADS];
    EACH_HEAD sums[h] = 0.0f, highest[h] = -INFINITY, weights[h] = 0.0f;

    NO_UNROLL for (uint block = first; block < end; block += BLOCK) {
        const uint count = LESSER(end - block, (uint)BLOCK);
        // No load is behind a branch, so that all are under way at once.
        vec keys[PASSES], values[PASSES];
        EACH_PASS keys[pass] = load_key(TENSORS, g, block + LESSER(j, count - 1), d, LANES(d, DEPTH));
        EACH_PASS values[pass] = load_value(TENSORS, g, block + LESSER(j, count - 1), c, LANES(c, COLUMNS));
        if (takes_keys) EACH_PASS EACH_HEAD all.products[h][vector][j] = sum_of_lanes(queries[h] * keys[pass]);
        SYNCHRONISE();
        NO_UNROLL for (uint j = item; j < BLOCK; j += GROUP_SIZE) EACH_HEAD {
            float sum = 0.0f;
            UNROLL for (uint part = 0; part < DEPTH_VECTORS; part++) sum += all.products[h][part][j];
            const vec product = sum;
            scores[h][j] = j < count ? lane_of(score(TENSORS, g, first_head + h, i, block + j, 0, 1, &product), 0) : -INFINITY;
        }
        SYNCHRONISE();
        EACH_HEAD {
            float top = highest[h];
            EACH_PASS top = GREATER(scores[h][j], top);
            const float base = scalar_base(top), fading = scalar_exp(highest[h] - base);
            sums[h] *= fading, weights[h] *= fading, highest[h] = top;
            EACH_PASS if (j < count) {
                const float weight = scalar_exp(scores[h][j] - base);
                sums[h] += weight * values[pass], weights[h] += weight;
            }
        }
    }

    if (takes_values && vector == 0) EACH_HEAD all_highest[h][own] = highest[h];
    SYNCHRONISE();
    if (takes_values) EACH_HEAD {
        const float fading = scalar_exp(highest[h] - scalar_base(highest_of(all_highest[h])));
        all.sums[h][own][vector] = sums[h] * fading;
        if (vector == 0) all_weights[h][own] = weights[h] * fading;
    }
    SYNCHRONISE();
    NO_UNROLL for (uint at = item; at < HEADS * COLUMN_VECTORS; at += GROUP_SIZE) {
        const uint h = at / COLUMN_VECTORS, column = at % COLUMN_VECTORS * WIDTH;
        float weight = 0.0f;
        vec sum = 0.0f;
        UNROLL_A_LITTLE for (uint other = 0; other < STRIDE; other++) sum += all.sums[h][other][column / WIDTH], weight += all_weights[h][other];
        const vec results[] = {SPLITS > 1 ? sum : normalised(sum, weight), (vec)(weight), (vec)(highest_of(all_highest[h]))};
        finish(TENSORS, g, first_head + h, i, split, column, LANES(column, COLUMNS), results);
    }
}
