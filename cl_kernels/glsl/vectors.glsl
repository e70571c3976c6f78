// The WIDTH values that a shader computes with: 1, or 4 if it HAS_VECTORS. A `vec` is of floats, and an `ivec` of
// INTEGERs. A `total`, which folds are made of, is one or the other.
//
// GLSL converts nothing by itself. Indices and constants are `uint`, and `splat` makes a vector of a scalar.
// Functions are written for scalars, which is what GPUs compute with, and LIFT overloads them for vectors.

precision highp float;
precision highp int;

uniform uint launch[LAUNCH_WORDS];
#define GROUP (gl_WorkGroupID.x + launch[0])  // A launch of more groups than an axis holds is made in parts.
#define ITEM gl_LocalInvocationID.x
#define GLOBAL_ITEM (GROUP * GROUP_SIZE + ITEM)
#define UNKNOWN_ZERO launch[1]  // The compiler cannot see through it.

// From ES 3.2 on a barrier orders shared memory by itself, and on NVIDIA a fence is not free.
#ifdef NEEDS_FENCE
#define SYNCHRONISE() memoryBarrierShared(); barrier()
#else
#define SYNCHRONISE() barrier()
#endif

// The upper word of a product, from halves. Mesa 22's llvmpipe mixes up the lanes of `umulExtended`.
uint high_product(uint a, uint b) {
    uvec2 x = uvec2(a & 0xFFFFu, a >> 16u), y = uvec2(b & 0xFFFFu, b >> 16u);
    uint middle = x.y * y.x + (x.x * y.x >> 16u);
    return x.y * y.y + (middle >> 16u) + ((x.x * y.y + (middle & 0xFFFFu)) >> 16u);
}

#ifdef SIZE_COUNT
struct Sizes {
    uint at[SIZE_COUNT];
};
uniform Sizes sizes;

// A quotient by a multiplication, for a dividend below 2^31. The host has worked out the other two.
uint divided(uint dividend, uint multiplier, uint shift) { return (high_product(dividend, multiplier) + dividend) >> shift; }
#endif

#define CEIL_DIV(count, size) (((count) + (size) - 1u) / (size))
#define LANES(first, count) ((count) % WIDTH == 0u ? WIDTH : min(WIDTH, (count) - (first)))

#define INFINITY uintBitsToFloat(0x7F800000u)
#define NAN uintBitsToFloat(0x7FC00000u)
#define LARGEST_FLOAT 3.402823466e38

// By its bits, because compilers take `x != x` for false.
bool is_nan(float x) { return (floatBitsToUint(x) & 0x7FFFFFFFu) > 0x7F800000u; }
bool either_is_nan(float x, float y) { return max(floatBitsToUint(x) & 0x7FFFFFFFu, floatBitsToUint(y) & 0x7FFFFFFFu) > 0x7F800000u; }
bool is_finite(float x) { return (floatBitsToUint(x) & 0x7FFFFFFFu) < 0x7F800000u; }

#ifdef HAS_LONGS
#include "glsl/longs.glsl"
#else
#include "glsl/ints.glsl"
#endif

#ifdef HAS_VECTORS
#define vec vec4
#ifdef HAS_LONGS
struct ivec {
    INTEGER x, y, z, w;
};
#else
#define ivec ivec4
#endif

#define LIFT_1(R, f, A) R f(A a) { return R(f(a.x), f(a.y), f(a.z), f(a.w)); }
#define LIFT_2(R, f, A) R f(A a, A b) { return R(f(a.x, b.x), f(a.y, b.y), f(a.z, b.z), f(a.w, b.w)); }
#define LIFT_3(R, f, A) R f(A a, A b, A c) { return R(f(a.x, b.x, c.x), f(a.y, b.y, c.y), f(a.z, b.z, c.z), f(a.w, b.w, c.w)); }

#define DEFINE_LANES(V, T)                                                                        \
    V splat(T x) { return V(x, x, x, x); }                                                        \
    T lane_of(V v, uint lane) { return lane == 0u ? v.x : lane == 1u ? v.y : lane == 2u ? v.z : v.w; } \
    void set_lane(inout V v, uint lane, T x) {                                                    \
        v = V(lane == 0u ? x : v.x, lane == 1u ? x : v.y, lane == 2u ? x : v.z, lane == 3u ? x : v.w); \
    }                                                                                             \
    V only_lanes(uint lanes, V v, V rest) {                                                       \
        return V(v.x, lanes > 1u ? v.y : rest.y, lanes > 2u ? v.z : rest.z, lanes > 3u ? v.w : rest.w); \
    }                                                                                             \
    void clear(out V v) { v = splat(T(0)); }
DEFINE_LANES(uvec4, uint)

float sum_of_lanes(vec v) { return (v.x + v.z) + (v.y + v.w); }

// Runs the statement with each `lane`. It is no loop, so that no driver has one to count.
#define EACH_LANE(lanes, statement)                                                               \
    {                                                                                             \
        { const uint lane = 0u; statement; }                                                      \
        if (lanes > 1u) { const uint lane = 1u; statement; }                                      \
        if (lanes > 2u) { const uint lane = 2u; statement; }                                      \
        if (lanes > 3u) { const uint lane = 3u; statement; }                                      \
    }
#else
#define vec float
#define ivec INTEGER
#define LIFT_1(R, f, A)
#define LIFT_2(R, f, A)
#define LIFT_3(R, f, A)

#define DEFINE_LANES(V, T)                                                                        \
    V splat(T x) { return x; }                                                                    \
    T lane_of(V v, uint lane) { return v; }                                                       \
    void set_lane(out V v, uint lane, T x) { v = x; }                                             \
    V only_lanes(uint lanes, V v, V rest) { return v; }                                           \
    void clear(out V v) { v = T(0); }
#define EACH_LANE(lanes, statement) { const uint lane = 0u; statement; }
#endif

DEFINE_LANES(vec, float)
DEFINE_LANES(ivec, INTEGER)

// Unlike `?:`, this evaluates both values, so it makes no branch.
float selected(bool condition, float x, float y) { return mix(y, x, condition); }
INTEGER selected(bool condition, INTEGER x, INTEGER y) { return condition ? x : y; }
#ifdef HAS_VECTORS
vec selected(bool condition, vec x, vec y) { return mix(y, x, bvec4(condition)); }
ivec selected(bool condition, ivec x, ivec y) { return condition ? x : y; }
#endif

#ifdef TOTALS_ARE_INTEGERS
#define total ivec
#define total_lane INTEGER
#else
#define total vec
#define total_lane float
#endif

// `lanes` elements at any addresses, which are written in terms of `lane`, and SCATTER's write of `lane_value`.
#define GATHER(type, name, lanes, value) type name; clear(name); EACH_LANE(lanes, set_lane(name, lane, value))
#define SCATTER(type, value, lanes, write) { type scattered = value; EACH_LANE(lanes, write) }
#define lane_value lane_of(scattered, lane)
