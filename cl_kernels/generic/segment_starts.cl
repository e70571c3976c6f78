// What counting_sort.cl gives, from positions that are sorted by key already. A work item writes one value.
//
// Expects  COUNT (of keys), SEGMENTS

__kernel void segment_starts(const __global uint* keys, const __global uint* order, __global uint* output SIZE_PARAMETER) {
    const uint item = get_global_id(0);
    if (item > SEGMENTS) {
        if (item - SEGMENTS <= COUNT) output[item] = order[item - SEGMENTS - 1];
        return;
    }
    uint smaller = 0, most = COUNT;
    while (smaller < most) {
        const uint middle = (smaller + most) / 2;
        if (keys[order[middle]] < item) smaller = middle + 1;
        else most = middle;
    }
    output[item] = SEGMENTS + 1 + smaller;
}
