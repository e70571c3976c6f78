// Loads and stores a `vec` as bf16, in one wide access if it is aligned, and with conversions two at a time.

INLINE uint pair_of_bfloats(float low, float high) {
    uint pair;
    __asm__("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

INLINE void write_bfloat(__global bfloat* tensor, size_t at, float value) { tensor[at] = pair_of_bfloats(value, 0.0f); }

#if WIDTH > 1
INLINE vec load_bfloats(const __global bfloat* first, bool aligned) {
    vec_lanes each;
    if (aligned) {
        const halves bits = {*(const __global JOIN(WORDS_, WIDTH)*)first};
        UNROLL for (uint i = 0; i < WIDTH / 2; i++) {
            each.at[2 * i] = as_float(bits.pair[i] << 16);
            each.at[2 * i + 1] = as_float(bits.pair[i] & 0xffff0000u);
        }
    } else {
        UNROLL for (uint i = 0; i < WIDTH; i++) each.at[i] = read_bfloat(first, i);
    }
    return each.all;
}

INLINE void store_bfloats(__global bfloat* first, bool aligned, vec value) {
    const vec_lanes each = {value};
    if (aligned) {
        halves bits;
        UNROLL for (uint i = 0; i < WIDTH / 2; i++) bits.pair[i] = pair_of_bfloats(each.at[2 * i], each.at[2 * i + 1]);
        *(__global JOIN(WORDS_, WIDTH)*)first = bits.all;
    } else {
        UNROLL for (uint i = 0; i < WIDTH; i++) write_bfloat(first, i, each.at[i]);
    }
}
#endif
