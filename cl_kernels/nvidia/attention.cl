// Attention on NVIDIA's tensor cores: out[g][i] = sum over j of softmax(score(query[g][i] . key[g][j])) * value[g][j].
//
// Each warp takes 16 queries. Keys and values pass through local memory 64 tokens at a time, one block being
// copied while the other is used. The scores stay in registers: each query keeps its highest score so far,
// and its sums are rescaled whenever that rises. Blocks outside the mask's band are skipped.
//
// Expects  DEPTH and COLUMNS (both multiples of 16), WIDTH = 2, and what `attention.h` does
//          query_pointer(), key_pointer(), value_pointer(), score(), finish()

#define GROUP_QUERIES (GROUP_SIZE / 2)
#define STRIPS CEIL_DIV(QUERIES, (uint)GROUP_QUERIES)
#define BLOCKS CEIL_DIV(TOKENS, 64u)
#define BYTES(rows, size) (CEIL_DIV(size, 64) * (rows) * 128)
#define BLOCK_BYTES (BYTES(64, DEPTH) + BYTES(64, COLUMNS))

// A line holds 64 values of one row. All rows' first lines come first. Rows past the end are zero.
#define FETCH(operand, to, first, rows, count, size)                                              \
    UNROLL for (uint pass = 0; pass < CEIL_DIV((rows) * (size) / 8, GROUP_SIZE); pass++) {        \
        const uint at = item + pass * GROUP_SIZE, row = at / ((size) / 8), chunk = at % ((size) / 8); \
        if (row < (rows))                                                                         \
            start_copy(chunk_at((to) + chunk / 8 * (rows) * 128, row, chunk % 8),                 \
                       operand##_pointer(TENSORS, g, (first) + row, chunk * 8), (first) + row < count, false); \
    }

INLINE void fetch_block(TENSOR_PARAMETERS, uint g, uint item, uint block, uint tokens, Shared blocks) {
    const Shared keys = blocks + block % 2 * BLOCK_BYTES;
    FETCH(key, keys, block * 64, 64, tokens, DEPTH)
    FETCH(value, keys + BYTES(64, DEPTH), block * 64, 64, tokens, COLUMNS)
}

// Turns one query's products with a block into weights. Four lanes share it, each with pairs of `products`.
INLINE void weigh(TENSOR_PARAMETERS, uint g, uint query, uint token, float* products, float* highest,
                  float* weight, float* sums, bool is_whole) {
    float top = *highest;
    UNROLL for (uint j = 0; j < 8; j++) {
        const uint at = token + 8 * j;
        const vec pair = (vec)(products[4 * j], products[4 * j + 1]);
        const uint inside = is_whole || at < TOKENS ? at : 0, lanes = is_whole ? WIDTH : LANES(inside, TOKENS);
        const vec scores = score(TENSORS, g, LESSER(query, QUERIES - 1), inside, lanes, &pair);
        products[4 * j] = is_whole || at < TOKENS ? scores.x : -INFINITY;
        products[4 * j + 1] = is_whole || at + 1 < TOKENS ? scores.y : -INFINITY;
        top = fmax(top, fmax(products[4 * j], products[4 * j + 1]));
    }
    top = fmax(top, from_lane(top, 1));
    top = fmax(top, from_lane(top, 2));

    // While every token so far is masked out, there is nothing to subtract.
    const float base = top == -INFINITY ? 0.0f : top, fading = quick_exp(*highest - base);
    *highest = top;
    *weight *= fading;
    UNROLL for (uint j = 0; j < 16; j++) {
        float* product = &products[j / 2 * 4 + j % 2];
        *weight += *product = quick_exp(*product - base);
    }
    UNROLL for (uint j = 0; j < COLUMNS / 4; j++) sums[j / 2 * 4 + j % 2] *= fading;
}

#define WEIGH(is_whole)                                                                           \
    {                                                                                             \
        UNROLL for (uint i = 0; i < 2; i++)                                                       \
            weigh(TENSORS, g, query + 8 * i, block * 64 + pair, &products[2 * i], &highest[i], &weights[i], \
                  &sums[2 * i], is_whole);                                                        \
    }

KERNEL attention(TENSOR_PARAMETERS) {
    __local uint4 memory[(BYTES(GROUP_QUERIES, DEPTH) + 2 * BLOCK_BYTES) / 16] __attribute__((aligned(128)));
    const Shared queries = SHARED(memory), blocks = queries + BYTES(GROUP_QUERIES, DEPTH);

    const uint item = (uint)get_local_id(0) % GROUP_SIZE, matrix = item / 8 % 4, own = item / 32 * 16;
    const uint g = (uint)get_group_id(0) / STRIPS, strip = (uint)get_group_id(0) % STRIPS;
    const uint first = (HAS_BAND ? STRIPS - 1 - strip : strip) * GROUP_QUERIES;  // The longest first.
    const uint query = first + own + item % 32 / 4, pair = item % 4 * 2;

    FETCH(query, queries, first, GROUP_QUERIES, QUERIES, DEPTH)
    const Band band = band_of(TENSORS);
    float sums[COLUMNS / 2], highest[2], weights[2];

    NO_UNROLL for (bool visits_all = false;; visits_all = true) {
        // There is at least one block, so that every copy is awaited.
        const uint first_block = LESSER(FIRST_TOKEN(first, visits_all) / 64, BLOCKS - 1);
        const uint end_block = GREATER(CEIL_DIV(END_TOKEN(first + GROUP_QUERIES - 1, visits_all), 64u), first_block + 1);
        fetch_block(TENSORS, g, item, first_block, band.tokens, blocks);
        END_BATCH_OF_COPIES();

        highest[0] = highest[1] = -INFINITY, weights[0] = weights[1] = 0.0f;
        UNROLL for (uint j = 0; j < COLUMNS / 2; j++) sums[j] = 0.0f;

        NO_UNROLL for (uint block = first_block; block < end_block; block++) {
            AWAIT_ALL_BUT(0);
            barrier(CLK_LOCAL_MEM_FENCE);
            if (block + 1 < end_block) fetch_block(TENSORS, g, item, block + 1, band.tokens, blocks);
            END_BATCH_OF_COPIES();
            if (first + own >= QUERIES) continue;
            if (HAS_BAND && (block * 64 >= END_TOKEN(first + own + 15, visits_all)
                             || block * 64 + 64 <= FIRST_TOKEN(first + own, visits_all))) continue;
            const Shared keys = blocks + block % 2 * BLOCK_BYTES, values = keys + BYTES(64, DEPTH);

            float products[32];
            UNROLL for (uint j = 0; j < 32; j++) products[j] = 0.0f;
            UNROLL for (uint step = 0; step < DEPTH / 16; step++) {
                const Shared panel = queries + step / 4 * GROUP_QUERIES * 128;
                const uint4 rows = load_operand(panel, true, own, step % 4, matrix % 2, matrix / 2);
                UNROLL for (uint j = 0; j < 4; j++)
                    multiply_twice(&products[8 * j], rows,
                                   load_operand(keys + step / 4 * 64 * 128, true, 16 * j, step % 4, matrix / 2, matrix % 2));
            }

            // Only the last block checks its tokens, so that the loads of a mask are not behind branches.
            if (TOKENS % 64 == 0 || block + 1 < BLOCKS) WEIGH(true)
            else WEIGH(false)

            UNROLL for (uint step = 0; step < 4; step++) {
                const float* p = &products[8 * step];
                const uint4 rows = (uint4)(PAIR_OF_OPERANDS(p[0], p[1]), PAIR_OF_OPERANDS(p[2], p[3]),
                                           PAIR_OF_OPERANDS(p[4], p[5]), PAIR_OF_OPERANDS(p[6], p[7]));
                UNROLL for (uint j = 0; j < COLUMNS / 16; j++)
                    multiply_twice(&sums[8 * j], rows, load_operand(values, false, 16 * j, step, matrix / 2, matrix % 2));
            }
        }

        if (!MAY_REVISIT || visits_all) break;
        const bool is_masked = (query < QUERIES && highest[0] <= MASKED_SCORE) || (query + 8 < QUERIES && highest[1] <= MASKED_SCORE);
        if (!holds_for_any(is_masked, (volatile __local uint*)(memory + BYTES(GROUP_QUERIES, DEPTH) / 16))) break;
    }

    UNROLL for (uint i = 0; i < 2; i++) {
        float weight = weights[i] + from_lane(weights[i], 1);
        weight += from_lane(weight, 2);
        const bool is_zero = GIVES_ZEROS(weight);
        weight = 1.0f / weight;
        UNROLL for (uint j = 0; j < COLUMNS / 8; j++) {
            const vec result = is_zero ? (vec)(0.0f) : (vec)(sums[4 * j + 2 * i], sums[4 * j + 2 * i + 1]) * weight;
            if (query + 8 * i < QUERIES) finish(TENSORS, g, query + 8 * i, 8 * j + pair, 2, &result);
        }
    }
}
