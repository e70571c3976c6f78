"""What a CPU's tiled products share: `b` is packed in panels, and `a` is read where it lies, in runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from cldnn.kernel_selector.candidates.generic.auxiliary import auxiliary_costs, auxiliary_plans
from cldnn.kernel_selector.codegen.kernel_source import KernelSource
from cldnn.kernel_selector.cost import cost_model, counting
from cldnn.kernel_selector.cost.cost_model import CostFeatures, LaunchCost
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.ir.elements import Element, Tensor
from cldnn.kernel_selector.ir.indexing import Axes, Axis, ceil_div, extent
from cldnn.kernel_selector.ir.problems import Contraction, Map
from cldnn.kernel_selector.plan import Plan
from cldnn.kernel_selector.transforms import rewrites
from cldnn.primitives.core.sizes import is_symbolic, known_factor, typical

_LONGEST_RUN = 512
CACHED_BYTES = 64 * 1024
"""A larger `b` is likely to come from memory."""


@dataclass(frozen=True)
class Reading:
    """The order in which `a` is read: along `depth`, in runs of `run` steps that need no bounds check."""

    depth: Axes
    run: int
    stride: int


class Operands(NamedTuple):
    """The operands as a kernel reads them, and its source so far, with `a_pointer` and `finish`."""

    copies: Plan
    a: Element
    b: Element
    tensors: tuple[Tensor, ...]
    source: KernelSource
    constants: dict[str, object]


def prepared(
    problem: Contraction, columns: int, copy_a: bool, width: int, device: DeviceDescription
) -> Operands:
    _, m, n, k = problem.sizes
    a, reading = reading_of(problem, copy_a)
    packing, b = in_panels(problem, columns, reading.depth)
    copies = [rewrites.bordered("bordered", problem.a)[0], packing] if copy_a else [packing]
    tensors, outside = problem.with_factors(a, b).tensors, None
    if a.bounds:
        padding = rewrites.padding_of(a, (reading.run - 1) * reading.stride + 1)
        [outside] = padding.tensors
        copies, tensors = [*copies, padding], (*tensors, outside)

    variables = {"g": problem.batch, "m": problem.rows, "n": (problem.column,), "k": reading.depth}
    source = KernelSource(problem, variables, width)
    source.define_pointer("a_pointer", a, "g m k", outside)
    source.define_finish("g m n", along="n")
    constants = {
        "PACKED": b.tensor.name,
        "M": m,
        "N": n,
        "K": k,
        "RUN": reading.run,
        "RUN_STRIDE": reading.stride,
        "READS_AHEAD": int(typical(b.tensor.nbytes) > CACHED_BYTES),
    }
    return Operands(auxiliary_plans(copies, device), a, b, tensors, source, constants)


def costs(
    problem: Contraction, columns: int, copy_a: bool, device: DeviceDescription
) -> Iterator[LaunchCost]:
    """Of the copies that `prepared` plans."""
    batch, _, n, k = problem.typical_sizes
    a, reading = reading_of(problem, copy_a)
    if copy_a:
        yield cost_model.copy(device, a.tensor.nbytes)
    if problem.b.tensor.needs_decoding:
        yield from auxiliary_costs(in_panels(problem, columns, reading.depth)[0], device)
    elif not problem.b.tensor.constant:
        yield cost_model.copy(device, 4 * batch * n * k)


def in_panels(problem: Contraction, columns: int, depth: Axes) -> tuple[Map, Element]:
    """The map that packs `b` as `[g][panel][k][column]`, and `b`'s element in the packed tensor."""
    panel, lane = Axis("panel", ceil_div(problem.column.size, columns)), Axis("lane", columns)
    b = problem.b.at({problem.column: panel * lane.size + lane})
    return rewrites.packed_b(problem, b, (*problem.batch, panel, *depth, lane))


@lru_cache(maxsize=8)
def reading_of(problem: Contraction, copy_a: bool) -> tuple[Element, Reading]:
    """With `copy_a`, it is read from a 32-bit copy that has its padding written out."""
    a = rewrites.bordered("bordered", problem.a)[1] if copy_a else problem.a
    return a, _reading(a, problem.folded)


@lru_cache(maxsize=8)
def finish_cost(problem: Contraction, width: int) -> CostFeatures:
    """The epilogue's cost for a vector."""
    return CostFeatures(loop=4) + counting.finish_instructions(problem, (problem.column,), width)


def evened(count: int, most: int) -> int:
    """The size of the fewest, most equal pieces of `count` that are no larger than `most`."""
    return ceil_div(count, ceil_div(count, most))


def _reading(a: Element, folded: Axes) -> Reading:
    checked = a.bounded_axes
    free = a.address.slowest_first(axis for axis in folded if axis not in checked)
    length, stride = a.address.runs(free)[0]
    depth = (*a.address.slowest_first(x for x in folded if x in checked), *free)
    # The padding that a run may lead to is a constant, and so of a fixed size.
    if typical(stride) < 0 or (a.bounds and is_symbolic(length, stride)):
        return Reading(depth, 1, 0)
    if is_symbolic(length) and length == extent(folded):
        return Reading(depth, _LONGEST_RUN, stride)
    known = known_factor(length)
    divisors = (run for run in range(min(known, _LONGEST_RUN), 31, -1) if known % run == 0)
    return Reading(depth, next(divisors, length), stride)
