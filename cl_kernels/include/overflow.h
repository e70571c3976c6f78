// Raises the node's flag when a finite value is too large for the f16 that it is stored as.
// Infinities and NaN that were there already are no overflow.
//
// A `Peak` starts at zero, and holds the largest magnitude that it has watched. It is reported once, at the end.

#define OVERFLOWS(magnitude) (((magnitude) >= 65520.0f) & ((magnitude) < INFINITY))

#ifdef ON_POCL_CPU
// Here it holds, for each lane, only whether a value has overflowed.
typedef WIDE(int) Peak;

INLINE void watch_vector(Peak* peak, uint lanes, vec value) {
    vec_lanes numbers;
    UNROLL for (uint lane = 0; lane < WIDTH; lane++) numbers.at[lane] = lane;
    *peak |= lanes == WIDTH ? OVERFLOWS(op_abs(value)) : OVERFLOWS(op_abs(value)) & (numbers.all < (vec)(lanes));
}

INLINE void watch_scalar(Peak* peak, float value) { watch_vector(peak, WIDTH, (vec)(value)); }

INLINE bool has_overflowed(Peak peak) {
#if WIDTH > 1 && __has_builtin(__builtin_reduce_or)
    const int found = __builtin_reduce_or(peak);  // One instruction, where the loop takes each lane out.
#else
    const union { Peak all; int at[WIDTH]; } each = {peak};
    int found = 0;
    UNROLL for (uint lane = 0; lane < WIDTH; lane++) found |= each.at[lane];
#endif
    return __builtin_expect(found != 0, false);
}
#else
typedef float Peak;

INLINE void watch_scalar(Peak* peak, float value) { *peak = fmax(*peak, fabs(value)); }

INLINE void watch_vector(Peak* peak, uint lanes, vec value) {
    const vec_lanes each = {value};
    UNROLL for (uint lane = 0; lane < WIDTH; lane++) watch_scalar(peak, lane < lanes ? each.at[lane] : 0.0f);
}

#define has_overflowed OVERFLOWS
#endif

#define REPORT_OVERFLOW(peak) if (has_overflowed(peak)) overflow_flags[overflow_slot] = 1
