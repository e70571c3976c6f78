"""The candidates for `group_fold.cl`: a row reduction, with one work group for each output position."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.generic.auxiliary import auxiliary_plan
from cldnn.kernel_selector.codegen.dialects import dialect_for
from cldnn.kernel_selector.codegen.kernel_source import KernelSource
from cldnn.kernel_selector.cost import cost_model, counting
from cldnn.kernel_selector.cost.cost_model import CostFeatures, LaunchCost
from cldnn.kernel_selector.device import KERNEL_ENGINES, DeviceDescription
from cldnn.kernel_selector.ir.indexing import Axes, ceil_div, extent
from cldnn.kernel_selector.ir.problems import Contraction, Map, Problem
from cldnn.kernel_selector.plan import Plan
from cldnn.kernel_selector.transforms import rewrites
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.sizes import always_at_most, is_symbolic, typical

P = TypeVar("P", bound=Problem)

_MOST_VECTORS, _MOST_UNROLLED_ROUNDS = 16, 4
_LONGEST_SHORT_ROW, _SHORT_ROWS_GROUP = 512, 128
_SHORTEST_LONG_ROW = 2**15


@dataclass(frozen=True)
class GroupFoldConfig:
    """The work-group size, and the vector width of each work item."""

    size: int
    width: int

    @property
    def team(self) -> int:
        """The work items that share a row."""
        return self.size


@dataclass(frozen=True)
class ShortRows(GroupFoldConfig):
    """A work group takes several rows, since one would leave most of its items idle."""

    rows: int

    @property
    def team(self) -> int:
        return self.size // self.rows


class GroupFold(Modelled[P, GroupFoldConfig]):
    """Each work item reduces a share of the terms, and a tree in local memory combines the shares."""

    engines = KERNEL_ENGINES

    def validate(self, problem: P, device: DeviceDescription) -> str | None:
        if not _fits(1, problem, device):
            return "it needs more local memory"
        return None if problem.folded else "each fold has a single term, so there is nothing to share"

    def configs(self, problem: P, device: DeviceDescription) -> Iterator[GroupFoldConfig]:
        width, steps = counting.fold_width(problem, device), typical(extent(problem.folded))
        for size in (1, 32, 64, 128, 256, *[1024] * (not device.is_cpu and steps >= _SHORTEST_LONG_ROW)):
            if _fits(size, problem, device):
                yield from (GroupFoldConfig(size, x) for x in dict.fromkeys((width, device.vector_width, 1)))
        if not device.is_cpu and steps <= _LONGEST_SHORT_ROW and _fits(_SHORT_ROWS_GROUP, problem, device):
            yield from (ShortRows(_SHORT_ROWS_GROUP, width, _SHORT_ROWS_GROUP // team) for team in (4, 8, 16))

    def variations(
        self, problem: P, config: GroupFoldConfig, device: DeviceDescription
    ) -> Iterator[GroupFoldConfig]:
        return (GroupFoldConfig(size, config.width) for size in (8, 16) if _fits(size, problem, device))

    def launch_costs(
        self, problem: P, config: GroupFoldConfig, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        axes, rows = _step_axes(problem), extent(problem.kept)
        along = axes, config.width
        rounds = ceil_div(typical(extent(axes)), config.team * config.width)
        each = (
            (counting.term_instructions(problem, *along) + CostFeatures(addressing=3 * len(axes))) * rounds
            + CostFeatures(lanes=2 * config.width, barriers=6 * config.team.bit_length()) * len(problem.folds)
            + counting.finish_instructions(problem, *along) * (rounds if problem.stores_every_step else 1)
        )
        moved = counting.traffic(problem.elements, axes)
        if device.is_cpu:
            each = each * config.size + CostFeatures(group=30, switching=3 * each.total * (config.size - 1))
            yield counting.independent_items("group_fold", device, rows, each, 1, moved)
        else:
            items = ceil_div(typical(rows) * config.team, config.size) * max(config.size, 32)
            cost = counting.independent_items("group_fold", device, items, each, config.width, moved)
            yield cost._replace(loop_turns=counting.loop_turns(problem, rounds))

    def plan(self, problem: P, config: GroupFoldConfig, device: DeviceDescription) -> Plan:
        rows = problem.leading.address.slowest_first(problem.kept)
        source = KernelSource(
            problem, {"row": rows, "step": _step_axes(problem)}, config.width, dialect_for(device)
        )
        source.define_terms(along="step")
        source.define_finish("row step", along="step")
        constants = {
            "ROWS": extent(rows) if config.team < config.size else 0,
            "TEAM": config.team,
            "ROUNDS": _few_rounds(problem, config, device),
            "FOLDS": len(problem.folds),
            "STEPS": extent(problem.folded),
            "STORES_EVERY_STEP": int(problem.stores_every_step),
        }
        groups = ceil_div(extent(rows), config.size // config.team)
        return source.plan(["generic/group_fold.cl"], constants, groups, config.size)


class MatrixVector(GroupFold[Contraction]):
    """GEMV: one dot product for each output. Nothing is reused, so it suits products with few rows."""

    def validate(self, problem: Contraction, device: DeviceDescription) -> str | None:
        if not always_at_most(rows := extent(problem.rows), _MOST_VECTORS):
            return f"it would read the matrix once for each of {rows} rows; it takes at most {_MOST_VECTORS}"
        return super().validate(problem, device)

    def launch_costs(
        self, problem: Contraction, config: GroupFoldConfig, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        packing, rewritten = _with_rows_of_b(problem)
        matrix = problem.b.tensor
        if packing is not None and not matrix.constant:
            yield cost_model.copy(device, matrix.nbytes)
        [product] = super().launch_costs(rewritten, config, device)
        rereading = CostFeatures(rereading=(extent(problem.rows) - 1) * matrix.nbytes / device.bandwidth)
        yield product._replace(serial=product.serial + rereading)

    def plan(self, problem: Contraction, config: GroupFoldConfig, device: DeviceDescription) -> Plan:
        packing, rewritten = _with_rows_of_b(problem)
        return (Plan() if packing is None else auxiliary_plan(packing, device)) + super().plan(
            rewritten, config, device
        )


def _few_rounds(problem: Problem, config: GroupFoldConfig, device: DeviceDescription) -> int:
    """The vectors of each work item if a GPU is to unroll its loop over them, and otherwise 0."""
    if device.is_cpu or is_symbolic(steps := extent(problem.folded)) or steps % config.width:
        return 0
    rounds = ceil_div(steps, config.team * config.width)
    return rounds if rounds <= _MOST_UNROLLED_ROUNDS else 0


def _step_axes(problem: Problem) -> Axes:
    return problem.leading.address.slowest_first(problem.folded)


def _with_rows_of_b(problem: Contraction) -> tuple[Map | None, Contraction]:
    """The problem with `b` contiguous along k, in `a`'s order, and the copy that this needs, if any."""
    if problem.b.address.runs(problem.depth) == [(extent(problem.depth), 1)]:
        return None, problem
    packing, packed = rewrites.packed("packed", problem.b, (*problem.batch, problem.column, *problem.depth))
    return packing, problem.with_factors(problem.a, packed)


def _fits(size: int, problem: Problem, device: DeviceDescription) -> bool:
    share = 8 if problem.folds_integers and problem.integer_dtype == DType.i64 else 4
    return size <= device.max_work_group and size * len(problem.folds) * share <= device.usable_local_memory
