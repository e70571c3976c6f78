// The sizes that a kernel learns at run time. It takes them by value, as its last argument.
//
// Expects  SIZE_COUNT

typedef struct {
    uint at[SIZE_COUNT];
} Sizes;

#define SIZE_PARAMETER , Sizes sizes

// A quotient by a multiplication, for a dividend below 2^31. The host has worked out the other two.
static inline __attribute__((always_inline)) uint divided(uint dividend, uint multiplier, uint shift) {
    return ((uint)((ulong)dividend * multiplier >> 32) + dividend) >> shift;
}
