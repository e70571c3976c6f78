// A later stage of a sort: merges each row's neighbouring runs in pairs, and keeps the best K of each pair.
//
// A work item writes SHARE entries. It finds where they start in both runs by a binary search (the merge path).
// The stage's number is data, so that all stages share a kernel.
//
// Expects  ROWS, LENGTH (of a row), BLOCK (the values behind each of the first runs), K, SHARE

__kernel void merge_runs(const __global entry* runs, __global result* merged, const __global int* stage SIZE_PARAMETER) {
    const uint covered = (uint)BLOCK << stage[0], count = (LENGTH - 1u) / covered + 1, pairs = (count + 1) / 2;
    const uint length = LESSER(covered, (uint)K), kept = LESSER(2 * length, (uint)K), shares = (kept - 1) / SHARE + 1;
    const uint item = get_global_id(0), row = item / shares / pairs, pair = item / shares % pairs;
    if (row >= ROWS) return;
    runs += ((size_t)row * count + 2 * pair) * length;
    merged += ((size_t)row * pairs + pair) * kept;

    const uint both = 2 * pair + 1 < count ? 2 * length : length;
    const uint first = item % shares * SHARE, end = LESSER(first + SHARE, kept), before = LESSER(first, both);
    uint left = before - LESSER(before, both - length), most = LESSER(before, length);
    while (left < most) {
        const uint middle = (left + most) / 2;
        if (runs[length + before - middle - 1].x < runs[middle].x) most = middle;
        else left = middle + 1;
    }
    uint right = length + before - left;
    for (uint place = first; place < end; place++)
        merged[place] = RESULT_OF(place < both ? next_merged(runs, &left, length, &right, both) : FILLER);
}
