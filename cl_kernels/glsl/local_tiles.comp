// `gpu/local_tiles.cl` as a shader: out[g][m][n] = sum over k of a[g][m][k] * b[g][k][n], in tiles whose slices pass
// through shared memory. One slice is multiplied while the next is fetched.

#include "glsl/unrolling.glsl"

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
#define COLUMN(j) (((j) * ITEMS_N + item_n) * 4u)
#define PARTITION_SIZE (GROUP_SIZE / SLICED_K)
#define EACH_SUM(statement) UNROLL_8(i, ITEM_M, UNROLL_2(j, ITEM_N / 4u, statement))

// Rows and columns past the end repeat the first, and are never stored.
#define IS_INSIDE(at, count, tile) ((count) % (tile) == 0u || (at) < (count))
#define KEPT_INSIDE(at, count, tile) ((at) * uint(IS_INSIDE(at, count, tile)))

// Of scalars: compilers join neighbouring accesses, but a write to one lane of a vector halves the speed on NVIDIA.
shared total_lane memory[8u * SLICE_VECTORS];

total vector_at(uint at) { return total(memory[4u * at], memory[4u * at + 1u], memory[4u * at + 2u], memory[4u * at + 3u]); }
void put(uint first, uint stride, total v) { EACH_LANE(4u, memory[first + lane * stride] = lane_of(v, lane)) }

// One of this item's vectors of a slice: its row or column, its step, and its place in `memory`.
struct Fetch {
    uint across, down, at;
    total value;
    bvec4 inside;
};

// Neighbouring items take at most RUN vectors along k, since those all go to the same two banks.
const uint RUN = min(TILE_K / 4u, 4u);

// If there are more items than vectors, the spare ones load the first again.
Fetch fetch_of(uint number, uint first, uint count, uint tile, uint along_k) {
    uint vector = (ITEM + number * GROUP_SIZE) % (tile * TILE_K / 4u);
    uint across = along_k != 0u ? vector / RUN % tile : vector % (tile / 4u) * 4u;
    uint down = along_k != 0u ? (vector / (RUN * tile) * RUN + vector % RUN) * 4u : vector / (tile / 4u);
    return Fetch(KEPT_INSIDE(first + across, count, tile), down, 4u * down * PITCH(tile) + across, total(0), bvec4(false));
}

// Padding, and steps past the end, become zero only when they are published. Until then nothing waits for a load.
#define FETCH(fetches, load, count, tile, along_k, slice)                                         \
    UNROLL_4(i, FETCHES(tile),                                                                    \
        uint step = (slice) * TILE_K + fetches[i].down;                                           \
        uint k = KEPT_INSIDE(step, K, TILE_K);                                                    \
        uvec4 inside;                                                                             \
        fetches[i].value = load(g, fetches[i].across, k, along_k != 0u ? LANES(k, K) : LANES(fetches[i].across, count), inside); \
        fetches[i].inside = bvec4(inside & uint(IS_INSIDE(step, K, TILE_K))))

#define PUBLISH(fetches, start, tile, along_k, is_padded)                                         \
    UNROLL_4(i, FETCHES(tile),                                                                    \
        if ((i + 1u) * GROUP_SIZE <= tile * TILE_K / 4u || ITEM + i * GROUP_SIZE < tile * TILE_K / 4u) \
            put(4u * (start) + fetches[i].at, along_k != 0u ? 4u * PITCH(tile) : 1u,              \
                is_padded != 0u || K % TILE_K != 0u ? mix(total(0), fetches[i].value, fetches[i].inside) : fetches[i].value))

// A compiler moves no load above a store, so several results have their operands loaded before any is finished.
struct Operands {
    total first, second;
};

Operands operands_of(uint g, uint row, uint column) {
    uint m = KEPT_INSIDE(row, M, TILE_M), n = KEPT_INSIDE(column, N, TILE_N);
    return Operands(first_operand(g, m, n, LANES(n, N)), second_operand(g, m, n, LANES(n, N)));
}

void finish_inside(uint g, uint m, uint n, total sum, Operands operands) {
    Folded folded = folded_as(sum);
    folded[1] = operands.first, folded[2] = operands.second;
    if (IS_INSIDE(m, M, TILE_M) && IS_INSIDE(n, N, TILE_N)) finish(g, m, n, LANES(n, N), folded);
}

