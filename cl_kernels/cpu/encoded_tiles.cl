// A product with packed weights on a CPU: out[m][n] = sum over k of a[m][k] * b[n][k].
//
// A vector holds one panel of `b`: WIDTH values of n. For each block of k, a tile of TILE_ROWS x TILE_VECTORS
// sums the products of the codes in registers, and only then applies the scales.
//
// With few rows, a work item prepares `a` for itself, and decodes as it multiplies. It takes PANELS_PER_STREAM
// panels for each of its vectors, so that each reads one long stream of memory. With many rows, `input_blocks.cl`
// has prepared them. A work item then decodes CHUNK blocks at a time, for a band of BAND_TILES tiles.
//
// Expects  M, N, TILE_ROWS, TILE_VECTORS, PANELS_PER_STREAM, and what `input_blocks.h` does
//          B, ENCODING     the tensor and its encoding; BITS_OF_CODE, 0 for floats
//          INPUT_BLOCKS    the tensor that holds `a`, if there are many rows; then CHUNK and BAND_TILES too
//          finish()

#define PANELS CEIL_DIV(N, WIDTH)
#define EACH_ROW UNROLL for (uint i = 0; i < TILE_ROWS; i++)
#define EACH_VECTOR UNROLL for (uint j = 0; j < TILE_VECTORS; j++)
#define BYTES_AHEAD 1024

typedef WIDE(uint) words;
typedef vec Tile[TILE_ROWS][TILE_VECTORS];

#if DOT_PRODUCT == DOT_BY_PMADDWD
// `vpmaddubsw` has only 16 bits for its sums. So 8-bit codes are multiplied as two digits, and the sums are
// widened after each RUN steps.
#define DIGITS (BITS_OF_CODE == 8 ? 2 : 1)
#define RUN LESSER(STEPS, 128 >> BITS_OF_CODE / DIGITS)
#else
#define DIGITS 1
#define RUN STEPS
#endif

#if DOT_PRODUCT
typedef WIDE(int) Operand;
#else
typedef vec Operand;
#endif

typedef struct {
    Operand steps[DIGITS][STEPS][TILE_VECTORS];
    vec scales[TILE_VECTORS], offsets[TILE_VECTORS];
} Decoded;

INLINE words codes_of(Planes planes, size_t panel, size_t block, uint column) {
    const Encoding e = ENCODING;
    const __global words* low = (const __global words*)planes + place_in_panel(e, panel, block * BLOCK, 32 / LOW_BITS(e)) / WIDTH;
    const words codes = QUAD(low[column * e.low_bits / 32], LOW_BITS(e), column);
    if (e.bits == e.low_bits) return codes;
    const words high = *(const __global words*)(planes + e.high_bits + 4 * place_in_panel(e, panel, block * BLOCK + column, 32 / HIGH_BITS(e)));
    return codes | QUAD(high, HIGH_BITS(e), column) << e.low_bits;
}

INLINE Operand operand_of(Planes planes, size_t panel, size_t block, uint digit, uint step) {
#if DOT_PRODUCT
    const words codes = codes_of(planes, panel, block, 4 * step);
    return WIDE(as_int)(DIGITS == 1 ? codes : codes >> 4 * digit & 0x0F0F0F0Fu);
#elif BITS_OF_CODE
    return CONVERT(float, WIDE(as_int)(codes_of(planes, panel, block, step / 4 * 4) >> step % 4 * 8 & 0xFFu));
#else
    return load_reals(planes, ENCODING, place_in_panel(ENCODING, panel, block * BLOCK + step, 1));
#endif
}

INLINE vec factors_of(Planes factors, Planes subfactors, size_t panel, size_t block) {
    const Encoding e = ENCODING;
    const vec whole = load_reals(factors, e, place_in_panel(e, panel, block * BLOCK, e.span));
    if (!e.subspan) return whole;
    return whole * load_char((const __global char*)subfactors + place_in_panel(e, panel, block * BLOCK, BLOCK), WIDTH, true);
}

// The offsets take in the zero point. It also asks for the codes that are needed soon.
INLINE void decode_factors(Planes planes, size_t panel, size_t block, vec* scales, vec* offsets) {
    const Encoding e = ENCODING;
    const uint nbytes = WIDTH * BLOCK * (e.bits ? e.low_bits : e.type == OF_FLOAT ? 32 : 16) / 8;
    UNROLL for (uint line = 0; line < nbytes; line += 64)
        PREFETCH(planes + (panel * (e.pitch / BLOCK) + block) * nbytes + line + BYTES_AHEAD);
    if (!e.bits) return;
    *scales = factors_of(planes + e.scales, planes + e.subscales, panel, block);
    *offsets = *scales * -(float)e.zero_point;
    if (e.has_offsets) *offsets += factors_of(planes + e.offsets, planes + e.suboffsets, panel, block);
}

INLINE Operand multiply_add(Operand sums, Operand a, Operand b, bool is_first) {
#if DOT_PRODUCT == DOT_BY_PMADDWD
    // In one statement: apart, the compiler would hold many products at once, and spill the sums.
    Operand products;
    if (is_first) __asm__("vpmaddubsw %1, %2, %0" : "=v"(sums) : "v"(a), "v"(b));
    else __asm__("vpmaddubsw %2, %3, %1; vpaddw %1, %0, %0" : "+v"(sums), "=&v"(products) : "v"(a), "v"(b));
    return sums;
#elif DOT_PRODUCT
    return dot_add(is_first ? (Operand)(0) : sums, b, a);
#else
    return is_first ? a * b : sums + a * b;
#endif
}

