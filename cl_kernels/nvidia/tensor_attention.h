// What attention on NVIDIA's tensor cores shares: out[g][i] = sum over j of softmax(score(query[g][i] . key[g][j])) * value[g][j].
//
// A strip of GROUP_QUERIES queries meets the keys and values in blocks of BLOCK tokens, and skips those outside
// the mask's band. Each warp takes 16 queries. The scores stay in registers: each query keeps its highest score so
// far, and its sums are rescaled whenever that rises.
//
// Expects  DEPTH, COLUMNS, BLOCK (a multiple of 16), GROUP_QUERIES, WIDTH = 4, and what `attention.h` does
//          COPIERS              the number of work items that copy
//          score_within_band()  like score(), for the pairs that the band does not hide
//          query_pointer(), key_pointer(), value_pointer(), score(), finish()

#include "nvidia/fragments.h"

#define STRIPS CEIL_DIV(QUERIES, (uint)GROUP_QUERIES)
#define BLOCKS CEIL_DIV(TOKENS, (uint)BLOCK)
#define DEPTH_STEPS CEIL_DIV(DEPTH, 16)
#define COLUMN_STEPS CEIL_DIV(COLUMNS, 16)
#define SUMS (8 * COLUMN_STEPS)
#define BYTES(rows, size) (CEIL_DIV(size, 64) * (rows) * 128)

// There is at least one block, so that every copy is awaited.
#define FIRST_BLOCK(query, visits_all) LESSER(FIRST_TOKEN(query, visits_all) / BLOCK, GREATER(BLOCKS, 1u) - 1)
#define END_BLOCK(query, visits_all)                                                              \
    GREATER(CEIL_DIV(END_TOKEN((query) + GROUP_QUERIES - 1, visits_all), (uint)BLOCK), FIRST_BLOCK(query, visits_all) + 1)

