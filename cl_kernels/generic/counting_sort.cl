// Groups positions by their keys, which run from 0 to SEGMENTS, in linear time. One work item does it all.
// The output is where each key's positions start in it, and then the positions.
//
// Expects  COUNT (of keys), SEGMENTS

__kernel void counting_sort(const __global uint* restrict keys, __global uint* restrict output SIZE_PARAMETER) {
    for (uint key = 0; key <= SEGMENTS; key++) output[key] = 0;
    for (uint position = 0; position < COUNT; position++) output[keys[position]]++;
    for (uint key = 0, end = SEGMENTS + 1; key <= SEGMENTS; key++) output[key] = end += output[key];
    for (uint position = COUNT; position-- > 0;) output[--output[keys[position]]] = position;
}
