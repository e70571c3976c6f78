"""The candidate for `column_fold.cl`: a column reduction, whose outputs are contiguous in the input."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.codegen.dialects import dialect_for
from cldnn.kernel_selector.codegen.kernel_source import KernelSource
from cldnn.kernel_selector.cost import counting
from cldnn.kernel_selector.cost.cost_model import CostFeatures, LaunchCost
from cldnn.kernel_selector.device import KERNEL_ENGINES, DeviceDescription
from cldnn.kernel_selector.ir.indexing import Axes, Axis, ceil_div, extent
from cldnn.kernel_selector.ir.problems import Folded, Reduction
from cldnn.kernel_selector.plan import Plan
from cldnn.kernel_selector.transforms import rewrites
from cldnn.primitives.core.sizes import typical

_STEPS_PER_ITEM = range(2, 1025)
"""The terms that one work item may sum. More would lose accuracy."""
_GROUP_SIZE = 256
_CLOCKS_PER_LOAD = 250
"""A GPU's memory answers in about 1,000, and a work item has four loads under way."""


@dataclass(frozen=True)
class ColumnFoldConfig:
    """A work group covers `across` vectors of `width` columns, and one of `splits` ranges of the rows."""

    group_size: int
    across: int
    width: int
    splits: int


class ColumnFold(Modelled[Reduction, ColumnFoldConfig]):
    """Reduces with coalesced reads. With several splits, a second launch combines their partial results."""

    engines = KERNEL_ENGINES

    def validate(self, problem: Reduction, device: DeviceDescription) -> str | None:
        are_chained = any(isinstance(leaf, Folded) for fold in problem.folds for leaf in fold.term.leaves())
        if are_chained or problem.stores_every_step:
            return "it takes folds that do not depend on each other, and whose results are stored once"
        if not (problem.kept and problem.folded and problem.term_elements):
            return "it takes several folds of several terms"
        if device.max_work_group < _GROUP_SIZE or device.usable_local_memory < 64 * _GROUP_SIZE:
            return f"it needs work groups of {_GROUP_SIZE}"
        return None

    def configs(self, problem: Reduction, device: DeviceDescription) -> Iterator[ColumnFoldConfig]:
        positions, steps = extent(problem.kept), extent(problem.folded)
        width = min(8, device.map_width(problem.leading.tensor.dtype.itemsize))
        width = width if positions % width == 0 else 1
        positions, steps = typical(positions), typical(steps)
        for across in dict.fromkeys(min(most, _power_of_two(positions // width)) for most in (8, 32)):
            rounds, strips = ceil_div(steps, _GROUP_SIZE // across), ceil_div(positions, across * width)
            least, most = ceil_div(rounds, _STEPS_PER_ITEM[-1]), max(1, rounds // _STEPS_PER_ITEM[0])
            filling = (waves * device.compute_units // strips for waves in (0, 2, 4, 8))
            counts = dict.fromkeys(max(least, min(splits, most)) for splits in filling)
            yield from (ColumnFoldConfig(_GROUP_SIZE, across, width, splits) for splits in counts)

    def variations(
        self, problem: Reduction, config: ColumnFoldConfig, device: DeviceDescription
    ) -> Iterator[ColumnFoldConfig]:
        return (replace(config, group_size=size) for size in (64, 128))

    def launch_costs(
        self, problem: Reduction, config: ColumnFoldConfig, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        for stage, _, shape in _stages(problem, config):
            along = _columns(stage), shape.width
            rounds = ceil_div(extent(stage.folded), shape.splits * shape.group_size // shape.across)
            each = counting.term_instructions(stage, *along) * rounds + CostFeatures(
                barriers=40 * len(stage.folds), stepping=3 * rounds
            )
            items = _groups(stage, shape) * shape.group_size
            if device.is_cpu:
                each += CostFeatures(switching=3 * each.total)
            moved = counting.traffic(stage.term_elements, along[0])
            cost = counting.independent_items("column_fold", device, items, each, shape.width, moved)
            waiting = CostFeatures(
                loads=typical(rounds) * _CLOCKS_PER_LOAD / device.clock_hz * (not device.is_cpu)
            )
            yield cost._replace(overlapping=(*cost.overlapping, waiting))

    def plan(self, problem: Reduction, config: ColumnFoldConfig, device: DeviceDescription) -> Plan:
        plan = Plan()
        for stage, part, shape in _stages(problem, config):
            steps = stage.leading.address.slowest_first(stage.folded)
            variables = {"part": (part,), "column": _columns(stage), "step": steps}
            source = KernelSource(stage, variables, shape.width, dialect_for(device))
            source.define_terms(along="column")
            source.define_finish("part column", along="column")
            sizes = {"COLUMNS": extent(_columns(stage)), "STEPS": extent(steps)}
            constants = sizes | {"FOLDS": len(stage.folds), "SPLITS": shape.splits, "ACROSS": shape.across}
            plan += source.plan(
                ["generic/column_fold.cl"], constants, _groups(stage, shape), shape.group_size
            )
        return plan


def _stages(problem: Reduction, config: ColumnFoldConfig) -> list[tuple[Reduction, Axis, ColumnFoldConfig]]:
    """For each launch: its problem, the axis that numbers its splits, and its config."""
    if config.splits == 1:
        return [(problem, Axis("part", 1), config)]
    first, part, total = rewrites.into_partial_sums(problem, config.splits, _columns(problem))
    last = ColumnFoldConfig(config.group_size, min(config.across, 2), min(config.width, 4), 1)
    return [(first, part, config), (total, Axis("only", 1), last)]


def _columns(problem: Reduction) -> Axes:
    return problem.leading.address.slowest_first(problem.kept)


def _groups(problem: Reduction, config: ColumnFoldConfig) -> int:
    return config.splits * ceil_div(extent(problem.kept), config.across * config.width)


def _power_of_two(least: int) -> int:
    return 1 << (max(least, 1) - 1).bit_length()
