// A product of a few rows with packed weights on a GPU: out[m][n] = sum over k of a[m][k] * b[n][k].
//
// A work group has SLICE_ITEMS items along k, in each of several slices. They stride along k in chunks of CHUNK
// values. Each keeps its chunk of `a` in registers for PASSES passes, and in each pass has the loads of COLUMNS
// columns under way at once. Their shares are then added in local memory, in a fixed order.
//
// Expects  M, N, SLICE_ITEMS, PASSES, COLUMNS, CHUNK, WIDTH = 8, and what `prologue.h` does
//          B, ENCODING     the tensor and its encoding; BITS_OF_CODE, 0 for floats
//          ROUNDS_INPUTS   whether each chunk of `a` is rounded to bytes, for the dot products of `products.h`
//          UNROLL_ROUNDS   UNROLL if an item has few chunks, or else NO_UNROLL
//          finish()

#define SLICES (GROUP_SIZE / SLICE_ITEMS)
#define GROUP_COLUMNS (PASSES * SLICES * COLUMNS)
#define OUTPUTS (M * GROUP_COLUMNS)
#define CHUNKS CEIL_DIV(K, CHUNK)
#define EACH_ROW UNROLL for (uint i = 0; i < M; i++)
#define EACH_COLUMN UNROLL for (uint j = 0; j < COLUMNS; j++)
#define EACH_PART UNROLL for (uint part = 0; part < CHUNK / WIDTH; part++)

// Dot products are so little code and so few registers that a few passes can be under way at once.
#if ROUNDS_INPUTS && PASSES * COLUMNS <= 32
#define UNROLL_PASSES UNROLL
#else
#define UNROLL_PASSES NO_UNROLL
#endif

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

// A chunk of a row of `a`, ready to be multiplied.
typedef struct {
#if ROUNDS_INPUTS
    int quads[CHUNK / 4];
    float scale;
#else
    vec_lanes parts[CHUNK / WIDTH];
#endif
    float total;
} Inputs;

#define VALUE_AT(parts, index) (parts)[(index) / WIDTH].at[(index) % WIDTH]

#if ROUNDS_INPUTS
INLINE int add_quad(int sum, uint codes, int inputs) {
    const ivec_lanes sums = {dot_add((ivec)(sum), (ivec)(as_int(codes)), (ivec)(inputs))};
    return sums.at[0];
}
#endif

INLINE Inputs inputs_at(TENSOR_PARAMETERS, uint m, uint k, const vec* folded) {
    Inputs inputs;
    vec_lanes parts[CHUNK / WIDTH];
    EACH_PART parts[part].all = load_a(TENSORS, m, k + part * WIDTH, folded);
#if ROUNDS_INPUTS
    vec_lanes peak = {(vec)(1e-30f)};  // It passes NaN on.
    UNROLL for (uint at = 0; at < CHUNK; at++) peak.all = op_max(peak.all, op_abs((vec)(VALUE_AT(parts, at))));
    const float factor = 127.0f / peak.at[0];
    int sum = 0;
    UNROLL for (uint quad = 0; quad < CHUNK / 4; quad++) {
        // Beside 1.5 * 2^23 a float has no fraction, and its lowest byte is the integer's.
#define BYTE(lane) (uchar)as_uint(VALUE_AT(parts, 4 * quad + lane) * factor + 0x1.8p23f)
        inputs.quads[quad] = as_int((uchar4)(BYTE(0), BYTE(1), BYTE(2), BYTE(3)));
        sum = add_quad(sum, 0x01010101u, inputs.quads[quad]);
    }
    inputs.scale = peak.at[0] * (1.0f / 127.0f);
    inputs.total = sum * inputs.scale;
#else
    vec total = 0.0f;
    EACH_PART total += inputs.parts[part].all = parts[part].all;
    inputs.total = sum_of_lanes(total);
#endif
    return inputs;
}

// Of a chunk of `a` with that of one column.
INLINE float product_with(const Inputs* a, Planes planes, uint n, uint k) {
    const Encoding e = ENCODING;
    float sum = 0.0f;
#if BITS_OF_CODE
    const __global uint* first = (const __global uint*)planes + place_in_plane(e, n, k, 32 / e.low_bits);
    const union {
        uint4 all;
        uint at[4];
    } words = {e.low_bits == 8 ? *(const __global uint4*)first : (uint4)(*(const __global uint2*)first, 0u, 0u)};
#define CODES(from) (QUAD(words.at[(from) * e.low_bits / 32], e.low_bits, from) | high_bits_at(planes, e, n, k + (from) / 4 * 4))
#if ROUNDS_INPUTS
    int steps = 0;
    UNROLL for (uint at = 0; at < CHUNK; at += 4) steps = add_quad(steps, CODES(at), a->quads[at / 4]);
    sum = steps * a->scale - e.zero_point * a->total;
#else
    // As the fraction of a float from 1 to 2, because converting an integer takes four times as long.
    UNROLL for (uint at = 0; at < CHUNK; at++)
        sum += VALUE_AT(a->parts, at) * as_float(0x3F800000u | (CODES(at) >> at % 4 * 8 & 0xFFu) << (23 - e.bits));
    sum = sum * (1 << e.bits) - ((1 << e.bits) + e.zero_point) * a->total;
#endif
    return sum * scale_at(planes, e, n, k) + (e.has_offsets ? a->total * offset_at(planes, e, n, k) : 0.0f);
#else
    vec_lanes parts[CHUNK / WIDTH];
    EACH_PART parts[part].all = load_reals(planes, e, place_in_plane(e, n, k + part * WIDTH, 1));
    UNROLL for (uint at = 0; at < CHUNK; at++) sum += VALUE_AT(a->parts, at) * VALUE_AT(parts, at);
    return sum;
#endif
}

INLINE void add_chunk(TENSOR_PARAMETERS, uint first_n, uint item, uint first_chunk, vec folded[M][FOLDS], __local Shares shares) {
    const uint along = item % SLICE_ITEMS, k = (first_chunk + along) * CHUNK;
    Inputs a[M];
    EACH_ROW a[i] = inputs_at(TENSORS, i, k, folded[i]);
    UNROLL_PASSES for (uint pass = 0; pass < PASSES; pass++) {
        const uint first = (pass * SLICES + item / SLICE_ITEMS) * COLUMNS;
        float sums[M][COLUMNS];
        EACH_COLUMN {
            const uint n = first_n + first + j;
            EACH_ROW sums[i][j] = product_with(&a[i], (Planes)B, N % GROUP_COLUMNS ? LESSER(n, N - 1) : n, k);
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
