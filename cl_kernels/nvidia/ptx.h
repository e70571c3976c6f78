// NVIDIA's instructions around the tensor cores, from Ampere on.
//
// Operands lie in local memory in lines of 128 bytes. Within each line, chunks of 16 bytes change places
// by the line's number, so that eight lines can be read or written at once in different memory banks.

typedef uint Shared;  // An address in local memory.
#define SHARED(array) ((uint)(size_t)(array))
#define PTX __asm__ __volatile__

// The driver's compiler cannot reach Hopper's target, so these go through it as comments. `Need.wgmma` restores them.
#define ON_HOPPER "// on sm_90a: "

INLINE Shared chunk_at(Shared first, uint line, uint chunk) { return first + line * 128 + (chunk ^ line % 8) * 16; }

// Starts to copy 16 bytes, or to write zeros. `again` keeps them in the first-level cache too.
INLINE void start_copy(Shared to, const __global void* from, bool exists, bool again) {
    if (again) PTX("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(exists ? 16 : 0));
    else PTX("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(exists ? 16 : 0));
}
#define END_BATCH_OF_COPIES() PTX("cp.async.commit_group;" ::: "memory")
#define AWAIT_ALL_BUT(batches) PTX("cp.async.wait_group %0;" ::"n"(batches) : "memory")

// Four matrices of eight chunks. Each eight lanes name the chunks of one.
INLINE uint4 load_matrices(Shared chunk, bool transposed) {
    uint a, b, c, d;
    if (transposed)
        PTX("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
            : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(chunk));
    else
        PTX("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
            : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(chunk));
    return (uint4)(a, b, c, d);
}

// A warp's product of 16 rows and 8 columns, 32 bytes deep. Lane l holds the columns 2 * (l % 4) and the
// next, of row l / 4 and then of the row eight below.
#if OPERAND_BYTES == 1
#define MMA "m16n8k32.row.col.s32.u8.s8.s32"
#define SUM "+r"
#elif OPERANDS_ARE_BF16
#define MMA "m16n8k16.row.col.f32.bf16.bf16.f32"
#define SUM "+f"
#define PAIR_OF_OPERANDS pair_of_bfloats
#elif OPERAND_BYTES == 2
#define MMA "m16n8k16.row.col.f32.f16.f16.f32"
#define SUM "+f"
#define PAIR_OF_OPERANDS pair_of_halves
#else
#define MMA "m16n8k8.row.col.f32.tf32.tf32.f32"
#define SUM "+f"
#endif
INLINE void multiply_matrices(total_lane* sums, uint4 a, uint2 b) {
    PTX("mma.sync.aligned." MMA " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : SUM(sums[0]), SUM(sums[1]), SUM(sums[2]), SUM(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

INLINE void multiply_twice(total_lane* sums, uint4 rows, uint4 columns) {
    multiply_matrices(sums, rows, columns.lo);
    multiply_matrices(sums + 4, rows, columns.hi);
}

// Left to themselves the tensor cores cut an f32 short, which would shrink every sum.
INLINE uint as_tf32(uint bits) {
    __asm__("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(as_float(bits)));
    return bits;
}

// 16 rows or columns, 32 bytes deep. This lane names a chunk of the `far` eight of them, in the `deep` half.
INLINE uint4 load_operand(Shared slice, bool along_k, uint first, uint step, uint far, uint deep) {
    const uint row = get_local_id(0) % 8;
    const uint4 bits = along_k
        ? load_matrices(chunk_at(slice + first * 128, 8 * far + row, 2 * step + deep), false)
        : load_matrices(chunk_at(slice + (first / 64 * 64 + 16 * step) * 128, 8 * deep + row, first % 64 / 8 + far), true);
    return OPERAND_BYTES < 4 ? bits : (uint4)(as_tf32(bits.x), as_tf32(bits.y), as_tf32(bits.z), as_tf32(bits.w));
}

INLINE float quick_exp(float x) {
    __asm__("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * M_LOG2E_F));
    return x;
}

#include "nvidia/shuffles.h"

// Of a row's two pairs of columns among 16, neighbours swap one. Each then has four in a row: see `fragments.h`.
INLINE void swap_pairs(float* near, float* far) {
    const bool is_odd = get_local_id(0) % 2;
    UNROLL for (uint i = 0; i < 2; i++) {
        const float taken = from_lane(is_odd ? near[i] : far[i], 1);
        near[i] = is_odd ? taken : near[i];
        far[i] = is_odd ? far[i] : taken;
    }
}
