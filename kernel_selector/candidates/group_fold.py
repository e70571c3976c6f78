"""Candidates for `group_fold.cl`, in which a work group shares each fold."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

from cldnn.kernel_selector import cost, rewrites
from cldnn.kernel_selector.candidate import Candidate
from cldnn.kernel_selector.candidates.loop_nest import side_plan
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.indexing import Axes, extent
from cldnn.kernel_selector.plan import Plan
from cldnn.kernel_selector.problems import Contraction, Map, Problem
from cldnn.kernel_selector.source import KernelSource

P = TypeVar("P", bound=Problem)

_MOST_VECTORS = 16


@dataclass(frozen=True)
class Team:
    size: int
    width: int


class GroupFold(Candidate[P, Team]):
    def validate(self, problem: P, device: DeviceDescription) -> str | None:
        return None if problem.folded else "each fold has a single term, so there is nothing to share"

    def configs(self, problem: P, device: DeviceDescription) -> Iterator[Team]:
        for size in (1, 32, 64, 256):
            if size <= device.max_work_group:
                yield from (Team(size, width) for width in (device.vector_width, 1))

    def estimate(self, problem: P, config: Team, device: DeviceDescription) -> float:
        axes, rows = _step_axes(problem), extent(problem.kept)
        along = axes, config.width
        rounds = cost.ceil_div(extent(axes), config.size * config.width)
        term, finish = cost.term_instructions(problem, *along), cost.finish_instructions(problem, *along)
        gathering = len(problem.folds) * (2 * config.width + 6 * config.size.bit_length())
        each = (
            rounds * (term + 3 * len(axes))
            + gathering
            + finish * (rounds if problem.stores_every_step else 1)
        )
        moved = cost.traffic(problem.elements, axes)
        if device.is_cpu:
            return cost.seconds(
                device, rows, 30 + each * config.size * (4 if config.size > 1 else 1), 1, moved
            )
        return cost.seconds(device, rows * max(config.size, 32), each, config.width, moved)

    def plan(self, problem: P, config: Team, device: DeviceDescription) -> Plan:
        rows = problem.elements[0].address.slowest_first(problem.kept)
        source = KernelSource(problem, {"row": rows, "step": _step_axes(problem)}, config.width)
        source.define_terms(along="step")
        source.define_finish("row step", along="step")
        constants = {
            "FOLDS": len(problem.folds),
            "STEPS": extent(problem.folded),
            "STORES_EVERY_STEP": int(problem.stores_every_step),
        }
        return source.plan(["group_fold.cl"], constants, extent(rows), config.size)


class MatrixVector(GroupFold[Contraction]):
    """A dot product for each output. Nothing is reused, so it suits products with few rows."""

    def validate(self, problem: Contraction, device: DeviceDescription) -> str | None:
        if (rows := extent(problem.rows)) > _MOST_VECTORS:
            return f"it would read the matrix once for each of {rows} rows; it takes at most {_MOST_VECTORS}"
        return super().validate(problem, device)

    def estimate(self, problem: Contraction, config: Team, device: DeviceDescription) -> float:
        packing, restated = _with_rows_of_b(problem)
        matrix = problem.b.tensor
        copies = extent(problem.rows) - 1 + (0 if packing is None or matrix.constant else 2)
        return copies * matrix.nbytes / device.bandwidth + super().estimate(restated, config, device)

    def plan(self, problem: Contraction, config: Team, device: DeviceDescription) -> Plan:
        packing, restated = _with_rows_of_b(problem)
        return (Plan() if packing is None else side_plan(packing, device)) + super().plan(
            restated, config, device
        )


def _step_axes(problem: Problem) -> Axes:
    return problem.term_elements[0].address.slowest_first(problem.folded)


def _with_rows_of_b(problem: Contraction) -> tuple[Map | None, Contraction]:
    """The problem with `b` lying along the sums in the same order as `a`."""
    if problem.b.address.runs(problem.depth) == [(extent(problem.depth), 1)]:
        return None, problem
    packing, packed = rewrites.packed("packed", problem.b, (*problem.batch, problem.column, *problem.depth))
    return packing, problem.with_factors(problem.a, packed)
