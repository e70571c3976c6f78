// `generic/column_fold.cl` as a shader: a work group strides down whole rows, and reduces each column.

#define DOWN (GROUP_SIZE / ACROSS)
#define STRIPS CEIL_DIV(COLUMNS, ACROSS * WIDTH)
#define SPLIT_STEPS CEIL_DIV(STEPS, SPLITS)

shared total shares[GROUP_SIZE];

void kernel() {
    uint part = GROUP / STRIPS, column = (GROUP % STRIPS * ACROSS + ITEM % ACROSS) * WIDTH, lanes = LANES(column, COLUMNS);
    uint end = column < COLUMNS ? min((part + 1u) * SPLIT_STEPS, STEPS) : 0u;

    total share = identity(0);
    for (uint at = part * SPLIT_STEPS + ITEM / ACROSS; at < end; at += DOWN)
        share = combine(0, share, term(0u, column, at, lanes, 0, folded_as(share)));

    shares[ITEM] = share;
    for (uint reach = GROUP_SIZE / 2u; reach >= ACROSS; reach /= 2u) {
        SYNCHRONISE();
        if (ITEM < reach) shares[ITEM] = share = combine(0, share, shares[ITEM + reach]);
    }
    if (ITEM < ACROSS && column < COLUMNS) finish(part, column, lanes, folded_as(share));
}
