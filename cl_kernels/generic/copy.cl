// Measures a device: a long launch gives its bandwidth, and many of a single work group the cost of a launch.
// A work item copies `count` neighbouring vectors.

#define WIDTH 1
#include "include/builtins.h"

__kernel void copy(const __global uint4* restrict from, __global uint4* restrict to, int count) {
    const size_t first = get_global_id(0) * count;
    for (int at = 0; at < count; at++) to[first + at] = from[first + at] + 1u;
}
