// `gpu/attention_split.cl` as a shader: a work group takes one query of HEADS heads, and a share of the tokens.

#define DEPTH_VECTORS CEIL_DIV(DEPTH, WIDTH)
#define COLUMN_VECTORS CEIL_DIV(COLUMNS, WIDTH)
#define STRIDE (GROUP_SIZE / COLUMN_VECTORS)
#define EACH_HEAD for (uint h = 0u; h < HEADS; h++)
#define EACH_OWN_TOKEN for (uint j = own; j < count; j += STRIDE)

shared vec queries[HEADS][DEPTH_VECTORS], all_sums[HEADS][STRIDE][COLUMN_VECTORS];
shared float scores[HEADS][GROUP_SIZE], all_highest[HEADS][STRIDE], all_weights[HEADS][STRIDE];

void kernel() {
    uint first_head = GROUP % (SHARING_HEADS / HEADS) * HEADS, rest = GROUP / (SHARING_HEADS / HEADS);
    uint split = rest % SPLITS, i = rest / SPLITS % QUERIES, g = rest / SPLITS / QUERIES;
    uint own = min(ITEM / COLUMN_VECTORS, STRIDE - 1u), c = ITEM % COLUMN_VECTORS * WIDTH;

    for (uint at = ITEM; at < HEADS * DEPTH_VECTORS; at += GROUP_SIZE) {
        uint h = at / DEPTH_VECTORS, d = at % DEPTH_VECTORS * WIDTH;
        queries[h][d / WIDTH] = LOAD_PADDED(load_query(g, first_head + h, i, d, LANES(d, DEPTH)), d, DEPTH);
    }

    // Where the mask is finite, visiting all tokens at once costs less than a vote on whether to.
    Band band = band_of();
    uint last = end_token(band, i, MAY_REVISIT != 0u), start = min(first_token(band, i, MAY_REVISIT != 0u), last);
    uint share = CEIL_DIV(last - start, SPLITS), first = start + split * share, end = min(first + share, last);

    vec sums[HEADS];
    float highest[HEADS], weights[HEADS];
    EACH_HEAD sums[h] = vec(0.0), highest[h] = -INFINITY, weights[h] = 0.0;

    for (uint block = first; block < end; block += GROUP_SIZE) {
        uint count = min(end - block, GROUP_SIZE);
        SYNCHRONISE();
        if (ITEM < count) {
            vec products[HEADS];
            EACH_HEAD products[h] = vec(0.0);
            for (uint d = 0u; d < DEPTH; d += WIDTH) {
                vec key = load_key(g, block + ITEM, d, LANES(d, DEPTH));
                EACH_HEAD products[h] += queries[h][d / WIDTH] * key;
            }
            EACH_HEAD scores[h][ITEM] = score(g, first_head + h, i, block + ITEM, 0u, 1u, folded_as(vec(sum_of_lanes(products[h])))).x;
        }
        SYNCHRONISE();

        float bases[HEADS];
        EACH_HEAD bases[h] = highest[h];
        EACH_OWN_TOKEN EACH_HEAD bases[h] = higher(scores[h][j], bases[h]);
        EACH_HEAD {
            float fading = op_exp(highest[h] - base_of(bases[h]));
            sums[h] *= fading, weights[h] *= fading, highest[h] = bases[h], bases[h] = base_of(bases[h]);
        }
        EACH_OWN_TOKEN {
            vec value = load_value(g, block + j, c, LANES(c, COLUMNS));
            EACH_HEAD {
                float weight = op_exp(scores[h][j] - bases[h]);
                sums[h] += weight * value, weights[h] += weight;
            }
        }
    }

    if (ITEM < STRIDE * COLUMN_VECTORS) EACH_HEAD {
        all_sums[h][own][c / WIDTH] = sums[h];
        if (c == 0u) all_highest[h][own] = highest[h], all_weights[h][own] = weights[h];
    }
    SYNCHRONISE();
    for (uint at = ITEM; at < HEADS * COLUMN_VECTORS; at += GROUP_SIZE) {
        uint h = at / COLUMN_VECTORS, column = at % COLUMN_VECTORS * WIDTH;
        float top = -INFINITY, weight = 0.0;
        vec sum = vec(0.0);
        for (uint other = UNKNOWN_ZERO; other < STRIDE; other++) top = max(all_highest[h][other], top);
        for (uint other = UNKNOWN_ZERO; other < STRIDE; other++) {
            float fading = op_exp(all_highest[h][other] - base_of(top));
            sum += fading * all_sums[h][other][column / WIDTH], weight += fading * all_weights[h][other];
        }
        Folded results = folded_as(SPLITS > 1u ? sum : normalised(sum, weight));
        results[1] = vec(weight), results[2] = vec(top);
        finish(g, first_head + h, i, split, column, LANES(column, COLUMNS), results);
    }
}
