// A product of a few rows with packed weights on a GPU: out[m][n] = sum over k of a[m][k] * b[n][k].
//
// A work group takes COLUMNS values of n. Its items stride along k in chunks of CHUNK values. Each keeps its
// chunk of `a` in registers, and has the loads of all columns under way at once. Their shares are then added in
// local memory, in a fixed order.
//
// Expects  M, N, COLUMNS, CHUNK, WIDTH = 8, and what `prologue.h` does
//          B, ENCODING     the tensor and its encoding; BITS_OF_CODE, 0 for floats
//          UNROLL_ROUNDS   UNROLL if an item has few chunks, or else NO_UNROLL
//          finish()

#define OUTPUTS (M * COLUMNS)
#define CHUNKS CEIL_DIV(K, CHUNK)
#define EACH_ROW UNROLL for (uint i = 0; i < M; i++)
#define EACH_COLUMN UNROLL for (uint j = 0; j < COLUMNS; j++)
#define EACH_PART UNROLL for (uint part = 0; part < CHUNK / WIDTH; part++)

// So many items add up each output's shares. The padding spreads them over the memory banks.
#define ADDERS LESSER(CEIL_DIV(GROUP_SIZE, OUTPUTS), 16)

INLINE float statistic(TENSOR_PARAMETERS, uint m, uint item, int fold, const vec* folded, __local float* shares) {
    shares[item] = share_of_statistic(TENSORS, m, item * WIDTH, GROUP_SIZE * WIDTH, fold, folded);
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint partials = LESSER(GROUP_SIZE, 16);
    if (item < partials)
        UNROLL for (uint other = partials; other < GROUP_SIZE; other += partials)
            shares[item] = combine_scalars(fold, shares[item], shares[item + other]);
    barrier(CLK_LOCAL_MEM_FENCE);
    float result = shares[0];
    UNROLL for (uint other = 1; other < partials; other++) result = combine_scalars(fold, result, shares[other]);
    barrier(CLK_LOCAL_MEM_FENCE);
    return result;
}

// A chunk of one column. Its values are `scale * at[k] + offset`.
typedef struct {
    union {
        vec parts[CHUNK / WIDTH];
        float at[CHUNK];
    };
    float scale, offset;
} Weights;

INLINE Weights weights_of(Planes planes, uint n, uint k) {
    const Encoding e = ENCODING;
    Weights weights;
#if BITS_OF_CODE
    const __global uint* first = (const __global uint*)planes + place_in_plane(e, n, k, 32 / e.low_bits);
    const union {
        uint4 all;
        uint at[4];
    } words = {e.low_bits == 8 ? *(const __global uint4*)first : (uint4)(*(const __global uint2*)first, 0u, 0u)};
    UNROLL for (uint at = 0; at < CHUNK; at++) {
        const uint codes = QUAD(words.at[at * e.low_bits / 32], e.low_bits, at) | high_bits_at(planes, e, n, k + at / 4 * 4);
        // As the fraction of a float from 1 to 2, because converting an integer takes four times as long.
        weights.at[at] = as_float(0x3F800000u | (codes >> at % 4 * 8 & 0xFFu) << (23 - e.bits));
    }
    const float scale = scale_at(planes, e, n, k);
    weights.scale = scale * (1 << e.bits);
    weights.offset = offset_at(planes, e, n, k) - scale * ((1 << e.bits) + e.zero_point);
#else
    EACH_PART weights.parts[part] = load_reals(planes, e, place_in_plane(e, n, k + part * WIDTH, 1));
#endif
    return weights;
}

INLINE void add_chunk(TENSOR_PARAMETERS, uint first_n, uint k, vec folded[M][FOLDS], float sums[M][COLUMNS]) {
    vec_lanes a[M][CHUNK / WIDTH];
    float totals[M];
    EACH_ROW {
        vec total = 0.0f;
        EACH_PART total += a[i][part].all = load_a(TENSORS, i, k + part * WIDTH, folded[i]);
        totals[i] = sum_of_lanes(total);
    }
    EACH_COLUMN {
        const Weights b = weights_of((Planes)B, N % COLUMNS ? LESSER(first_n + j, N - 1) : first_n + j, k);
        EACH_ROW {
            float products = BITS_OF_CODE ? 0.0f : sums[i][j];
            UNROLL for (uint at = 0; at < CHUNK; at++) products += a[i][at / WIDTH].at[at % WIDTH] * b.at[at];
#if BITS_OF_CODE
            sums[i][j] += products * b.scale + totals[i] * b.offset;
#else
            sums[i][j] = products;
#endif
        }
    }
}

KERNEL encoded_vectors(TENSOR_PARAMETERS) {
    __local float shares[OUTPUTS][GROUP_SIZE + ADDERS];
    const uint item = (uint)get_local_id(0) % GROUP_SIZE, first_n = (uint)get_group_id(0) * COLUMNS;

    vec folded[M][FOLDS];
    EACH_ROW UNROLL for (int fold = 0; fold < FOLDS - 1; fold++) folded[i][fold] = statistic(TENSORS, i, item, fold, folded[i], shares[0]);

    float sums[M][COLUMNS];
    EACH_ROW EACH_COLUMN sums[i][j] = 0.0f;
    UNROLL_ROUNDS for (uint first = 0; first < CHUNKS; first += GROUP_SIZE)
        if (first + GROUP_SIZE <= CHUNKS || first + item < CHUNKS) add_chunk(TENSORS, first_n, (first + item) * CHUNK, folded, sums);

    EACH_ROW EACH_COLUMN shares[i * COLUMNS + j][item] = sums[i][j];
    barrier(CLK_LOCAL_MEM_FENCE);
    NO_UNROLL for (uint adder = item; adder < OUTPUTS * ADDERS; adder += GROUP_SIZE) {
        __local float* own = shares[adder / ADDERS];
        float sum = 0.0f;
        UNROLL_A_LITTLE for (uint other = adder % ADDERS; other < GROUP_SIZE; other += ADDERS) sum += own[other];
        own[GROUP_SIZE + adder % ADDERS] = sum;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    NO_UNROLL for (uint output = item; output < OUTPUTS; output += GROUP_SIZE) {
        float sum = 0.0f;
        UNROLL for (uint adder = 0; adder < ADDERS; adder++) sum += shares[output][GROUP_SIZE + adder];
        const vec result = sum;
        if (first_n + output % COLUMNS < N) finish(TENSORS, output / COLUMNS, first_n + output % COLUMNS, 0, 1, &result);
    }
}
