// `op_max` and `op_min` as one instruction each, which passes NaN on.

#define DEFINE_EXTREME(name)                                                                      \
    INLINE vec op_##name(vec x, vec y) {                                                          \
        vec_lanes a = {x}, b = {y};                                                               \
        UNROLL for (uint i = 0; i < WIDTH; i++)                                                   \
            __asm__(#name ".NaN.f32 %0, %0, %1;" : "+f"(a.at[i]) : "f"(b.at[i]));                 \
        return a.all;                                                                             \
    }
DEFINE_EXTREME(max)
DEFINE_EXTREME(min)
