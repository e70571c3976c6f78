"""The candidates: every kernel that the selector can choose, in folders by device.

Estimates decide between them, so the order of `CANDIDATES` does not matter.
docs/architecture.md has the recipe for adding one.
"""

from typing import Any

from cldnn.kernel_selector.candidate import Candidate
from cldnn.kernel_selector.candidates.cpu.amx_tiles import AmxTiles
from cldnn.kernel_selector.candidates.cpu.attention import AmxAttention, RegisterAttention
from cldnn.kernel_selector.candidates.cpu.chained_products import RegisterChain
from cldnn.kernel_selector.candidates.cpu.encoded_tiles import EncodedTiles
from cldnn.kernel_selector.candidates.cpu.register_tiles import RegisterTiles
from cldnn.kernel_selector.candidates.cpu.separable import SeparableRows, UnfusedSeparable
from cldnn.kernel_selector.candidates.cpu.window_rows import WindowRows
from cldnn.kernel_selector.candidates.generic.as_written import HandwrittenKernel
from cldnn.kernel_selector.candidates.generic.attention import UnfusedAttention
from cldnn.kernel_selector.candidates.generic.column_fold import ColumnFold
from cldnn.kernel_selector.candidates.generic.depthwise import Depthwise
from cldnn.kernel_selector.candidates.generic.end_of_step import LoopCopies
from cldnn.kernel_selector.candidates.generic.group_fold import GroupFold, MatrixVector
from cldnn.kernel_selector.candidates.generic.loop_nest import (
    LoopNest,
    SegmentLoopNest,
    VectorLoopNest,
    VectorMatrix,
)
from cldnn.kernel_selector.candidates.generic.patches import Patches
from cldnn.kernel_selector.candidates.generic.rewritten import BfloatProducts, DotProducts, Im2Col
from cldnn.kernel_selector.candidates.generic.sorting import CountingSort, GroupBySorting, MergeSort
from cldnn.kernel_selector.candidates.generic.split_reduction import SplitReduction
from cldnn.kernel_selector.candidates.generic.winograd import Winograd
from cldnn.kernel_selector.candidates.gpu.attention import LocalAttention
from cldnn.kernel_selector.candidates.gpu.attention_split import SplitAttention
from cldnn.kernel_selector.candidates.gpu.chained_products import LocalChain
from cldnn.kernel_selector.candidates.gpu.encoded_vectors import EncodedVectors
from cldnn.kernel_selector.candidates.gpu.local_tiles import LocalTiles
from cldnn.kernel_selector.candidates.nvidia.attention import WarpAttention, WarpgroupAttention
from cldnn.kernel_selector.candidates.nvidia.tensor_tiles import PersistentTiles, WarpgroupTiles, WarpTiles
from cldnn.kernel_selector.ir.opaque import EndOfStep, GroupByKey, Handwritten, Sort
from cldnn.kernel_selector.ir.problems import (
    Attention,
    ChainedProducts,
    Contraction,
    Map,
    ProductWithPrologue,
    Reduction,
    SegmentFold,
    Separable,
    Window,
)

_TILED = RegisterTiles("contraction_registers", Contraction), LocalTiles("contraction_local", Contraction)
_AMX = (AmxTiles("amx_tiles", Contraction),)

CANDIDATES: list[Candidate[Any, Any]] = [
    LoopNest("map_general", Map),
    VectorLoopNest("map_vector", Map),
    LoopNest("reduction_general", Reduction),
    VectorLoopNest("reduction_vector", Reduction),
    GroupFold("reduction_group", Reduction),
    SplitReduction("reduction_split", Reduction),
    ColumnFold("reduction_columns", Reduction),
    LoopNest("window_general", Window),
    VectorLoopNest("window_vector", Window),
    Depthwise("depthwise", Window),
    WindowRows("window_rows", Window),
    Patches("window_patches", Window),
    LoopNest("contraction_general", Contraction),
    VectorMatrix("vector_matrix", Contraction),
    *_TILED,
    DotProducts("int8_registers", Contraction, _TILED[:1], takes_pairs=True),
    DotProducts("int8_local", Contraction, _TILED[1:]),
    BfloatProducts("bf16_registers", Contraction, _TILED[:1]),
    DotProducts("int8_amx", Contraction, _AMX),
    BfloatProducts("bf16_amx", Contraction, _AMX),
    Im2Col("im2col_gemm", Contraction, _TILED),
    WarpTiles("tensor_warps", Contraction),
    WarpgroupTiles("tensor_warpgroups", Contraction),
    PersistentTiles("tensor_persistent", Contraction),
    Winograd("winograd", Contraction, _TILED),
    MatrixVector("matrix_vector", Contraction),
    EncodedTiles("encoded_tiles", Contraction),
    EncodedVectors("encoded_vectors", Contraction),
    LoopNest("prologue_general", ProductWithPrologue),
    EncodedTiles("prologue_tiles", ProductWithPrologue),
    EncodedVectors("prologue_vectors", ProductWithPrologue),
    UnfusedAttention("attention_general", Attention),
    RegisterAttention("attention_registers", Attention),
    AmxAttention("attention_amx", Attention),
    LocalAttention("attention_local", Attention),
    SplitAttention("attention_split", Attention),
    WarpAttention("attention_tensor", Attention),
    WarpgroupAttention("attention_persistent", Attention),
    RegisterChain("chained_registers", ChainedProducts),
    LocalChain("chained_local", ChainedProducts),
    UnfusedSeparable("separable_general", Separable),
    SeparableRows("separable_rows", Separable),
    MergeSort("merge_sort", Sort),
    CountingSort("segments_counting", GroupByKey),
    GroupBySorting("segments_sorting", GroupByKey),
    SegmentLoopNest("segment_fold", SegmentFold),
    LoopCopies("end_of_step", EndOfStep),
    HandwrittenKernel("as_written", Handwritten),
]
