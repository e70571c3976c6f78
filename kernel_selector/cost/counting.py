"""Counts the instructions and the memory traffic of a problem's expressions, for the cost model."""

from collections.abc import Iterable

from cldnn.kernel_selector.cost import cost_model
from cldnn.kernel_selector.cost.cost_model import CostFeatures, LaunchCost
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.ir.elements import Element, EncodedTensor
from cldnn.kernel_selector.ir.indexing import Axes, ceil_div, extent
from cldnn.kernel_selector.ir.problems import Problem
from cldnn.primitives.core.sizes import typical
from cldnn.primitives.expr.expression import Expr

_CPU_INSTRUCTIONS_PER_CLOCK = 3
_GPU_CLOCKS_PER_DEPENDENT_INSTRUCTION = 12
_WORST_WASTE = 6
_DECODING_INSTRUCTIONS = 24
"""To find one packed weight and its scales."""


def fold_width(problem: Problem, device: DeviceDescription) -> int:
    """The widest useful vector for a reduction. On a GPU it is 8 for types narrower than f32."""
    is_narrow = any(element.tensor.dtype.itemsize < 4 for element in problem.term_elements[:1])
    return min(8, device.widest_vector) if is_narrow and not device.is_cpu else device.vector_width


def instructions(
    elements: Iterable[Element], expressions: Iterable[Expr], axes: Axes, width: int
) -> CostFeatures:
    """The instructions for one vector along `axes`: memory accesses, bounds checks and arithmetic."""
    counts = CostFeatures(
        accesses=0, gathers=0, ragged=0, arithmetic=sum(expr.size for expr in expressions) // 2
    )
    for element in elements:
        each, stride = 2 + 2 * len(element.bounds), element.lane_stride(axes, width) if width > 1 else 0
        if isinstance(element.tensor, EncodedTensor) and element.tensor.needs_decoding:
            is_by_lane = stride != 1 or element.tensor.encoding.panel > 1
            counts["arithmetic"] += (
                _DECODING_INSTRUCTIONS * width if is_by_lane else _DECODING_INSTRUCTIONS + width
            )
        if stride is None and width > 4 and element.is_contiguous(axes, width):
            edges = min(1, 2 / ceil_div(typical(element.address.runs(axes)[0][0]), width))
            counts["gathers"] += 2 * width * each * edges
            each, stride = 2 * each, 1
        elif stride not in (0, 1):
            counts["gathers"] += 2 * width * each
            continue
        counts["accesses"] += each
        if stride and extent(axes) % width:
            counts["ragged"] += 1 + width / ceil_div(typical(extent(axes)), width)
    return counts


def term_instructions(problem: Problem, axes: Axes, width: int) -> CostFeatures:
    return instructions(problem.term_elements, (fold.term for fold in problem.folds), axes, width)


def finish_instructions(problem: Problem, axes: Axes, width: int) -> CostFeatures:
    return instructions(problem.store_elements, (store.value for store in problem.stores), axes, width)


def traffic(elements: Iterable[Element], axes: Axes) -> CostFeatures:
    """The bytes moved when lanes run along `axes`. Strided access wastes part of each cache line."""
    moved = CostFeatures(bytes=0, wasted=0)
    # Of several reads of one tensor, the one that walks through it counts.
    by_reach = sorted(elements, key=lambda element: len(element.axes))
    for element in {element.tensor.name: element for element in by_reach}.values():
        stride, nbytes = typical(element.address.runs(axes)[0][1]), typical(element.tensor.nbytes)
        moved["bytes"] += nbytes
        moved["wasted"] += nbytes * (min(max(abs(stride), 1) ** 0.5, _WORST_WASTE) - 1)
    return moved


def partial_sums(problem: Problem, splits: int, columns: Axes, device: DeviceDescription) -> LaunchCost:
    """The cost of the launch that adds split-K partial sums and runs the epilogue, and of writing them."""
    moved = CostFeatures(partials=8 * splits * typical(extent(problem.kept))) + traffic(
        problem.store_elements, columns
    )
    return cost_model.launch("partial sums", device, moved=moved)


def loop_turns(problem: Problem, steps: int) -> int:
    """Of a work item that takes so many steps of each fold. An eighth more is for the loops around those."""
    return steps * (len(problem.folds) + problem.stores_every_step) * 9 // 8


def independent_items(
    kernel: str, device: DeviceDescription, items: int, each: CostFeatures, width: int, moved: CostFeatures
) -> LaunchCost:
    """The cost of a launch of `items` independent work items, which each run the instructions `each`."""
    items = typical(items)
    if device.is_cpu:
        clocks = each * (ceil_div(items, device.compute_units) / _CPU_INSTRUCTIONS_PER_CLOCK)
        return cost_model.launch(kernel, device, clocks, moved=moved)
    # A GPU splits vector arithmetic into lanes, but shares the addressing between them.
    throughput = each * (items * width**0.5 / (device.compute_units * device.lanes))
    latency = CostFeatures(latency=each.total * _GPU_CLOCKS_PER_DEPENDENT_INSTRUCTION)
    return cost_model.launch(
        kernel,
        device,
        throughput,
        latency,
        moved=moved,
        waits=CostFeatures(items=items / device.compute_units / 8),
    )
