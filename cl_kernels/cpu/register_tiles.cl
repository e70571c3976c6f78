// A contraction on a CPU: out[g][m][n] = sum over k of a[g][m][k] * b[g][k][n].
//
// A tile of TILE_ROWS x TILE_VECTORS sums lives in registers. Each step broadcasts one value of `a`
// per row against a few vectors of `b`, which is packed in panels one tile wide: [g][panel][k][column].
// `a` is read where it lies, in runs of RUN steps. Where a run is padding, its pointer leads to a run of that.
//
// A work item takes a band of TILES_PER_ITEM tiles of one panel, BLOCK steps at a time, so that the
// block of `b` comes from memory once and then from the cache.
//
// Expects  M, N, K, TILE_ROWS, TILE_VECTORS, TILES_PER_ITEM, RUN, RUN_STRIDE, BLOCK, A_TYPE, B_TYPE
//          KEPT_TILES      1 if there is one block; otherwise at least TILES_PER_ITEM
//          LAST_RUN_IS_SHORT  whether RUN may not divide K
//          PANELS_FASTEST  whether neighbouring work items share their rows, or else their panel
//          UNROLL_STEPS    UNROLL for a few short runs, as in a first layer; otherwise NO_UNROLL
//          READS_AHEAD     whether `b` is likely to come from memory
//          TAKES_NEXT_PANEL  whether the core that ends a panel is likely to go on with the next
//          PACKED, the tensor that holds `b`; READ_A(), LOAD_B(), MULTIPLY_ADD(), a_pointer()
//          prefetch_stores(), finish()

#define TILE_COLUMNS (TILE_VECTORS * WIDTH)
#define PANELS CEIL_DIV(N, TILE_COLUMNS)
#define BAND_ROWS (TILES_PER_ITEM * TILE_ROWS)
#define BANDS CEIL_DIV(M, (uint)BAND_ROWS)

// While a band passes over one block of `b`, the next is asked for, so many bytes at each step.
#define AHEAD_STEP (READS_AHEAD ? CEIL_DIV(TILE_COLUMNS * sizeof(B_TYPE), TILES_PER_ITEM) : 0)

#define EACH_ROW UNROLL for (int i = 0; i < TILE_ROWS; i++)
#define EACH_VECTOR UNROLL for (int j = 0; j < TILE_VECTORS; j++)

typedef total Tile[TILE_ROWS][TILE_VECTORS];

INLINE void accumulate(TENSOR_PARAMETERS, uint g, uint m, uint block, const __global B_TYPE* b,
                       const __global char* ahead, Tile kept) {
    Tile sums;
    EACH_ROW EACH_VECTOR sums[i][j] = 0;

    UNROLL_STEPS for (uint k = block; k < LESSER(block + BLOCK, K); k += RUN) {
        // Rows past the end repeat the last one, and are never stored.
        const __global A_TYPE* a[TILE_ROWS];
        EACH_ROW a[i] = a_pointer(TENSORS, g, M % TILE_ROWS ? LESSER(m + i, M - 1) : m + i, k);

        UNROLL_STEPS for (size_t step = 0; step < (LAST_RUN_IS_SHORT ? LESSER(RUN, K - k) : RUN); step++, b += TILE_COLUMNS) {
            if (READS_AHEAD) PREFETCH(ahead += AHEAD_STEP);
            total weights[TILE_VECTORS];
            EACH_VECTOR weights[j] = LOAD_B(b + j * WIDTH, WIDTH, true);
            EACH_ROW {
                const total value = READ_A(a[i], step * RUN_STRIDE);
                EACH_VECTOR MULTIPLY_ADD(sums[i][j], value, weights[j]);
            }
        }
    }
    if (block > 0) EACH_ROW EACH_VECTOR sums[i][j] += kept[i][j];
    EACH_ROW EACH_VECTOR kept[i][j] = sums[i][j];
}

EACH_ITEM(register_tiles) {
    const uint g = item / (PANELS * BANDS);
    const uint panel = (PANELS_FASTEST ? item : item / BANDS) % PANELS;
    const uint first_row = (PANELS_FASTEST ? item / PANELS : item) % BANDS * BAND_ROWS;
    const uint tiles = CEIL_DIV(LESSER(M - first_row, BAND_ROWS), TILE_ROWS);

    Tile kept[KEPT_TILES];
    NO_UNROLL for (uint block = 0; block < K; block += BLOCK) {
        const __global B_TYPE* b = PACKED + ((size_t)(g * PANELS + panel) * K + block) * TILE_COLUMNS;
        const __global B_TYPE* next = TAKES_NEXT_PANEL || block + BLOCK < K ? b + BLOCK * TILE_COLUMNS : b;

        NO_UNROLL for (uint tile = 0; tile < tiles; tile++) {
            const uint m = first_row + tile * TILE_ROWS, slot = KEPT_TILES > 1 ? tile : 0;
            if (block + BLOCK >= K) {
                NO_UNROLL for (uint i = 0; i < TILE_ROWS; i++)
                    UNROLL for (uint j = 0; j < TILE_COLUMNS; j += 16) prefetch_stores(TENSORS, g, m + i, panel * TILE_COLUMNS + j);
            }
            accumulate(TENSORS, g, m, block, b, (const __global char*)next + tile * BLOCK * AHEAD_STEP, kept[slot]);
            if (block + BLOCK < K) continue;

            NO_UNROLL for (uint i = 0; i < LESSER(M - m, TILE_ROWS); i++) EACH_VECTOR {
                const uint n = panel * TILE_COLUMNS + j * WIDTH;
                if (N % TILE_COLUMNS == 0 || n < N) finish(TENSORS, g, m + i, n, LANES(n, N), &kept[slot][i][j]);
            }
        }
    }
}
