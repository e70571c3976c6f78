// A product of a few rows with packed weights on a GPU: out[m][n] = sum over k of a[m][k] * b[n][k].
//
// A work group has SLICE_ITEMS items along k, in each of several slices. They stride along k in chunks of CHUNK
// values. Each keeps its chunk of `a` in registers for PASSES passes, and in each pass has the loads of COLUMNS
// columns under way at once. Their shares are then added in local memory, in a fixed order.
//
// Expects  M, N, SLICE_ITEMS, PASSES, COLUMNS, CHUNK, WIDTH = 8, and what `prologue.h` does
//          B, ENCODING     the tensor and its encoding; BITS_OF_CODE, 0 for floats
//          UNROLL_ROUNDS   UNROLL if an item has few chunks, or else NO_UNROLL
//          finish()

#define SLICES (GROUP_SIZE / SLICE_ITEMS)
#define GROUP_COLUMNS (PASSES * SLICES * COLUMNS)
#define OUTPUTS (M * GROUP_COLUMNS)
#define CHUNKS CEIL_DIV(K, CHUNK)
#define EACH_ROW UNROLL for (uint i = 0; i < M; i++)
#define EACH_COLUMN UNROLL for (uint j = 0; j < COLUMNS; j++)
#define EACH_PART UNROLL for (uint part = 0; part < CHUNK / WIDTH; part++)

// So many items add up each output's shares. The padding spreads them over the memory banks.
#define ADDERS (OUTPUTS > GROUP_SIZE ? 1 : LESSER(GROUP_SIZE / OUTPUTS, 16))
#define PARTIALS LESSER(GROUP_SIZE, 16)

typedef float Shares[OUTPUTS][SLICE_ITEMS + ADDERS];

INLINE float statistic(TENSOR_PARAMETERS, uint m, uint item, int fold, const vec* folded, __local float* scratch) {
    __local float* partials = scratch + GROUP_SIZE;
    float result = scratch[item] = share_of_statistic(TENSORS, m, item * WIDTH, GROUP_SIZE * WIDTH, fold, folded);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item < PARTIALS) {
        UNROLL for (uint other = PARTIALS; other < GROUP_SIZE; other += PARTIALS) result = combine_scalars(fold, result, scratch[item + other]);
        partials[item] = result;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    result = partials[0];
    UNROLL for (uint other = 1; other < PARTIALS; other++) result = combine_scalars(fold, result, partials[other]);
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
    weights.scale = weights.offset = 0.0f;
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

INLINE void add_chunk(TENSOR_PARAMETERS, uint first_n, uint item, uint first_chunk, vec folded[M][FOLDS], __local Shares shares) {
    const uint along = item % SLICE_ITEMS, k = (first_chunk + along) * CHUNK;
    vec_lanes a[M][CHUNK / WIDTH];
    float totals[M];
    EACH_ROW {
        vec total = 0.0f;
        EACH_PART total += a[i][part].all = load_a(TENSORS, i, k + part * WIDTH, folded[i]);
        totals[i] = sum_of_lanes(total);
    }
    NO_UNROLL for (uint pass = 0; pass < PASSES; pass++) {
        const uint first = (pass * SLICES + item / SLICE_ITEMS) * COLUMNS;
        float sums[M][COLUMNS];
        EACH_COLUMN {
            const uint n = first_n + first + j;
            const Weights b = weights_of((Planes)B, N % GROUP_COLUMNS ? LESSER(n, N - 1) : n, k);
            EACH_ROW {
                float products = 0.0f;
                UNROLL for (uint at = 0; at < CHUNK; at++) products += a[i][at / WIDTH].at[at % WIDTH] * b.at[at];
                sums[i][j] = BITS_OF_CODE ? products * b.scale + totals[i] * b.offset : products;
            }
        }
        EACH_ROW EACH_COLUMN {
            __local float* share = &shares[i * GROUP_COLUMNS + first + j][along];
            *share = first_chunk ? *share + sums[i][j] : sums[i][j];
        }
    }
}

KERNEL encoded_vectors(TENSOR_PARAMETERS) {
    __local Shares shares;
    __local float scratch[GROUP_SIZE + PARTIALS];
    const uint item = (uint)get_local_id(0) % GROUP_SIZE, first_n = (uint)get_group_id(0) * GROUP_COLUMNS;

    vec folded[M][FOLDS];
    EACH_ROW UNROLL for (int fold = 0; fold < FOLDS - 1; fold++) folded[i][fold] = statistic(TENSORS, i, item, fold, folded[i], scratch);

    UNROLL_ROUNDS for (uint first = 0; first < CHUNKS; first += SLICE_ITEMS)
        if (first + SLICE_ITEMS <= CHUNKS || first + item % SLICE_ITEMS < CHUNKS) add_chunk(TENSORS, first_n, item, first, folded, shares);

    barrier(CLK_LOCAL_MEM_FENCE);
    NO_UNROLL for (uint adder = item; adder < OUTPUTS * ADDERS; adder += GROUP_SIZE) {
        __local float* own = shares[adder / ADDERS];
        float sum = 0.0f;
        UNROLL for (uint step = 0; step < CEIL_DIV(LESSER(SLICE_ITEMS, CHUNKS), ADDERS); step++) {
            const uint other = step * ADDERS + adder % ADDERS;
            if (other < LESSER(SLICE_ITEMS, CHUNKS)) sum += own[other];
        }
        own[SLICE_ITEMS + adder % ADDERS] = sum;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    NO_UNROLL for (uint output = item; output < OUTPUTS; output += GROUP_SIZE) {
        float sum = 0.0f;
        UNROLL for (uint adder = 0; adder < ADDERS; adder++) sum += shares[output][SLICE_ITEMS + adder];
        const vec result = sum;
        const uint n = first_n + output % GROUP_COLUMNS;
        if (n < N) finish(TENSORS, output / GROUP_COLUMNS, n, 0, 1, &result);
    }
}
