// Attention by Hopper's `wgmma`, in which each of GROUPS work groups takes strip after strip.
//
// Each of two consumers takes 64 queries. They start their products in turn, so that the tensor cores work for
// one while the other weighs. A block is also weighed while the values of the one before are being summed.
//
// Expects  GROUPS, MATRICES, QUERY_STAGES, STAGES, and what `tensor_attention.h` and `pipeline.h` do
//          MULTIPLY_KEYS(products, a, b, adds), MULTIPLY_VALUES(sums, a, b, adds)  the two instructions

#include "nvidia/wgmma.h"
#include "nvidia/pipeline.h"
#include "nvidia/tensor_attention.h"

#define CONSUMERS (GROUP_QUERIES / 64)
#define QUERY_BYTES BYTES(GROUP_QUERIES, DEPTH)
#define STAGE_BYTES BYTES(BLOCK, GREATER(DEPTH, COLUMNS))
#define RING_BYTES (QUERY_STAGES * QUERY_BYTES + STAGES * STAGE_BYTES)

// Under a causal mask, the longest and the shortest strips make a pair that takes as long as any other pair.
#define STRIPS_IN_A_ROW (HAS_BAND && MATRICES * STRIPS > GROUPS ? 2u : 1u)

// `blocks` holds keys and values, in the order of their use.
typedef struct {
    Ring queries, blocks;
    uint query_uses, block_uses;
} Rings;

typedef struct {
    uint g, first, first_block, end_block;
} Strip;

INLINE uint number_in(TENSOR_PARAMETERS, uint round) {
    return (round / STRIPS_IN_A_ROW * GROUPS + (uint)get_group_id(0)) * STRIPS_IN_A_ROW + round % STRIPS_IN_A_ROW;
}

INLINE Strip strip_in(TENSOR_PARAMETERS, uint round, Band band, bool visits_all) {
    const uint number = number_in(TENSORS, round), place = number % STRIPS;
    const uint first = (!HAS_BAND ? place : place % 2 ? place / 2 : STRIPS - 1 - place / 2) * GROUP_QUERIES;
    return (Strip){number / STRIPS, first, FIRST_BLOCK(first, visits_all), END_BLOCK(first, visits_all)};
}

INLINE void produce(TENSOR_PARAMETERS, Rings* rings, Band band, Strip strip) {
    fetch_queries(TENSORS, strip.g, strip.first, stage_to_fill(rings->queries, rings->query_uses));
    end_filling(rings->queries, rings->query_uses++);
    NO_UNROLL for (uint block = strip.first_block; block <= strip.end_block; block++) {
        if (block < strip.end_block) {
            fetch_keys(TENSORS, strip.g, block, band, stage_to_fill(rings->blocks, rings->block_uses));
            end_filling(rings->blocks, rings->block_uses++);
        }
        if (block > strip.first_block) {
            fetch_values(TENSORS, strip.g, block - 1, band, stage_to_fill(rings->blocks, rings->block_uses));
            end_filling(rings->blocks, rings->block_uses++);
        }
    }
}

INLINE void multiply_keys(float* products, Shared queries, Shared keys) {
    BEGIN_BATCH_OF_PRODUCTS();
    UNROLL for (uint step = 0; step < DEPTH_STEPS; step++)
        MULTIPLY_KEYS(products, descriptor(queries + step / 4 * GROUP_QUERIES * 128, true, step % 4, 0),
                      descriptor(keys + step / 4 * BLOCK * 128, true, step % 4, 0), step > 0);
    END_BATCH_OF_PRODUCTS();
}

INLINE void multiply_values(float* sums, const uint4* weights, Shared values) {
    BEGIN_BATCH_OF_PRODUCTS();
    UNROLL for (uint step = 0; step < BLOCK / 16; step++)
        MULTIPLY_VALUES(sums, weights[step], descriptor(values, false, step, BLOCK), true);
    END_BATCH_OF_PRODUCTS();
}

// Each consumer has a named barrier, which it shares with the one before it.
INLINE void await_turn(uint consumer) { PTX("bar.sync %0, 256;" ::"r"(1 + consumer) : "memory"); }
INLINE void pass_turn(uint consumer) { PTX("bar.arrive %0, 256;" ::"r"(1 + (consumer + 1) % CONSUMERS) : "memory"); }

