// `generic/end_of_step.cl` as a shader: copies a loop's new states, adds to its stacks, and counts.

#define COPY(count, move) for (uint at = GROUP * CHUNK + ITEM; at < min((GROUP + 1u) * CHUNK, count); at += GROUP_SIZE) move;

void kernel() {
    uint now = COUNTERS_read(GROUP);
    memoryBarrierBuffer();
    barrier();
    if (ITEM == 0u) COUNTERS_write(GROUP, now + 1u);
    if (GLOBAL_ITEM == 0u) STEP_write(0u, now + 1u);
    COPIES
}
