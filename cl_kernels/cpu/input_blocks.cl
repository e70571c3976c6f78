// Writes `a` for `encoded_tiles.cl`, as [tile][block][row]. A work item takes a tile, whose last rows may repeat.
//
// Expects  M, TILE_ROWS, INPUT_BLOCKS (the tensor), and what `input_blocks.h` does

EACH_ITEM(input_blocks) {
    __global Block* tile = (__global Block*)INPUT_BLOCKS + (size_t)item * BLOCKS * TILE_ROWS;
    NO_UNROLL for (uint i = 0; i < TILE_ROWS; i++) write_row(TENSORS, LESSER(item * TILE_ROWS + i, M - 1), tile + i);
}
