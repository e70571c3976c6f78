"""The candidate for `gpu/attention.cl`: fused attention with a running softmax, through local memory."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.generic import running_softmax
from cldnn.kernel_selector.codegen.dialects import dialect_for
from cldnn.kernel_selector.codegen.kernel_source import KernelSource
from cldnn.kernel_selector.cost import cost_model, counting
from cldnn.kernel_selector.cost.cost_model import CostFeatures, LaunchCost
from cldnn.kernel_selector.device import KERNEL_ENGINES, DeviceDescription
from cldnn.kernel_selector.ir.elements import Element
from cldnn.kernel_selector.ir.indexing import Axis, ceil_div, extent
from cldnn.kernel_selector.ir.problems import Attention
from cldnn.kernel_selector.plan import Plan
from cldnn.primitives.core.sizes import typical

WIDTH = 4
TOO_SMALL = "it needs larger work groups, or more local memory"
_MOST_SUMS = 96
"""Of one work item. More do not stay in registers."""
_ITEMS_PER_LANE = 8
"""How many work items a compute unit holds at once, for each of its lanes."""
_CLOCKS_PER_FETCH = 500
_CLOCKS_PER_INSTRUCTION = 2
"""Of a work item that has its lane to itself."""


@dataclass(frozen=True)
class AttentionGroup:
    """A work group of `down` x `across` items takes `4 * down` queries, and `4 * across` tokens at a time."""

    down: int
    across: int

    @property
    def size(self) -> int:
        return self.down * self.across

    def sums(self, columns: int) -> int:
        return WIDTH**2 * ceil_div(columns, WIDTH * self.across)

    @property
    def queries(self) -> int:
        return WIDTH * self.down

    def local_bytes(self, depths: Sequence[int], columns: int) -> int:
        *depths, columns = (ceil_div(size, WIDTH) for size in (*depths, columns))
        tokens = self.across * (max(*depths, columns) | 1)
        return 4 * WIDTH * (WIDTH * (sum(depths) * self.down + tokens + self.size) + self.size)

    def plan(
        self, problem: Attention, source: KernelSource, template: str, constants: dict[str, object]
    ) -> Plan:
        batch, row, *_ = problem.axes
        files = running_softmax.HEADER, "gpu/attention_groups.h", template
        groups = extent(batch) * ceil_div(row.size, self.queries)
        return source.plan(files, constants | {"DOWN": self.down, "ACROSS": self.across}, groups, self.size)


_GROUPS = [
    AttentionGroup(*sizes) for sizes in ((16, 16), (16, 8), (8, 16), (8, 8), (4, 8), (4, 4), (2, 4), (2, 2))
]


class LocalAttention(Modelled[Attention, AttentionGroup]):
    """It needs no extension."""

    engines = KERNEL_ENGINES

    def validate(self, problem: Attention, device: DeviceDescription) -> str | None:
        return running_softmax.refusal(problem) or (None if any(self.configs(problem, device)) else TOO_SMALL)

    def configs(self, problem: Attention, device: DeviceDescription) -> Iterator[AttentionGroup]:
        *_, depth, column = problem.axes
        return groups_for([depth.size], column.size, device)

    def launch_costs(
        self, problem: Attention, config: AttentionGroup, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        _, row, _, depth, column = problem.axes
        operands = (problem.key, depth), (problem.value, column)
        scoring = counting.instructions(problem.score_elements, [problem.score], (row,), WIDTH).total
        visited = running_softmax.visited_tokens(problem, config.queries)
        yield group_cost(problem, config, device, [depth.size], column.size, operands, scoring, visited)

    def plan(self, problem: Attention, config: AttentionGroup, device: DeviceDescription) -> Plan:
        batch, row, token, depth, column = problem.axes
        variables = {"g": batch, "i": (row,), "j": (token,), "d": (depth,), "c": (column,)}
        source = running_softmax.AttentionSource(problem, variables, WIDTH, dialect_for(device))
        source.define_load("load_query", problem.query, "g i d", along="d")
        source.define_load("load_key", problem.key, "g j d", along="d")
        source.define_load("load_value", problem.value, "g j c", along="c")
        source.define_value("score", problem.score, "g i j", along="i")
        source.define_finish("g i c", along="c")
        return config.plan(problem, source, "gpu/attention.cl", running_softmax.constants(problem))


def groups_for(depths: Sequence[int], columns: int, device: DeviceDescription) -> Iterator[AttentionGroup]:
    for group in _GROUPS:
        has_room = group.local_bytes(depths, columns) <= device.usable_local_memory
        if has_room and group.size <= device.max_work_group:
            yield group


def group_cost(
    problem: Attention,
    config: AttentionGroup,
    device: DeviceDescription,
    depths: Sequence[int],
    columns: int,
    operands: Sequence[tuple[Element, Axis]],
    scoring: float,
    visited: float,
) -> LaunchCost:
    """A group loads `operands` for each of the `visited` tokens. `scoring` counts instructions."""
    batch, row, *_, column = problem.axes
    tokens, sums = WIDTH * config.across, config.sums(columns)

    def fetching(operand: Element, along: Axis) -> float:
        each = counting.instructions([operand], [], (along,), WIDTH).total + 6
        return each * ceil_div(tokens * ceil_div(along.size, WIDTH), config.size)

    block = CostFeatures(
        products=WIDTH**2 * sum(depths) + sums * (tokens + 1),
        local_reads=1.5 * (2 * WIDTH * sum(depths) + tokens * (WIDTH + sums / WIDTH)),
        fetches=sum(fetching(*operand) for operand in operands),
        softmax=WIDTH**2 * (scoring + 12) + 2 * WIDTH * config.across,
        spills=8 * max(0, sums - _MOST_SUMS) * tokens,
        barriers=80,
    )
    blocks = math.ceil(visited / tokens)
    finish = counting.finish_instructions(problem, (column,), WIDTH).total
    each = block * blocks + CostFeatures(finish=sums / WIDTH * finish, start=300)

    groups = typical(extent(batch)) * ceil_div(typical(row.size), config.queries)
    per_unit = ceil_div(groups, device.compute_units)
    by_memory = device.local_memory // config.local_bytes(depths, columns)
    resident = max(1, min(by_memory, _ITEMS_PER_LANE * device.lanes // config.size))
    waiting = CostFeatures(
        own_work=_CLOCKS_PER_INSTRUCTION * each.total, fetching=2 * _CLOCKS_PER_FETCH * (blocks + 1)
    )
    # A CPU runs a group's items one by one.
    busy = each * (per_unit * config.size / (1 if device.is_cpu else device.lanes))
    moved = CostFeatures(bytes=running_softmax.moved_bytes(problem))
    return cost_model.launch(
        "attention_local", device, busy, waiting * ceil_div(per_unit, resident), moved=moved
    )
