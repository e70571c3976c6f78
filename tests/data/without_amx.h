// Stands in for amx.h, so that any CPU can run the rest of the kernels that use it. It follows Intel's manual.

typedef union {
    uint words[16][16];
    total_lane sums[16][16];
    uchar bytes[16][64];
    ushort halves[16][32];
} AmxTile;

static __attribute__((noinline)) void copy_rows(size_t to, size_t to_stride, size_t from, size_t from_stride) {
    for (uint row = 0; row < 16; row++)
        __builtin_memcpy((void*)(to + 4 * row * to_stride), (const void*)(from + 4 * row * from_stride), 64);
}

static __attribute__((noinline)) void multiply_tiles(AmxTile* sums, const AmxTile* a, const AmxTile* b) {
    NO_UNROLL for (uint m = 0; m < 16; m++) NO_UNROLL for (uint k = 0; k < 16; k++) for (uint n = 0; n < 16; n++) {
        if (TOTALS_ARE_INTEGERS) for (uint at = 0; at < 4; at++)
            sums->sums[m][n] += a->bytes[m][4 * k + at] * (char)b->bytes[k][4 * n + at];
        else for (uint at = 0; at < 2; at++)
            sums->sums[m][n] += as_float((uint)a->halves[m][2 * k + at] << 16) * as_float((uint)b->halves[k][2 * n + at] << 16);
    }
}

INLINE void take_tiles(void) {}
INLINE void release_tiles(void) {}
#define ZERO_SUMS() AmxTile amx[8] = {0}
#define TILE_LOAD(tile, first, stride) copy_rows((size_t)&amx[tile], 16, (size_t)(first), stride)
#define TILE_STORE(tile, first, stride) copy_rows((size_t)(first), stride, (size_t)&amx[tile], 16)
#define TILE_MULTIPLY(sums, a, b) multiply_tiles(&amx[sums], &amx[a], &amx[b])

INLINE vec in_words(vec first, vec second, uint lane_stride, uint second_start) {
    const vec_lanes both[2] = {{first}, {second}};
    union { vec all; ushort at[2 * WIDTH]; } words;
    for (uint side = 0; side < 2; side++) for (uint lane = 0; lane < WIDTH; lane++) {
        const uint bits = as_uint(both[side].at[lane]);
        words.at[lane * lane_stride + side * second_start] = bits << 1 > 0xff000000u ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
    return words.all;
}
#define side_by_side(first, second) in_words(first, second, 1, WIDTH)
#define interleaved(first, second) in_words(first, second, 2, 1)
