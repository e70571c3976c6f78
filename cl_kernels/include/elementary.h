// The functions that networks spend their time in, on a `vec`.
//
// A CPU runtime calls its built-in ones, which spills every register; these are plain arithmetic, in line.
// The polynomials are weighted least-squares fits. Each function is within 1e-6 of its value, except that
// erfc's tail loses x * x * 1e-7, and results under 2e-38 are zero.

// Lane by lane: in PoCL 3.0's vector forms, one huge argument spoils the small ones beside it.
#define DEFINE_BY_LANE(name, function)                                                            \
    INLINE vec name(vec x) {                                                                      \
        vec_lanes each = {x};                                                                     \
        NO_UNROLL for (uint i = 0; i < WIDTH; i++) each.at[i] = function(each.at[i]);             \
        return each.all;                                                                          \
    }
DEFINE_BY_LANE(built_in_sin, sin)
DEFINE_BY_LANE(built_in_cos, cos)
DEFINE_BY_LANE(op_tan, tan)

#if defined(ON_POCL_CPU) && !defined(HAS_DOUBLES)
#include "cpu/inline_elementary.h"
#else
#define op_abs fabs
#define op_sqrt sqrt
#define op_rsqrt rsqrt
#define op_exp exp
#define softmax_exp exp
#define op_erf erf
#define op_tanh tanh
#define op_sin built_in_sin
#define op_cos built_in_cos
#define quick_reciprocal native_recip
#define quick_exp2 native_exp2
#endif

#if (defined(ON_POCL_CPU) || defined(HAS_PTX)) && !defined(HAS_DOUBLES)
// NVIDIA's own takes as long as the product before a GELU. The fit is to log2(erfc(x) * exp(x * x) / t).
INLINE vec op_erfc(vec x) {
    const vec t = quick_reciprocal(1.0f + 0.5f * op_abs(x));
    vec p = 0.10797078f;
    p = p * t - 0.774264007f;
    p = p * t + 2.07288013f;
    p = p * t - 2.50761842f;
    p = p * t + 1.18638772f;
    p = p * t - 0.322321265f;
    p = p * t + 0.62908903f;
    p = p * t + 1.43319845f;
    p = p * t - 1.82532268f;
    const vec tail = t * quick_exp2(p - x * x * M_LOG2E_F);
    return x < 0.0f ? 2.0f - tail : tail;
}
#else
#define op_erfc erfc
#endif
