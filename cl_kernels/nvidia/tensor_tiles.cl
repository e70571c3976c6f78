// A contraction on NVIDIA's tensor cores: out[g][m][n] = sum over k of a[g][m][k] * b[g][k][n].
//
// A work group is WARPGROUPS_M x WARPGROUPS_N warpgroups of four warps. A warpgroup takes BLOCKS blocks of
// 64 rows by WARPGROUP_N columns, and each of its warps 16 rows of each block. Slices of 128 bytes of depth are
// copied to a ring of STAGES in local memory, several ahead of the one that is being multiplied. With split-K, a
// long sum is shared between SPLIT_K groups, each of which takes SLICES slices.
//
// Expects  BATCH, M, N, K, SPLIT_K, SLICES, STEPS_PER_SLICE (of 32 bytes), OPERAND_BYTES
//          A_ALONG_K, B_ALONG_K  whether an operand's chunks run along k, or else along m or n
//          FITS_IN_RING          whether SLICES is a constant, and at most STAGES
//          A_IS_REREAD           whether neighbouring slices overlap, as a convolution's taps do
//          a_pointer(), a_exists(), b_pointer(), b_exists(), multiply(), finish()

#define TILE_M (WARPGROUPS_M * BLOCKS * 64)
#define TILE_N (WARPGROUPS_N * WARPGROUP_N)
#define TILES_M CEIL_DIV(M, (uint)TILE_M)
#define TILES_N CEIL_DIV(N, (uint)TILE_N)
#define STAGE_BYTES ((TILE_M + TILE_N) * 128)
#if FITS_IN_RING
#define AHEAD SLICES
#else
#define AHEAD (STAGES - SLICES_IN_USE)
#endif

// A lane's sums are pairs of columns, eight apart. Shuffling the columns of `b` makes them vectors of WIDTH.
INLINE uint shuffled(uint line) {
    return line / (4 * WIDTH) * (4 * WIDTH) + line % 8 / 2 * WIDTH + line % (4 * WIDTH) / 8 * 2 + line % 2;
}
#define IN_ORDER(line) (line)

// A line is one row's steps or, if the chunks run across, one step of 64 rows. What lies outside is zero.
#define FETCH(operand, to, first, count, tile, along_k, place, again)                             \
    UNROLL for (uint pass = 0; pass < CEIL_DIV(tile, GROUP_SIZE / 8); pass++) {                   \
        const uint line = item / 8 + pass * (GROUP_SIZE / 8), chunk = item % 8;                   \
        const uint at = first + (along_k ? place(line) : line / 64 * 64 + chunk * 8);             \
        const uint k = slice * (128 / OPERAND_BYTES) + (along_k ? chunk * (16 / OPERAND_BYTES) : line % 64); \
        const bool exists = (count % tile == 0 | at < count) & (SPLIT_K * SLICES * 128 == K * OPERAND_BYTES | k < K); \
        if ((tile % (GROUP_SIZE / 8) == 0 || line < tile) && (!along_k || chunk < 2 * STEPS_PER_SLICE)) \
            start_copy(chunk_at(to, item / 8, chunk) + pass * GROUP_SIZE * 16, operand##_pointer(TENSORS, g, at, k), \
                       exists & operand##_exists(TENSORS, g, at, k), again);                      \
    }

INLINE void fetch(TENSOR_PARAMETERS, uint g, uint first_m, uint first_n, uint slice, Shared stage) {
    const uint item = (uint)get_local_id(0) % GROUP_SIZE;
    FETCH(a, stage, first_m, M, TILE_M, A_ALONG_K, IN_ORDER, A_IS_REREAD)
    FETCH(b, stage + TILE_M * 128, first_n, N, TILE_N, B_ALONG_K, shuffled, false)
}

KERNEL tensor_tiles(TENSOR_PARAMETERS) {
    __local uint4 ring[STAGES * STAGE_BYTES / 16] __attribute__((aligned(1024)));

    const uint group = get_group_id(0), matrix = BATCH * SPLIT_K > 1 ? group / (TILES_M * TILES_N) : 0;
    const uint g = matrix % BATCH, first_slice = SPLIT_K > 1 ? matrix / BATCH * SLICES : 0;
    const uint first_m = group / TILES_N % TILES_M * TILE_M, first_n = group % TILES_N * TILE_N;
    const uint item = (uint)get_local_id(0) % GROUP_SIZE, warpgroup = item / 128;
    const uint warpgroup_m = warpgroup / WARPGROUPS_N * BLOCKS * 64, warpgroup_n = warpgroup % WARPGROUPS_N * WARPGROUP_N;

    UNROLL for (uint slice = 0; slice < AHEAD; slice++) {
        if (slice < SLICES) fetch(TENSORS, g, first_m, first_n, first_slice + slice, SHARED(ring) + slice * STAGE_BYTES);
        END_BATCH_OF_COPIES();
    }

    total_lane sums[BLOCKS][WARPGROUP_N / 2];
    UNROLL for (uint i = 0; i < BLOCKS; i++) UNROLL for (uint j = 0; j < WARPGROUP_N / 2; j++) sums[i][j] = 0;
    AWAIT_PRODUCTS(sums, 0);

    NO_UNROLL for (uint slice = 0; slice < SLICES; slice++) {
        AWAIT_ALL_BUT(AHEAD - 1);
        PUBLISH_COPIES();
        barrier(CLK_LOCAL_MEM_FENCE);
        const Shared stage = SHARED(ring) + slice % STAGES * STAGE_BYTES;
        if (PRODUCTS_RUN_ALONE) multiply(stage, stage + TILE_M * 128, warpgroup_m, warpgroup_n, sums);
        if (slice + AHEAD < SLICES)
            fetch(TENSORS, g, first_m, first_n, first_slice + slice + AHEAD,
                  SHARED(ring) + (slice + AHEAD) % STAGES * STAGE_BYTES);
        END_BATCH_OF_COPIES();
        if (!PRODUCTS_RUN_ALONE) multiply(stage, stage + TILE_M * 128, warpgroup_m, warpgroup_n, sums);
        AWAIT_PRODUCTS(sums, SLICES_IN_USE - 1);
    }
    AWAIT_PRODUCTS(sums, 0);

    float peak = 0.0f;
    UNROLL for (uint i = 0; i < 2 * BLOCKS; i++) {
        const uint m = first_m + warpgroup_m + i / 2 * 64 + item / 32 % 4 * 16 + i % 2 * 8 + item % 32 / 4;
        if (M % TILE_M != 0 && m >= M) continue;
        UNROLL for (uint j = 0; j < WARPGROUP_N / (4 * WIDTH); j++) {
            const uint n = first_n + warpgroup_n + (4 * j + item % 4) * WIDTH;
            total_lanes vector;
            UNROLL for (uint lane = 0; lane < WIDTH; lane++)
                vector.at[lane] = sums[i / 2][2 * WIDTH * j + lane / 2 * 4 + i % 2 * 2 + lane % 2];
            if (N % TILE_N == 0 || n < N) finish(TENSORS, matrix, m, n, LANES(n, N), &vector.all, &peak);
        }
    }
#ifdef REPORT_OVERFLOW
    REPORT_OVERFLOW(peak);
#endif
}
