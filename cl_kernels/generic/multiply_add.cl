// Measures a device's peak in f32. Each work item advances CHAINS independent sums, which stay in registers.
//
// Expects  WIDTH, CHAINS, UNROLLED (the multiply-adds on each sum in one turn)

#include "include/builtins.h"

#define VECTOR_OF(width) float##width
#define VECTOR(width) VECTOR_OF(width)
#if WIDTH == 1
typedef float vec;
#else
typedef VECTOR(WIDTH) vec;
#endif
#define UNROLL _Pragma("unroll")

__kernel void multiply_add(__global vec* totals, int turns) {
    // Lanes that were known to be equal could be computed as one.
    const vec seen = totals[get_global_id(0)];
    const vec factor = seen > 0.0f ? (vec)(0.5f) : (vec)(0.25f);
    vec sums[CHAINS], total = 0.0f;
    UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = factor + (float)i;
    for (int turn = 0; turn < turns; turn++)
        UNROLL for (int step = 0; step < UNROLLED; step++)
            UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * factor + factor;
    UNROLL for (int i = 0; i < CHAINS; i++) total += sums[i];
    totals[get_global_id(0)] = total;
}
