// `generic/sorting.h` for shaders. An entry is a key and a position, and smaller keys come first. In a buffer it is two
// INTEGERs. A run that has too few entries ends with fillers, whose position is -1.

struct Entry {
    INTEGER key;
    int position;
};

#define FILLER Entry(HIGHEST_INTEGER, -1)

#ifdef HAS_LONGS
#define STORED(x) (x)
#else
#define STORED(x) uint(x)
#endif
#define READ_ENTRY(read, at) Entry(INTEGER(read(2u * (at))), int(low_word(INTEGER(read(2u * (at) + 1u)))))
#define WRITE_ENTRY(write, at, entry) write(2u * (at), STORED(entry.key)), write(2u * (at) + 1u, STORED(widened(entry.position)))

#ifdef WRITES_POSITIONS
#define WRITE_RESULT(write, at, entry) write(at, uint(entry.position))
#else
#define WRITE_RESULT WRITE_ENTRY
#endif

// Defines `next_merged`: the next entry of the merge of two ranges of `entry_at`, of which one is not used up.
#define MERGES(entry_at)                                                                          \
    Entry next_merged(inout uint left, uint left_end, inout uint right, uint right_end) {         \
        Entry ours = entry_at(min(left, left_end - 1u)), theirs = entry_at(min(right, right_end - 1u)); \
        bool takes_right = right < right_end && (left >= left_end || is_less(theirs.key, ours.key)); \
        right += uint(takes_right), left += uint(!takes_right);                                   \
        return takes_right ? theirs : ours;                                                       \
    }
