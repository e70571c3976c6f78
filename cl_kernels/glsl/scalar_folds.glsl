// Folds over single values, such as the lanes of a vector.

total_lane combine_scalars(int fold, total_lane x, total_lane y) { return lane_of(combine(fold, splat(x), splat(y)), 0u); }

total_lane combine_lanes(int fold, total values) {
    total_lane result = lane_of(values, 0u);
    for (uint lane = 1u; lane < WIDTH; lane++) result = combine_scalars(fold, result, lane_of(values, lane));
    return result;
}

shared total_lane team_shares[GROUP_SIZE];

// Of each `team` neighbouring work items' shares, in a fixed order. All work items of the group must call it.
total_lane combine_team(int fold, total_lane share, uint team) {
    if (team == 1u) return share;
    uint member = ITEM % team;
    SYNCHRONISE();
    team_shares[ITEM] = share;
    SYNCHRONISE();
    for (uint reach = team / 2u; reach > 0u; reach /= 2u) {
        if (member < reach) team_shares[ITEM] = combine_scalars(fold, team_shares[ITEM], team_shares[ITEM + reach]);
        SYNCHRONISE();
    }
    return team_shares[ITEM - member];
}
