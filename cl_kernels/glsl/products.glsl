// One step of a contraction, for one value of `a` and a vector of `b`. With DOT_PRODUCT, each lane is a word of four
// bytes, unsigned in `a` and signed in `b`, and a step adds their four products.

#define DOT_BY_SHIFTS 1u

total multiply_add(total sums, total_lane a, total b) {
#ifdef TOTALS_ARE_INTEGERS
    if (DOT_PRODUCT != 0u) {
        for (int first = 0; first < 32; first += 8) sums += (a >> first & 0xFF) * bitfieldExtract(b, first, 8);
        return sums;
    }
#endif
    return sums + a * b;
}
