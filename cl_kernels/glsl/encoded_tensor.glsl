// The functions that decode `$name`, a matrix that stays packed. The generator fills in this file for each.

#define DATA(at) $data
#define E $encoding

float ${name}_real(uint plane, uint at) {
    if (E.type == OF_FLOAT) return from_f32(DATA(plane / 4u + at));
    uint bits = DATA(plane / 4u + at / 2u) >> at % 2u * 16u & 0xFFFFu;
    return E.type == OF_HALF ? from_f16(bits) : from_bf16(bits);
}

// The fields of the four codes around a column, one in each byte.
uint ${name}_fields(uint plane, uint count, uint row, uint column) {
    uint bits = max(count, 1u), word = DATA(plane / 4u + place_in_plane(E, row, column, 32u / bits));
    return word >> column / 4u % (8u / bits) * bits & 0x01010101u * ((1u << bits) - 1u);
}

// Those codes, less the zero point.
vec4 ${name}_steps(uint row, uint column) {
    uint codes = ${name}_fields(0u, E.low_bits, row, column);
    if (E.bits > E.low_bits) codes |= ${name}_fields(E.high_bits, E.bits - E.low_bits, row, column) << E.low_bits;
    return vec4(uvec4(codes) >> uvec4(0, 8, 16, 24) & 0xFFu) - float(E.zero_point);
}

float ${name}_factor(uint factors, uint subfactors, uint row, uint column) {
    float factor = ${name}_real(factors, place_in_plane(E, row, column, E.span));
    uint at = subfactors + place_in_plane(E, row, column, E.subspan);
    return E.subspan != 0u ? factor * float(bitfieldExtract(int(DATA(at / 4u)), int(at % 4u * 8u), 8)) : factor;
}

float ${name}_scale(uint row, uint column) { return ${name}_factor(E.scales, E.subscales, row, column); }
float ${name}_offset(uint row, uint column) { return E.has_offsets != 0u ? ${name}_factor(E.offsets, E.suboffsets, row, column) : 0.0; }

// `at` is the value's place in a row-major matrix.
float ${name}_decoded(uint at) {
    uint row = at / E.pitch, column = at % E.pitch;
    if (E.bits == 0u) return ${name}_real(0u, place_in_plane(E, row, column, 1u));
    return ${name}_steps(row, column)[column % 4u] * ${name}_scale(row, column) + ${name}_offset(row, column);
}

#ifdef HAS_VECTORS
vec ${name}_decoded(uint at, uint lanes, bool aligned) {
    uint row = at / E.pitch, column = at % E.pitch;
    vec values = vec(0.0);
    if (E.bits != 0u && aligned && lanes == 4u) values = ${name}_steps(row, column) * ${name}_scale(row, column) + ${name}_offset(row, column);
    else EACH_LANE(lanes, values[lane] = ${name}_decoded(at + lane))
    return values;
}
#endif

#undef DATA
#undef E
