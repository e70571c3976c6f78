// The built-in functions that these files call. The bundled PoCL takes a third of each build to read the
// declarations of all the others, so it is told to skip its own header where a kernel has this one.

#ifdef DECLARES_BUILTINS
#define BUILTIN __attribute__((overloadable))
#define PURE __attribute__((overloadable, const))
#if WIDTH == 1
#define REALS float
#else
#define REALS_OF(width) float##width
#define REALS_AT(width) REALS_OF(width)
#define REALS REALS_AT(WIDTH)
#endif

PURE size_t get_global_id(uint), get_local_id(uint), get_group_id(uint);
BUILTIN __attribute__((convergent)) void barrier(cl_mem_fence_flags);

PURE float sin(float), cos(float), tan(float);
PURE REALS floor(REALS), ceil(REALS), rint(REALS), expm1(REALS), log(REALS), log1p(REALS), log2(REALS);
PURE REALS asin(REALS), acos(REALS), atan(REALS), sinh(REALS), cosh(REALS), asinh(REALS), acosh(REALS), atanh(REALS);
PURE REALS pow(REALS, REALS), fmod(REALS, REALS), copysign(REALS, REALS);

#define DECLARE_HALVES(T, load, store)                                                            \
    BUILTIN __attribute__((pure)) T load(size_t, const __global half*);                           \
    BUILTIN void store(T, size_t, __global half*);
#define DECLARE_VECTORS(width)                                                                    \
    DECLARE_HALVES(float##width, vload_half##width, vstore_half##width)                           \
    DECLARE_HALVES(float##width, vloada_half##width, vstorea_half##width)
DECLARE_HALVES(float, vload_half, vstore_half)
DECLARE_VECTORS(2) DECLARE_VECTORS(4) DECLARE_VECTORS(8) DECLARE_VECTORS(16)
#endif
