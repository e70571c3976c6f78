// Decodes matrices of weights that stay packed: see `primitives/core/encodings.py`. An `Encoding` is always a
// literal, so that all the tests on it fold away.

#define OF_FLOAT 0
#define OF_HALF 1
#define OF_BFLOAT 2

typedef struct {
    uint pitch, panel, type, bits, low_bits, zero_point, span, subspan, has_offsets;
    size_t high_bits, scales, offsets, subscales, suboffsets;  // Where each plane starts. The codes come first.
} Encoding;

typedef const __global uchar* Planes;

// Where a panel's rows have their entries for a column, in a plane that has one for each `span` values.
INLINE size_t place_in_panel(Encoding e, size_t panel, size_t column, uint span) {
    return (panel * (e.pitch / span) + column / span) * e.panel;
}

INLINE size_t place_in_plane(Encoding e, uint row, uint column, uint span) {
    return place_in_panel(e, row / e.panel, column, span) + row % e.panel;
}

// The fields of four codes, from `column` on, one in each byte.
#define QUAD(word, bits, column) ((word) >> (uint)((column) / 4 % (8 / (bits)) * (bits)) & 0x01010101u * ((1u << (bits)) - 1))
#define HIGH_BITS(e) ((e).bits > (e).low_bits ? (e).bits - (e).low_bits : 1)  // Never a divisor of 0.
#define LOW_BITS(e) ((e).bits ? (e).low_bits : 8)

INLINE float read_real(Planes plane, Encoding e, size_t at) {
    if (e.type == OF_BFLOAT) return as_float((uint)((const __global ushort*)plane)[at] << 16);
    return e.type == OF_HALF ? read_half((const __global half*)plane, at) : ((const __global float*)plane)[at];
}

INLINE uint high_bits_at(Planes planes, Encoding e, uint row, uint column) {
    if (e.bits == e.low_bits) return 0;
    const uint word = ((const __global uint*)(planes + e.high_bits))[place_in_plane(e, row, column, 32 / HIGH_BITS(e))];
    return QUAD(word, HIGH_BITS(e), column) << e.low_bits;
}

INLINE uint codes_at(Planes planes, Encoding e, uint row, uint column) {
    const uint word = ((const __global uint*)planes)[place_in_plane(e, row, column, 32 / LOW_BITS(e))];
    return QUAD(word, LOW_BITS(e), column) | high_bits_at(planes, e, row, column);
}

INLINE float factor_at(Planes factors, Planes subfactors, Encoding e, uint row, uint column) {
    const float factor = read_real(factors, e, place_in_plane(e, row, column, e.span));
    return e.subspan ? factor * (char)subfactors[place_in_plane(e, row, column, e.subspan)] : factor;
}

INLINE float scale_at(Planes planes, Encoding e, uint row, uint column) {
    return factor_at(planes + e.scales, planes + e.subscales, e, row, column);
}

INLINE float offset_at(Planes planes, Encoding e, uint row, uint column) {
    return e.has_offsets ? factor_at(planes + e.offsets, planes + e.suboffsets, e, row, column) : 0.0f;
}

// `at` is the value's place in a row-major matrix.
INLINE float read_encoded(Planes planes, Encoding e, uint at) {
    const uint row = at / e.pitch, column = at % e.pitch;
    if (!e.bits) return read_real(planes, e, place_in_plane(e, row, column, 1));
    const int code = codes_at(planes, e, row, column) >> column % 4 * 8 & 0xFF;
    return (code - (int)e.zero_point) * scale_at(planes, e, row, column) + offset_at(planes, e, row, column);
}

#if WIDTH > 1
INLINE vec load_encoded(Planes planes, Encoding e, uint at, uint lanes, bool aligned) {
    vec_lanes values = {(vec)(0.0f)};
    if (!(e.bits && aligned && lanes == WIDTH && WIDTH >= 4)) {
        NO_UNROLL for (uint lane = 0; lane < lanes; lane++) values.at[lane] = read_encoded(planes, e, at + lane);
        return values.all;
    }
    const uint row = at / e.pitch, column = at % e.pitch;
    UNROLL for (uint lane = 0; lane < WIDTH; lane++)
        values.at[lane] = (int)(codes_at(planes, e, row, column + lane / 4 * 4) >> lane % 4 * 8 & 0xFF) - (int)e.zero_point;
    return values.all * scale_at(planes, e, row, column) + offset_at(planes, e, row, column);
}

// A whole, aligned vector of a plane of floats.
INLINE vec load_reals(Planes plane, Encoding e, size_t at) {
    if (e.type == OF_BFLOAT) return WIDE(as_float)(CONVERT(uint, *(const __global WIDE(ushort)*)(plane + 2 * at)) << 16);
    return e.type == OF_HALF ? load_half((const __global half*)plane + at, WIDTH, true) : *(const __global vec*)(plane + 4 * at);
}
#endif
