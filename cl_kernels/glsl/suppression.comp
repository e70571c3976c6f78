// `generic/suppression.cl` as a shader: a work group takes a class, and its candidates in blocks of up to 64.

#include "glsl/elementary.glsl"

#define BLOCK GROUP_SIZE

shared vec4 block[BLOCK];
shared int remaining[BLOCK];
shared uvec2 near[BLOCK];  // For each lane, a bit for each earlier one that it overlaps.
shared uint new_count;

// As (low, low, high, high). With a NaN among them, a box overlaps nothing.
vec4 corners(int box) {
    uint at = (GROUP / CLASSES * BOXES + uint(box)) * 4u;
    vec2 one = vec2(boxes(at), boxes(at + 1u)), other = vec2(boxes(at + 2u), boxes(at + 3u));
    return is_nan(one.x) || is_nan(one.y) || is_nan(other.x) || is_nan(other.y) ? vec4(0.0) : vec4(min(one, other), max(one, other));
}

float area(vec2 low, vec2 high) { return opaque(max(high.x - low.x, 0.0) * max(high.y - low.y, 0.0)); }

bool overlap(vec4 own, vec4 rival) {
    float inner = area(max(own.xy, rival.xy), min(own.zw, rival.zw));
    float ratio = op_div(inner, opaque(area(own.xy, own.zw) + area(rival.xy, rival.zw)) - inner);
    return !is_nan(ratio) && ratio > OVERLAP;
}

uvec2 bit_of(uint lane) { return uvec2(lane < 32u, lane >= 32u) << lane % 32u; }

void kernel() {
    uint row = GROUP * BOXES, results = GROUP * LIMIT, count = 0u;
    for (uint first = 0u; first < BOXES && order(row + first) >= 0 && count < LIMIT; first += BLOCK) {
        int box = first + ITEM < BOXES ? order(row + first + ITEM) : -1;
        box = box >= 0 && !is_nan(scores(row + uint(box))) ? box : -1;
        vec4 own = corners(max(box, 0));
        // The boxes that have been chosen pass through shared memory, a block at a time.
        for (uint start = 0u; start < count; start += BLOCK) {
            if (start + ITEM < count) block[ITEM] = corners(chosen(results + start + ITEM));
            SYNCHRONISE();
            for (uint rival = 0u; rival < min(count - start, BLOCK); rival++) box = overlap(own, block[rival]) ? -1 : box;
            SYNCHRONISE();
        }
        block[ITEM] = own, remaining[ITEM] = box;
        SYNCHRONISE();
        uvec2 bits = uvec2(0u);
        for (uint rival = 0u; rival < ITEM; rival++) bits |= overlap(own, block[rival]) ? bit_of(rival) : uvec2(0u);
        near[ITEM] = bits;
        SYNCHRONISE();
        if (ITEM == 0u) {
            uvec2 taken = uvec2(0u);
            for (uint turn = 0u; turn < BLOCK && count < LIMIT; turn++) {
                if (remaining[turn] < 0 || (near[turn] & taken) != uvec2(0u)) continue;
                chosen_write(results + count++, uint(remaining[turn]));
                taken |= bit_of(turn);
            }
            new_count = count;
        }
        memoryBarrierBuffer();
        SYNCHRONISE();
        count = new_count;
    }
    for (uint place = count + ITEM; place < LIMIT; place += GROUP_SIZE) chosen_write(results + place, 0xFFFFFFFFu);
}
