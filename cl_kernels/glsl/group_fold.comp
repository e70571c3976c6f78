// `generic/group_fold.cl` as a shader: a team of work items strides through the terms of one kept position.

#include "glsl/scalar_folds.glsl"

#define TEAMS (GROUP_SIZE / TEAM)
#define STRIDE (TEAM * WIDTH)
#define CHUNK (STRIDE * 1024u)  // Combined apart first, so that long sums keep their accuracy.

total fold_of(uint row, int fold, Folded folded) {
    total share = identity(fold);
    for (uint chunk = ITEM % TEAM * WIDTH; chunk < STEPS; chunk += CHUNK) {
        total part = identity(fold);
        for (uint at = chunk; at < min(chunk + CHUNK, STEPS); at += STRIDE) {
            uint lanes = LANES(at, STEPS);
            part = combine(fold, part, only_lanes(lanes, term(row, at, lanes, fold, folded), identity(fold)));
        }
        share = combine(fold, share, part);
    }
    return splat(combine_team(fold, combine_lanes(fold, share), TEAM));
}

void kernel() {
    // A team past the last row still has to reach the barriers.
    uint row = GROUP * TEAMS + ITEM / TEAM, member = ITEM % TEAM;
    bool exists = TEAMS == 1u || row < ROWS;
    Folded folded = folded_as(identity(0));
    EACH_FOLD(folded[fold] = fold_of(exists ? row : 0u, fold, folded))
    if (!exists) return;
    if (STORES_EVERY_STEP != 0u) for (uint at = member * WIDTH; at < STEPS; at += STRIDE) finish(row, at, LANES(at, STEPS), folded);
    else if (member == 0u) finish(row, 0u, 1u, folded);
}
