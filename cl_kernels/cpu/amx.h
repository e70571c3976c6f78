// Intel's AMX instructions. There are eight tiles, each of 16 rows of 16 words. Strides are in words.
//
// TILE_MULTIPLY adds to each sum the products of a row of `a` and a column of `b`. A word holds two bf16 values, or
// four bytes, which are unsigned in `a` and signed in `b`.

// The shapes are palette 1, the bytes in a row of each tile, and then its rows.
INLINE void take_tiles(void) {
    const ulong8 shapes = {1, 0, 0x0040004000400040, 0x0040004000400040, 0, 0, 0x1010101010101010, 0};
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
}
#define TAKE_TILES take_tiles

// A thread that holds no tiles is cheaper to switch, and its core may sleep more deeply.
#define RELEASE_TILES() __asm__ volatile("tilerelease")

#define TILE_ZERO(tile) __asm__ volatile("tilezero %tmm" #tile)
#define TILE_ACCESS(text, first, stride) __asm__ volatile(text : : "r"(first), "r"((size_t)(stride)) : "memory")
#define TILE_LOAD(tile, first, stride) TILE_ACCESS("tileloadd (%0,%1,4), %%tmm" #tile, first, stride)
#define TILE_STREAM(tile, first, stride) TILE_ACCESS("tileloaddt1 (%0,%1,4), %%tmm" #tile, first, stride)
#define TILE_STORE(tile, first, stride) TILE_ACCESS("tilestored %%tmm" #tile ", (%0,%1,4)", first, stride)

#if TOTALS_ARE_INTEGERS
#define TILE_MULTIPLY(sums, a, b) __asm__ volatile("tdpbusd %tmm" #b ", %tmm" #a ", %tmm" #sums)
#else
#define TILE_MULTIPLY(sums, a, b) __asm__ volatile("tdpbf16ps %tmm" #b ", %tmm" #a ", %tmm" #sums)
#endif
