// The WIDTH values that a kernel computes with, and their traffic to and from each stored type.
// A `vec` is real: f32 unless a tensor is f64, so f16 needs no extension. An `ivec` is of INTEGER_BITS-bit integers.
// A `total`, which folds are made of, is one or the other. Integer types are written from an `ivec`.
//
//   read_T, write_T    one element; read_integer_T gives an integer
//   load_T, store_T    `lanes` neighbouring elements; `aligned` promises a multiple of WIDTH
//   GATHER, SCATTER    `lanes` elements at any addresses, which are written in terms of `lane`
//                      (and SCATTER's write in terms of `lane_value`)

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#if defined(SIZE_COUNT) && defined(ON_POCL_CPU)
// LLVM 14 vectorises a short loop as if a stride that is an argument were 1, and leaves out the test for that.
#define UNROLL_A_LITTLE _Pragma("clang loop unroll_count(4) vectorize(disable)")
#define NO_UNROLL _Pragma("clang loop unroll(disable) vectorize(disable)")
#else
#define UNROLL_A_LITTLE _Pragma("unroll 4")  // Left to itself, a compiler may unroll for minutes.
#define NO_UNROLL _Pragma("unroll 1")
#endif
#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void

// Heads a kernel whose work items are independent, and know only their number, `item`.
// PoCL would compile up to five copies of a body that is in line.
#ifdef ON_POCL_CPU
#define ITEM_BODY static __attribute__((noinline)) void work(TENSOR_PARAMETERS, uint item)
#else
#define ITEM_BODY INLINE void work(TENSOR_PARAMETERS, uint item)
#endif
#ifdef CRASHES_ON_ASSEMBLY
// It puts a function in line after all if that has vectors wider than a register. This one has none.
#define EACH_ITEM(name)                                                                           \
    ITEM_BODY;                                                                                    \
    static __attribute__((noinline)) void apart(TENSOR_PARAMETERS, uint item) { work(TENSORS, item); } \
    KERNEL name(TENSOR_PARAMETERS) { apart(TENSORS, get_global_id(0)); } ITEM_BODY
#else
#define EACH_ITEM(name) ITEM_BODY; KERNEL name(TENSOR_PARAMETERS) { work(TENSORS, get_global_id(0)); } ITEM_BODY
#endif

#define CEIL_DIV(count, size) (((count) + (size) - 1) / (size))
#define LESSER(a, b) ((a) < (b) ? (a) : (b))

// The lanes in use in the vector that starts at `first`: a constant, unless `count` is ragged.
#define LANES(first, count) ((count) % WIDTH == 0 ? WIDTH : LESSER((uint)WIDTH, (count) - (first)))

#if WIDTH == 1
#define WIDE(name) name
#else
#define WIDE(name) JOIN(name, WIDTH)
#endif

#if INTEGER_BITS == 64
#define INTEGER_TYPE long
#else
#define INTEGER_TYPE int
#endif

#ifdef HAS_DOUBLES
#define REAL_TYPE double
#else
#define REAL_TYPE float
#endif

#define DEFINE_VECTOR(name, T)                                                                    \
    typedef T name##_lane;                                                                        \
    typedef WIDE(T) name;                                                                         \
    typedef union {                                                                               \
        name all;                                                                                 \
        T at[WIDTH];                                                                              \
    } name##_lanes;

DEFINE_VECTOR(vec, REAL_TYPE)
DEFINE_VECTOR(ivec, INTEGER_TYPE)
#if TOTALS_ARE_INTEGERS
DEFINE_VECTOR(total, INTEGER_TYPE)
#else
DEFINE_VECTOR(total, REAL_TYPE)
#endif

INLINE float sum_of_lanes(vec values) {
    vec_lanes each = {values};
    UNROLL for (uint count = WIDTH / 2; count > 0; count /= 2)
        UNROLL for (uint lane = 0; lane < WIDTH / 2; lane++)
            if (lane < count) each.at[lane] += each.at[lane + count];
    return each.at[0];
}

// PoCL would call these built-in functions, and spill its registers each time. Clang has them in line.
#if WIDTH == 1
#define CONVERT(T, x) ((T)(x))
#elif defined(ON_POCL_CPU)
#define CONVERT(T, x) __builtin_convertvector(x, WIDE(T))
#define ANYWHERE(T) struct __attribute__((packed, may_alias)) { WIDE(T) all; }
#define LOAD_ANYWHERE(T, first) ((const __global ANYWHERE(T)*)(first))->all
#define STORE_ANYWHERE(T, vector, first) (void)(((__global ANYWHERE(T)*)(first))->all = vector)
#else
#define CONVERT(T, x) WIDE(JOIN(convert_, T))(x)
#define LOAD_ANYWHERE(T, first) WIDE(vload)(0, first)
#define STORE_ANYWHERE(T, vector, first) WIDE(vstore)(vector, 0, first)
#endif
#ifdef ON_POCL_CPU
#define PREFETCH(address) __builtin_prefetch((const void*)(size_t)(address), 0, 2)
#else
#define PREFETCH(address)
#endif

#define TO_REAL(x) CONVERT(REAL_TYPE, x)
#define TO_INTEGER(x) CONVERT(INTEGER_TYPE, x)

// Unrolled, a short last vector stays in a GPU's registers; on a CPU it would take seconds to build.
#if HAS_SHORT_LOOP
#define EACH_LANE(lanes) NO_UNROLL for (uint lane = 0; lane < (lanes); lane++)
#else
#define EACH_LANE(lanes) UNROLL for (uint lane = 0; lane < WIDTH; lane++) if (lane < (lanes))
#endif

