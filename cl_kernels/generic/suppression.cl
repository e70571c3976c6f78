// Greedy non-maximum suppression. Each choice depends on the earlier ones, so a work item takes a whole class.
//
// Expects  CLASSES, BOXES, LIMIT, OVERLAP

// As (low, low, high, high).
static float4 corners(const __global float* boxes, int box) {
    const float4 given = vload4(box, boxes);
    return (float4)(fmin(given.x, given.z), fmin(given.y, given.w), fmax(given.x, given.z), fmax(given.y, given.w));
}

static float area(float2 low, float2 high) {
    const float2 sides = fmax(high - low, 0.0f);
    return sides.x * sides.y;
}

static bool overlap(float4 a, float4 b) {
    const float shared = area(fmax(a.lo, b.lo), fmin(a.hi, b.hi));
    return shared / (area(a.lo, a.hi) + area(b.lo, b.hi) - shared) > OVERLAP;
}

__kernel void suppression(const __global float* boxes, const __global float* scores, const __global int* order,
                          __global int* chosen) {
    const size_t row = get_global_id(0);
    boxes += row / CLASSES * BOXES * 4;
    scores += row * BOXES;
    order += row * BOXES;
    chosen += row * LIMIT;

    int count = 0;
    for (int place = 0; place < BOXES && order[place] >= 0 && count < LIMIT; place++) {
        const int box = order[place];
        if (scores[box] != scores[box]) continue;
        const float4 candidate = corners(boxes, box);
        int rival = 0;
        while (rival < count && !overlap(candidate, corners(boxes, chosen[rival]))) rival++;
        if (rival == count) chosen[count++] = box;
    }
    while (count < LIMIT) chosen[count++] = -1;
}