INLINE Operand widened(Operand sums, uint digit) {
#if DOT_PRODUCT == DOT_BY_PMADDWD
    __asm__("vpmaddwd %2, %1, %0" : "=v"(sums) : "v"(sums), "vm"((Operand)(0x00010001 << 4 * digit)));
#endif
    return sums;
}

// Without `decoded`, it decodes from memory.
INLINE void add_block(Planes planes, const uint* panels, uint block, const Decoded* decoded, const SPACE Block* a, Tile sums) {
    Operand products[TILE_ROWS][TILE_VECTORS], part[TILE_ROWS][TILE_VECTORS];
    UNROLL for (uint digit = 0; digit < DIGITS; digit++) UNROLL for (uint step = 0; step < STEPS; step++) {
        Operand b[TILE_VECTORS];
        EACH_VECTOR b[j] = decoded ? decoded->steps[digit][step][j] : operand_of(planes, panels[j], block, digit, step);
        EACH_ROW EACH_VECTOR part[i][j] = multiply_add(step % RUN ? part[i][j] : (Operand)(0), a[i].steps[step], b[j], step % RUN == 0);
        if (step % RUN == RUN - 1)
            EACH_ROW EACH_VECTOR products[i][j] = digit || step >= RUN ? products[i][j] + widened(part[i][j], digit) : widened(part[i][j], 0);
    }
    EACH_VECTOR {
        vec scales, offsets;
        if (!decoded) decode_factors(planes, panels[j], block, &scales, &offsets);
        else if (BITS_OF_CODE) scales = decoded->scales[j], offsets = decoded->offsets[j];
#if DOT_PRODUCT
        EACH_ROW sums[i][j] = CONVERT(float, products[i][j]) * (scales * a[i].scale) + (offsets * a[i].sum + sums[i][j]);
#elif BITS_OF_CODE
        EACH_ROW sums[i][j] = products[i][j] * scales + (offsets * a[i].sum + sums[i][j]);
#else
        EACH_ROW sums[i][j] += products[i][j];
#endif
    }
}

INLINE void finish_tile(TENSOR_PARAMETERS, uint m, uint panel, Tile sums) {
    NO_UNROLL for (uint i = 0; i < LESSER(M - m, TILE_ROWS); i++) NO_UNROLL for (uint j = 0; j < TILE_VECTORS; j++) {
        const uint n = (panel + j * PANELS_PER_STREAM) * WIDTH;
        if (n < N) finish(TENSORS, m + i, n, LANES(n, N), &sums[i][j]);
    }
}

#ifndef INPUT_BLOCKS

EACH_ITEM(encoded_tiles) {
    Block a[BLOCKS][TILE_ROWS];
    NO_UNROLL for (uint i = 0; i < TILE_ROWS; i++) write_row(TENSORS, i, &a[0][i]);

    const uint first = item * TILE_VECTORS * PANELS_PER_STREAM;
    NO_UNROLL for (uint panel = first; panel < LESSER(first + PANELS_PER_STREAM, PANELS); panel++) {
        uint panels[TILE_VECTORS];
        EACH_VECTOR panels[j] = LESSER(panel + j * PANELS_PER_STREAM, PANELS - 1);
        Tile sums, kept;
        EACH_ROW EACH_VECTOR sums[i][j] = 0.0f;
        NO_UNROLL for (uint block = 0; block < BLOCKS; block++) add_block((Planes)B, panels, block, 0, a[block], sums);
        EACH_ROW EACH_VECTOR kept[i][j] = sums[i][j];  // So that `sums` can stay in registers.
        finish_tile(TENSORS, 0, panel, kept);
    }
}

#else

EACH_ITEM(encoded_tiles) {
    const uint panel = item % CEIL_DIV(PANELS, TILE_VECTORS) * TILE_VECTORS;
    const uint first_tile = item / CEIL_DIV(PANELS, TILE_VECTORS) * BAND_TILES;
    const uint tiles = LESSER(CEIL_DIV(M, TILE_ROWS) - first_tile, BAND_TILES);
    Decoded decoded[CHUNK];
    Tile sums[BAND_TILES];
    NO_UNROLL for (uint tile = 0; tile < tiles; tile++) EACH_ROW EACH_VECTOR sums[tile][i][j] = 0.0f;

    NO_UNROLL for (uint first = 0; first < BLOCKS; first += CHUNK) {
        const uint blocks = LESSER(BLOCKS - first, CHUNK);
        NO_UNROLL for (uint block = 0; block < blocks; block++) NO_UNROLL for (uint j = 0; j < TILE_VECTORS; j++) {
            const uint own = LESSER(panel + j, PANELS - 1);
            decode_factors((Planes)B, own, first + block, &decoded[block].scales[j], &decoded[block].offsets[j]);
            UNROLL for (uint digit = 0; digit < DIGITS; digit++) UNROLL for (uint step = 0; step < STEPS; step++)
                decoded[block].steps[digit][step][j] = operand_of((Planes)B, own, first + block, digit, step);
        }
        NO_UNROLL for (uint tile = 0; tile < tiles; tile++) {
            const __global Block* a = (const __global Block*)INPUT_BLOCKS + ((size_t)(first_tile + tile) * BLOCKS + first) * TILE_ROWS;
            NO_UNROLL for (size_t block = 0; block < blocks; block++) add_block(0, 0, 0, &decoded[block], a + block * TILE_ROWS, sums[tile]);
        }
    }
    NO_UNROLL for (uint tile = 0; tile < tiles; tile++) finish_tile(TENSORS, (first_tile + tile) * TILE_ROWS, panel, sums[tile]);
}

#endif
