"""Register blocking for windows: a work item computes a patch of outputs, and loads shared inputs once."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from itertools import product

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.generic.auxiliary import auxiliary_plans
from cldnn.kernel_selector.candidates.generic.loop_nest import LoopSchedule, VectorLoopNest
from cldnn.kernel_selector.cost import cost_model
from cldnn.kernel_selector.cost.cost_model import LaunchCost
from cldnn.kernel_selector.device import KERNEL_ENGINES, DeviceDescription
from cldnn.kernel_selector.ir.elements import moved
from cldnn.kernel_selector.ir.indexing import Axes, Axis, IndexLike, ceil_div, extent
from cldnn.kernel_selector.ir.problems import Folded, Map, Store, Window
from cldnn.kernel_selector.plan import Plan
from cldnn.kernel_selector.transforms import rewrites
from cldnn.primitives.core.sizes import always_at_most
from cldnn.primitives.expr.expression import call

_MOST_TERMS = 100
"""The most terms over all outputs of a patch. More take long to build, and spill registers."""
_PATCHES = (1, 2), (1, 4), (2, 2), (2, 4), (1, 7)
_LOOP_NEST = VectorLoopNest("window_patches", Map, weighed_as="patches")


@dataclass(frozen=True)
class PatchConfig:
    """The size of a patch along each spatial axis, and the loop schedule over the patches."""

    sizes: tuple[int, ...]
    schedule: LoopSchedule

    def __str__(self) -> str:
        return f"{'x'.join(map(str, self.sizes))}, {self.schedule}"


class Patches(Modelled[Window, PatchConfig]):
    """Unrolls a patch's windows into one `Map`, and runs that as a vectorised loop nest."""

    engines = KERNEL_ENGINES

    def validate(self, problem: Window, device: DeviceDescription) -> str | None:
        if len(problem.folds) > 1 or problem.folds_integers:
            return "it takes a single fold of reals"
        if not any(self.configs(problem, device)):
            return "it takes small windows that overlap, with whole vectors of features side by side"
        return None

    def configs(self, problem: Window, device: DeviceDescription) -> Iterator[PatchConfig]:
        positions, target = _positions(problem), problem.stores[0].target
        *others, features = target.address.slowest_first(problem.kept) or (Axis("none", 1),)
        if not positions or features in positions or not all(map(target.ends_with, positions)):
            return
        widest = device.map_width(max(2, problem.term_elements[0].tensor.dtype.itemsize))
        for sizes in dict.fromkeys(patch[-len(positions) :] for patch in _PATCHES):
            outer = {axis: _outer(axis, size) for axis, size in zip(positions, sizes, strict=True)}
            if always_at_most(extent(problem.folded) * sizes[0] * sizes[-1] ** (len(sizes) - 1), _MOST_TERMS):
                rows = tuple(outer.get(axis, axis) for axis in others)
                least = 4 if features.size % 4 == 0 else device.narrowest_vector
                widths = (width for width in dict.fromkeys((widest, least)) if features.size % width == 0)
                yield from (PatchConfig(sizes, LoopSchedule(rows, (features,), width)) for width in widths)

    def variations(
        self, problem: Window, config: PatchConfig, device: DeviceDescription
    ) -> Iterator[PatchConfig]:
        return (
            replace(config, schedule=schedule)
            for schedule in _LOOP_NEST.variations(problem, config.schedule, device)
        )

    def launch_costs(
        self, problem: Window, config: PatchConfig, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        packings, unrolled = _unrolled(problem, config.sizes)
        yield from (
            cost_model.copy(device, p.tensors[0].nbytes) for p in packings if not p.tensors[0].constant
        )
        yield from _LOOP_NEST.launch_costs(unrolled, config.schedule, device)

    def plan(self, problem: Window, config: PatchConfig, device: DeviceDescription) -> Plan:
        packings, unrolled = _unrolled(problem, config.sizes)
        before = auxiliary_plans(packings, device)
        return before + _LOOP_NEST.plan(unrolled, config.schedule, device)


def _positions(problem: Window) -> Axes:
    """The last two axes that the window slides along."""
    indices = (index for element in problem.term_elements[:1] for index in element.indices)
    sliding = [index for index in indices if any(map(index.coefficient, problem.folded))]
    found = (axis for axis in problem.kept if any(index.coefficient(axis) for index in sliding))
    return problem.stores[0].target.address.slowest_first(found)[-2:]


def _outer(axis: Axis, size: int) -> Axis:
    return Axis(axis.name, ceil_div(axis.size, size))


@lru_cache(maxsize=16)
def _unrolled(problem: Window, sizes: tuple[int, ...]) -> tuple[list[Map], Map]:
    """The maps that pack any weights, and a map that has one store for each output of a patch."""
    positions, packings = _positions(problem), []
    for weights in problem.term_elements[1:2]:
        if weights.axes.isdisjoint(positions):
            order = (*problem.folded, *problem.stores[0].target.address.slowest_first(problem.kept))
            packing, packed = rewrites.packed("packed", weights, tuple(x for x in order if x in weights.axes))
            packings, problem = [packing], problem.with_term_replaced(weights, packed)

    [fold], stores = problem.folds, []
    outer = {axis: _outer(axis, size) for axis, size in zip(positions, sizes, strict=True)}
    for offsets in product(*map(range, sizes)):
        place: dict[Axis, IndexLike] = {
            axis: outer[axis] * size + offset
            for axis, size, offset in zip(positions, sizes, offsets, strict=True)
        }
        steps = product(*(range(axis.size) for axis in problem.folded))
        terms = (moved(fold.term, place | dict(zip(problem.folded, step, strict=True))) for step in steps)
        total = reduce(lambda so_far, term: call(fold.combine, so_far, term), terms)
        stores += [
            Store(s.target.at(place), moved(s.value, place).substitute(Folded(), total))
            for s in problem.stores
        ]
    return packings, Map(tuple(outer.get(axis, axis) for axis in problem.kept), tuple(stores))
