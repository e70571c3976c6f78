// A contraction on a GPU: out[g][m][n] = sum over k of a[g][m][k] * b[g][k][n].
//
// A work group takes TILE_M x TILE_N outputs, and each of its items ITEM_M x ITEM_N of them, in
// squares of 4 x 4. Slices of TILE_K steps pass through local memory, stored [k][m] and [k][n].
// There are two of each: one is multiplied while the next is fetched, with one barrier between.
// With sliced-K, the group is SLICED_K partitions. Each takes a share of every slice's steps, and their sums
// are added at the end.
//
// Expects  M, N, K, TILE_M, TILE_N, TILE_K, ITEM_M, ITEM_N, SLICED_K, WIDTH = 4
//          A_ALONG_K, B_ALONG_K  whether an operand's vectors run along k, or else along m or n
//          load_a(), load_b(), MULTIPLY_ADD(), finish()

#define ITEMS_M (TILE_M / ITEM_M)
#define ITEMS_N (TILE_N / ITEM_N)
#define TILES_M CEIL_DIV(M, (uint)TILE_M)
#define TILES_N CEIL_DIV(N, (uint)TILE_N)

// The extra vector spreads a transposing write over the memory banks.
#define PITCH(tile) ((tile) / 4 + 1)
#define FETCHES(tile) CEIL_DIV((tile) * TILE_K / 4, GROUP_SIZE)

#define SLICE_VECTORS (TILE_K * (PITCH(TILE_M) + PITCH(TILE_N)))
#define ROW(i) (((i) / 4 * ITEMS_M + item_m) * 4 + (i) % 4)
#define PARTITION_SIZE (GROUP_SIZE / SLICED_K)

// Where this item's vector number `fetch` lies in a slice.
typedef struct {
    uint across, down;
    bool exists;
} Place;

INLINE Place place_of(uint fetch, uint tile, bool along_k) {
    const uint vector = (uint)get_local_id(0) % GROUP_SIZE + fetch * GROUP_SIZE;
    const Place place = {
        along_k ? vector / (TILE_K / 4) : vector % (tile / 4) * 4,
        along_k ? vector % (TILE_K / 4) * 4 : vector / (tile / 4),
        vector < tile * TILE_K / 4,
    };
    return place;
}

// Steps past the end read as zero. Rows and columns past the end repeat the first, and are never stored.
#define FETCH(fetched, load, first, count, tile, along_k, slice)                                  \
    UNROLL for (uint fetch = 0; fetch < FETCHES(tile); fetch++) {                                 \
        const Place place = place_of(fetch, tile, along_k);                                       \
        const uint k = (slice) * TILE_K + place.down;                                             \
        const uint at = count % tile == 0 || first + place.across < count ? first + place.across : 0; \
        fetched[fetch] = 0;                                                                       \
        if (place.exists && (K % TILE_K == 0 || k < K))                                           \
            fetched[fetch] = load(TENSORS, g, at, k, along_k ? LANES(k, K) : LANES(at, count));   \
    }

INLINE void publish(const total* fetched, __local total* slice, uint tile, bool along_k) {
    UNROLL for (uint fetch = 0; fetch < FETCHES(tile); fetch++) {
        const Place place = place_of(fetch, tile, along_k);
        if (!place.exists) continue;
        if (along_k) {
            __local total_lane* first = (__local total_lane*)(slice + place.down * PITCH(tile)) + place.across;
            first[0] = fetched[fetch].x;
            first[4 * PITCH(tile)] = fetched[fetch].y;
            first[8 * PITCH(tile)] = fetched[fetch].z;
            first[12 * PITCH(tile)] = fetched[fetch].w;
        } else {
            slice[place.down * PITCH(tile) + place.across / 4] = fetched[fetch];
        }
    }
}

