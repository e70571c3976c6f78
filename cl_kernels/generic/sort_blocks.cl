// The first stage of a sort: the best KEPT values of each block of a row, as a sorted run.
//
// A work item takes a block. It collects the values that beat the worst one kept so far. Whenever it has CAPACITY,
// it sorts them and keeps the best, so the work is at most BLOCK * log(KEPT).
//
// Expects  VALUE (its C type), IS_REAL, LARGEST, LENGTH (of a row), BLOCK, KEPT, CAPACITY, ITEMS
//          THRESHOLD, if only better values count
//          HAS_SCRATCH  whether the collected values lie in global memory
//          LEAST_BY_RADIX  how many of them are worth a table of digits

#define BLOCKS ((LENGTH + BLOCK - 1u) / BLOCK)

// Floats are ordered as their sign and magnitude are, with both zeros equal and NaN above infinity.
static inline KEY key_of(VALUE value) {
#if IS_REAL
    const int bits = as_int(value), magnitude = bits & 0x7FFFFFFF;
    const KEY key = magnitude > 0x7F800000 ? 0x7FC00000 : bits < 0 ? -magnitude : magnitude;
#else
    const KEY key = value;
#endif
    return LARGEST ? ~key : key;
}

// Both sorts go from `*entries` to `*spare` and back, and leave the first pointing at the result.
static void radix_sort(RUN_SPACE entry** entries, RUN_SPACE entry** spare, uint count) {
    for (uint shift = 0; shift < 8 * sizeof(KEY); shift += 8) {
        RUN_SPACE entry *from = *entries, *to = *spare;
        const uint sign = shift == 8 * sizeof(KEY) - 8 ? 128 : 0;
#define DIGIT(place) (((uint)(from[place].x >> shift) & 255) ^ sign)
        uint starts[256] = {0};
        for (uint place = 0; place < count; place++) starts[DIGIT(place)]++;
        if (starts[DIGIT(0)] == count) continue;
        for (uint digit = 0, total = 0; digit < 256; digit++) {
            const uint own = starts[digit];
            starts[digit] = total;
            total += own;
        }
        for (uint place = 0; place < count; place++) to[starts[DIGIT(place)]++] = from[place];
        *entries = to;
        *spare = from;
    }
}

static void merge_sort(RUN_SPACE entry** entries, RUN_SPACE entry** spare, uint count) {
    for (uint width = 1; width < count; width *= 2) {
        RUN_SPACE entry *from = *entries, *to = *spare;
        for (uint first = 0; first < count; first += 2 * width) {
            const uint middle = LESSER(first + width, count), end = LESSER(middle + width, count);
            uint left = first, right = middle;
            for (uint place = first; place < end; place++) to[place] = next_merged(from, &left, middle, &right, end);
        }
        *entries = to;
        *spare = from;
    }
}

__kernel void sort_blocks(const __global VALUE* values, __global result* runs
#if HAS_SCRATCH
                             , __global entry* scratch
#endif
                             SIZE_PARAMETER) {
    const size_t item = get_global_id(0);
    if (item >= ITEMS) return;
#if HAS_SCRATCH
    scratch += item * 2 * CAPACITY;
#else
    entry scratch[2 * CAPACITY];
#endif
    RUN_SPACE entry *entries = scratch, *spare = scratch + CAPACITY;
    values += item / BLOCKS * LENGTH;
    const uint first = item % BLOCKS * BLOCK, end = LESSER(first + BLOCK, LENGTH);

#ifdef THRESHOLD
    KEY worst = key_of(THRESHOLD) - 1;
#else
    KEY worst = (FILLER).x;
#endif
    uint position = first, count = 0;
    while (position < end) {
        for (; position < end && count < CAPACITY; position++) {
            const KEY key = key_of(values[position]);
            if (key <= worst) entries[count++] = (entry)(key, position);
        }
        if (CAPACITY >= LEAST_BY_RADIX && count >= LEAST_BY_RADIX) radix_sort(&entries, &spare, count);
        else merge_sort(&entries, &spare, count);
        if (count >= KEPT) {
            count = KEPT;
            // A later value has to be better, as it loses a tie. None is better than the lowest key.
            if (entries[KEPT - 1].x == ~(FILLER).x) break;
            worst = entries[KEPT - 1].x - 1;
        }
    }
    for (uint place = 0; place < KEPT; place++) runs[item * KEPT + place] = RESULT_OF(place < count ? entries[place] : FILLER);
}
