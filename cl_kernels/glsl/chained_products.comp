// `gpu/chained_products.cl` as a shader: attention with `coefficient` in the place of the softmax. With no values, it
// gives the statistics of a softmax over the scores instead.

void kernel() {
    uint g = GROUP / STRIPS, first = GROUP % STRIPS * GROUP_QUERIES;
    uint query = first + 4u * OWN_DOWN, scored = query < QUERIES ? query : first, lanes = LANES(scored, QUERIES);

    FETCH_QUERIES(load_query, DEPTH, 0u)
#ifdef HAS_SECOND
    FETCH_QUERIES(load_second_query, SECOND_DEPTH, 4u * VECTORS(DEPTH))
#endif

#ifdef HAS_VALUES
    vec sums[4][OWN_VECTORS];
    EACH_OF_FOUR(i) EACH_OWN_VECTOR sums[i][n] = vec(0.0);
#else
    vec highest = vec(-INFINITY), weight = vec(0.0);  // Of the tokens that this item scores.
#endif

    Band band = band_of();
    uint end = end_token(band, first + GROUP_QUERIES - 1u, false);
    for (uint block = first_token(band, first, false); block < end; block += BLOCK) {
        vec products[4], seconds[4];
        SYNCHRONISE();
        FETCH(load_key, DEPTH)
        SYNCHRONISE();
        MULTIPLY(0u, DEPTH, products)
#ifdef HAS_SECOND
        SYNCHRONISE();
        FETCH(load_second_key, SECOND_DEPTH)
        SYNCHRONISE();
#endif
        MULTIPLY(4u * VECTORS(DEPTH), SECOND_DEPTH, seconds)

        EACH_OF_FOUR(j) {
            uint token = block + OWN_ACROSS + j * ACROSS;
            Folded folded = folded_as(products[j]);
            folded[1] = seconds[j];
            folded[2] = score(g, scored, min(token, end - 1u), lanes, folded);
#ifdef HAS_VALUES
            vec found = coefficient(g, scored, min(token, end - 1u), lanes, folded);
            weights[OWN_ACROSS + j * ACROSS][OWN_DOWN] = token < end ? found : vec(0.0);
#else
            products[j] = token < end ? folded[2] : vec(-INFINITY);
#endif
        }

#ifdef HAS_VALUES
        SYNCHRONISE();
        FETCH(load_value, COLUMNS)
        SYNCHRONISE();
        ADD_VALUES()
#else
        vec top = highest;
        EACH_OF_FOUR(j) top = higher(products[j], top);
        weight *= op_exp(highest - base_of(top));
        EACH_OF_FOUR(j) weight += op_exp(products[j] - base_of(top));
        highest = top;
#endif
    }

#ifdef HAS_VALUES
    EACH_OF_FOUR(i) EACH_OWN_VECTOR {
        uint c = 4u * (OWN_ACROSS + n * ACROSS);
        if (query + i < QUERIES && c < COLUMNS) finish(g, query + i, c, LANES(c, COLUMNS), folded_as(sums[i][n]));
    }
#else
    weights[OWN_ACROSS][OWN_DOWN] = highest;
    weights[ACROSS + OWN_ACROSS][OWN_DOWN] = weight;
    SYNCHRONISE();
    for (uint other = 0u; other < ACROSS; other++) highest = max(weights[other][OWN_DOWN], highest);
    weight = vec(0.0);
    for (uint other = 0u; other < ACROSS; other++)
        weight += weights[ACROSS + other][OWN_DOWN] * op_exp(weights[other][OWN_DOWN] - base_of(highest));
    Folded statistics = folded_as(base_of(highest));
    statistics[1] = normalising(weight);
    if (OWN_ACROSS == 0u && query < QUERIES) finish(g, query, lanes, statistics);
#endif
}
