// Draws an index from the softmax of each row of logits, after temperature, top-k and top-p. Nothing is sorted.
//
// A work group takes a row, and its work items read neighbouring vectors. Each limit becomes a floor under the
// logits, which is found by bisection. A few passes over the row leave so few candidates that they fit in local
// memory, where the bisection ends. The draw inverts the cumulative sum, in the order of the indices: it sums
// PARTS parts of the row, then PARTS parts of the one that the random number falls in, and so on.
//
// NaN fails every comparison with a floor, and so counts as minus infinity.
//
// Expects  VOCABULARY; GROUP_SIZE, a power of two; LOCAL_BYTES, at least 32 for each work item
//          SETTINGS, the parameters between the logits and the result
//          SEED, STEP, TEMPERATURE, TOP_K, TOP_P, which read those with FIRST or are constants

#if GROUP_SIZE == 1
#define WIDTH 8
#else
#define WIDTH 4
#endif
#include "include/vectors.h"
#include "include/elementary.h"
#include "include/functions.h"

#define FIRST(setting) setting[0]
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define VECTORS CEIL_DIV((uint)VOCABULARY, WIDTH)
#define WHOLE_VECTORS ((uint)VOCABULARY / WIDTH)
#define BATCH 4  // Vectors that are loaded together, so that none waits for the one before.
#define MOST_LISTED GREATER(LESSER(LOCAL_BYTES / 16 / WIDTH * WIDTH, 2048), WIDTH)
#define PARTS LESSER(GREATER(GROUP_SIZE, 4), 32)  // Also how many work items sum for the whole group.
#define TEAM CEIL_DIV(GROUP_SIZE, PARTS)
#define STEPS_BY_VALUE 24  // Later ones halve the range of the bits, which ends within 32 whatever the values.
#define FIRST_REACH 6.0f  // How far below the largest logit the search starts. A mask may put the least at -1e38.

#if GROUP_SIZE == 1
#define ITEM 0u
#define SYNCHRONISE()
#else
#define ITEM ((uint)get_local_id(0))
#define SYNCHRONISE() barrier(CLK_LOCAL_MEM_FENCE)
#endif
#define EACH_OF_BATCH UNROLL for (uint n = 0; n < BATCH; n++)
#define ALL_LANES UNROLL for (uint lane = 0; lane < WIDTH; lane++)

// Repeats a statement for each vector `X`, whose number is `start + n * stride`. Minus infinity may follow the last.
#define EACH_VECTOR(first, end, stride)                                                           \
    NO_UNROLL for (uint start = (first); start < (end); start += BATCH * (stride))                \
        for (Batch batch = batch_at(row, start, end, stride); batch.is_new; batch.is_new = false) \
            EACH_OF_BATCH
#define X (batch.at[n])

typedef struct {
    const __global float* logits;
    vec tail;  // What follows the whole vectors, padded with minus infinity.
    uint whole_vectors;
    bool is_aligned;
    float top, scale;
} Row;

typedef struct {
    vec at[BATCH];
    bool is_new;
} Batch;

typedef float2 Tally;  // How many logits, and the sum of their weights.

typedef struct {
    vec list[MOST_LISTED / WIDTH];
    float2 shares[PARTS * TEAM], parts[PARTS];
} Shared;

INLINE vec whole_vector(const Row* row, uint v) { return load_float(row->logits + (size_t)v * WIDTH, WIDTH, row->is_aligned); }

INLINE vec vector_at(const Row* row, uint v) { return v < row->whole_vectors ? whole_vector(row, v) : row->tail; }

INLINE Batch batch_at(const Row* row, uint first, uint end, uint stride) {
    Batch batch;
    batch.is_new = true;
    if (first + (BATCH - 1) * stride < LESSER(end, row->whole_vectors)) {
        EACH_OF_BATCH X = whole_vector(row, first + n * stride);
    } else {
        EACH_OF_BATCH X = first + n * stride < end ? vector_at(row, first + n * stride) : (vec)(-INFINITY);
    }
    return batch;
}

INLINE float lane_of(vec values, uint lane) {
    const vec_lanes each = {values};
    return each.at[lane];
}

INLINE float sum_of(vec values) {
    float sum = 0.0f;
    ALL_LANES sum += lane_of(values, lane);
    return sum;
}

INLINE bool reaches(vec x, float least) {
#if defined(ON_POCL_CPU) && defined(__AVX__) && WIDTH == 8
    return __builtin_ia32_movmskps256(as_float8(x >= least));
#else
    bool found = false;
    ALL_LANES found |= lane_of(x, lane) >= least;
    return found;
#endif
}

// The difference stays finite, so that a scale of zero gives no NaN.
INLINE vec weights_of(const Row* row, vec x, float least) {
    const vec difference = x - row->top;
    return x >= least ? op_exp(GREATER(difference, (vec)(-FLT_MAX)) * row->scale) : (vec)(0.0f);
}

