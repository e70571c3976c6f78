// Ends a step of a loop: copies the new states, adds to the stacks, and counts. A group copies CHUNK values of each.
//
// Expects  CHUNK, GROUP_SIZE, PARAMETERS, STEP and COUNTERS (two of the parameters), COPIES (uses of COPY)

#define COPY(count, move) for (uint at = first + item, end = min(first + CHUNK, count); at < end; at += GROUP_SIZE) move;

__kernel void end_of_step(PARAMETERS SIZE_PARAMETER) {
    const uint group = get_group_id(0), item = get_local_id(0), first = group * CHUNK;
    const uint now = COUNTERS[group];
#if GROUP_SIZE > 1
    barrier(CLK_GLOBAL_MEM_FENCE);
#endif
    if (item == 0) {
        COUNTERS[group] = now + 1;
        if (group == 0) *STEP = now + 1;
    }
    COPIES
}