// A line holds 64 values of one row, and a panel has such a line of each row. What lies past either end is
// zero. In memory, a row is padded with zeros to a whole chunk.
#define FETCH(operand, to, first, rows, count, size, place)                                       \
    UNROLL for (uint pass = 0; pass < CEIL_DIV(rows, COPIERS / 8); pass++)                        \
        UNROLL for (uint panel = 0; panel < CEIL_DIV(size, 64); panel++) {                        \
            const uint item = (uint)get_local_id(0) % COPIERS, line = item / 8 + pass * (COPIERS / 8); \
            const uint row = (first) + place(line), at = 64 * panel + item % 8 * 8;               \
            if (line < (rows) && at < CEIL_DIV(size, 16) * 16)                                    \
                start_copy(chunk_at((to) + panel * (rows) * 128, line, item % 8),                 \
                           operand##_pointer(TENSORS, g, row, at), (row < (count)) & (at < (size)), false); \
        }

INLINE void fetch_queries(TENSOR_PARAMETERS, uint g, uint first, Shared to) {
    FETCH(query, to, first, GROUP_QUERIES, QUERIES, DEPTH, )
}

INLINE void fetch_keys(TENSOR_PARAMETERS, uint g, uint block, Band band, Shared to) {
    FETCH(key, to, block * BLOCK, BLOCK, band.tokens, DEPTH, shuffled)
}

INLINE void fetch_values(TENSOR_PARAMETERS, uint g, uint block, Band band, Shared to) {
    FETCH(value, to, block * BLOCK, BLOCK, band.tokens, COLUMNS, shuffled)
}

// Of a work item's two queries, which it shares with three others. The second is eight after the first.
typedef struct {
    float highest[2], weight[2];
    float fading[2];  // By which the last block has made the earlier ones smaller.
} Softmax;

#define NEW_SOFTMAX ((Softmax){{-INFINITY, -INFINITY}, {0.0f, 0.0f}, {0.0f, 0.0f}})

// `is_inner` promises that all of the block's tokens exist, and lie within the band.
INLINE void weigh_as(TENSOR_PARAMETERS, uint g, uint query, uint block, float* products, Softmax* softmax, bool is_inner) {
    const bool is_whole = is_inner || TOKENS % BLOCK == 0;
    float top[2] = {softmax->highest[0], softmax->highest[1]};
    UNROLL for (uint j = 0; j < BLOCK / 16; j++) {
        const uint token = block * BLOCK + 16 * j + (uint)get_local_id(0) % 4 * WIDTH;
        const uint inside = is_whole || token < TOKENS ? token : 0, lanes = is_whole ? WIDTH : LANES(inside, TOKENS);
        UNROLL for (uint i = 0; i < 2; i++) {
            const uint row = LESSER(query + 8 * i, QUERIES - 1);
            vec_lanes each;
            UNROLL for (uint lane = 0; lane < WIDTH; lane++) each.at[lane] = products[SUM_AT(i, j, lane)];
            each.all = is_inner ? score_within_band(TENSORS, g, row, inside, lanes, &each.all)
                                : score(TENSORS, g, row, inside, lanes, &each.all);
            UNROLL for (uint lane = 0; lane < WIDTH; lane++) {
                products[SUM_AT(i, j, lane)] = is_whole || token + lane < TOKENS ? each.at[lane] : -INFINITY;
                top[i] = fmax(top[i], products[SUM_AT(i, j, lane)]);
            }
        }
    }
    UNROLL for (uint i = 0; i < 2; i++) {
        top[i] = fmax(top[i], from_lane(top[i], 1));
        top[i] = fmax(top[i], from_lane(top[i], 2));
        // While every token so far is masked out, there is nothing to subtract.
        const float base = top[i] == -INFINITY ? 0.0f : top[i];
        softmax->fading[i] = quick_exp(softmax->highest[i] - base);
        softmax->highest[i] = top[i];
        softmax->weight[i] *= softmax->fading[i];
        UNROLL for (uint j = 0; j < BLOCK / 4; j++) {
            float* product = &products[SUM_AT(i, j / WIDTH, j % WIDTH)];
            softmax->weight[i] += *product = quick_exp(*product - base);
        }
    }
}

// Turns the products with a block into weights. The warp's queries begin at `first`.
INLINE void weigh(TENSOR_PARAMETERS, uint g, uint first, Band band, uint block, float* products, Softmax* softmax) {
    const uint query = first + (uint)get_local_id(0) % 32 / 4;
    const int diagonal = (int)(block * BLOCK - first);
    const bool is_within = diagonal - 15 >= band.lowest && diagonal + (BLOCK - 1) <= band.highest;
    const bool is_inner = (!HAS_BAND || is_within) && (TOKENS % BLOCK == 0 || block + 1 < BLOCKS);
    if (is_inner) weigh_as(TENSORS, g, query, block, products, softmax, true);
    else weigh_as(TENSORS, g, query, block, products, softmax, false);
}

INLINE void fade(float* sums, const Softmax* softmax) {
    UNROLL for (uint j = 0; j < SUMS; j++) sums[j] *= softmax->fading[j / 2 % 2];
}

// The weights of 16 tokens, as the first operand of a product.
INLINE uint4 as_operand(const float* weights) {
    return (uint4)(PAIR_OF_OPERANDS(weights[0], weights[1]), PAIR_OF_OPERANDS(weights[2], weights[3]),
                   PAIR_OF_OPERANDS(weights[4], weights[5]), PAIR_OF_OPERANDS(weights[6], weights[7]));
}

INLINE bool has_only_masked(TENSOR_PARAMETERS, const Softmax* softmax, uint query, uint i) {
    return query + 8 * i < QUERIES && softmax->highest[i] <= MASKED_SCORE;
}

// Of the query `i` of the two.
INLINE void finish_query(TENSOR_PARAMETERS, uint g, uint query, uint i, float* sums, const Softmax* softmax, bool stores) {
    float weight = softmax->weight[i] + from_lane(softmax->weight[i], 1);
    weight += from_lane(weight, 2);
    const float scale = 1.0f / weight;
    float peak = 0.0f;
    UNROLL for (uint j = 0; j < COLUMN_STEPS; j++) {
        SWAP_PAIRS(sums, i, j);
        vec_lanes result;
        UNROLL for (uint lane = 0; lane < WIDTH; lane++) result.at[lane] = GIVES_ZEROS(weight) ? 0.0f : sums[SUM_AT(i, j, lane)] * scale;
        const uint column = 16 * j + COLUMN_AFTER_SWAP((uint)get_local_id(0));
        if (stores && query + 8 * i < QUERIES && column < COLUMNS)
            finish(TENSORS, g, query + 8 * i, column, LANES(column, COLUMNS), &result.all, &peak);
    }
#ifdef REPORT_OVERFLOW
    REPORT_OVERFLOW(peak);
#endif
}
