// A depthwise convolution and the pointwise one after it, on a CPU. What passes between them stays in the
// first-level cache.
//
// A work item takes a range of pixels, TILE_ROWS at a time. It works out their windows, then multiplies
// those by each panel of the pointwise weights, which are packed as [panel][feature][column].
//
// Expects  PIXELS, FEATURES, N, TILE_ROWS, TILE_VECTORS, ITEMS, PACKED, window_pixel(), finish()

#define TILE_COLUMNS (TILE_VECTORS * WIDTH)
#define FIRST_ROW(item) (uint)((item) * (ulong)CEIL_DIV(PIXELS, TILE_ROWS) / ITEMS * TILE_ROWS)
#define EACH_ROW UNROLL for (int i = 0; i < TILE_ROWS; i++)
#define EACH_VECTOR UNROLL for (int j = 0; j < TILE_VECTORS; j++)

typedef union {
    vec vectors[FEATURES / WIDTH];
    float at[FEATURES];
} Pixel;

INLINE void multiply(const Pixel* pixels, const __global float* b, vec kept[TILE_ROWS][TILE_VECTORS]) {
    vec sums[TILE_ROWS][TILE_VECTORS];
    EACH_ROW EACH_VECTOR sums[i][j] = 0;
    NO_UNROLL for (size_t feature = 0; feature < FEATURES; feature++, b += TILE_COLUMNS) {
        vec weights[TILE_VECTORS];
        EACH_VECTOR weights[j] = load_float(b + j * WIDTH, WIDTH, true);
        EACH_ROW EACH_VECTOR sums[i][j] += pixels[i].at[feature] * weights[j];
    }
    EACH_ROW EACH_VECTOR kept[i][j] = sums[i][j];
}

EACH_ITEM(separable_rows) {
    NO_UNROLL for (uint m = FIRST_ROW(item); m < FIRST_ROW(item + 1); m += TILE_ROWS) {
        // Rows past the end repeat the last one, and are never stored.
        Pixel pixels[TILE_ROWS];
        EACH_ROW window_pixel(TENSORS, LESSER(m + i, PIXELS - 1), pixels[i].vectors);

        NO_UNROLL for (uint panel = 0; panel < N; panel += TILE_COLUMNS) {
            vec sums[TILE_ROWS][TILE_VECTORS];
            multiply(pixels, PACKED + (size_t)panel * FEATURES, sums);
            NO_UNROLL for (uint i = 0; i < LESSER(PIXELS - m, TILE_ROWS); i++) EACH_VECTOR {
                const uint n = panel + j * WIDTH;
                if (N % TILE_COLUMNS == 0 || n < N) finish(TENSORS, m + i, n, LANES(n, N), &sums[i][j]);
            }
        }
    }
}
