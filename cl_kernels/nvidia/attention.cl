// Attention by `mma.sync`, with one strip for each work group. One block is copied while the other is used.
//
// Expects  BLOCK = 64, and what `tensor_attention.h` does

#include "nvidia/tensor_attention.h"

#define BLOCK_BYTES (BYTES(BLOCK, DEPTH) + BYTES(BLOCK, COLUMNS))

INLINE void fetch_block(TENSOR_PARAMETERS, uint g, uint block, Band band, Shared blocks) {
    const Shared keys = blocks + block % 2 * BLOCK_BYTES;
    fetch_keys(TENSORS, g, block, band, keys);
    fetch_values(TENSORS, g, block, band, keys + BYTES(BLOCK, DEPTH));
}

KERNEL attention(TENSOR_PARAMETERS) {
    __local uint4 memory[(BYTES(GROUP_QUERIES, DEPTH) + 2 * BLOCK_BYTES) / 16] __attribute__((aligned(128)));
    const Shared queries = SHARED(memory), blocks = queries + BYTES(GROUP_QUERIES, DEPTH);

    const uint item = (uint)get_local_id(0) % GROUP_SIZE, matrix = item / 8 % 4, own = item / 32 * 16;
    const uint g = (uint)get_group_id(0) / STRIPS, strip = (uint)get_group_id(0) % STRIPS;
    const uint first = (HAS_BAND ? STRIPS - 1 - strip : strip) * GROUP_QUERIES;  // The longest first.
    const uint query = first + own + item % 32 / 4;

    fetch_queries(TENSORS, g, first, queries);
    const Band band = band_of(TENSORS);
    float sums[SUMS];
    Softmax softmax;

    NO_UNROLL for (bool visits_all = false;; visits_all = true) {
        const uint first_block = FIRST_BLOCK(first, visits_all), end_block = END_BLOCK(first, visits_all);
        fetch_block(TENSORS, g, first_block, band, blocks);
        END_BATCH_OF_COPIES();

        softmax = NEW_SOFTMAX;
        UNROLL for (uint j = 0; j < SUMS; j++) sums[j] = 0.0f;

        NO_UNROLL for (uint block = first_block; block < end_block; block++) {
            AWAIT_ALL_BUT(0);
            barrier(CLK_LOCAL_MEM_FENCE);
            if (block + 1 < end_block) fetch_block(TENSORS, g, block + 1, band, blocks);
            END_BATCH_OF_COPIES();
            if (first + own >= QUERIES) continue;
            if (HAS_BAND && (block * BLOCK >= END_TOKEN(first + own + 15, visits_all)
                             || (block + 1) * BLOCK <= FIRST_TOKEN(first + own, visits_all))) continue;
            const Shared keys = blocks + block % 2 * BLOCK_BYTES, values = keys + BYTES(BLOCK, DEPTH);

            float products[BLOCK / 2];
            UNROLL for (uint j = 0; j < BLOCK / 2; j++) products[j] = 0.0f;
            UNROLL for (uint step = 0; step < DEPTH_STEPS; step++) {
                const Shared panel = queries + step / 4 * GROUP_QUERIES * 128;
                const uint4 rows = load_operand(panel, true, own, step % 4, matrix % 2, matrix / 2);
                UNROLL for (uint j = 0; j < BLOCK / 16; j++)
                    multiply_twice(&products[8 * j], rows,
                                   load_operand(keys + step / 4 * BLOCK * 128, true, 16 * j, step % 4, matrix / 2, matrix % 2));
            }

            weigh(TENSORS, g, first + own, band, block, products, &softmax);
            fade(sums, &softmax);

            UNROLL for (uint step = 0; step < BLOCK / 16; step++) {
                const uint4 rows = as_operand(&products[8 * step]);
                UNROLL for (uint j = 0; j < COLUMN_STEPS; j++)
                    multiply_twice(&sums[8 * j], rows, load_operand(values, false, 16 * j, step, matrix / 2, matrix % 2));
            }
        }

        if (!MAY_REVISIT || visits_all) break;
        const bool is_masked = has_only_masked(TENSORS, &softmax, query, 0) || has_only_masked(TENSORS, &softmax, query, 1);
        if (!holds_for_any(is_masked, (volatile __local uint*)(memory + BYTES(GROUP_QUERIES, DEPTH) / 16))) break;
    }

    UNROLL for (uint i = 0; i < 2; i++) finish_query(TENSORS, g, query, i, sums, &softmax, true);
}
