// Reads and writes bf16, which is the upper half of an f32's bits. It follows `vectors.h` in kernels that need it.

typedef ushort bfloat;

// To the nearest, and ties to even. A NaN is made quiet instead: a carry could turn it into infinity or zero.
#define ROUNDED_TO_BFLOAT(bits)                                                                   \
    ((((bits) & 0x7fffffffu) > 0x7f800000u ? (bits) | 0x400000u : (bits) + 0x7fffu + ((bits) >> 16 & 1u)) >> 16)

INLINE float read_bfloat(const __global bfloat* tensor, size_t at) { return as_float((uint)tensor[at] << 16); }

#ifdef HAS_PTX
#include "nvidia/bfloats.h"
#else
INLINE void write_bfloat(__global bfloat* tensor, size_t at, float value) {
    tensor[at] = ROUNDED_TO_BFLOAT(as_uint(value));
}

#if WIDTH > 1
INLINE vec load_bfloats(const __global bfloat* first, bool aligned) {
    return WIDE(as_float)(CONVERT(uint, LOADED(ushort)) << 16);
}

INLINE void store_bfloats(__global bfloat* first, bool aligned, vec value) {
    const WIDE(uint) bits = WIDE(as_uint)(value);
    STORED(ushort, CONVERT(ushort, ROUNDED_TO_BFLOAT(bits)));
}
#endif
#endif

#if WIDTH > 1
DEFINE_LOAD(vec, bfloat, bfloat, load_bfloats(first, aligned))
DEFINE_STORE(vec, bfloat, store_bfloats(first, aligned, value))
#endif
