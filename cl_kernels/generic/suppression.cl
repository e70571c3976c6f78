// Greedy non-maximum suppression. Each choice depends on the earlier ones, so a work-group takes a whole class.
//
// It takes the candidates in blocks, best first. All of a block are compared at once with each box that has been
// chosen, and those that remain are then chosen in turn. A lone work item holds a block in the lanes of vectors.
//
// Expects  CLASSES, BOXES, LIMIT, OVERLAP, GROUP_SIZE

#if GROUP_SIZE == 1
#define BLOCK 8
typedef float8 reals;
typedef int8 flags;
#else
#define BLOCK GROUP_SIZE
typedef float reals;
typedef int flags;
#endif

#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) < (b) ? (b) : (a))

// As (low, low, high, high). With a NaN among them, a box overlaps nothing.
static inline float4 corners(const __global float* boxes, int box) {
    const __global float* at = boxes + 4 * (size_t)box;
    return (float4)(LESSER(at[0], at[2]), LESSER(at[1], at[3]), GREATER(at[0], at[2]), GREATER(at[1], at[3]));
}

static inline flags overlap(reals top, reals left, reals bottom, reals right, float4 rival) {
    const reals height = LESSER(bottom, (reals)rival.z) - GREATER(top, (reals)rival.x);
    const reals width = LESSER(right, (reals)rival.w) - GREATER(left, (reals)rival.y);
    const reals shared = GREATER(height, (reals)0) * GREATER(width, (reals)0);
    const reals own = (bottom - top) * (right - left);
    const float other = (rival.z - rival.x) * (rival.w - rival.y);
    return shared / (own + other - shared) > OVERLAP;
}

// The box at that place in the order, or -1 if there is none to choose.
static inline int candidate(const __global float* scores, const __global int* order, uint place, uint places) {
    const int box = place < places ? order[place] : -1;
    return box >= 0 && scores[box] == scores[box] ? box : -1;
}

__kernel void suppression(const __global float* boxes, const __global float* scores, const __global int* order,
                          __global int* chosen SIZE_PARAMETER) {
    const size_t row = get_group_id(0);
    boxes += row / CLASSES * BOXES * 4;
    scores += row * BOXES;
    order += row * BOXES;
    chosen += row * LIMIT;
    uint count = 0;

#if GROUP_SIZE == 1
    for (uint first = 0; first < BOXES && order[first] >= 0 && count < LIMIT; first += BLOCK) {
        union { reals all; float each[BLOCK]; } top, left, bottom, right;
        union { flags all; int each[BLOCK]; long words[BLOCK / 2]; } block;
        for (uint lane = 0; lane < BLOCK; lane++) {
            block.each[lane] = candidate(scores, order, first + lane, BOXES);
            const float4 own = corners(boxes, GREATER(block.each[lane], 0));
            top.each[lane] = own.x, left.each[lane] = own.y, bottom.each[lane] = own.z, right.each[lane] = own.w;
        }
        // A true flag is -1, as is a lane without a candidate.
#define DROP_NEAR(box) block.all |= overlap(top.all, left.all, bottom.all, right.all, corners(boxes, box))
        for (uint rival = 0; rival < count; rival++) {
            DROP_NEAR(chosen[rival]);
            if (rival % 16 == 15 && (block.words[0] & block.words[1] & block.words[2] & block.words[3]) == -1) break;
        }
        for (uint lane = 0; lane < BLOCK && count < LIMIT; lane++) {
            const int box = block.each[lane];
            if (box < 0) continue;
            chosen[count++] = box;
            DROP_NEAR(box);
        }
    }
#else
    const uint lane = get_local_id(0);
    __local float4 block[BLOCK];
    __local int remaining[BLOCK];
    __local ulong near[BLOCK];  // For each lane, a bit for each earlier one that it overlaps.
    __local uint total;
    for (uint first = 0; first < BOXES && order[first] >= 0 && count < LIMIT; first += BLOCK) {
        int box = candidate(scores, order, first + lane, BOXES);
        const float4 own = corners(boxes, GREATER(box, 0));
        // The boxes that have been chosen pass through local memory, a block at a time.
        for (uint start = 0; start < count; start += BLOCK) {
            if (start + lane < count) block[lane] = corners(boxes, chosen[start + lane]);
            barrier(CLK_LOCAL_MEM_FENCE);
            for (uint rival = 0; rival < LESSER(count - start, (uint)BLOCK); rival++)
                box = overlap(own.x, own.y, own.z, own.w, block[rival]) ? -1 : box;
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        block[lane] = own, remaining[lane] = box;
        barrier(CLK_LOCAL_MEM_FENCE);
        ulong bits = 0;
        for (uint rival = 0; rival < lane; rival++)
            bits |= (ulong)overlap(own.x, own.y, own.z, own.w, block[rival]) << rival;
        near[lane] = bits;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane == 0) {
            ulong taken = 0;
            uint end = count;
            for (uint turn = 0; turn < BLOCK && end < LIMIT; turn++) {
                if (remaining[turn] < 0 || (near[turn] & taken)) continue;
                chosen[end++] = remaining[turn];
                taken |= (ulong)1 << turn;
            }
            total = end;
        }
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        count = total;
    }
#endif
    for (uint place = count + get_local_id(0); place < LIMIT; place += GROUP_SIZE) chosen[place] = -1;
}
