// Heads a kernel that computes its reals in double, one at a time. The tuned functions are for f32 only.

#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define HAS_DOUBLES
#undef HAS_PTX
#undef CORRECTS_DIVISION
