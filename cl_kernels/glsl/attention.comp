// `gpu/attention.cl` as a shader: four queries for each work item, with a running softmax over blocks of tokens.

shared vec shares[ACROSS][DOWN];

// A vote of the whole work group, after which `shares` is free again.
bool holds_for_any(bool holds) {
    SYNCHRONISE();
    shares[OWN_ACROSS][OWN_DOWN] = vec(holds);
    SYNCHRONISE();
    bool found = false;
    for (uint other = UNKNOWN_ZERO; other < GROUP_SIZE; other++) found = found || shares[other / DOWN][other % DOWN].x != 0.0;
    SYNCHRONISE();
    return found;
}

void kernel() {
    // The last queries come first, since under a causal mask they take longest.
    uint g = GROUP / STRIPS, first = (STRIPS - 1u - GROUP % STRIPS) * GROUP_QUERIES;
    uint query = first + 4u * OWN_DOWN, scored = query < QUERIES ? query : first, lanes = LANES(scored, QUERIES);

    FETCH_QUERIES(load_query, DEPTH, 0u)

    Band band = band_of();
    vec sums[4][OWN_VECTORS], highest, weight;
    for (uint attempt = UNKNOWN_ZERO; attempt <= MAY_REVISIT; attempt++) {
        highest = vec(-INFINITY), weight = vec(0.0);
        EACH_OF_FOUR(i) EACH_OWN_VECTOR sums[i][n] = vec(0.0);

        uint end = end_token(band, first + GROUP_QUERIES - 1u, attempt > 0u);
        for (uint block = first_token(band, first, attempt > 0u); block < end; block += BLOCK) {
            SYNCHRONISE();
            FETCH(load_key, DEPTH)
            SYNCHRONISE();

            vec scores[4], top = highest;
            MULTIPLY(0u, DEPTH, scores)
            EACH_OF_FOUR(j) {
                uint token = block + OWN_ACROSS + j * ACROSS;
                vec found = score(g, scored, min(token, end - 1u), lanes, folded_as(scores[j]));
                scores[j] = token < end ? found : vec(-INFINITY);
                top = higher(scores[j], top);
            }
            shares[OWN_ACROSS][OWN_DOWN] = top;
            SYNCHRONISE();

            FETCH(load_value, COLUMNS)
            for (uint other = 0u; other < ACROSS; other++) top = max(shares[other][OWN_DOWN], top);
            vec base = base_of(top), fading = op_exp(highest - base);
            highest = top;
            weight *= fading;
            EACH_OF_FOUR(j) weight += weights[OWN_ACROSS + j * ACROSS][OWN_DOWN] = op_exp(scores[j] - base);
            EACH_OF_FOUR(i) EACH_OWN_VECTOR sums[i][n] *= fading[i];
            SYNCHRONISE();

            ADD_VALUES()
        }

        bool is_masked = false;
        EACH_OF_FOUR(i) is_masked = is_masked || (query + i < QUERIES && highest[i] <= MASKED_SCORE);
        if (MAY_REVISIT == 0u || !holds_for_any(is_masked)) break;
    }

    shares[OWN_ACROSS][OWN_DOWN] = weight;
    SYNCHRONISE();
    weight = vec(0.0);
    for (uint other = 0u; other < ACROSS; other++) weight += shares[other][OWN_DOWN];
    EACH_OF_FOUR(i) EACH_OWN_VECTOR {
        uint c = 4u * (OWN_ACROSS + n * ACROSS);
        if (query + i < QUERIES && c < COLUMNS) finish(g, query + i, c, LANES(c, COLUMNS), folded_as(normalised(sums[i][n], weight[i])));
    }
}
