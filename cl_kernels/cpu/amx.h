// Intel's AMX instructions. There are eight tiles, each of 16 rows of 16 words. Strides are in words.
//
// TILE_MULTIPLY adds to each sum the products of a row of `a` and a column of `b`. A word holds two bf16 values, or
// four bytes, which are unsigned in `a` and signed in `b`.

// The shapes are palette 1, the bytes in a row of each tile, and then its rows.
INLINE void take_tiles(void) {
    const ulong8 shapes = {1, 0, 0x0040004000400040, 0x0040004000400040, 0, 0, 0x1010101010101010, 0};
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
}

// A thread that holds no tiles is cheaper to switch, and its core may sleep more deeply.
INLINE void release_tiles(void) { __asm__ volatile("tilerelease"); }

#define ZERO_SUMS() __asm__ volatile("tilezero %tmm0; tilezero %tmm1; tilezero %tmm2; tilezero %tmm3")
#define TILE_ACCESS(text, first, stride) __asm__ volatile(text : : "r"(first), "r"((size_t)(stride)) : "memory")
#define TILE_LOAD(tile, first, stride) TILE_ACCESS("tileloadd (%0,%1,4), %%tmm" #tile, first, stride)
#define TILE_STORE(tile, first, stride) TILE_ACCESS("tilestored %%tmm" #tile ", (%0,%1,4)", first, stride)

#if TOTALS_ARE_INTEGERS
#define TILE_MULTIPLY(sums, a, b) __asm__ volatile("tdpbusd %tmm" #b ", %tmm" #a ", %tmm" #sums)
#else
#define TILE_MULTIPLY(sums, a, b) __asm__ volatile("tdpbf16ps %tmm" #b ", %tmm" #a ", %tmm" #sums)
#endif

// Two vectors rounded to bf16, as one of words: all of `first` and then all of `second`, or one of each in a word.
INLINE vec side_by_side(vec first, vec second) {
    __asm__("vcvtne2ps2bf16 %0, %1, %0" : "+v"(first) : "v"(second));
    return first;
}

INLINE vec interleaved(vec first, vec second) {
    vec words = side_by_side(first, second);
    const uint16 lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    __asm__("vpermw %0, %1, %0" : "+v"(words) : "v"(lanes | (lanes + 16) << 16));
    return words;
}
