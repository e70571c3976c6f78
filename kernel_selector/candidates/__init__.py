"""Every kernel that the selector can choose. Their order means nothing: estimates decide."""

from typing import Any

from cldnn.kernel_selector.candidate import Candidate
from cldnn.kernel_selector.candidates.cpu.register_tiles import RegisterTiles
from cldnn.kernel_selector.candidates.cpu.separable import InTurn, SeparableRows
from cldnn.kernel_selector.candidates.cpu.window_rows import WindowRows
from cldnn.kernel_selector.candidates.generic.as_written import AsWritten
from cldnn.kernel_selector.candidates.generic.attention import InSteps
from cldnn.kernel_selector.candidates.generic.column_fold import ColumnFold
from cldnn.kernel_selector.candidates.generic.depthwise import Depthwise
from cldnn.kernel_selector.candidates.generic.group_fold import GroupFold, MatrixVector
from cldnn.kernel_selector.candidates.generic.loop_nest import BySegments, General, Vectorised
from cldnn.kernel_selector.candidates.generic.patches import Patches
from cldnn.kernel_selector.candidates.generic.rewritten import DotProducts, Im2Col
from cldnn.kernel_selector.candidates.generic.sorting import CountingSort, GroupBySorting, MergeSort
from cldnn.kernel_selector.candidates.generic.split_reduction import SplitReduction
from cldnn.kernel_selector.candidates.generic.winograd import Winograd
from cldnn.kernel_selector.candidates.gpu.local_tiles import LocalTiles
from cldnn.kernel_selector.candidates.nvidia.attention import TensorAttention
from cldnn.kernel_selector.candidates.nvidia.tensor_tiles import WarpgroupTiles, WarpTiles
from cldnn.kernel_selector.ir.problems import (
    Attention,
    Contraction,
    GroupByKey,
    Handwritten,
    Map,
    Reduction,
    SegmentFold,
    Separable,
    Sort,
    Window,
)

_TILED = RegisterTiles("contraction_registers", Contraction), LocalTiles("contraction_local", Contraction)

CANDIDATES: list[Candidate[Any, Any]] = [
    General("map_general", Map),
    Vectorised("map_vector", Map),
    General("reduction_general", Reduction),
    Vectorised("reduction_vector", Reduction),
    GroupFold("reduction_group", Reduction),
    SplitReduction("reduction_split", Reduction),
    ColumnFold("reduction_columns", Reduction),
    General("window_general", Window),
    Vectorised("window_vector", Window),
    Depthwise("depthwise", Window),
    WindowRows("window_rows", Window),
    Patches("window_patches", Window),
    General("contraction_general", Contraction),
    *_TILED,
    DotProducts("int8_registers", Contraction, _TILED[:1], takes_pairs=True),
    DotProducts("int8_local", Contraction, _TILED[1:]),
    Im2Col("im2col_gemm", Contraction, _TILED),
    WarpTiles("tensor_warps", Contraction),
    WarpgroupTiles("tensor_warpgroups", Contraction),
    Winograd("winograd", Contraction, _TILED),
    MatrixVector("matrix_vector", Contraction),
    InSteps("attention_general", Attention),
    TensorAttention("attention_tensor", Attention),
    InTurn("separable_general", Separable),
    SeparableRows("separable_rows", Separable),
    MergeSort("merge_sort", Sort),
    CountingSort("segments_counting", GroupByKey),
    GroupBySorting("segments_sorting", GroupByKey),
    BySegments("segment_fold", SegmentFold),
    AsWritten("as_written", Handwritten),
]
