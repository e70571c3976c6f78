// A persistent kernel for PoCL on x86-64: one launch that runs a whole list of other kernels, in order.
//
// Each work group is a worker. For each kernel of the list, it calls that kernel's compiled work-group function for
// its own share of the groups, and then steals from the others' shares. The shares follow the order of the groups, so
// a core mostly reads what it wrote in the layer before.
//
// A worker waits for groups to be done, and never for other workers to arrive. So any number of them finish the list,
// even one, and a worker that has no core holds up the others only while it is in the middle of a group.
//
// The launch's global offset is the address of a `Table`, which `runtime/opencl/pocl/persistent.py` writes.
//
// Expects  MOST_ARGUMENTS, COUNTER_BYTES

#define WIDTH 1
#include "include/builtins.h"

#define INLINE static inline __attribute__((always_inline))

// A wait spins while a short group could end, then gives way to other threads, and at last sleeps. In clocks:
#define SPINNING 20000
#define YIELDING 3000000
#define SLEEP_NANOSECONDS 50000

// The clocks in which a thread wakes, if its core is idle.
#define WAKING 500000

#define SYS_SCHED_YIELD 24
#define SYS_NANOSLEEP 35
#define SYS_SCHED_SETAFFINITY 203
#define SYS_SCHED_GETAFFINITY 204
#define SYS_GETCPU 309

#define CORE_WORDS (COUNTER_BYTES / 8)

// A claim takes this part of what is left of a share: few claims for many groups, and little imbalance at the end.
#define CLAIM_DIVISOR 4

typedef struct {
    ulong value;
    char own_cache_lines[COUNTER_BYTES - 8];
} Counter;

typedef struct {
    Counter exited, calls, arrived;
    ulong cores[CORE_WORDS];  // A bit for each core that a worker started on.
    Counter done;       // The groups that are finished, of all the kernels together.
    Counter claimed[];  // For each share: the number of a call, above 32 bits that count its claimed groups.
} Table;                // The calls follow.

typedef struct {
    ulong items, function, group_size, argument_count, bytes;
    ulong arguments[];  // The last may be longer.
} Call;

// What a work-group function knows of its launch. The rest differs between PoCL's versions, and is for printf.
typedef struct {
    ulong groups[3], offset[3], group_size[3], rest[8];
} Context;

INLINE ulong load(__global Counter* counter) {
    ulong value;
    __asm__ volatile("movq %1, %0" : "=r"(value) : "m"(counter->value) : "memory");
    return value;
}

INLINE void add(__global Counter* counter, ulong count) {
    __asm__ volatile("lock addq %1, %0" : "+m"(counter->value) : "r"(count) : "memory", "cc");
}

INLINE ulong compare_exchange(__global Counter* counter, ulong expected, ulong wanted) {
    __asm__ volatile("lock cmpxchgq %2, %1" : "+a"(expected), "+m"(counter->value) : "r"(wanted) : "memory", "cc");
    return expected;
}

INLINE ulong clocks(void) {
    uint low, high;
    __asm__ volatile("rdtsc" : "=a"(low), "=d"(high));
    return (ulong)high << 32 | low;
}

INLINE long system_call(long number, ulong first, ulong second, const ulong* third) {
    __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third) : "rcx", "r11", "memory");
    return number;
}

// Returns whether it was free.
INLINE bool take_core(__global Table* table) {
    uint core = 0;
    uchar was_taken;
    system_call(SYS_GETCPU, (ulong)&core, 0, 0);
    core %= 64 * CORE_WORDS;
    __asm__ volatile("lock btsl %2, (%1); setc %0" : "=q"(was_taken) : "r"(table->cores), "r"(core) : "memory", "cc");
    return !was_taken;
}

// Linux often wakes two workers on one core, and takes milliseconds to part them. The later one moves itself.
INLINE void find_own_core(__global Table* table) {
    ulong allowed[CORE_WORDS] = {0}, free[CORE_WORDS];
    if (take_core(table) || system_call(SYS_SCHED_GETAFFINITY, 0, sizeof allowed, allowed) < 0) return;
    for (uint at = 0; at < CORE_WORDS; at++) free[at] = allowed[at] & ~table->cores[at];
    if (system_call(SYS_SCHED_SETAFFINITY, 0, sizeof free, free) < 0) return;
    system_call(SYS_SCHED_SETAFFINITY, 0, sizeof allowed, allowed);
    take_core(table);
}

