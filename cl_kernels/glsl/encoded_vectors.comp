// `gpu/encoded_vectors.cl` as a shader: out[m][n] = sum over k of a[m][k] * b[n][k], for a few rows and packed weights.
// A work group takes COLUMNS values of n, and its items stride along k in chunks that share one scale.

#define OUTPUTS (M * COLUMNS)
#define PARTS (CHUNK / 4u)
#define EACH_ROW for (uint i = 0u; i < M; i++)
#define EACH_COLUMN for (uint j = 0u; j < COLUMNS; j++)
#define EACH_PART for (uint part = 0u; part < PARTS; part++)

// So many items add up each output's shares. The padding spreads them over the memory banks.
#define ADDERS min(CEIL_DIV(GROUP_SIZE, OUTPUTS), 16u)
shared float shares[OUTPUTS][GROUP_SIZE + ADDERS];

// Four weights, before their scale and offset.
vec weights_at(uint n, uint k) {
    if (BITS_OF_CODE != 0u) return B_steps(n, k);
    uint at = place_in_plane(ENCODING, n, k, 1u) / 4u * 4u;
    return vec(B_real(0u, at), B_real(0u, at + 1u), B_real(0u, at + 2u), B_real(0u, at + 3u));
}

void kernel() {
    total folded[M][FOLDED_COUNT];
    float sums[M][COLUMNS];
    EACH_ROW {
        folded[i] = folded_as(vec(0.0));
        EACH_FOLD(if (fold < int(FOLDS) - 1) folded[i][fold] = statistic(i, fold, folded[i]))
        EACH_COLUMN sums[i][j] = 0.0;
    }

    for (uint k = ITEM * CHUNK; k < K; k += GROUP_SIZE * CHUNK) {
        vec a[M][PARTS];
        EACH_ROW EACH_PART a[i][part] = load_a(i, k + 4u * part, folded[i]);
        EACH_COLUMN {
            uint n = min(GROUP * COLUMNS + j, N - 1u);
            float scale = BITS_OF_CODE != 0u ? B_scale(n, k) : 1.0, offset = B_offset(n, k);
            vec b[PARTS];
            EACH_PART b[part] = weights_at(n, k + 4u * part);
            EACH_ROW {
                vec products = vec(0.0), inputs = vec(0.0);
                EACH_PART products += a[i][part] * b[part], inputs += a[i][part];
                sums[i][j] += sum_of_lanes(products) * scale + (ENCODING.has_offsets != 0u ? sum_of_lanes(inputs) * offset : 0.0);
            }
        }
    }

    EACH_ROW EACH_COLUMN shares[i * COLUMNS + j][ITEM] = sums[i][j];
    SYNCHRONISE();
    for (uint adder = ITEM; adder < OUTPUTS * ADDERS; adder += GROUP_SIZE) {
        float sum = 0.0;
        for (uint other = adder % ADDERS; other < GROUP_SIZE; other += ADDERS) sum += shares[adder / ADDERS][other];
        shares[adder / ADDERS][GROUP_SIZE + adder % ADDERS] = sum;
    }
    SYNCHRONISE();
    for (uint at = ITEM; at < OUTPUTS; at += GROUP_SIZE) {
        float sum = 0.0;
        for (uint adder = 0u; adder < ADDERS; adder++) sum += shares[at][GROUP_SIZE + adder];
        uint n = GROUP * COLUMNS + at % COLUMNS;
        if (n < N) finish(at / COLUMNS, n, 0u, 1u, folded_as(vec(sum)));
    }
}
