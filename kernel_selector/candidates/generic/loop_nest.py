"""The candidates for `loop_nest.cl`, which runs any problem as a plain loop nest."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.codegen.dialects import dialect_for
from cldnn.kernel_selector.codegen.kernel_source import KernelSource, has_short_loop
from cldnn.kernel_selector.cost import coalescing, counting
from cldnn.kernel_selector.cost.cost_model import CostFeatures, LaunchCost
from cldnn.kernel_selector.device import ACCESS_BYTES, KERNEL_ENGINES, DeviceDescription
from cldnn.kernel_selector.ir.elements import Element
from cldnn.kernel_selector.ir.indexing import Axes, Axis, ceil_div, extent
from cldnn.kernel_selector.ir.problems import Contraction, Map, Problem, SegmentFold
from cldnn.kernel_selector.plan import Plan
from cldnn.primitives.core.sizes import always_at_most, is_symbolic, maximum, minimum, typical

_LEAST_CPU_STEPS_PER_ITEM = 256
_GPU_GROUP_SIZE, _MOST_TILE_VECTORS = 128, 8
_TILE_BYTES = 32, 64
"""Of one row. A GPU's memory moves no less at a time."""
_LONGEST_CHUNK = 1024
_MANY_STREAMS, _PREFETCHED_VALUES = 16, 32
_MOST_UNROLLED_STEPS = 25
_MOST_UNROLLED_INSTRUCTIONS = 500  # Gathers are long; unrolled, they take seconds to build.
_MOST_RAGGED_STEPS = 9  # Compilers copy a loop for each short loop inside it, which can take minutes.


@dataclass(frozen=True)
class LoopSchedule:
    """The loop order of the kept axes, their vectorisation, and their division among work items.

    `rows` are the outer loops. Vectors of `width` lanes run along `columns`.
    """

    rows: Axes
    columns: Axes
    width: int
    group_size: int | None = None
    """None means the default for the device."""
    items_per_core: int = 8
    tile_vectors: int = 0
    """If set, a work group takes so many vectors of each of several rows, as a transposing map needs."""

    def __str__(self) -> str:
        rows, columns = (" ".join(axis.name for axis in axes) for axes in (self.rows, self.columns))
        name = (
            f"[{rows}] [{columns}] width {self.width}, group {self.group_size}, spread {self.items_per_core}"
        )
        return f"{name}, tiles of {self.tile_vectors}" if self.tile_vectors else name

    @property
    def vectors(self) -> int:
        return extent(self.rows) * ceil_div(extent(self.columns), self.width)


