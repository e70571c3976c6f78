// One link of the chain that tests a driver. It uses what a chain rewrites: group numbers, local memory, barriers
// and an argument by value. Each result depends on values that distant groups wrote in the link before.
//
// Expects  GROUP_SIZE, COUNT (a multiple of it)

__kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))
void chain_check(const __global uint* restrict from, __global uint* restrict to, int link) {
    __local uint shared[GROUP_SIZE];
    const uint item = get_global_id(0), member = get_local_id(0);
    shared[member] = from[COUNT - 1 - item] * 2654435761u + from[item * 37u % COUNT];
    barrier(CLK_LOCAL_MEM_FENCE);
    to[item] = (shared[(member + 33) % GROUP_SIZE] ^ shared[member] >> 7) + (uint)get_group_id(0) + link;
}
