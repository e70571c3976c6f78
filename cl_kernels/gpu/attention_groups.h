// The two products of attention in a work group of DOWN x ACROSS work items, each with a vector of four queries.
//
// The macros read the kernel's `g`, `item`, `down`, `across`, `query`, `block`, `end`, `tokens`, `weights` and `sums`.
//
// Expects  DEPTH, COLUMNS, DOWN, ACROSS, WIDTH = 4, and what `attention.h` does

#define GROUP_QUERIES (4 * DOWN)
#define BLOCK (4 * ACROSS)
#define STRIPS CEIL_DIV(QUERIES, (uint)GROUP_QUERIES)
#define DEPTH_VECTORS CEIL_DIV(DEPTH, 4)
#define COLUMN_VECTORS CEIL_DIV(COLUMNS, 4)
#define OWN_VECTORS CEIL_DIV(COLUMN_VECTORS, ACROSS)
#define TOKEN_VECTORS (GREATER(DEPTH_VECTORS, COLUMN_VECTORS) | 1)  // Odd, to spread tokens over the memory banks.

#define EACH_OF_FOUR(name) UNROLL for (uint name = 0; name < 4; name++)
#define EACH_OWN_VECTOR UNROLL for (uint n = 0; n < OWN_VECTORS; n++)
#define SYNCHRONISE() barrier(CLK_LOCAL_MEM_FENCE)

// Tokens past the end are zero.
#define FETCH(operand, size)                                                                      \
    UNROLL_A_LITTLE for (uint at = item; at < BLOCK * CEIL_DIV(size, 4); at += GROUP_SIZE) {      \
        const uint j = at / CEIL_DIV(size, 4), k = at % CEIL_DIV(size, 4) * 4;                    \
        const vec loaded = load_##operand(TENSORS, g, LESSER(block + j, end - 1), k, LANES(k, size)); \
        tokens[j][k / 4] = block + j < end ? loaded : (vec)(0.0f);                                \
    }

#define FETCH_QUERIES(operand, size, into)                                                                     \
    NO_UNROLL for (uint d = 4 * across; d < size; d += 4 * ACROSS) {                                           \
        vec rows[4];                                                                                           \
        EACH_OF_FOUR(i) rows[i] = only_lanes(                                                                  \
            LANES(d, size), load_##operand(TENSORS, g, LESSER(query + i, (uint)QUERIES - 1), d, LANES(d, size))); \
        EACH_OF_FOUR(k)                                                                                        \
            into[d + k][down] = (vec)(lane_of(rows[0], k), lane_of(rows[1], k), lane_of(rows[2], k), lane_of(rows[3], k)); \
    }

#define MULTIPLY(queries, vectors, products)                         \
    EACH_OF_FOUR(j) products[j] = 0.0f;                              \
    UNROLL_A_LITTLE for (uint d = 0; d < vectors; d++) {             \
        vec own[4];                                                  \
        EACH_OF_FOUR(k) own[k] = queries[4 * d + k][down];           \
        EACH_OF_FOUR(j) {                                            \
            const vec key = tokens[across + j * ACROSS][d];          \
            EACH_OF_FOUR(k) products[j] += lane_of(key, k) * own[k]; \
        }                                                            \
    }

#define ADD_VALUES()                                                                            \
    UNROLL_A_LITTLE for (uint j = 0; j < BLOCK; j++) {                                          \
        const vec own = weights[j][down];                                                       \
        EACH_OWN_VECTOR {                                                                       \
            const vec value = tokens[j][LESSER(across + n * ACROSS, (uint)COLUMN_VECTORS - 1)]; \
            EACH_OF_FOUR(i) sums[i][n] += lane_of(own, i) * value;                              \
        }                                                                                       \
    }