void kernel() {
    uint g = GROUP / (TILES_M * TILES_N), first_m = GROUP / TILES_N % TILES_M * TILE_M, first_n = GROUP % TILES_N * TILE_N;

    // Each 32 items cover 4 x 8 squares, which keeps their reads of shared memory few.
    uint part = SLICED_K > 1u ? ITEM / PARTITION_SIZE : 0u, item = ITEM % PARTITION_SIZE, warp = item / 32u;
    uint item_m = warp / (ITEMS_N / 8u) * 4u + item / 8u % 4u, item_n = warp % (ITEMS_N / 8u) * 8u + item % 8u;

    total sums[ITEM_M][ITEM_N / 4u];
    EACH_SUM(sums[i][j] = total(0))
    Fetch of_a[FETCHES(TILE_M)], of_b[FETCHES(TILE_N)];
    UNROLL_4(i, FETCHES(TILE_M), of_a[i] = fetch_of(i, first_m, M, TILE_M, A_ALONG_K))
    UNROLL_4(i, FETCHES(TILE_N), of_b[i] = fetch_of(i, first_n, N, TILE_N, B_ALONG_K))
    FETCH(of_a, load_a, M, TILE_M, A_ALONG_K, 0u)
    FETCH(of_b, load_b, N, TILE_N, B_ALONG_K, 0u)

    for (uint slice = UNKNOWN_ZERO; slice < SLICES; slice++) {  // Not to be unrolled.
        uint a = slice % 2u * SLICE_VECTORS, b = a + TILE_K * PITCH(TILE_M);
        PUBLISH(of_a, a, TILE_M, A_ALONG_K, A_IS_PADDED)
        PUBLISH(of_b, b, TILE_N, B_ALONG_K, B_IS_PADDED)
        SYNCHRONISE();
        if (slice + 1u < SLICES) {
            FETCH(of_a, load_a, M, TILE_M, A_ALONG_K, slice + 1u)
            FETCH(of_b, load_b, N, TILE_N, B_ALONG_K, slice + 1u)
        }
        a += part * (TILE_K / SLICED_K) * PITCH(TILE_M) + item_m;
        b += part * (TILE_K / SLICED_K) * PITCH(TILE_N) + item_n;
        // It stays a loop even if it has one turn. Otherwise NVIDIA's compiler moves the products before the fetches.
        for (uint done = UNKNOWN_ZERO; done < TILE_K / SLICED_K; done += 8u, a += 8u * PITCH(TILE_M), b += 8u * PITCH(TILE_N)) {
            total rows[ITEM_M / 4u], columns[ITEM_N / 4u];
            UNROLL_8(k, 8u,
                UNROLL_2(i, ITEM_M / 4u, rows[i] = vector_at(a + k * PITCH(TILE_M) + i * ITEMS_M))
                UNROLL_2(j, ITEM_N / 4u, columns[j] = vector_at(b + k * PITCH(TILE_N) + j * ITEMS_N))
                EACH_SUM(sums[i][j] = multiply_add(sums[i][j], rows[i / 4u][i % 4u], columns[j])))
        }
    }

#ifdef IS_SLICED
#define EACH_RESULT(statement)                                                                    \
    UNROLL_4(i, CEIL_DIV(TILE_M * TILE_N / 4u, GROUP_SIZE),                                       \
        uint at = ITEM + i * GROUP_SIZE;                                                          \
        uint m = first_m + at / (TILE_N / 4u);                                                    \
        uint n = first_n + at % (TILE_N / 4u) * 4u;                                               \
        if (at < TILE_M * TILE_N / 4u) { statement; })
    Operands operands[4];
    EACH_RESULT(operands[i] = operands_of(g, m, n))
    SYNCHRONISE();
    EACH_SUM(put((part * TILE_M + ROW(i)) * TILE_N + COLUMN(j), 1u, sums[i][j]))
    SYNCHRONISE();
    EACH_RESULT(
        total sum = total(0);
        UNROLL_8(other, SLICED_K, sum += vector_at(other * TILE_M * TILE_N / 4u + at))
        finish_inside(g, m, n, sum, operands[i]))
#else
#define EACH_OF_SQUARES(statement) UNROLL_4(i, 4u, UNROLL_2(j, ITEM_N / 4u, statement))
    Operands operands[8];
    UNROLL_2(upper, ITEM_M / 4u,
        EACH_OF_SQUARES(operands[2u * i + j] = operands_of(g, first_m + ROW(4u * upper + i), first_n + COLUMN(j)))
        EACH_OF_SQUARES(finish_inside(g, first_m + ROW(4u * upper + i), first_n + COLUMN(j), sums[4u * upper + i][j], operands[2u * i + j])))
#endif
}
