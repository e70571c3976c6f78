// Attention on any GPU: out[g][i] = sum over j of softmax(score(query[g][i] . key[g][j])) * value[g][j].
//
// A work group is DOWN x ACROSS work items. It keeps 4 * DOWN queries in local memory, and passes keys and then
// values through it, 4 * ACROSS tokens at a time. Each work item has a vector of four queries: it scores four
// tokens of a block, and sums every ACROSS-th vector of the columns. Each query keeps its highest score so
// far, and its sums are rescaled whenever that rises.
//
// Expects  what `attention_groups.h` does
//          load_query(), load_key(), load_value(), score(), finish()

KERNEL attention(TENSOR_PARAMETERS) {
    __local vec queries[4 * DEPTH_VECTORS][DOWN], tokens[BLOCK][TOKEN_VECTORS], weights[BLOCK][DOWN], shares[ACROSS][DOWN];

    const uint item = (uint)get_local_id(0) % GROUP_SIZE, down = item % DOWN, across = item / DOWN;
    // The last queries come first, since under a causal mask they take longest.
    const uint g = (uint)get_group_id(0) / STRIPS, first = (STRIPS - 1 - (uint)get_group_id(0) % STRIPS) * GROUP_QUERIES;
    const uint query = first + 4 * down, scored = query < QUERIES ? query : first, lanes = LANES(scored, QUERIES);

    FETCH_QUERIES(query, DEPTH, queries)

    const Band band = band_of(TENSORS);
    vec sums[4][OWN_VECTORS], highest, weight;
    bool visits_all = false;
    NO_UNROLL for (uint attempt = 0; attempt <= MAY_REVISIT; attempt++) {
        if (attempt == 0 || visits_all) {
            highest = -INFINITY, weight = 0.0f;
            EACH_OF_FOUR(i) EACH_OWN_VECTOR sums[i][n] = 0.0f;
        }

        const uint end = attempt == 0 || visits_all ? END_TOKEN(first + GROUP_QUERIES - 1, visits_all) : 0;
        NO_UNROLL for (uint block = FIRST_TOKEN(first, visits_all); block < end; block += BLOCK) {
            SYNCHRONISE();
            FETCH(key, DEPTH)
            SYNCHRONISE();

            vec scores[4], top = highest;
            MULTIPLY(queries, DEPTH_VECTORS, scores)
            EACH_OF_FOUR(j) {
                const uint token = block + across + j * ACROSS;
                const vec products = scores[j], found = score(TENSORS, g, scored, LESSER(token, end - 1), lanes, &products);
                scores[j] = token < end ? found : (vec)(-INFINITY);
                top = GREATER(scores[j], top);
            }
            shares[across][down] = top;
            SYNCHRONISE();

            FETCH(value, COLUMNS)
            UNROLL for (uint other = 0; other < ACROSS; other++) top = GREATER(shares[other][down], top);
            const vec base = base_of(top), fading = op_exp(highest - base);
            highest = top;
            weight *= fading;
            EACH_OF_FOUR(j) weight += weights[across + j * ACROSS][down] = op_exp(scores[j] - base);
            EACH_OF_FOUR(i) EACH_OWN_VECTOR sums[i][n] *= lane_of(fading, i);
            SYNCHRONISE();

            ADD_VALUES()
        }

#if MAY_REVISIT
        bool is_masked = false;
        EACH_OF_FOUR(i) is_masked |= query + i < QUERIES && lane_of(highest, i) <= MASKED_SCORE;
        visits_all = holds_for_any(is_masked, (volatile __local uint*)shares);
#endif
    }

    shares[across][down] = weight;
    SYNCHRONISE();
    weight = 0.0f;
    UNROLL for (uint other = 0; other < ACROSS; other++) weight += shares[other][down];
    EACH_OF_FOUR(i) EACH_OWN_VECTOR {
        const uint c = 4 * (across + n * ACROSS);
        const vec result = normalised(sums[i][n], lane_of(weight, i));
        if (query + i < QUERIES && c < COLUMNS) finish(TENSORS, g, query + i, c, LANES(c, COLUMNS), &result);
    }
}
