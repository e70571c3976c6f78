"""What a GPU's memory charges for a loop nest, by how well the accesses of a warp coalesce."""

from cldnn.kernel_selector.cost import counting
from cldnn.kernel_selector.cost.cost_model import CostFeatures
from cldnn.kernel_selector.device import ACCESS_BYTES
from cldnn.kernel_selector.ir.elements import Element
from cldnn.kernel_selector.ir.indexing import Axes, extent
from cldnn.kernel_selector.ir.problems import Map, Problem
from cldnn.primitives.core.sizes import typical

_WARP = 32


def traffic(problem: Problem, rows: Axes, columns: Axes, width: int) -> CostFeatures:
    """Of a loop nest with vectors along `columns`. Its work groups also span the `rows`, if any are given."""
    itemsize = problem.stores[0].target.tensor.dtype.itemsize
    reads = problem.elements[len(problem.stores) :] if isinstance(problem, Map) else ()
    shared = [read for read in reads if _is_shared_by_warp(read, rows, columns, width)]
    moved = counting.traffic((x for x in problem.elements if x not in shared), columns)
    if nbytes := sum({x.tensor.name: typical(x.tensor.nbytes) for x in shared}.values()):
        moved += CostFeatures(bytes=nbytes, transposed=nbytes / 2)
    at_edges = sum(_bytes_at_edges(read, columns, width) for read in reads)
    moved["scattered"] = itemsize * _scattered_values(problem, columns, width) + at_edges
    # Narrow accesses keep too few bytes under way to fill the memory bus.
    moved["narrow"] = moved["bytes"] * max(0, ACCESS_BYTES / 2 / (width * itemsize) - 1)
    return moved


def _is_shared_by_warp(read: Element, rows: Axes, columns: Axes, width: int) -> bool:
    """Whether its lanes are far apart, but neighbouring work items read the values in between."""
    (length, stride), *others = read.address.runs(columns)
    if stride in (0, 1):
        return False
    if rows:
        return read.address.runs(rows)[0][1] == 1
    return bool(others) and others[0][1] == 1 and typical(length) <= 2 * width


def _bytes_at_edges(read: Element, columns: Axes, width: int) -> float:
    """A wide vector that may cross a tensor's edge is read in a loop, and its whole warp waits for that."""
    if width <= 4 or read.lane_stride(columns, width) is not None or not read.is_contiguous(columns, width):
        return 0
    share = min(1, _WARP * width / typical(read.address.runs(columns)[0][0]))
    return share * (width - 1) / 2 * typical(read.tensor.nbytes)


def _scattered_values(problem: Problem, columns: Axes, width: int) -> float:
    """A GPU stores a vector that is unaligned or short lane by lane, and each store takes whole sectors."""
    target = problem.stores[0].target
    if target.address.runs(columns)[0][1] != 1:
        return 0  # It counts as wasted.
    length, share = typical(extent(columns)), 1.0
    if target.is_aligned_vector(columns, width):
        share = min(1, _WARP * width / length) if extent(columns) % width != 0 else 0
    return share * (width - 1) / 2 * typical(extent(problem.kept)) * len(problem.stores)