#define GATHER(type, name, lanes, value)                                                          \
    type##_lanes name##_lanes = {(type)(0)};                                                      \
    EACH_LANE(lanes) name##_lanes.at[lane] = (value);                                             \
    const type name = name##_lanes.all

#define LOAD_OR_GATHER(type, name, lanes, is_inside, load, value)                                 \
    type##_lanes name##_lanes = {(type)(0)};                                                      \
    {                                                                                             \
        uint lane = 0;                                                                            \
        const bool begins_inside = is_inside;                                                     \
        lane = (lanes) - 1;                                                                       \
        if (begins_inside & is_inside) name##_lanes.all = load;                                   \
        else NO_UNROLL for (lane = 0; lane < (lanes); lane++) name##_lanes.at[lane] = (value);    \
    }                                                                                             \
    const type name = name##_lanes.all

#define SCATTER(type, value, lanes, write_lane)                                                   \
    {                                                                                             \
        const type##_lanes scattered = {value};                                                   \
        EACH_LANE(lanes) {                                                                        \
            const type##_lane lane_value = scattered.at[lane];                                    \
            write_lane;                                                                           \
        }                                                                                         \
    }

INLINE float read_float(const __global float* tensor, size_t at) { return tensor[at]; }
#if defined(ON_POCL_CPU) && defined(__F16C__) && !defined(CRASHES_ON_ASSEMBLY)
#define HAS_F16C
INLINE float read_half(const __global half* tensor, size_t at) {
    float4 values;
    __asm__("vcvtph2ps %1, %0" : "=x"(values) : "x"((uint4)(((const __global ushort*)tensor)[at], 0, 0, 0)));
    return values.x;
}
#else
INLINE float read_half(const __global half* tensor, size_t at) { return vload_half(at, tensor); }
#endif
INLINE void write_float(__global float* tensor, size_t at, float value) { tensor[at] = value; }
INLINE void write_half(__global half* tensor, size_t at, REAL_TYPE value) { vstore_half(value, at, tensor); }
#ifdef HAS_DOUBLES
INLINE double read_double(const __global double* tensor, size_t at) { return tensor[at]; }
INLINE void write_double(__global double* tensor, size_t at, double value) { tensor[at] = value; }
#endif

#define EACH_INTEGER(define) define(uchar) define(char) define(short) define(int) define(long)
#define DEFINE_SCALAR_ACCESS(T)                                                                   \
    INLINE REAL_TYPE read_##T(const __global T* tensor, size_t at) { return tensor[at]; }         \
    INLINE INTEGER_TYPE read_integer_##T(const __global T* tensor, size_t at) { return tensor[at]; } \
    INLINE void write_##T(__global T* tensor, size_t at, INTEGER_TYPE value) { tensor[at] = value; }
EACH_INTEGER(DEFINE_SCALAR_ACCESS)

#if WIDTH > 1
#define DEFINE_LOAD(type, name, T, full)                                                          \
    INLINE type load_##name(const __global T* first, uint lanes, bool aligned) {                  \
        if (lanes == WIDTH) return full;                                                          \
        type##_lanes ragged = {(type)(0)};                                                        \
        EACH_LANE(lanes) ragged.at[lane] = read_##name(first, lane);                              \
        return ragged.all;                                                                        \
    }
#define DEFINE_STORE(type, T, full)                                                               \
    INLINE void store_##T(__global T* first, uint lanes, bool aligned, type value) {              \
        const type##_lanes ragged = {value};                                                      \
        if (lanes == WIDTH) full;                                                                 \
        else EACH_LANE(lanes) write_##T(first, lane, ragged.at[lane]);                            \
    }

#define LOADED(T) (aligned ? *(const __global WIDE(T)*)first : LOAD_ANYWHERE(T, first))
#define STORED(T, vector) (aligned ? (void)(*(__global WIDE(T)*)first = vector) : STORE_ANYWHERE(T, vector, first))

#ifdef HAS_PTX
#include "nvidia/halves.h"
#elif defined(HAS_F16C) && WIDTH >= 4 && (WIDTH < 16 || defined(__AVX512F__))
#include "cpu/x86_halves.h"
#else
#define load_halves(first) WIDE(vloada_half)(0, first)
#define store_halves(first, value) WIDE(vstorea_half)(value, 0, first)
#endif
#ifndef HALVES_LIE_ANYWHERE
#define HALVES_LIE_ANYWHERE false
#endif

DEFINE_LOAD(vec, float, float, LOADED(float))
DEFINE_LOAD(vec, half, half, aligned || HALVES_LIE_ANYWHERE ? load_halves(first) : WIDE(vload_half)(0, first))
DEFINE_STORE(vec, float, STORED(float, value))
DEFINE_STORE(vec, half, aligned || HALVES_LIE_ANYWHERE ? store_halves(first, value) : WIDE(vstore_half)(value, 0, first))

#define DEFINE_VECTOR_ACCESS(T)                                                                   \
    DEFINE_LOAD(vec, T, T, TO_REAL(LOADED(T)))                                                    \
    DEFINE_LOAD(ivec, integer_##T, T, TO_INTEGER(LOADED(T)))                                      \
    DEFINE_STORE(ivec, T, STORED(T, CONVERT(T, value)))
EACH_INTEGER(DEFINE_VECTOR_ACCESS)
#endif
