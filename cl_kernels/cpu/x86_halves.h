// Loads and stores a `vec` as f16, by the F16C instructions.

#define HALVES_LIE_ANYWHERE true
INLINE vec load_halves(const __global half* first) {
    vec values;
    __asm__("vcvtph2ps %1, %0" : "=v"(values) : "m"(*(const __global ANYWHERE(ushort)*)first));
    return values;
}

INLINE void store_halves(__global half* first, vec value) {
    __asm__("vcvtps2ph $0, %1, %0" : "=m"(*(__global ANYWHERE(ushort)*)first) : "v"(value));
}
