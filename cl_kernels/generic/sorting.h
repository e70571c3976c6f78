// What the two stages of a stable merge sort share. An entry is a key and a position, and smaller keys come first.
// A run that has too few entries ends with fillers, whose position is -1.
//
// Expects  KEY (int or long), RUN_SPACE (the address space of the runs that are merged)
//          WRITES_POSITIONS  whether this is the last stage, whose output needs no keys

#define PAIR_OF(type) type##2
#define PAIR(type) PAIR_OF(type)
#define LESSER(a, b) ((a) < (b) ? (a) : (b))

typedef PAIR(KEY) entry;
#define FILLER (entry)((KEY)(((KEY)1 << (8 * sizeof(KEY) - 2)) - 1) * 2 + 1, -1)

#if WRITES_POSITIONS
typedef int result;
#define RESULT_OF(found) (int)(found).y
#else
typedef entry result;
#define RESULT_OF(found) (found)
#endif

// The next entry of the merge of runs[*left..left_end) and runs[*right..right_end), of which one is not used up.
// It has no branch, as a CPU would guess half of them wrong.
static inline entry next_merged(const RUN_SPACE entry* runs, uint* left, uint left_end, uint* right, uint right_end) {
    const KEY ours = runs[LESSER(*left, left_end - 1)].x, theirs = runs[LESSER(*right, right_end - 1)].x;
    const uint takes_right = (*right < right_end) & ((*left >= left_end) | (theirs < ours));
    const uint taken = takes_right ? *right : *left;
    *right += takes_right;
    *left += 1 - takes_right;
    return runs[taken];
}
