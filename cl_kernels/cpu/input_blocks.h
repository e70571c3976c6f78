// A row of `a` as `encoded_tiles.cl` reads it: in blocks that match those of the weights.
//
// Expects  BLOCK, BLOCKS
//          DOT_PRODUCT  0, or the instruction for which the values are rounded to signed bytes
//          SPACE        the address space of the blocks

#if DOT_PRODUCT
#define STEPS (BLOCK / 4)
typedef struct {
    union {
        int steps[STEPS];
        char values[BLOCK];
    };
    float sum, scale;
} Block;
#else
#define STEPS BLOCK
typedef struct {
    float steps[STEPS], sum;
} Block;
#endif

#ifdef FOLDS
#define EACH_PART UNROLL for (uint part = 0; part < BLOCK / WIDTH; part++)

#if DOT_PRODUCT
// By their bits, so that a NaN is the largest, and reaches the result through the scale.
INLINE float largest_magnitude(const vec* values) {
    WIDE(int) largest = 0;
    EACH_PART {
        const WIDE(int) bits = WIDE(as_int)(values[part]) & 0x7FFFFFFF;
        largest = bits > largest ? bits : largest;
    }
    union {
        WIDE(int) all;
        int at[WIDTH];
    } each = {largest};
    int found = 0;
    UNROLL for (uint lane = 0; lane < WIDTH; lane++) found = each.at[lane] > found ? each.at[lane] : found;
    return as_float(found);
}
#endif

INLINE void write_block(vec* values, SPACE Block* block) {
    vec sum = 0.0f;
#if DOT_PRODUCT
    const float largest = largest_magnitude(values), factor = largest > 0x1p-120f ? 127.0f / largest : 0.0f;
    EACH_PART {
        const vec shifted = values[part] * factor + 0x1.8p23f;  // The addition rounds, and leaves the integer in the low bits.
        const union {
            WIDE(char) all;
            int words[WIDTH / 4];
        } bytes = {CONVERT(char, WIDE(as_int)(shifted))};
        UNROLL for (uint word = 0; word < WIDTH / 4; word++) block->steps[part * WIDTH / 4 + word] = bytes.words[word];
        sum += shifted - 0x1.8p23f;
    }
    block->scale = largest * (1.0f / 127);
    block->sum = sum_of_lanes(sum) * block->scale;
#else
    EACH_PART {
        const vec_lanes each = {values[part]};
        UNROLL for (uint lane = 0; lane < WIDTH; lane++) block->steps[part * WIDTH + lane] = each.at[lane];
        sum += each.all;
    }
    block->sum = sum_of_lanes(sum);
#endif
}

// The rows of a tile take turns, block by block.
INLINE void write_row(TENSOR_PARAMETERS, uint m, SPACE Block* blocks) {
    vec folded[FOLDS];
    UNROLL for (int fold = 0; fold < FOLDS - 1; fold++) folded[fold] = share_of_statistic(TENSORS, m, 0, WIDTH, fold, folded);
    NO_UNROLL for (uint block = 0; block < BLOCKS; block++) {
        vec values[BLOCK / WIDTH];
        EACH_PART values[part] = load_a(TENSORS, m, block * BLOCK + part * WIDTH, folded);
        write_block(values, blocks + block * TILE_ROWS);
    }
}
#endif
