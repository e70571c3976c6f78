// The products of one slice of `tensor_tiles.h`, by `wgmma`.
//
// Expects  WGMMA(sums, a, b, adds), the instruction with one operand for each sum

#include "nvidia/wgmma.h"

// A tf32 `a` is rounded in registers, which stay in use until its products are done.
#define A_IN_REGISTERS (OPERAND_BYTES == 4)
// With enough stages, one slice is still being multiplied while the next is started.
#define SLICES_IN_USE (STAGES > 3 && !A_IN_REGISTERS ? 2 : 1)
#define PRODUCTS_RUN_ALONE true
#define AWAIT_PRODUCTS(sums, unfinished)                                                          \
    AWAIT_PRODUCTS_BUT(unfinished);                                                               \
    if (!(unfinished)) UNROLL for (uint block = 0; block < BLOCKS; block++) PIN(sums[block], WARPGROUP_N / 2)

INLINE void multiply(Shared a, Shared b, uint warpgroup_m, uint warpgroup_n, total_lane sums[BLOCKS][WARPGROUP_N / 2]) {
#if A_IN_REGISTERS
    const uint warp = get_local_id(0) / 32 % 4, matrix = get_local_id(0) / 8 % 4;
    uint4 rows[STEPS_PER_SLICE][BLOCKS];
    UNROLL for (uint step = 0; step < STEPS_PER_SLICE; step++)
        UNROLL for (uint i = 0; i < BLOCKS; i++)
            rows[step][i] = load_operand(a, true, warpgroup_m + 64 * i + 16 * warp, step, matrix % 2, matrix / 2);
#define ROWS(step, i) rows[step][i]
#else
#define ROWS(step, i) descriptor(a + (warpgroup_m + 64 * i) * 128, A_ALONG_K, step, 64)
#endif
    BEGIN_BATCH_OF_PRODUCTS();
    UNROLL for (uint step = 0; step < STEPS_PER_SLICE; step++)
        UNROLL for (uint i = 0; i < BLOCKS; i++)
            WGMMA(sums[i], ROWS(step, i), descriptor(b + warpgroup_n * 128, B_ALONG_K, step, 64), true);
    END_BATCH_OF_PRODUCTS();
}
