// Where a work item's sums lie among a product's. It has two rows, eight apart, and in them pairs of columns,
// eight apart. Shuffling the lines of the second operand makes those pairs vectors of WIDTH.

INLINE uint shuffled(uint line) {
    return line / (4 * WIDTH) * (4 * WIDTH) + line % 8 / 2 * WIDTH + line % (4 * WIDTH) / 8 * 2 + line % 2;
}

#define SUM_AT(row, vector, lane) (2 * WIDTH * (vector) + (lane) / 2 * 4 + (row) * 2 + (lane) % 2)

// Where the second operand cannot be shuffled, `swap_pairs` makes vectors of four. This is where an item's begins.
#define SWAP_PAIRS(sums, row, vector) swap_pairs(&(sums)[SUM_AT(row, vector, 0)], &(sums)[SUM_AT(row, vector, 2)])
#define COLUMN_AFTER_SWAP(item) ((item) % 2 * 8 + (item) % 4 / 2 * 4)
