// How far one tensor is from another, for the tuner. NaN equals NaN, and is infinitely far from all else.
//
// Each work item takes every nth block of RUN values. It writes their largest difference, and
// their largest finite magnitude in `expected`.
//
// Expects  TYPE, VALUE (what is computed with), READ(tensor, at), RUN

__kernel void difference(const __global TYPE* actual, const __global TYPE* expected, const __global uint* count,
                         __global float2* outcomes) {
    float error = 0.0f, largest = 0.0f;
    for (size_t first = get_global_id(0) * RUN; first < *count; first += get_global_size(0) * RUN) {
        for (size_t at = first; at < first + RUN && at < *count; at++) {
            const VALUE x = READ(actual, at), y = READ(expected, at);
            const float gap = x == y || (x != x && y != y) ? 0.0f : (float)(x > y ? x - y : y - x);
            const float size = (float)(y < 0 ? -y : y);
            error = gap != gap ? INFINITY : gap > error ? gap : error;
            largest = size > largest && size < INFINITY ? size : largest;
        }
    }
    outcomes[get_global_id(0)] = (float2)(error, largest);
}
