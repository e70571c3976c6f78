// `gpu/attention_groups.h` for shaders: the two products of attention in a work group of DOWN x ACROSS work items,
// each with a vector of four queries.
//
// The macros read the kernel's `g`, `query`, `block`, `end` and `sums`.

#ifndef SECOND_DEPTH
#define SECOND_DEPTH 0u
#endif

#define GROUP_QUERIES (4u * DOWN)
#define BLOCK (4u * ACROSS)
#define STRIPS CEIL_DIV(QUERIES, GROUP_QUERIES)
#define VECTORS(size) CEIL_DIV(size, 4u)
#define OWN_VECTORS CEIL_DIV(VECTORS(COLUMNS), ACROSS)
#define OWN_DOWN (ITEM % DOWN)
#define OWN_ACROSS (ITEM / DOWN)

#define EACH_OF_FOUR(name) for (uint name = 0u; name < 4u; name++)
#define EACH_OWN_VECTOR for (uint n = 0u; n < OWN_VECTORS; n++)

shared vec queries[4u * (VECTORS(DEPTH) + VECTORS(SECOND_DEPTH))][DOWN], weights[BLOCK][DOWN];
shared vec tokens[BLOCK][VECTORS(max(max(DEPTH, SECOND_DEPTH), COLUMNS)) | 1u];  // Odd, to spread them over the banks.

// Tokens past the end are zero.
#define FETCH(load, size)                                                                      \
    for (uint at = ITEM; at < BLOCK * VECTORS(size); at += GROUP_SIZE) {                          \
        uint j = at / VECTORS(size), k = at % VECTORS(size) * 4u;                                 \
        vec loaded = load(g, min(block + j, end - 1u), k, LANES(k, size));              \
        tokens[j][k / 4u] = block + j < end ? loaded : vec(0.0);                                  \
    }

#define FETCH_QUERIES(load, size, start)                                                       \
    for (uint d = 4u * OWN_ACROSS; d < size; d += 4u * ACROSS) {                                  \
        mat4 rows;                                                                                \
        EACH_OF_FOUR(i) rows[i] = LOAD_PADDED(load(g, min(query + i, QUERIES - 1u), d, LANES(d, size)), d, size); \
        EACH_OF_FOUR(k) queries[start + d + k][OWN_DOWN] = transpose(rows)[k];                    \
    }

#define MULTIPLY(start, size, products)                                                           \
    EACH_OF_FOUR(j) products[j] = vec(0.0);                                                       \
    for (uint d = UNKNOWN_ZERO; d < VECTORS(size); d++) {                                         \
        vec own[4];                                                                               \
        EACH_OF_FOUR(k) own[k] = queries[start + 4u * d + k][OWN_DOWN];                           \
        EACH_OF_FOUR(j) {                                                                         \
            vec key = tokens[OWN_ACROSS + j * ACROSS][d];                                         \
            EACH_OF_FOUR(k) products[j] += key[k] * own[k];                                       \
        }                                                                                         \
    }

#define ADD_VALUES()                                                                              \
    for (uint j = UNKNOWN_ZERO; j < BLOCK; j++) {                                                 \
        vec own = weights[j][OWN_DOWN];                                                           \
        EACH_OWN_VECTOR {                                                                         \
            vec value = tokens[j][min(OWN_ACROSS + n * ACROSS, VECTORS(COLUMNS) - 1u)];           \
            EACH_OF_FOUR(i) sums[i][n] += own[i] * value;                                         \
        }                                                                                         \
    }