// Returns whether a query has to be revisited. Only the visit that settles a query stores its result.
INLINE bool consume(TENSOR_PARAMETERS, Rings* rings, Band band, Strip strip, uint consumer, bool visits_all) {
    const uint item = (uint)get_local_id(0) % 128, first = strip.first + 64 * consumer + same_in_warp(item / 32) * 16;
    const uint query = first + item % 32 / 4;
    Softmax softmax = NEW_SOFTMAX;
    float products[BLOCK / 2] = {0.0f}, sums[SUMS] = {0.0f};
    uint4 weights[BLOCK / 16];
    uint use = rings->block_uses;

    const Shared queries = full_stage(rings->queries, rings->query_uses) + 64 * consumer * 128;
    PIN(products, BLOCK / 2);
    multiply_keys(products, queries, stage_to_read(rings->blocks, use));
    AWAIT_PRODUCTS_BUT(0);
    PIN(products, BLOCK / 2);
    end_reading(rings->blocks, use++);
    weigh(TENSORS, strip.g, first, band, strip.first_block, products, &softmax);
    UNROLL for (uint step = 0; step < BLOCK / 16; step++) weights[step] = as_operand(&products[8 * step]);

    NO_UNROLL for (uint block = strip.first_block + 1; block < strip.end_block; block++, use += 2) {
        const Shared keys = full_stage(rings->blocks, use), values = stage_to_read(rings->blocks, use + 1);
        PIN(sums, SUMS);
        await_turn(consumer);
        multiply_keys(products, queries, keys);
        multiply_values(sums, weights, values);
        pass_turn(consumer);

        AWAIT_PRODUCTS_BUT(1);
        PIN(products, BLOCK / 2);
        end_reading(rings->blocks, use);
        weigh(TENSORS, strip.g, first, band, block, products, &softmax);
        PIN(products, BLOCK / 2);

        AWAIT_PRODUCTS_BUT(0);
        PIN(products, BLOCK / 2);
        PIN(sums, SUMS);
        end_reading(rings->blocks, use + 1);
        UNROLL for (uint step = 0; step < BLOCK / 16; step++) weights[step] = as_operand(&products[8 * step]);
        fade(sums, &softmax);
    }
    end_reading(rings->queries, rings->query_uses++);

    PIN(sums, SUMS);
    multiply_values(sums, weights, stage_to_read(rings->blocks, use));
    AWAIT_PRODUCTS_BUT(0);
    PIN(sums, SUMS);
    end_reading(rings->blocks, use);
    rings->block_uses = use + 1;

    bool any_is_masked = false;
    UNROLL for (uint i = 0; i < 2; i++) {
        const bool is_masked = MAY_REVISIT && has_only_masked(TENSORS, &softmax, query, i);
        finish_query(TENSORS, strip.g, query, i, sums, &softmax, is_masked == visits_all);
        any_is_masked |= is_masked;
    }
    return any_is_masked;
}

// Strips are revisited after all the others, so that the producer never waits for a verdict. `marks` has a bit for
// each round, modulo 32.
INLINE void work(TENSOR_PARAMETERS, Rings rings, Shared marks, bool produces, uint consumer) {
    const Band band = band_of(TENSORS);
    uint rounds = ~0u;
    NO_UNROLL for (bool visits_all = false;; visits_all = true) {
        NO_UNROLL for (uint round = 0; number_in(TENSORS, round) < MATRICES * STRIPS; round++) {
            const Strip strip = strip_in(TENSORS, round, band, visits_all);
            if (!(rounds >> round % 32 & 1)) continue;
            if (produces) produce(TENSORS, &rings, band, strip);
            else if (consume(TENSORS, &rings, band, strip, consumer, visits_all))
                PTX("red.shared.or.b32 [%0], %1;" ::"r"(marks), "r"(1u << round % 32) : "memory");
        }
        if (!MAY_REVISIT || visits_all) break;
        PTX("barrier.sync 0; ld.shared.u32 %0, [%1];" : "=r"(rounds) : "r"(marks) : "memory");
    }
}

KERNEL persistent_attention(TENSOR_PARAMETERS) {
    __local uint4 memory[RING_BYTES / 16 + QUERY_STAGES + STAGES + 1] __attribute__((aligned(1024)));
    const Shared barriers = SHARED(memory) + RING_BYTES, marks = barriers + 16 * (QUERY_STAGES + STAGES);
    const Rings rings = {
        {SHARED(memory), barriers, QUERY_STAGES, QUERY_BYTES},
        {SHARED(memory) + QUERY_STAGES * QUERY_BYTES, barriers + 16 * QUERY_STAGES, STAGES, STAGE_BYTES},
    };

    start_ring(rings.queries, CONSUMERS);
    start_ring(rings.blocks, CONSUMERS);
    if (get_local_id(0) == 0) PTX("st.shared.u32 [%0], 0;" ::"r"(marks) : "memory");
    barrier(CLK_LOCAL_MEM_FENCE);

    const uint warpgroup = same_in_warp((uint)get_local_id(0) / 128);
    if (warpgroup == 0) {
        BECOME_PRODUCER();
        work(TENSORS, rings, marks, true, 0);
        AWAIT_ALL_COPIES();
    } else {
        BECOME_CONSUMER();
        if (warpgroup == CONSUMERS) pass_turn(warpgroup - 1);
        work(TENSORS, rings, marks, false, warpgroup - 1);
    }
}
