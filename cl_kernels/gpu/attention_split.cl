// Attention of a few queries on any GPU, as in a decoder's step. The tokens are split among work groups.
//
// A work group takes one query of each of HEADS heads that share their keys and values, and one of SPLITS shares
// of the tokens in use. Each work item scores one token of a block. It then sums one vector of the columns, for
// every STRIDE-th token, with a running softmax of its own. Those are merged at the end.
//
// Expects  DEPTH, COLUMNS, SPLITS, WIDTH = 8, and what `attention.h` does
//          HEADS, which divides SHARING_HEADS
//          load_query(), load_key(), load_value(), score()
//          finish()   of the result; or, with several splits, of a split's sums, weight and highest score

#define DEPTH_VECTORS CEIL_DIV(DEPTH, WIDTH)
#define COLUMN_VECTORS CEIL_DIV(COLUMNS, WIDTH)
#define STRIDE (GROUP_SIZE / COLUMN_VECTORS)
#define EACH_HEAD UNROLL for (uint h = 0; h < HEADS; h++)
#define EACH_OWN_TOKEN UNROLL for (uint j = own; j < own + CEIL_DIV(GROUP_SIZE, STRIDE) * STRIDE; j += STRIDE)
#define SYNCHRONISE() barrier(CLK_LOCAL_MEM_FENCE)

INLINE float scalar_exp(float x) { return lane_of(op_exp((vec)(x)), 0); }

INLINE float scalar_base(float highest) { return lane_of(base_of((vec)(highest)), 0); }

KERNEL attention_split(TENSOR_PARAMETERS) {
    __local vec queries[HEADS][DEPTH_VECTORS], all_sums[HEADS][STRIDE][COLUMN_VECTORS];
    __local float scores[HEADS][GROUP_SIZE], all_highest[HEADS][STRIDE], all_weights[HEADS][STRIDE];

    const uint item = (uint)get_local_id(0) % GROUP_SIZE, group = (uint)get_group_id(0);
    const uint first_head = group % (SHARING_HEADS / HEADS) * HEADS, rest = group / (SHARING_HEADS / HEADS);
    const uint split = rest % SPLITS, i = rest / SPLITS % QUERIES, g = rest / SPLITS / QUERIES;
    const uint own = LESSER(item / COLUMN_VECTORS, (uint)STRIDE - 1), c = item % COLUMN_VECTORS * WIDTH;

    NO_UNROLL for (uint at = item; at < HEADS * DEPTH_VECTORS; at += GROUP_SIZE) {
        const uint h = at / DEPTH_VECTORS, d = at % DEPTH_VECTORS * WIDTH;
        queries[h][d / WIDTH] = only_lanes(LANES(d, DEPTH), load_query(TENSORS, g, first_head + h, i, d, LANES(d, DEPTH)));
    }

    // Where the mask is finite, visiting all tokens at once costs less than a vote on whether to.
    const Band band = band_of(TENSORS);
    const uint last = END_TOKEN(i, MAY_REVISIT), start = LESSER(FIRST_TOKEN(i, MAY_REVISIT), last);
    const uint share = CEIL_DIV(last - start, (uint)SPLITS), first = start + split * share, end = LESSER(first + share, last);

    vec sums[HEADS];
    float highest[HEADS], weights[HEADS];
    EACH_HEAD sums[h] = 0.0f, highest[h] = -INFINITY, weights[h] = 0.0f;

    NO_UNROLL for (uint block = first; block < end; block += GROUP_SIZE) {
        const uint count = LESSER(end - block, (uint)GROUP_SIZE);
        SYNCHRONISE();
        if (item < count) {
            vec products[HEADS];
            EACH_HEAD products[h] = 0.0f;
            UNROLL for (uint d = 0; d < DEPTH; d += WIDTH) {
                const vec key = load_key(TENSORS, g, block + item, d, LANES(d, DEPTH));
                EACH_HEAD products[h] += queries[h][d / WIDTH] * key;
            }
            EACH_HEAD {
                const vec product = sum_of_lanes(products[h]);
                scores[h][item] = lane_of(score(TENSORS, g, first_head + h, i, block + item, 0, 1, &product), 0);
            }
        }
        SYNCHRONISE();

        float bases[HEADS];
        EACH_HEAD {
            float top = highest[h];
            EACH_OWN_TOKEN if (j < count) top = GREATER(scores[h][j], top);
            bases[h] = scalar_base(top);
            const float fading = scalar_exp(highest[h] - bases[h]);
            sums[h] *= fading, weights[h] *= fading, highest[h] = top;
        }
        EACH_OWN_TOKEN {
            // Outside of the branch, so that all the loads are under way at once.
            const vec value = load_value(TENSORS, g, block + LESSER(j, count - 1), c, LANES(c, COLUMNS));
            if (j < count) EACH_HEAD {
                const float weight = scalar_exp(scores[h][j] - bases[h]);
                sums[h] += weight * value, weights[h] += weight;
            }
        }
    }

    if (item < STRIDE * COLUMN_VECTORS) EACH_HEAD {
        all_sums[h][own][c / WIDTH] = sums[h];
        if (c == 0) all_highest[h][own] = highest[h], all_weights[h][own] = weights[h];
    }
    SYNCHRONISE();
    NO_UNROLL for (uint at = item; at < HEADS * COLUMN_VECTORS; at += GROUP_SIZE) {
        const uint h = at / COLUMN_VECTORS, column = at % COLUMN_VECTORS * WIDTH;
        float top = -INFINITY, weight = 0.0f;
        vec sum = 0.0f;
        UNROLL_A_LITTLE for (uint other = 0; other < STRIDE; other++) top = GREATER(all_highest[h][other], top);
        UNROLL_A_LITTLE for (uint other = 0; other < STRIDE; other++) {
            const float fading = scalar_exp(all_highest[h][other] - scalar_base(top));
            sum += fading * all_sums[h][other][column / WIDTH], weight += fading * all_weights[h][other];
        }
        const vec results[] = {SPLITS > 1 ? sum : normalised(sum, weight), (vec)(weight), (vec)(top)};
        finish(TENSORS, g, first_head + h, i, split, column, LANES(column, COLUMNS), results);
    }
}
