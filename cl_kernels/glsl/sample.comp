// Draws an index from the softmax of each row of logits, as `generic/sample.cl` does. A work group takes a row.
//
// Each limit becomes a floor under the logits. It is searched among integers that are ordered as floats are, with four
// pivots in each pass. The draw inverts the cumulative sum, in the order of the indices.

#include "glsl/functions.glsl"

#define FIRST(setting) setting(0u)
#define EACH_LOGIT for (uint at = ITEM; at < VOCABULARY; at += GROUP_SIZE)
#define SPAN CEIL_DIV(VOCABULARY, GROUP_SIZE)

shared vec4 shares[GROUP_SIZE];
float top, scale;

float logit_at(uint at) {
    float logit = logits(GROUP * VOCABULARY + at);
    return is_nan(logit) ? -INFINITY : logit;
}

// The difference stays finite, so that a scale of zero gives no NaN.
float weight_of(float logit, float least) { return logit >= least ? op_exp(max(logit - top, -LARGEST_FLOAT) * scale) : 0.0; }

// Of (logit, index): the larger logit, or the earlier of two that are equal.
vec4 better(vec4 a, vec4 b) { return b.x > a.x || (b.x == a.x && b.y < a.y) ? b : a; }

// The sum, or the best, of all work items' values.
vec4 of_group(vec4 own, bool picks) {
    SYNCHRONISE();
    shares[ITEM] = own;
    for (uint reach = GROUP_SIZE / 2u; reach > 0u; reach /= 2u) {
        SYNCHRONISE();
        if (ITEM < reach) shares[ITEM] = own = picks ? better(own, shares[ITEM + reach]) : own + shares[ITEM + reach];
    }
    SYNCHRONISE();
    return shares[0];
}

int key_of(float x) { return floatBitsToInt(x) < 0 ? -(floatBitsToInt(x) & HIGHEST_INTEGER) : floatBitsToInt(x); }
float value_of(int key) { return intBitsToFloat(key < 0 ? -key | LOWEST_INTEGER : key); }

// How many logits there are from each pivot up, or their weight.
vec4 tally(ivec4 pivots, bool weighs) {
    vec4 found = vec4(0.0);
    EACH_LOGIT {
        float logit = logit_at(at);
        found += vec4(greaterThanEqual(ivec4(key_of(logit)), pivots)) * (weighs ? weight_of(logit, -LARGEST_FLOAT) : 1.0);
    }
    return of_group(found, false);
}

// Raises `least` as far as leaves `limit` logits; or, if it `weighs`, that share of their weight.
float raised(float least, float limit, bool weighs) {
    // There is enough from the key `low` up, and too little from `high` up.
    int low = key_of(least), high = key_of(top) + 1;
    float needed = weighs ? limit * tally(ivec4(low), true).x : limit;
    while (low + 1 < high) {
        ivec4 pivots = min(low + ivec4(max((uint(high) - uint(low)) / 5u, 1u) * uvec4(1, 2, 3, 4)), high - 1);
        vec4 found = tally(pivots, weighs);
        for (int n = 0; n < 4; n++) {
            if (found[n] < needed) high = min(high, pivots[n]);
            else if (pivots[n] < high) low = pivots[n];
        }
    }
    return value_of(low);
}

// Where `target` falls among some weights. Rounding may leave it past their end, which gives the last that has any.
#define FIND(chosen, first, end, weight_at)                                                       \
    uint chosen = first;                                                                          \
    {                                                                                             \
        float rest = target;                                                                      \
        for (uint at = first; at < (end); at++) {                                                 \
            float weight = (weight_at);                                                           \
            if (weight > 0.0 && rest >= 0.0) chosen = at, target = rest;                          \
            rest -= weight;                                                                       \
        }                                                                                         \
    }

// Only the first work item's result counts.
uint drawn(float least, float noise) {
    float own = 0.0;
    for (uint at = ITEM * SPAN; at < min((ITEM + 1u) * SPAN, VOCABULARY); at++) own += weight_of(logit_at(at), least);
    float target = noise * of_group(vec4(own), false).x;
    SYNCHRONISE();
    shares[ITEM] = vec4(own);
    SYNCHRONISE();
    if (ITEM != 0u) return 0u;
    FIND(part, 0u, GROUP_SIZE, shares[at].x)
    FIND(index, part * SPAN, min((part + 1u) * SPAN, VOCABULARY), weight_of(logit_at(at), least))
    return index;
}

void kernel() {
    vec4 best = vec4(-INFINITY, 0.0, 0.0, 0.0);
    EACH_LOGIT best = better(best, vec4(logit_at(at), at, 0.0, 0.0));
    best = of_group(best, true);

    uint index = uint(best.y);
    float temperature = float(TEMPERATURE), top_p = float(TOP_P), least = -LARGEST_FLOAT;
    if (temperature > 0.0 && is_finite(best.x)) {
        top = best.x, scale = min(1.0 / temperature, LARGEST_FLOAT);
        if (int(TOP_K) > 0 && uint(TOP_K) < VOCABULARY) least = raised(least, float(TOP_K), false);
        if (top_p < 1.0) least = raised(least, top_p, true);
        index = drawn(least, uniform_noise(uint(SEED), uint(STEP), GROUP));
    }
    if (ITEM == 0u) indices_write(GROUP, index);
}
