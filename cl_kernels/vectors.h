// `vec`, the WIDTH floats that a kernel computes with, and its traffic to and from each stored type.
// Whatever is stored, arithmetic is in f32, so f16 needs no extension.
//
//   read_T, write_T    one element
//   load_T, store_T    `lanes` neighbouring elements; `aligned` promises a multiple of WIDTH
//   GATHER, SCATTER    `lanes` elements at any addresses, which are written in terms of `lane`
//                      (and SCATTER's write in terms of `lane_value`)

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define UNROLL_A_LITTLE _Pragma("unroll 4")  // Left to itself, a compiler may unroll for minutes.
#define NO_UNROLL _Pragma("unroll 1")
#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void

#define CEIL_DIV(count, size) (((count) + (size) - 1) / (size))
#define LESSER(a, b) ((a) < (b) ? (a) : (b))

// The lanes in use in the vector that starts at `first`: a constant, unless `count` is ragged.
#define LANES(first, count) ((count) % WIDTH == 0 ? WIDTH : LESSER((uint)WIDTH, (count) - (first)))

#if WIDTH == 1
typedef float vec;
#else
typedef JOIN(float, WIDTH) vec;
#endif

typedef union {
    vec whole;
    float at[WIDTH];
} Lanes;

#define GATHER(name, lanes, value)                                                                \
    Lanes name##_lanes;                                                                           \
    UNROLL for (uint lane = 0; lane < WIDTH; lane++)                                              \
        name##_lanes.at[lane] = lane < (lanes) ? (value) : 0.0f;                                  \
    const vec name = name##_lanes.whole

#define SCATTER(value, lanes, write_lane)                                                         \
    UNROLL for (uint lane = 0; lane < WIDTH; lane++) {                                            \
        const Lanes scattered = {value};                                                          \
        const float lane_value = scattered.at[lane];                                              \
        if (lane < (lanes)) write_lane;                                                           \
    }

#define DEFINE_READ(T, value)                                                                     \
    INLINE float read_##T(const __global T* tensor, size_t at) { return value; }
#define DEFINE_WRITE(T, statement)                                                                \
    INLINE void write_##T(__global T* tensor, size_t at, float value) { statement; }

DEFINE_READ(float, tensor[at])
DEFINE_READ(half, vload_half(at, tensor))
DEFINE_READ(uchar, tensor[at])
DEFINE_READ(char, tensor[at])
DEFINE_READ(short, tensor[at])
DEFINE_READ(int, tensor[at])
DEFINE_READ(long, tensor[at])
DEFINE_WRITE(float, tensor[at] = value)
DEFINE_WRITE(half, vstore_half(value, at, tensor))
DEFINE_WRITE(uchar, tensor[at] = value != 0.0f)

// An index may be too large for a float, so kernels compute with its distance from `origin`.
INLINE float read_index(const __global int* tensor, size_t at, uint origin) {
    return as_int(as_uint(tensor[at]) - origin);
}
INLINE void write_index(__global int* tensor, size_t at, uint origin, float value) {
    tensor[at] = as_int(origin + as_uint((int)value));
}

#if WIDTH > 1
#define WIDE(name) JOIN(name, WIDTH)

// Unrolled, the short last vector stays in a GPU's registers; on a CPU it would take seconds to build.
#if WIDTH <= 4
#define EACH_USED_LANE UNROLL for (uint lane = 0; lane < WIDTH; lane++) if (lane < lanes)
#else
#define EACH_USED_LANE NO_UNROLL for (uint lane = 0; lane < lanes; lane++)
#endif

#define DEFINE_LOAD(T, full)                                                                      \
    INLINE vec load_##T(const __global T* first, uint lanes, bool aligned) {                      \
        if (lanes == WIDTH) return full;                                                          \
        Lanes ragged = {(vec)(0.0f)};                                                             \
        EACH_USED_LANE ragged.at[lane] = read_##T(first, lane);                                   \
        return ragged.whole;                                                                      \
    }
#define DEFINE_STORE(T, if_aligned, otherwise)                                                    \
    INLINE void store_##T(__global T* first, uint lanes, bool aligned, vec value) {               \
        if (lanes < WIDTH) {                                                                      \
            const Lanes ragged = {value};                                                         \
            EACH_USED_LANE write_##T(first, lane, ragged.at[lane]);                               \
        } else if (aligned) {                                                                     \
            if_aligned;                                                                           \
        } else {                                                                                  \
            otherwise;                                                                            \
        }                                                                                         \
    }

DEFINE_LOAD(float, aligned ? *(const __global vec*)first : WIDE(vload)(0, first))
DEFINE_LOAD(half, aligned ? WIDE(vloada_half)(0, first) : WIDE(vload_half)(0, first))
DEFINE_LOAD(uchar, WIDE(convert_float)(WIDE(vload)(0, first)))
DEFINE_LOAD(char, WIDE(convert_float)(WIDE(vload)(0, first)))
DEFINE_LOAD(short, WIDE(convert_float)(WIDE(vload)(0, first)))
DEFINE_LOAD(int, WIDE(convert_float)(WIDE(vload)(0, first)))
DEFINE_LOAD(long, WIDE(convert_float)(WIDE(vload)(0, first)))
DEFINE_STORE(float, *(__global vec*)first = value, WIDE(vstore)(value, 0, first))
DEFINE_STORE(half, WIDE(vstorea_half)(value, 0, first), WIDE(vstore_half)(value, 0, first))

INLINE void store_uchar(__global uchar* first, uint lanes, bool aligned, vec value) {
    SCATTER(value, lanes, write_uchar(first, lane, lane_value))
}
#endif