@dataclass(frozen=True)
class LoopNest(Modelled[Problem, LoopSchedule]):
    """Computes one output at a time. It accepts every loop nest, so each one has a kernel."""

    weighed_as: str = "loop_nest"

    engines = KERNEL_ENGINES
    takes_doubles = True

    def configs(self, problem: Problem, device: DeviceDescription) -> Iterator[LoopSchedule]:
        yield LoopSchedule((), problem.stores[0].target.address.slowest_first(problem.kept), 1)

    def variations(
        self, problem: Problem, config: LoopSchedule, device: DeviceDescription
    ) -> Iterator[LoopSchedule]:
        if device.is_cpu:
            yield from (replace(config, items_per_core=count) for count in (1, 32))
        sizes = (4,) if device.is_cpu else (32, 64, 256)
        yield from (replace(config, group_size=size) for size in sizes if size <= device.max_work_group)

    def launch_costs(
        self, problem: Problem, config: LoopSchedule, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        along, steps = (config.columns, config.width), typical(self._steps(problem))
        term = counting.term_instructions(problem, *along) + CostFeatures(stepping=3 * len(problem.folded))
        finish = counting.finish_instructions(problem, *along) * (steps if problem.stores_every_step else 1)
        runs = sum(
            len(e.address.runs(axes)) for e in problem.elements for axes in (config.rows, config.columns)
        )
        each = CostFeatures(addressing=2 * runs, vector=4) + term * steps + finish
        if device.is_cpu:
            moved = counting.traffic(problem.elements, config.columns)
        else:
            moved = coalescing.traffic(problem, config.rows if config.tile_vectors else (), *along)
        cost = counting.independent_items(self.weighed_as, device, config.vectors, each, config.width, moved)
        yield cost._replace(loop_turns=counting.loop_turns(problem, steps))

    def plan(self, problem: Problem, config: LoopSchedule, device: DeviceDescription) -> Plan:
        variables = {"row": config.rows, "column": config.columns, "step": self._step_axes(problem)}
        source = KernelSource(problem, variables, config.width, dialect_for(device), not device.is_cpu)
        source.define_terms(along="column")
        source.define_finish("row column step", along="column")
        if device.is_cpu:
            per_item = _vectors_per_cpu_item(config, self._steps(problem) * len(problem.stores), device)
            group_size = config.group_size or 1
        else:
            is_wide_map = isinstance(problem, Map) and config.width > 4 and not config.tile_vectors
            per_item = ceil_div(ACCESS_BYTES, config.width * _itemsize(problem)) if is_wide_map else 1
            group_size = config.group_size or min(_GPU_GROUP_SIZE, device.max_work_group)
        constants = {
            "ROWS": extent(config.rows),
            "COLUMNS": extent(config.columns),
            "VECTORS_PER_ITEM": per_item,
            "ONE_VECTOR_EACH": int(per_item == 1),
            "FOLDS": len(problem.folds),
            **self._define_steps(problem, config, source),
        }
        if device.is_cpu and len(problem.stores) >= _MANY_STREAMS:
            source.define_prefetch("row column")
            constants["AHEAD"] = _PREFETCHED_VALUES
        groups = ceil_div(config.vectors, per_item * group_size)
        if config.tile_vectors:
            constants["TILE_VECTORS"] = config.tile_vectors
            across = ceil_div(extent(config.columns), config.width * config.tile_vectors)
            groups = across * ceil_div(extent(config.rows), group_size // config.tile_vectors)
        return source.plan(["generic/loop_nest.cl"], constants, groups, group_size)

    def _steps(self, problem: Problem) -> int:
        return extent(problem.folded)

    def _step_axes(self, problem: Problem) -> Axes:
        return problem.leading.address.slowest_first(problem.folded)

    def _define_steps(
        self, problem: Problem, config: LoopSchedule, source: KernelSource
    ) -> dict[str, object]:
        steps = extent(problem.folded)
        return {
            "STEPS": steps,
            "STEPS_PER_CHUNK": _steps_per_chunk(steps),
            "UNROLL_STEPS": _unrolling(problem, config),
            "STORE_STEPS": steps if problem.stores_every_step else 1,
        }


class VectorLoopNest(LoopNest):
    """Computes a vector of neighbouring outputs at a time."""

    takes_doubles = False

    def validate(self, problem: Problem, device: DeviceDescription) -> str | None:
        return None if problem.kept else "there is a single position, so nothing to fill a vector with"

    def configs(self, problem: Problem, device: DeviceDescription) -> Iterator[LoopSchedule]:
        leading = (problem.stores[0].target, *problem.term_elements[:1])
        widest = (
            device.map_width(_itemsize(problem))
            if isinstance(problem, Map)
            else counting.fold_width(problem, device)
        )
        for order in dict.fromkeys(element.address.slowest_first(problem.kept) for element in leading):
            is_uneven = order and (order[-1].size % 4 != 0 or _has_edges_along(problem, order[-1]))
            widths = dict.fromkeys((widest, 4, device.narrowest_vector if is_uneven else 4))
            for cut, width in product(range(len(order)), widths):
                yield (schedule := LoopSchedule(order[:cut], order[cut:], width))
                if (
                    isinstance(problem, Map)
                    and not device.is_cpu
                    and device.max_work_group >= _GPU_GROUP_SIZE
                ):
                    yield from _in_tiles(problem, schedule)


class VectorMatrix(VectorLoopNest):
    """One row times a matrix that is read where it lies, as a decoder's attention weights meet its cache."""

    def validate(self, problem: Problem, device: DeviceDescription) -> str | None:
        assert isinstance(problem, Contraction)
        if problem.rows or problem.b.tensor.constant:
            return "it takes a single row, and a matrix that cannot be packed in advance"
        return super().validate(problem, device)


class SegmentLoopNest(VectorLoopNest):
    """A segmented reduction. The lanes of a vector share one segment, and so one list of steps."""

    takes_doubles = True

    def validate(self, problem: Problem, device: DeviceDescription) -> str | None:
        return None

    def configs(self, problem: Problem, device: DeviceDescription) -> Iterator[LoopSchedule]:
        yield from LoopNest.configs(self, problem, device)
        if not problem.has_doubles:
            cells = _segment(problem).axes
            yield from (x for x in super().configs(problem, device) if cells.isdisjoint(x.columns))

    def _steps(self, problem: Problem) -> int:
        return ceil_div(extent(problem.folded), extent(_segment(problem).axes))

    def _step_axes(self, problem: Problem) -> Axes:
        return problem.folded

    def _define_steps(
        self, problem: Problem, config: LoopSchedule, source: KernelSource
    ) -> dict[str, object]:
        source.define_address("segment_at", _segment(problem), "row column")
        return {
            "SEGMENTS": _segment(problem).tensor,
            "STEPS_PER_CHUNK": _steps_per_chunk(extent(problem.folded)),
            "STORE_STEPS": 1,
        }


def _segment(problem: Problem) -> Element:
    assert isinstance(problem, SegmentFold)
    return problem.segment


def _steps_per_chunk(steps: int) -> int:
    if is_symbolic(steps):
        return _LONGEST_CHUNK
    return steps if steps <= _LONGEST_CHUNK else math.isqrt(steps)


def _itemsize(problem: Problem) -> int:
    return problem.stores[0].target.tensor.dtype.itemsize


def _has_edges_along(problem: Problem, axis: Axis) -> bool:
    return any(axis in element.bounded_axes for element in problem.store_elements)


def _in_tiles(problem: Map, schedule: LoopSchedule) -> Iterator[LoopSchedule]:
    """Where the map transposes: its stores run along the columns, and its largest input down the rows."""
    target, *reads = problem.elements
    source = max(reads, key=lambda read: len(read.axes), default=target).address
    rows, columns = source.slowest_first(schedule.rows), schedule.columns
    if source.runs(rows)[0][1] == 1 and target.address.runs(columns) == [(extent(columns), 1)]:
        counts = {
            min(ceil_div(x, schedule.width * _itemsize(problem)), _MOST_TILE_VECTORS) for x in _TILE_BYTES
        }
        for count in sorted(counts):
            if count <= ceil_div(typical(extent(columns)), schedule.width):
                yield replace(schedule, rows=rows, tile_vectors=count)


def _vectors_per_cpu_item(schedule: LoopSchedule, steps_per_vector: int, device: DeviceDescription) -> int:
    """Gives all cores equally many work items, unless there is too little work to be worth sharing."""
    work, cores = schedule.vectors * steps_per_vector, device.compute_units
    items = minimum(ceil_div(work, _LEAST_CPU_STEPS_PER_ITEM), schedule.items_per_core * cores)
    return ceil_div(schedule.vectors, maximum(items // cores * cores, minimum(items, cores), 1))


def _unrolling(problem: Problem, schedule: LoopSchedule) -> str:
    """The unroll pragma for the reduction loop, chosen to keep the build time short."""
    if has_short_loop(schedule.columns, schedule.width):
        is_short = always_at_most(extent(problem.folded) * len(problem.folds), _MOST_RAGGED_STEPS)
        return "UNROLL" if is_short else "NO_UNROLL"
    affordable = _MOST_UNROLLED_INSTRUCTIONS // max(
        1, counting.term_instructions(problem, schedule.columns, schedule.width).total
    )
    if always_at_most(extent(problem.folded), int(min(affordable, _MOST_UNROLLED_STEPS))):
        return "UNROLL"
    return "UNROLL_A_LITTLE" if affordable >= 8 else "NO_UNROLL"
