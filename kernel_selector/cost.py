"""The parts of the cost model that candidates share: instructions, memory traffic and their time."""

from collections.abc import Iterable

from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.indexing import Axes, Element
from cldnn.kernel_selector.problems import Problem
from cldnn.primitives.expression import Expr

_CPU_INSTRUCTIONS_PER_CLOCK = 3
_GPU_CLOCKS_PER_DEPENDENT_INSTRUCTION = 12
_WORST_WASTE = 6


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def is_whole_vector(element: Element, axes: Axes, width: int) -> bool:
    return width == 1 or element.lane_stride(axes, width) in (0, 1)


def instructions(elements: Iterable[Element], expressions: Iterable[Expr], axes: Axes, width: int) -> int:
    """What one vector along `axes` costs: its accesses, their bounds and its arithmetic."""
    accesses = sum(
        (2 + 2 * len(element.bounds)) * (1 if is_whole_vector(element, axes, width) else 2 * width)
        for element in elements
    )
    return accesses + sum(expression.size for expression in expressions) // 2


def term_instructions(problem: Problem, axes: Axes, width: int) -> int:
    return instructions(problem.term_elements, (fold.term for fold in problem.folds), axes, width)


def finish_instructions(problem: Problem, axes: Axes, width: int) -> int:
    return instructions(problem.store_elements, (store.value for store in problem.stores), axes, width)


def traffic(elements: Iterable[Element], axes: Axes) -> float:
    """Bytes moved when neighbouring lanes walk `axes`. A stride wastes part of each cache line."""
    total = 0.0
    for element in elements:
        _, stride = element.address.runs(axes)[0]
        total += element.tensor.nbytes * min(max(abs(stride), 1) ** 0.5, _WORST_WASTE)
    return total


def seconds(
    device: DeviceDescription, items: int, instructions_each: float, width: int, moved: float
) -> float:
    """The time of one launch of `items` independent work items."""
    if device.is_cpu:
        clocks = ceil_div(items, device.compute_units) * instructions_each / _CPU_INSTRUCTIONS_PER_CLOCK
    else:
        # A GPU splits vector arithmetic into lanes, but shares the addressing between them.
        throughput = items * instructions_each * width**0.5 / (device.compute_units * device.lanes)
        latency = instructions_each * _GPU_CLOCKS_PER_DEPENDENT_INSTRUCTION
        clocks = max(throughput, latency) + 0.01 * min(throughput, latency)
    return launch_seconds(device, clocks, moved)


def launch_seconds(device: DeviceDescription, clocks: float, moved: float) -> float:
    """Arithmetic and memory overlap, though never perfectly."""
    shorter, longer = sorted((clocks / device.clock_hz, moved / device.bandwidth))
    return device.launch_seconds + longer + 0.3 * shorter


def copy_seconds(device: DeviceDescription, nbytes: float) -> float:
    return launch_seconds(device, 0, 2 * nbytes)
