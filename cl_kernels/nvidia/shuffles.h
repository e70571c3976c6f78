// The value of another work item of the warp. All 32 must take part.

INLINE float from_lane(float value, uint flipped_bits) {
    __asm__ __volatile__("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(value) : "r"(flipped_bits));
    return value;
}