#define XMM_0_TO_15 "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15"
#define XMM_16_TO_31 "xmm16", "xmm17", "xmm18", "xmm19", "xmm20", "xmm21", "xmm22", "xmm23", "xmm24", "xmm25", "xmm26", "xmm27", "xmm28", "xmm29", "xmm30", "xmm31"
#define MASKS "k0", "k1", "k2", "k3", "k4", "k5", "k6", "k7"

// OpenCL C has no function pointers. This is System V's convention, below the red zone of the caller's stack.
INLINE void run_group(ulong function, const ulong* arguments, const Context* context, ulong group) {
    __asm__ volatile(
        "movq %%rsp, %%r12; subq $128, %%rsp; andq $-16, %%rsp; xorl %%ecx, %%ecx; xorl %%r8d, %%r8d;"
        "callq *%%rax; movq %%r12, %%rsp"
        : "+a"(function), "+D"(arguments), "+S"(context), "+d"(group)
        :
        : "rcx", "r8", "r9", "r10", "r11", "r12", XMM_0_TO_15, XMM_16_TO_31, MASKS, "memory", "cc");
}

INLINE void wait_for(__global Counter* counter, ulong count) {
    const long nap[2] = {0, SLEEP_NANOSECONDS};
    for (const ulong start = clocks(); load(counter) < count;) {
        const ulong waited = clocks() - start;
        if (waited < SPINNING) __asm__ volatile("pause");
        else system_call(waited < YIELDING ? SYS_SCHED_YIELD : SYS_NANOSLEEP, (ulong)nap, 0, 0);
    }
}

// Runs the groups from `first` to `end` that no one else claims, and returns how many those were.
INLINE ulong run_share(__global Counter* claimed, ulong number, ulong first, ulong end, ulong function,
                       const ulong* arguments, const Context* context) {
    ulong ran = 0, seen = load(claimed);
    while (seen >> 32 <= number) {
        const ulong taken = seen >> 32 == number ? (uint)seen : 0;
        const ulong count = (end - first - taken + CLAIM_DIVISOR - 1) / CLAIM_DIVISOR;
        if (!count) break;
        const ulong expected = seen, wanted = number << 32 | (taken + count);
        if ((seen = compare_exchange(claimed, expected, wanted)) != expected) continue;
        for (ulong at = 0; at < count; at++) run_group(function, arguments, context, first + taken + at);
        ran += count;
        seen = wanted;
    }
    return ran;
}

// Out of line, because PoCL 5 and 6 crash on assembly in a kernel's own body.
static __attribute__((noinline)) void work(__global Table* table, uint worker, uint workers) {
    const __global Call* call = (const __global Call*)&table->claimed[workers];
    Context context = {{0, 1, 1}, {0, 0, 0}, {0, 1, 1}, {0}};
    ulong arguments[MOST_ARGUMENTS], due = 0, all_awake = clocks() + WAKING;
    add(&table->arrived, 1);
    if (!load(&table->exited)) find_own_core(table);

    for (ulong number = 0, calls = table->calls.value; number < calls; number++) {
        const ulong groups = call->items / call->group_size;
        context.groups[0] = groups;
        context.group_size[0] = call->group_size;
        for (ulong at = 0; at < call->argument_count; at++) arguments[at] = (ulong)&call->arguments[at];

        if (clocks() > all_awake) {
            // One that is late may be queued on this core, and must run before it can move.
            if (load(&table->arrived) < workers) system_call(SYS_SCHED_YIELD, 0, 0, 0);
            all_awake = (ulong)-1;
        }
        wait_for(&table->done, due);
        due += groups;
        for (uint turn = 0; turn < workers && (turn == 0 || load(&table->done) < due); turn++) {
            const uint share = (worker + turn) % workers;
            const ulong first = (groups * share + workers - 1) / workers, end = (groups * (share + 1) + workers - 1) / workers;
            if (first == end) continue;
            const ulong ran = run_share(&table->claimed[share], number, first, end, call->function, arguments, &context);
            if (ran) add(&table->done, ran);
        }
        call = (const __global Call*)((const __global char*)call + call->bytes);
    }
    add(&table->exited, 1);
}

__kernel void persistent(uint workers) {
    work((__global Table*)(get_global_id(0) - get_group_id(0)), get_group_id(0), workers);
}