// Of (logit, index): the larger logit, or the earlier of two that are equal.
INLINE float2 better(float2 a, float2 b) { return b.x > a.x || (b.x == a.x && b.y < a.y) ? b : a; }

INLINE float2 combined(float2 a, float2 b, bool picks) { return picks ? better(a, b) : a + b; }

// Combines each team's shares into its part, in a fixed order.
INLINE void combine_teams(__local Shared* shared, bool picks) {
    SYNCHRONISE();
    NO_UNROLL for (uint part = ITEM; part < PARTS; part += GROUP_SIZE) {
        float2 result = shared->shares[part];
        UNROLL_A_LITTLE for (uint member = 1; member < TEAM; member++)
            result = combined(result, shared->shares[member * PARTS + part], picks);
        shared->parts[part] = result;
    }
    SYNCHRONISE();
}

// The sum, or the best, of all work items' values.
INLINE float2 of_group(__local Shared* shared, float2 own, bool picks) {
#if GROUP_SIZE > 1
    shared->shares[ITEM] = own;
    if (ITEM + GROUP_SIZE < PARTS) shared->shares[ITEM + GROUP_SIZE] = 0.0f;
    combine_teams(shared, picks);
    own = shared->parts[0];
    UNROLL_A_LITTLE for (uint part = 1; part < LESSER(PARTS, GROUP_SIZE); part++) own = combined(own, shared->parts[part], picks);
#endif
    return own;
}

// The largest logit, and its first index.
INLINE float2 largest(const Row* row, uint vectors, __local Shared* shared) {
    vec tops[BATCH], starts[BATCH];
    EACH_OF_BATCH tops[n] = -INFINITY, starts[n] = 0.0f;
    EACH_VECTOR(ITEM, vectors, GROUP_SIZE) {
        starts[n] = X > tops[n] ? (vec)((float)(int)start) : starts[n];
        tops[n] = GREATER(X, tops[n]);
    }
    float2 best = (float2)(-INFINITY, 0.0f);
    EACH_OF_BATCH ALL_LANES
        best = better(best, (float2)(lane_of(tops[n], lane), (lane_of(starts[n], lane) + n * GROUP_SIZE) * WIDTH + lane));
    return of_group(shared, best, true);
}

// Of the logits from `least` up: in the row or, if any are `listed`, in the list.
INLINE Tally tally(const Row* row, uint vectors, __local Shared* shared, uint listed, float least, bool weighs) {
    vec count = 0.0f, weight = 0.0f;
    if (listed) {
        NO_UNROLL for (uint v = ITEM; v < CEIL_DIV(listed, WIDTH); v += GROUP_SIZE) {
            const vec x = shared->list[v];
            count += op_ge(x, least);
            if (weighs) weight += weights_of(row, x, least);
        }
    } else {
        NO_UNROLL for (uint start = ITEM; start < vectors; start += BATCH * GROUP_SIZE) {
            const Batch batch = batch_at(row, start, vectors, GROUP_SIZE);
            vec found = 0.0f;
            EACH_OF_BATCH found += op_ge(X, least);
            count += found;
            if (weighs && reaches(found, 1.0f)) EACH_OF_BATCH weight += weights_of(row, X, least);
        }
    }
    return of_group(shared, (Tally)(sum_of(count), sum_of(weight)), false);
}

// Copies the `count` logits from `least` up to, but not, `beyond` to the list. Their order is the same in every run.
INLINE void make_list(const Row* row, uint vectors, __local Shared* shared, float least, float beyond, uint count) {
    __local float* list = (__local float*)shared->list;
    uint place = 0;
    bool has_any = true;
#if GROUP_SIZE > 1
    vec found = 0.0f;
    EACH_VECTOR(ITEM, vectors, GROUP_SIZE) found += op_ge(X, least) - op_ge(X, beyond);
    has_any = sum_of(found) > 0.0f;
    of_group(shared, (float2)(sum_of(found), 0.0f), false);
    if (has_any) {
        NO_UNROLL for (uint part = 0; part < ITEM % PARTS; part++) place += (uint)shared->parts[part].x;
        NO_UNROLL for (uint other = ITEM % PARTS; other < ITEM; other += PARTS) place += (uint)shared->shares[other].x;
    }
#endif
    EACH_VECTOR(ITEM, has_any ? vectors : 0, GROUP_SIZE) if (reaches(X, least)) ALL_LANES {
        const float logit = lane_of(X, lane);
        if (logit >= least && logit < beyond && place < count) list[place++] = logit;
    }
    NO_UNROLL for (uint at = count + ITEM; at < CEIL_DIV(count, WIDTH) * WIDTH; at += GROUP_SIZE) list[at] = -INFINITY;
    SYNCHRONISE();
}

// Integers in the order of the floats, with both zeros alike.
INLINE int key_of(float x) { return as_int(x) < 0 ? -(as_int(x) & INT_MAX) : as_int(x); }
INLINE float value_of(int key) { return as_float(key < 0 ? -key | INT_MIN : key); }

