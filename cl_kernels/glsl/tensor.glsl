// The functions on the bits of the elements of `$name`. The generator fills in this file once for each tensor.
//
//   read, write   one element
//   load, store   `lanes` neighbours; `aligned` promises that the first is at a multiple of 4
//
// The buffer is of words, or of quads if it is only accessed by aligned vectors of 32-bit elements.
// Narrow elements share a word with those of other work items, so they are written with atomics unless they fill it.
// Buffers end at a multiple of 16 bytes, so an aligned vector can always be read whole.

#define DATA(at) $data
#define PER_WORD (32u / ${bits}u)
#define SHIFT(at) (at % PER_WORD * ${bits}u)
#define MASK (0xFFFFFFFFu >> (32 - $bits))

#if $is_of_quads
uvec4 ${name}_load(uint at, uint lanes, bool aligned) { return only_lanes(lanes, DATA(at / 4u), uvec4(0u)); }
#elif $bits == 64
uvec2 ${name}_read(uint at) { return uvec2(DATA(2u * at), DATA(2u * at + 1u)); }
#else
uint ${name}_read(uint at) { return DATA(at / PER_WORD) >> SHIFT(at) & MASK; }
#endif

#if $is_written && $is_of_quads
void ${name}_store(uint at, uint lanes, bool aligned, uvec4 v) {
    if (lanes == 4u) DATA(at / 4u) = v;
    else EACH_LANE(lanes, DATA(at / 4u)[lane] = v[lane])
}
#elif $is_written && $bits == 64
void ${name}_write(uint at, uvec2 bits) { DATA(2u * at) = bits.x, DATA(2u * at + 1u) = bits.y; }
#elif $is_written && $bits == 32
void ${name}_write(uint at, uint bits) { DATA(at) = bits; }
#elif $is_written
void ${name}_write(uint at, uint bits) {
    atomicAnd(DATA(at / PER_WORD), ~(MASK << SHIFT(at)));
    atomicOr(DATA(at / PER_WORD), (bits & MASK) << SHIFT(at));
}
#endif

#if defined(HAS_VECTORS) && !$is_of_quads
#if $bits == 64
#define BITS ivec
#else
#define BITS uvec4
#endif

BITS ${name}_load(uint at, uint lanes, bool aligned) {
    BITS v;
    clear(v);
#if $bits < 32
    uvec2 words = aligned ? uvec2(DATA(at / PER_WORD), DATA((at + 3u) / PER_WORD)) : uvec2(0u);
    if (aligned) return only_lanes(lanes, words.xxyy >> SHIFT(uvec4(0, 1, 2, 3)) & MASK, v);
#endif
    EACH_LANE(lanes, set_lane(v, lane, ${name}_read(at + lane)))
    return v;
}

#if $is_written
void ${name}_store(uint at, uint lanes, bool aligned, BITS v) {
#if $bits < 32
    uvec4 placed = (v & MASK) << SHIFT(uvec4(0, 1, 2, 3));
    if (aligned && lanes == 4u && PER_WORD == 4u) DATA(at / 4u) = placed.x | placed.y | placed.z | placed.w;
    else if (aligned && lanes == 4u) DATA(at / 2u) = placed.x | placed.y, DATA(at / 2u + 1u) = placed.z | placed.w;
    else
#endif
    EACH_LANE(lanes, ${name}_write(at + lane, lane_of(v, lane)))
}
#endif
#undef BITS
#endif

#undef DATA
#undef PER_WORD
#undef SHIFT
#undef MASK
