// Stands in for ptx.h and warp_products.h, so that a CPU can run the rest of tensor_tiles.cl.
// It fills each lane's sums as the PTX manual lays them out, or as they lie once their pairs are swapped.

typedef __local uchar* Shared;
#define SHARED(array) ((Shared)(array))
#define END_BATCH_OF_COPIES()
#define AWAIT_ALL_BUT(batches)
#define PUBLISH_COPIES()
#define AWAIT_PRODUCTS(sums, unfinished)
#define swap_pairs(near, far)
#define SLICES_IN_USE 1
#define PRODUCTS_RUN_ALONE false

INLINE Shared chunk_at(Shared first, uint line, uint chunk) { return first + line * 128 + (chunk ^ line % 8) * 16; }

INLINE void start_copy(Shared to, const __global void* from, bool exists, bool again) {
    // A misaligned copy would be a fault on a GPU.
    *(__local uint4*)to = !exists ? 0 : (size_t)from % 16 ? ~0u : *(const __global uint4*)from;
}

total_lane value_at(Shared slice, bool along_k, uint across, uint k, bool is_signed) {
    const uint byte = (along_k ? k : across % 64) * OPERAND_BYTES;
    const Shared at = chunk_at(slice, along_k ? across : across / 64 * 64 + k, byte / 16) + byte % 16;
    if (OPERAND_BYTES == 1) return is_signed ? (char)*at : *at;
    if (OPERANDS_ARE_BF16) return as_float((uint)*(__local ushort*)at << 16);
    return OPERAND_BYTES == 2 ? vload_half(0, (const __global half*)(size_t)at) : *(__local float*)at;
}

INLINE void multiply(Shared a, Shared b, uint warpgroup_m, uint warpgroup_n, total_lane sums[BLOCKS][WARPGROUP_N / 2]) {
    const uint warp = get_local_id(0) / 32 % 4, lane = get_local_id(0) % 32;
    NO_UNROLL for (uint i = 0; i < BLOCKS; i++) NO_UNROLL for (uint j = 0; j < WARPGROUP_N / 2; j++) {
        const uint m = warpgroup_m + 64 * i + 16 * warp + lane / 4 + j / 2 % 2 * 8;
        const uint swapped = j / 8 * 16 + lane % 2 * 8 + lane % 4 / 2 * 4 + j / 4 % 2 * 2;
        const uint n = warpgroup_n + (!B_ALONG_K && WIDTH == 4 ? swapped : j / 4 * 8 + lane % 4 * 2) + j % 2;
        NO_UNROLL for (uint k = 0; k < STEPS_PER_SLICE * 32 / OPERAND_BYTES; k++)
            sums[i][j] += value_at(a, A_ALONG_K, m, k, false) * value_at(b, B_ALONG_K, n, k, true);
    }
}
