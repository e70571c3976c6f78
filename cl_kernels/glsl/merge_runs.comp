// `generic/merge_runs.cl` as a shader: merges each row's neighbouring runs in pairs, and keeps the best K of each pair.

uint pair_start;
Entry entry_at(uint at) { return READ_ENTRY(runs_read, pair_start + at); }
MERGES(entry_at)

void kernel() {
    uint covered = BLOCK << stage_read(0u), count = (LENGTH - 1u) / covered + 1u, pairs = (count + 1u) / 2u;
    uint run = min(covered, K), kept = min(2u * run, K), shares = (kept - 1u) / SHARE + 1u;
    uint row = GLOBAL_ITEM / shares / pairs, pair = GLOBAL_ITEM / shares % pairs;
    if (row >= ROWS) return;
    pair_start = (row * count + 2u * pair) * run;

    uint both = 2u * pair + 1u < count ? 2u * run : run;
    uint first = GLOBAL_ITEM % shares * SHARE, end = min(first + SHARE, kept), before = min(first, both);
    uint left = before - min(before, both - run), most = min(before, run);
    while (left < most) {
        uint middle = (left + most) / 2u;
        if (is_less(entry_at(run + before - middle - 1u).key, entry_at(middle).key)) most = middle;
        else left = middle + 1u;
    }
    uint right = run + before - left;
    for (uint place = first; place < end; place++) {
        Entry entry = place < both ? next_merged(left, run, right, both) : FILLER;
        WRITE_RESULT(merged_write, (row * pairs + pair) * kept + place, entry);
    }
}
