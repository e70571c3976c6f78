// `generic/column_fold.cl` as a shader: a work group strides down whole rows, and reduces each column.

#define DOWN (GROUP_SIZE / ACROSS)
#define STRIPS CEIL_DIV(COLUMNS, ACROSS * WIDTH)
#define SPLIT_STEPS CEIL_DIV(STEPS, SPLITS)

shared total shares[GROUP_SIZE];

// In a fixed order. All work items of the group must call it.
total combine_column(int fold, total share) {
    SYNCHRONISE();
    shares[ITEM] = share;
    for (uint reach = GROUP_SIZE / 2u; reach >= ACROSS; reach /= 2u) {
        SYNCHRONISE();
        if (ITEM < reach) shares[ITEM] = share = combine(fold, share, shares[ITEM + reach]);
    }
    return share;
}

void kernel() {
    uint part = GROUP / STRIPS, column = (GROUP % STRIPS * ACROSS + ITEM % ACROSS) * WIDTH, lanes = LANES(column, COLUMNS);
    uint end = column < COLUMNS ? min((part + 1u) * SPLIT_STEPS, STEPS) : 0u;

    Folded folded;
    EACH_FOLD(folded[fold] = identity(fold))
    for (uint at = part * SPLIT_STEPS + ITEM / ACROSS; at < end; at += DOWN) {
        EACH_FOLD(folded[fold] = combine(fold, folded[fold], term(0u, column, at, lanes, fold, folded)))
    }
    EACH_FOLD(folded[fold] = combine_column(fold, folded[fold]))
    if (ITEM < ACROSS && column < COLUMNS) finish(part, column, lanes, folded);
}
