// Raises two flags, the network's and the node's, when a finite value is too large for the f16 that it is stored as.
// Infinities and NaN that were there already are no overflow.

#define OVERFLOWS(magnitude) (((magnitude) >= 65520.0f) & ((magnitude) < INFINITY))

INLINE void check_scalar(__global int* any, __global int* own, float value) {
    if (OVERFLOWS(value < 0.0f ? -value : value)) *any = *own = 1;
}

INLINE void check_vector(__global int* any, __global int* own, uint lanes, vec value) {
#ifdef ON_POCL_CPU
    const union { WIDE(int) all; int at[WIDTH]; } each = {OVERFLOWS(op_abs(value))};
    int found = 0;
    UNROLL for (uint lane = 0; lane < WIDTH; lane++) found |= lane < lanes ? each.at[lane] : 0;
    if (__builtin_expect(found, 0)) *any = *own = 1;
#else
    // One instruction for each lane.
    const vec_lanes each = {value};
    float peak = 0.0f;
    UNROLL for (uint lane = 0; lane < WIDTH; lane++) peak = lane < lanes ? fmax(peak, fabs(each.at[lane])) : peak;
    if (OVERFLOWS(peak)) *any = *own = 1;
#endif
}