INLINE void multiply(const __local total* a, const __local total* b, total sums[ITEM_M][ITEM_N / 4]) {
    UNROLL for (uint k = 0; k < TILE_K / SLICED_K; k++) {
        total columns[ITEM_N / 4];
        UNROLL for (uint j = 0; j < ITEM_N / 4; j++) columns[j] = b[k * PITCH(TILE_N) + j * ITEMS_N];
        UNROLL for (uint i = 0; i < ITEM_M / 4; i++) {
            const total rows = a[k * PITCH(TILE_M) + i * ITEMS_M];
            UNROLL for (uint j = 0; j < ITEM_N / 4; j++) {
                MULTIPLY_ADD(sums[4 * i + 0][j], rows.x, columns[j]);
                MULTIPLY_ADD(sums[4 * i + 1][j], rows.y, columns[j]);
                MULTIPLY_ADD(sums[4 * i + 2][j], rows.z, columns[j]);
                MULTIPLY_ADD(sums[4 * i + 3][j], rows.w, columns[j]);
            }
        }
    }
}

KERNEL local_tiles(TENSOR_PARAMETERS) {
    __local total memory[2 * SLICE_VECTORS];

    const uint group = get_group_id(0), g = group / (TILES_M * TILES_N);
    const uint first_m = group / TILES_N % TILES_M * TILE_M, first_n = group % TILES_N * TILE_N;

    // Each 32 items cover 4 x 8 squares, which keeps their reads of local memory few.
    const uint partition = SLICED_K > 1 ? (uint)get_local_id(0) / PARTITION_SIZE : 0;
    const uint item = (uint)get_local_id(0) % PARTITION_SIZE, patch = item / 32;
    const uint item_m = patch / (ITEMS_N / 8) * 4 + item / 8 % 4;
    const uint item_n = patch % (ITEMS_N / 8) * 8 + item % 8;

    total sums[ITEM_M][ITEM_N / 4];
    UNROLL for (uint i = 0; i < ITEM_M; i++) UNROLL for (uint j = 0; j < ITEM_N / 4; j++) sums[i][j] = 0;

    total a_fetched[FETCHES(TILE_M)], b_fetched[FETCHES(TILE_N)];
    FETCH(a_fetched, load_a, first_m, M, TILE_M, A_ALONG_K, 0)
    FETCH(b_fetched, load_b, first_n, N, TILE_N, B_ALONG_K, 0)

    NO_UNROLL for (uint slice = 0; slice < CEIL_DIV(K, (uint)TILE_K); slice++) {
        __local total *a = memory + slice % 2 * SLICE_VECTORS, *b = a + TILE_K * PITCH(TILE_M);
        publish(a_fetched, a, TILE_M, A_ALONG_K);
        publish(b_fetched, b, TILE_N, B_ALONG_K);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (slice + 1 < CEIL_DIV(K, (uint)TILE_K)) {
            FETCH(a_fetched, load_a, first_m, M, TILE_M, A_ALONG_K, slice + 1)
            FETCH(b_fetched, load_b, first_n, N, TILE_N, B_ALONG_K, slice + 1)
        }
        const uint step = partition * (TILE_K / SLICED_K);
        multiply(a + step * PITCH(TILE_M) + item_m, b + step * PITCH(TILE_N) + item_n, sums);
    }

#if SLICED_K > 1
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (uint i = 0; i < ITEM_M; i++) UNROLL for (uint j = 0; j < ITEM_N / 4; j++)
        memory[(partition * TILE_M + ROW(i)) * (TILE_N / 4) + j * ITEMS_N + item_n] = sums[i][j];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint at = get_local_id(0); at < TILE_M * TILE_N / 4; at += GROUP_SIZE) {
        total sum = memory[at];
        UNROLL for (uint other = 1; other < SLICED_K; other++) sum += memory[other * TILE_M * TILE_N / 4 + at];
        const uint m = first_m + at / (TILE_N / 4), n = first_n + at % (TILE_N / 4) * 4;
        if (m < M && n < N) finish(TENSORS, g, m, n, LANES(n, N), &sum);
    }
#else
    UNROLL for (uint i = 0; i < ITEM_M; i++) UNROLL for (uint j = 0; j < ITEM_N / 4; j++) {
        const uint m = first_m + ROW(i);
        const uint n = first_n + (j * ITEMS_N + item_n) * 4;
        if ((M % TILE_M == 0 || m < M) && (N % TILE_N == 0 || n < N))
            finish(TENSORS, g, m, n, LANES(n, N), &sums[i][j]);
    }
#endif
}
