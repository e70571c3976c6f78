// `generic/sort_blocks.cl` as a shader: a work item finds the best KEPT values of one block of a row, as a sorted run.
// It collects them in one half of its room, and merges from one half to the other.

#define BLOCKS CEIL_DIV(LENGTH, BLOCK)

#ifdef HAS_SCRATCH
Entry collected(uint at) { return READ_ENTRY(scratch_read, GLOBAL_ITEM * 2u * CAPACITY + at); }
void collect(uint at, Entry entry) { WRITE_ENTRY(scratch_write, GLOBAL_ITEM * 2u * CAPACITY + at, entry); }
#else
Entry room[2u * max(CAPACITY, 1u)];
Entry collected(uint at) { return room[at]; }
void collect(uint at, Entry entry) { room[at] = entry; }
#endif
MERGES(collected)

INTEGER key_of(INTEGER value) { return LARGEST != 0u ? ~value : value; }

// Floats are ordered as their sign and magnitude are, with both zeros equal and NaN above infinity.
INTEGER key_of(float value) {
    int bits = floatBitsToInt(value), magnitude = bits & 0x7FFFFFFF;
    return key_of(widened(is_nan(value) ? 0x7FC00000 : bits < 0 ? -magnitude : magnitude));
}

// Gives the start of the half that holds the result.
uint merge_sort(uint from, uint count) {
    for (uint width = 1u; width < count; width *= 2u, from = CAPACITY - from) {
        uint left, right, middle, end = 0u;
        for (uint place = 0u; place < count; place++) {
            if (place == end) left = from + place, right = middle = from + min(place + width, count), end = min(place + 2u * width, count);
            collect(CAPACITY - from + place, next_merged(left, middle, right, from + end));
        }
    }
    return from;
}

void kernel() {
    if (GLOBAL_ITEM >= ITEMS) return;
    uint row = GLOBAL_ITEM / BLOCKS * LENGTH, position = GLOBAL_ITEM % BLOCKS * BLOCK, end = min(position + BLOCK, LENGTH);
#ifdef THRESHOLD
    INTEGER worst = minus(key_of(THRESHOLD), widened(1));
#else
    INTEGER worst = HIGHEST_INTEGER;
#endif
    uint start = 0u, count = 0u;
    while (position < end) {
        for (; position < end && count < CAPACITY; position++) {
            INTEGER key = key_of(values(row + position));
            if (!is_less(worst, key)) collect(start + count++, Entry(key, int(position)));
        }
        start = merge_sort(start, count);
        if (count >= KEPT) {
            count = KEPT;
            // A later value has to be better, as it loses a tie. None is better than the lowest key.
            if (collected(start + KEPT - 1u).key == LOWEST_INTEGER) break;
            worst = minus(collected(start + KEPT - 1u).key, widened(1));
        }
    }
    for (uint place = 0u; place < KEPT; place++) {
        Entry entry = place < count ? collected(start + place) : FILLER;
        WRITE_RESULT(runs_write, GLOBAL_ITEM * KEPT + place, entry);
    }
}
