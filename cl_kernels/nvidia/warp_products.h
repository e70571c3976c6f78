// The products of one slice of `tensor_tiles.cl`, by `mma.sync`: each warp loads its operands into registers.

#define SLICES_IN_USE 1
#define PRODUCTS_RUN_ALONE false
#define PUBLISH_COPIES()
#define AWAIT_PRODUCTS(sums, unfinished)

INLINE void multiply(Shared a, Shared b, uint warpgroup_m, uint warpgroup_n, total_lane sums[BLOCKS][WARPGROUP_N / 2]) {
    const uint warp = get_local_id(0) / 32 % 4, matrix = get_local_id(0) / 8 % 4;
    UNROLL for (uint step = 0; step < STEPS_PER_SLICE; step++) {
        uint4 rows[BLOCKS];
        UNROLL for (uint i = 0; i < BLOCKS; i++)
            rows[i] = load_operand(a, A_ALONG_K, warpgroup_m + 64 * i + 16 * warp, step, matrix % 2, matrix / 2);
        UNROLL for (uint j = 0; j < WARPGROUP_N / 16; j++) {
            const uint4 columns = load_operand(b, B_ALONG_K, warpgroup_n + 16 * j, step, matrix / 2, matrix % 2);
            UNROLL for (uint i = 0; i < BLOCKS; i++) multiply_twice(&sums[i][8 * j], rows[i], columns);
        }
    }
}