// Raises `least` as far as leaves `limit` logits; or, if it `weighs`, that share of their weight.
INLINE float raised(const Row* row, uint vectors, __local Shared* shared, float least, float limit, bool weighs) {
    // There is enough from the key `low` up, and too little from `high` up. `from_low` counts the former, once known.
    int low = key_of(least), high = key_of(row->top) + 1;
    float from_low = INFINITY, needed = limit, reach = FIRST_REACH;
    Tally at_high = 0.0f, unlisted = 0.0f;
    uint listed = 0;
    // Step 0 only finds the total weight.
    NO_UNROLL for (uint step = !weighs; low + 1 < high && from_low - at_high.x > 1.0f && (weighs || from_low != needed); step++) {
        if (!listed && from_low - at_high.x <= MOST_LISTED) {
            listed = (uint)(from_low - at_high.x), unlisted = at_high;
            make_list(row, vectors, shared, value_of(low), value_of(high), listed);
        }
        const float upper = value_of(high - 1), middle = 0.5f * value_of(low) + 0.5f * upper;
        int pivot = key_of(GREATER(middle, upper - reach));
        if (step > STEPS_BY_VALUE || pivot <= low || pivot >= high) pivot = low + (int)(((uint)high - (uint)low) / 2);
        pivot = step ? pivot : low;

        const Tally found = unlisted + tally(row, vectors, shared, listed, value_of(pivot), weighs);
        needed = step ? needed : limit * found.y;
        if ((weighs ? found.y : found.x) >= needed) low = pivot, from_low = found.x;
        else high = pivot, at_high = found, reach *= 1.5f;
    }
    return value_of(low);
}

// Where `target` falls among some weights. Rounding may leave it past their end, which gives the last that has any.
#define FIND(chosen, count, weight_at)                                                            \
    uint chosen = 0;                                                                              \
    {                                                                                             \
        float rest = target;                                                                      \
        UNROLL_A_LITTLE for (uint at = 0; at < (count); at++) {                                   \
            const float weight = (weight_at);                                                     \
            if (weight > 0.0f && rest >= 0.0f) chosen = at, target = rest;                        \
            rest -= weight;                                                                       \
        }                                                                                         \
    }

INLINE uint drawn(const Row* row, uint vectors, __local Shared* shared, float least, float noise) {
    uint first = 0, end = vectors;
    float target = -1.0f;
    do {
        const uint span = CEIL_DIV(end - first, PARTS);
        SYNCHRONISE();
        NO_UNROLL for (uint share = ITEM; share < PARTS * TEAM; share += GROUP_SIZE) {
            const uint part = share / TEAM, member = share % TEAM, own = first + part * span;
            vec weight = 0.0f;
            EACH_VECTOR(own + member, LESSER(own + span, end), TEAM) if (reaches(X, least)) weight += weights_of(row, X, least);
            shared->shares[member * PARTS + part] = (Tally)(0.0f, sum_of(weight));
        }
        combine_teams(shared, false);
        if (target < 0.0f) {
            float sum = 0.0f;
            UNROLL_A_LITTLE for (uint part = 0; part < PARTS; part++) sum += shared->parts[part].y;
            target = noise * sum;
        }
        FIND(part, PARTS, shared->parts[at].y)
        first += part * span, end = LESSER(first + span, end);
    } while (end - first > 1);
    const vec_lanes weights = {weights_of(row, vector_at(row, first), least)};
    FIND(lane, WIDTH, weights.at[at])
    return first * WIDTH + lane;
}

KERNEL sample(const __global float* logits, SETTINGS, __global int* indices SIZE_PARAMETER) {
    __local Shared shared;
    const uint number = (uint)get_group_id(0), vectors = VECTORS;
    const float temperature = TEMPERATURE, top_p = TOP_P;
    const int top_k = TOP_K;

    Row row;
    row.logits = logits + (size_t)number * VOCABULARY;
    row.whole_vectors = WHOLE_VECTORS, row.is_aligned = VOCABULARY % WIDTH == 0;
    vec_lanes tail;
    ALL_LANES tail.at[lane] = lane < VOCABULARY % WIDTH ? row.logits[WHOLE_VECTORS * WIDTH + lane] : -INFINITY;
    row.tail = tail.all;

    const float2 best = largest(&row, vectors, &shared);
    uint index = (uint)best.y;
    if (temperature > 0.0f && best.x > -INFINITY && best.x < INFINITY) {
        row.top = best.x, row.scale = LESSER(1.0f / temperature, FLT_MAX);
        float least = -FLT_MAX;
        NO_UNROLL for (uint weighs = 0; weighs < 2; weighs++)
            if (weighs ? top_p < 1.0f : top_k > 0 && (uint)top_k < VOCABULARY)
                least = raised(&row, vectors, &shared, least, weighs ? top_p : (float)top_k, weighs);
        index = drawn(&row, vectors, &shared, least, uniform_noise(SEED, STEP, number));
    }
    if (ITEM == 0) indices[number] = index;
}
