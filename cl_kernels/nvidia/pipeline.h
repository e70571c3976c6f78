// Warp specialisation on Hopper. A group's first warpgroup is the producer: it only copies, into rings of stages in
// local memory. The others are consumers: they only multiply, and so get most of the registers.
//
// Expects  PRODUCER_REGISTERS, CONSUMER_REGISTERS

#define BECOME_PRODUCER() PTX(ON_HOPPER "setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(PRODUCER_REGISTERS))
#define BECOME_CONSUMER() PTX(ON_HOPPER "setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(CONSUMER_REGISTERS))

// Lets the compiler know that it is, so that it can use uniform registers and branches.
INLINE uint same_in_warp(uint number) {
    PTX("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(number));
    return number;
}

// An mbarrier takes 8 bytes. It ends a phase each time that so many have arrived.
INLINE void start_barrier(Shared mbarrier, uint arrivals) {
    PTX("mbarrier.init.shared.b64 [%0], %1;" ::"r"(mbarrier), "r"(arrivals) : "memory");
}

INLINE void arrive_as_warp(Shared mbarrier) {
    PTX("{ .reg .pred leads; setp.eq.u32 leads, %1, 0; @leads mbarrier.arrive.shared.b64 _, [%0]; }"
        ::"r"(mbarrier), "r"((uint)get_local_id(0) % 32) : "memory");
}

// Only the parity counts, so the phase before must be over already.
INLINE void await_phase(Shared mbarrier, uint phase) {
    PTX("{ .reg .pred over; retry: mbarrier.try_wait.parity.shared.b64 over, [%0], %1; @!over bra retry; }"
        ::"r"(mbarrier), "r"(phase % 2) : "memory");
}

// Its stages are used in turn, and `use` counts those uses. Each has an mbarrier for being full, and one for empty.
typedef struct {
    Shared memory, barriers;
    uint stages, stage_bytes;
} Ring;

INLINE Shared stage_of(Ring ring, uint use) { return ring.memory + use % ring.stages * ring.stage_bytes; }
INLINE Shared when_full(Ring ring, uint use) { return ring.barriers + use % ring.stages * 16; }
INLINE Shared when_empty(Ring ring, uint use) { return when_full(ring, use) + 8; }

// `readers` is the number of warpgroups that read a stage. A barrier of the whole group must follow.
INLINE void start_ring(Ring ring, uint readers) {
    const uint item = get_local_id(0);
    if (item >= ring.stages) return;
    start_barrier(when_full(ring, item), 128);
    start_barrier(when_empty(ring, item), 4 * readers);
}

INLINE Shared stage_to_fill(Ring ring, uint use) {
    await_phase(when_empty(ring, use), use / ring.stages - 1);
    return stage_of(ring, use);
}

// The stage is full once the copies that have been started so far are done.
INLINE void end_filling(Ring ring, uint use) {
    PTX("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(when_full(ring, use)) : "memory");
}

#define AWAIT_ALL_COPIES() PTX("cp.async.wait_all;" ::: "memory")

INLINE Shared full_stage(Ring ring, uint use) {
    await_phase(when_full(ring, use), use / ring.stages);
    return stage_of(ring, use);
}

// The tensor cores may then read it, and the full stages before it.
INLINE Shared stage_to_read(Ring ring, uint use) {
    const Shared stage = full_stage(ring, use);
    PUBLISH_COPIES();
    return stage;
}

INLINE void end_reading(Ring ring, uint use) { arrive_as_warp(when_empty(ring, use)); }
