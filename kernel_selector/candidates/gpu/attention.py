"""The candidate for `gpu/attention.cl`: fused attention with a running softmax, through local memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.generic import running_softmax
from cldnn.kernel_selector.cost import cost_model, counting
from cldnn.kernel_selector.cost.cost_model import CostFeatures, LaunchCost
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.ir.elements import Element
from cldnn.kernel_selector.ir.indexing import Axis, ceil_div, extent
from cldnn.kernel_selector.ir.problems import Attention
from cldnn.kernel_selector.plan import Plan
from cldnn.primitives.core.sizes import typical

_WIDTH = 4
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
        return _WIDTH**2 * ceil_div(columns, _WIDTH * self.across)

    def local_bytes(self, depth: int, columns: int) -> int:
        depth, columns = (ceil_div(size, _WIDTH) for size in (depth, columns))
        tokens = self.across * (max(depth, columns) | 1)
        return 4 * _WIDTH * (_WIDTH * (depth * self.down + tokens + self.size) + self.size)


_GROUPS = [
    AttentionGroup(*sizes) for sizes in ((16, 16), (16, 8), (8, 16), (8, 8), (4, 8), (4, 4), (2, 4), (2, 2))
]


class LocalAttention(Modelled[Attention, AttentionGroup]):
    """It needs only OpenCL C 1.2."""

    def validate(self, problem: Attention, device: DeviceDescription) -> str | None:
        if reason := running_softmax.refusal(problem):
            return reason
        return (
            None
            if any(self.configs(problem, device))
            else "it needs larger work groups, or more local memory"
        )

    def configs(self, problem: Attention, device: DeviceDescription) -> Iterator[AttentionGroup]:
        *_, depth, column = problem.axes
        for group in _GROUPS:
            has_room = group.local_bytes(depth.size, column.size) <= device.usable_local_memory
            if has_room and group.size <= device.max_work_group:
                yield group

    def launch_costs(
        self, problem: Attention, config: AttentionGroup, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        batch, row, _, depth, column = problem.axes
        tokens, sums = _WIDTH * config.across, config.sums(column.size)

        def fetching(operand: Element, along: Axis) -> float:
            each = counting.instructions([operand], [], (along,), _WIDTH).total + 6
            return each * ceil_div(tokens * ceil_div(along.size, _WIDTH), config.size)

        scoring = counting.instructions(problem.score_elements, [problem.score], (row,), _WIDTH).total
        block = CostFeatures(
            products=_WIDTH**2 * depth.size + sums * (tokens + 1),
            local_reads=1.5 * (2 * _WIDTH * depth.size + tokens * (_WIDTH + sums / _WIDTH)),
            fetches=fetching(problem.key, depth) + fetching(problem.value, column),
            softmax=_WIDTH**2 * (scoring + 12) + 2 * _WIDTH * config.across,
            spills=8 * max(0, sums - _MOST_SUMS) * tokens,
            barriers=80,
        )
        blocks = math.ceil(running_softmax.visited_tokens(problem, _WIDTH * config.down) / tokens)
        finish = counting.finish_instructions(problem, (column,), _WIDTH).total
        each = block * blocks + CostFeatures(finish=sums / _WIDTH * finish, start=300)

        groups = typical(extent(batch)) * ceil_div(typical(row.size), _WIDTH * config.down)
        per_unit = ceil_div(groups, device.compute_units)
        by_memory = device.local_memory // config.local_bytes(depth.size, column.size)
        resident = max(1, min(by_memory, _ITEMS_PER_LANE * device.lanes // config.size))
        waiting = CostFeatures(
            own_work=_CLOCKS_PER_INSTRUCTION * each.total, fetching=2 * _CLOCKS_PER_FETCH * (blocks + 1)
        )
        # A CPU runs a group's items one by one.
        busy = each * (per_unit * config.size / (1 if device.is_cpu else device.lanes))
        moved = CostFeatures(bytes=running_softmax.moved_bytes(problem))
        yield cost_model.launch(
            "attention_local", device, busy, waiting * ceil_div(per_unit, resident), moved=moved
        )

    def plan(self, problem: Attention, config: AttentionGroup, device: DeviceDescription) -> Plan:
        batch, row, token, depth, column = problem.axes
        variables = {"g": batch, "i": (row,), "j": (token,), "d": (depth,), "c": (column,)}
        source = running_softmax.AttentionSource(problem, variables, _WIDTH)
        source.define_load("load_query", problem.query, "g i d", along="d")
        source.define_load("load_key", problem.key, "g j d", along="d")
        source.define_load("load_value", problem.value, "g j c", along="c")
        source.define_value("score", problem.score, "g i j", along="i")
        source.define_finish("g i c", along="c")
        constants = running_softmax.constants(problem) | {"DOWN": config.down, "ACROSS": config.across}
        groups = extent(batch) * ceil_div(row.size, _WIDTH * config.down)
        return source.plan([running_softmax.HEADER, "gpu/attention.cl"], constants, groups, config.size)
