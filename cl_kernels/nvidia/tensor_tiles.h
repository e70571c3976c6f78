// What the contractions on NVIDIA's tensor cores share: out[g][m][n] = sum over k of a[g][m][k] * b[g][k][n].
//
// A tile belongs to WARPGROUPS_M x WARPGROUPS_N warpgroups of four warps. A warpgroup takes BLOCKS blocks of
// 64 rows by WARPGROUP_N columns, and each of its warps 16 rows of each block. Slices of 128 bytes of depth are
// copied to a ring of STAGES in local memory, several ahead of the one that is being multiplied. With split-K, a
// long sum is shared between SPLIT_K tiles, each of which takes SLICES slices.
//
// Expects  BATCH, M, N, K, SPLIT_K, SLICES, STEPS_PER_SLICE (of 32 bytes), OPERAND_BYTES
//          A_ALONG_K, B_ALONG_K  whether an operand's chunks run along k, or else along m or n
//          A_IS_REREAD           whether neighbouring slices overlap, as a convolution's taps do
//          COPIERS               the number of work items that copy
//          BAND_TILES            tiles are numbered down bands of so many, so that those in work share operands
//          a_pointer(), a_exists(), b_pointer(), b_exists(), multiply(), finish()

#include "nvidia/fragments.h"

#define TILE_M (WARPGROUPS_M * BLOCKS * 64)
#define TILE_N (WARPGROUPS_N * WARPGROUP_N)
#define TILES_M CEIL_DIV(M, (uint)TILE_M)
#define TILES_N CEIL_DIV(N, (uint)TILE_N)
#define STAGE_BYTES ((TILE_M + TILE_N) * 128)

typedef struct {
    uint matrix, g, first_slice, first_m, first_n;
} Tile;

INLINE Tile tile_numbered(TENSOR_PARAMETERS, uint number) {
    const uint matrix = BATCH * SPLIT_K > 1 ? number / (TILES_M * TILES_N) : 0, at = number % (TILES_M * TILES_N);
    const uint top = at / (BAND_TILES * TILES_N) * BAND_TILES, within = at % (BAND_TILES * TILES_N);
    const uint height = BAND_TILES == 1 || TILES_M % BAND_TILES == 0 ? BAND_TILES : LESSER(BAND_TILES, TILES_M - top);
    const uint first_slice = SPLIT_K > 1 ? matrix / BATCH * SLICES : 0;
    return (Tile){matrix, matrix % BATCH, first_slice, (top + within % height) * TILE_M, within / height * TILE_N};
}

#define IN_ORDER(line) (line)

// A line is one row's steps or, if the chunks run across, one step of 64 rows. What lies outside is zero.
#define FETCH(operand, to, first, count, lines, along_k, place, again)                            \
    UNROLL for (uint pass = 0; pass < CEIL_DIV(lines, COPIERS / 8); pass++) {                     \
        const uint line = item / 8 + pass * (COPIERS / 8), chunk = item % 8;                      \
        const uint at = first + (along_k ? place(line) : line / 64 * 64 + chunk * 8);             \
        const uint k = slice * (128 / OPERAND_BYTES) + (along_k ? chunk * (16 / OPERAND_BYTES) : line % 64); \
        const bool exists = (count % lines == 0 | at < count) & (SPLIT_K * SLICES * 128 == K * OPERAND_BYTES | k < K); \
        if ((lines % (COPIERS / 8) == 0 || line < lines) && (!along_k || chunk < 2 * STEPS_PER_SLICE)) \
            start_copy(chunk_at(to, item / 8, chunk) + pass * COPIERS * 16, operand##_pointer(TENSORS, tile.g, at, k), \
                       exists & operand##_exists(TENSORS, tile.g, at, k), again);                 \
    }

INLINE void fetch(TENSOR_PARAMETERS, Tile tile, uint own_slice, Shared stage) {
    const uint item = (uint)get_local_id(0) % COPIERS, slice = tile.first_slice + own_slice;
    FETCH(a, stage, tile.first_m, M, TILE_M, A_ALONG_K, IN_ORDER, A_IS_REREAD)
    FETCH(b, stage + TILE_M * 128, tile.first_n, N, TILE_N, B_ALONG_K, shuffled, false)
}

#define WARPGROUP_ROW(warpgroup) ((warpgroup) / WARPGROUPS_N * BLOCKS * 64)
#define WARPGROUP_COLUMN(warpgroup) ((warpgroup) % WARPGROUPS_N * WARPGROUP_N)

typedef total_lane Sums[BLOCKS][WARPGROUP_N / 2];

INLINE void start_sums(Sums sums) {
    UNROLL for (uint i = 0; i < BLOCKS; i++) UNROLL for (uint j = 0; j < WARPGROUP_N / 2; j++) sums[i][j] = 0;
    AWAIT_PRODUCTS(sums, 0);
}

INLINE void multiply_stage(Shared stage, uint warpgroup, Sums sums) {
    multiply(stage, stage + TILE_M * 128, WARPGROUP_ROW(warpgroup), WARPGROUP_COLUMN(warpgroup), sums);
}

INLINE void finish_tile(TENSOR_PARAMETERS, Tile tile, uint warpgroup, Sums sums) {
    const uint item = (uint)get_local_id(0) % 128;
#if !B_ALONG_K && WIDTH == 4
    const uint own_column = COLUMN_AFTER_SWAP(item);
    UNROLL for (uint i = 0; i < 2 * BLOCKS; i++) UNROLL for (uint j = 0; j < WARPGROUP_N / 16; j++) SWAP_PAIRS(sums[i / 2], i % 2, j);
#else
    const uint own_column = item % 4 * WIDTH;
#endif
    float peak = 0.0f;
    UNROLL for (uint i = 0; i < 2 * BLOCKS; i++) {
        const uint m = tile.first_m + WARPGROUP_ROW(warpgroup) + i / 2 * 64 + item / 32 * 16 + i % 2 * 8 + item % 32 / 4;
        if (M % TILE_M != 0 && m >= M) continue;
        UNROLL for (uint j = 0; j < WARPGROUP_N / (4 * WIDTH); j++) {
            const uint n = tile.first_n + WARPGROUP_COLUMN(warpgroup) + 4 * WIDTH * j + own_column;
            total_lanes vector;
            UNROLL for (uint lane = 0; lane < WIDTH; lane++) vector.at[lane] = sums[i / 2][SUM_AT(i % 2, j, lane)];
            if (N % TILE_N == 0 || n < N) finish(TENSORS, tile.matrix, m, n, LANES(n, N), &vector.all, &peak);
        }
    }
#ifdef REPORT_OVERFLOW
    REPORT_OVERFLOW(peak);
#endif
}
