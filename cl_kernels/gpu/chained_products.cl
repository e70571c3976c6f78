// Two products in a chain on any GPU: out[g][i] = sum over j of coefficient(query[g][i] . key[g][j]) * value[g][j].
// With no values, it gives the statistics of a softmax over the scores instead.
//
// The work is split as in `attention.cl`.
//
// Expects  DEPTH, and what `attention_groups.h` does
//          COLUMNS       0 for the statistics
//          SECOND_DEPTH  that of a second dot product which the coefficient needs, or 0
//          load_query(), load_key(), load_second_query(), load_second_key(), load_value()
//          score(), coefficient(), finish()

#define SECOND_VECTORS CEIL_DIV(SECOND_DEPTH, 4)

KERNEL chained_products(TENSOR_PARAMETERS) {
    __local vec queries[4 * (DEPTH_VECTORS + SECOND_VECTORS)][DOWN], weights[BLOCK][DOWN];
    __local vec tokens[BLOCK][GREATER(TOKEN_VECTORS, SECOND_VECTORS | 1)];

    const uint item = (uint)get_local_id(0) % GROUP_SIZE, down = item % DOWN, across = item / DOWN;
    const uint g = (uint)get_group_id(0) / STRIPS, first = (uint)get_group_id(0) % STRIPS * GROUP_QUERIES;
    const uint query = first + 4 * down, scored = query < QUERIES ? query : first, lanes = LANES(scored, QUERIES);

    FETCH_QUERIES(query, DEPTH, queries)
#if SECOND_DEPTH
    FETCH_QUERIES(second_query, SECOND_DEPTH, (queries + 4 * DEPTH_VECTORS))
#endif

#if COLUMNS
    vec sums[4][OWN_VECTORS];
    EACH_OF_FOUR(i) EACH_OWN_VECTOR sums[i][n] = 0.0f;
#else
    vec highest = -INFINITY, weight = 0.0f;  // Of the tokens that this item scores.
#endif

    const Band band = band_of(TENSORS);
    const uint end = END_TOKEN(first + GROUP_QUERIES - 1, false);
    NO_UNROLL for (uint block = FIRST_TOKEN(first, false); block < end; block += BLOCK) {
        vec products[4], seconds[4];
        SYNCHRONISE();
        FETCH(key, DEPTH)
        SYNCHRONISE();
        MULTIPLY(queries, DEPTH_VECTORS, products)
#if SECOND_DEPTH
        SYNCHRONISE();
        FETCH(second_key, SECOND_DEPTH)
        SYNCHRONISE();
#endif
        MULTIPLY((queries + 4 * DEPTH_VECTORS), SECOND_VECTORS, seconds)

        EACH_OF_FOUR(j) {
            const uint token = block + across + j * ACROSS;
            vec folded[3] = {products[j], seconds[j], (vec)(0.0f)};
            folded[2] = score(TENSORS, g, scored, LESSER(token, end - 1), lanes, folded);
#if COLUMNS
            const vec found = coefficient(TENSORS, g, scored, LESSER(token, end - 1), lanes, folded);
            weights[across + j * ACROSS][down] = token < end ? found : (vec)(0.0f);
#else
            products[j] = token < end ? folded[2] : (vec)(-INFINITY);
#endif
        }

#if COLUMNS
        SYNCHRONISE();
        FETCH(value, COLUMNS)
        SYNCHRONISE();
        ADD_VALUES()
#else
        vec top = highest;
        EACH_OF_FOUR(j) top = GREATER(products[j], top);
        weight *= op_exp(highest - base_of(top));
        EACH_OF_FOUR(j) weight += op_exp(products[j] - base_of(top));
        highest = top;
#endif
    }

#if COLUMNS
    EACH_OF_FOUR(i) EACH_OWN_VECTOR {
        const uint c = 4 * (across + n * ACROSS);
        const vec result = sums[i][n];
        if (query + i < QUERIES && c < COLUMNS) finish(TENSORS, g, query + i, c, LANES(c, COLUMNS), &result);
    }
#else
    weights[across][down] = highest;
    weights[ACROSS + across][down] = weight;
    SYNCHRONISE();
    UNROLL for (uint other = 0; other < ACROSS; other++) highest = GREATER(weights[other][down], highest);
    weight = 0.0f;
    UNROLL for (uint other = 0; other < ACROSS; other++)
        weight += weights[ACROSS + other][down] * op_exp(weights[other][down] - base_of(highest));
    const vec statistics[2] = {base_of(highest), normalising(weight)};
    if (across == 0 && query < QUERIES) finish(TENSORS, g, query, lanes, statistics);
#endif
}
