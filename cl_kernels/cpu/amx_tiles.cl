// A contraction on AMX: out[g][m][n] = sum over k of a[g][m][k] * b[g][k][n], where k counts 32-bit words.
//
// Four tiles hold a square of 32 x 32 sums, and each step adds the products of 16 words to them. `b` is packed in
// panels of 32 columns: [g][panel][k][column]. A work item takes a band of rows and a strip of panels, BLOCK words at a
// time. It first copies its rows of `a` to the stack, since a tile is loaded with one stride and knows no padding.
//
// A square's epilogue runs between the steps of the next, so that the vector units work while the tiles do.
//
// Expects  M, N, K, BAND_SQUARES, STRIP_PANELS, BLOCK, RUN, RUN_STRIDE; `amx_squares.h`
//          WORD               the type of a word, which is that of a sum
//          HAS_BLOCKS         whether K may differ from BLOCK
//          STRIPS_FASTEST     whether neighbouring work items share their band, or else their strip
//          READS_AHEAD        whether `b` is likely to come from memory
//          PACKED, the tensor that holds `b`; a_pointer(), finish()

#define BAND_ROWS (BAND_SQUARES * SIDE)
#define BANDS CEIL_DIV(M, (uint)BAND_ROWS)
#define PANELS CEIL_DIV(N, (uint)SIDE)
#define STRIPS CEIL_DIV(PANELS, (uint)STRIP_PANELS)
#define PITCH PITCH_FOR(BLOCK)

typedef total Square[SIDE][SIDE / WIDTH];

// The rows of a square from `row` to `rows` still wait for their epilogue.
typedef struct {
    const Square* sums;
    uint m, n, row, rows;
} Pending;

INLINE void copy_row(TENSOR_PARAMETERS, uint g, uint m, uint block, uint depth, total_lane* row) {
    if (depth % STEP) UNROLL for (uint at = 0; at < STEP; at++) row[depth / STEP * STEP + at] = 0;
    NO_UNROLL for (uint k = 0, count; k < depth; k += count) {
        const __global total_lane* run = a_pointer(TENSORS, g, m, block + k);
        count = HAS_BLOCKS ? LESSER(RUN - (block + k) % RUN, depth - k) : RUN;
        const size_t in_vectors = RUN_STRIDE == 1 ? count / WIDTH * WIDTH : 0;
        UNROLL_A_LITTLE for (size_t at = 0; at < in_vectors; at += WIDTH)
            STORE_ANYWHERE(WORD, LOAD_ANYWHERE(WORD, run + at), (__global WORD*)(size_t)(row + k + at));
        UNROLL_A_LITTLE for (size_t at = in_vectors; at < count; at++) row[k + at] = run[at * RUN_STRIDE];
    }
}

INLINE void finish_rows(TENSOR_PARAMETERS, uint g, Pending* pending, uint count) {
    NO_UNROLL for (const uint end = LESSER(pending->row + count, pending->rows); pending->row < end; pending->row++) {
        UNROLL for (uint j = 0; j < SIDE / WIDTH; j++) {
            const uint n = pending->n + j * WIDTH;
            if (N % SIDE == 0 || n < N) finish(TENSORS, g, pending->m + pending->row, n, LANES(n, N), &(*pending->sums)[pending->row][j]);
        }
    }
}

EACH_ITEM(amx_tiles) {
    const uint g = item / (STRIPS * BANDS);
    const uint first_panel = (STRIPS_FASTEST ? item : item / BANDS) % STRIPS * STRIP_PANELS;
    const uint first_row = (STRIPS_FASTEST ? item / STRIPS : item) % BANDS * BAND_ROWS;
    const uint rows = LESSER(M - first_row, BAND_ROWS), panels = LESSER(PANELS - first_panel, STRIP_PANELS);

    total_lane band[BAND_ROWS][PITCH] LINE_ALIGNED;  // Rows past the end hold anything, and are never stored.
    total_lane last_step[STEP * SIDE] LINE_ALIGNED;
    Square kept[HAS_BLOCKS ? STRIP_PANELS * BAND_SQUARES : 1] LINE_ALIGNED;
    Pending pending = {kept, 0, 0, 0, 0};
    take_tiles();

    NO_UNROLL for (uint block = 0; block < K; block += BLOCK) {
        const uint depth = LESSER(K - block, BLOCK), steps = CEIL_DIV(depth, STEP);
        NO_UNROLL for (uint row = 0; row < rows; row++) copy_row(TENSORS, g, first_row + row, block, depth, band[row]);

        NO_UNROLL for (uint panel = 0; panel < panels; panel++) {
            const __global total_lane* b = PACKED + ((size_t)(g * PANELS + first_panel + panel) * K + block) * SIDE;
            const __global char* ahead = (const __global char*)(b + (size_t)K * SIDE);
            // A short step must not read on into the next panel: zeros in `a` would not hide an infinity there.
            if (depth % STEP) for (uint at = 0; at < STEP * SIDE; at++)
                last_step[at] = at < depth % STEP * SIDE ? b[depth / STEP * STEP * SIDE + at] : 0;

            NO_UNROLL for (uint row = 0; row < rows; row += SIDE) {
                Square* sums = &kept[HAS_BLOCKS ? panel * BAND_SQUARES + row / SIDE : 0];
                ZERO_SUMS();
                if (block > 0) EACH_QUARTER(TILE_LOAD, sums, SIDE);

                NO_UNROLL for (uint step = 0; step < steps; step++) {
                    const bool is_short = depth % STEP && step == steps - 1;
                    const total_lane* weights = is_short ? last_step : (const total_lane*)(size_t)(b + step * STEP * SIDE);
                    MULTIPLY_STEP(band[row] + step * STEP, PITCH, weights, SIDE, M % SIDE == 0 || row + 16 < rows);
                    // While the band passes over one panel, the next is asked for.
                    if (READS_AHEAD)
                        UNROLL for (uint line = 0; line < CEIL_DIV(2 * STEP, BAND_SQUARES); line++, ahead += 64) PREFETCH(ahead);
                    finish_rows(TENSORS, g, &pending, CEIL_DIV(SIDE, steps));
                }
                EACH_QUARTER(TILE_STORE, sums, SIDE);
                if (block + BLOCK >= K)
                    pending = (Pending){sums, first_row + row, (first_panel + panel) * SIDE, 0, LESSER(rows - row, SIDE)};
            }
        }
    }
    release_tiles();
    finish_rows(TENSORS, g, &pending, SIDE);
}
