// `gpu/local_tiles.cl` as a shader: out[g][m][n] = sum over k of a[g][m][k] * b[g][k][n], in tiles whose slices pass
// through shared memory. One slice is multiplied while the next is fetched.

#define ITEMS_M (TILE_M / ITEM_M)
#define ITEMS_N (TILE_N / ITEM_N)
#define TILES_M CEIL_DIV(M, TILE_M)
#define TILES_N CEIL_DIV(N, TILE_N)
#define SLICES CEIL_DIV(K, TILE_K)

// The extra vector spreads a transposing write over the memory banks.
#define PITCH(tile) ((tile) / 4u + 1u)
#define FETCHES(tile) CEIL_DIV((tile) * TILE_K / 4u, GROUP_SIZE)
#define SLICE_VECTORS (TILE_K * (PITCH(TILE_M) + PITCH(TILE_N)))
#define ROW(i) (((i) / 4u * ITEMS_M + item_m) * 4u + (i) % 4u)
#define PARTITION_SIZE (GROUP_SIZE / SLICED_K)
#define EACH_SUM for (uint i = 0u; i < ITEM_M; i++) for (uint j = 0u; j < ITEM_N / 4u; j++)

shared total memory[2u * SLICE_VECTORS];

// Where this item's vector number `fetch` lies in a slice.
struct Place {
    uint across, down;
    bool exists;
};

Place place_of(uint fetch, uint tile, uint along_k) {
    uint vector = ITEM + fetch * GROUP_SIZE;
    bool exists = (fetch + 1u) * GROUP_SIZE <= tile * TILE_K / 4u || vector < tile * TILE_K / 4u;
    if (along_k != 0u) return Place(vector / (TILE_K / 4u), vector % (TILE_K / 4u) * 4u, exists);
    return Place(vector % (tile / 4u) * 4u, vector / (tile / 4u), exists);
}

// Steps past the end read as zero. Rows and columns past the end repeat the first, and are never stored.
#define FETCH(fetched, load, first, count, tile, along_k, slice)                                  \
    for (uint fetch = 0u; fetch < FETCHES(tile); fetch++) {                                       \
        Place place = place_of(fetch, tile, along_k);                                             \
        uint k = (slice) * TILE_K + place.down;                                                   \
        uint at = count % tile == 0u || first + place.across < count ? first + place.across : 0u; \
        fetched[fetch] = total(0);                                                                \
        if (place.exists && (K % TILE_K == 0u || k < K))                                          \
            fetched[fetch] = load(g, at, k, along_k != 0u ? LANES(k, K) : LANES(at, count));      \
    }

#define PUBLISH(fetched, start, tile, along_k)                                                    \
    for (uint fetch = 0u; fetch < FETCHES(tile); fetch++) {                                       \
        Place place = place_of(fetch, tile, along_k);                                             \
        uint at = start + place.down * PITCH(tile) + place.across / 4u;                           \
        if (place.exists && along_k == 0u) memory[at] = fetched[fetch];                           \
        if (place.exists && along_k != 0u)                                                        \
            for (uint k = 0u; k < 4u; k++) memory[at + k * PITCH(tile)][place.across % 4u] = fetched[fetch][k]; \
    }

void kernel() {
    uint g = GROUP / (TILES_M * TILES_N), first_m = GROUP / TILES_N % TILES_M * TILE_M, first_n = GROUP % TILES_N * TILE_N;

    // Each 32 items cover 4 x 8 squares, which keeps their reads of shared memory few.
    uint part = SLICED_K > 1u ? ITEM / PARTITION_SIZE : 0u, item = ITEM % PARTITION_SIZE, warp = item / 32u;
    uint item_m = warp / (ITEMS_N / 8u) * 4u + item / 8u % 4u, item_n = warp % (ITEMS_N / 8u) * 8u + item % 8u;

    total sums[ITEM_M][ITEM_N / 4u], a_fetched[FETCHES(TILE_M)], b_fetched[FETCHES(TILE_N)];
    EACH_SUM sums[i][j] = total(0);
    FETCH(a_fetched, load_a, first_m, M, TILE_M, A_ALONG_K, 0u)
    FETCH(b_fetched, load_b, first_n, N, TILE_N, B_ALONG_K, 0u)

    for (uint slice = UNKNOWN_ZERO; slice < SLICES; slice++) {  // Not to be unrolled.
        uint a = slice % 2u * SLICE_VECTORS, b = a + TILE_K * PITCH(TILE_M);
        PUBLISH(a_fetched, a, TILE_M, A_ALONG_K)
        PUBLISH(b_fetched, b, TILE_N, B_ALONG_K)
        SYNCHRONISE();
        if (slice + 1u < SLICES) {
            FETCH(a_fetched, load_a, first_m, M, TILE_M, A_ALONG_K, slice + 1u)
            FETCH(b_fetched, load_b, first_n, N, TILE_N, B_ALONG_K, slice + 1u)
        }
        a += part * (TILE_K / SLICED_K) * PITCH(TILE_M) + item_m;
        b += part * (TILE_K / SLICED_K) * PITCH(TILE_N) + item_n;
        for (uint k = 0u; k < TILE_K / SLICED_K; k++) {
            total rows[ITEM_M / 4u], columns[ITEM_N / 4u];
            for (uint i = 0u; i < ITEM_M / 4u; i++) rows[i] = memory[a + k * PITCH(TILE_M) + i * ITEMS_M];
            for (uint j = 0u; j < ITEM_N / 4u; j++) columns[j] = memory[b + k * PITCH(TILE_N) + j * ITEMS_N];
            EACH_SUM sums[i][j] = multiply_add(sums[i][j], rows[i / 4u][i % 4u], columns[j]);
        }
    }

    if (SLICED_K > 1u) {
        SYNCHRONISE();
        EACH_SUM memory[(part * TILE_M + ROW(i)) * (TILE_N / 4u) + j * ITEMS_N + item_n] = sums[i][j];
        SYNCHRONISE();
        for (uint at = ITEM; at < TILE_M * TILE_N / 4u; at += GROUP_SIZE) {
            total sum = memory[at];
            for (uint other = 1u; other < SLICED_K; other++) sum += memory[other * TILE_M * TILE_N / 4u + at];
            uint m = first_m + at / (TILE_N / 4u), n = first_n + at % (TILE_N / 4u) * 4u;
            if (m < M && n < N) finish(g, m, n, LANES(n, N), folded_as(sum));
        }
    } else EACH_SUM {
        uint m = first_m + ROW(i), n = first_n + (j * ITEMS_N + item_n) * 4u;
        if ((M % TILE_M == 0u || m < M) && (N % TILE_N == 0u || n < N)) finish(g, m, n, LANES(n, N), folded_as(sums[i][j]));
    }
}
