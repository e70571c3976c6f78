"""The candidate for attention on a CPU: `attention_tiles.cl`, or `attention_step.cl` for few queries."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.generic import running_softmax
from cldnn.kernel_selector.cost import cost_model, counting
from cldnn.kernel_selector.cost.cost_model import CostFeatures, LaunchCost
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.ir.elements import Element, moved
from cldnn.kernel_selector.ir.indexing import Axis, ceil_div, extent
from cldnn.kernel_selector.ir.problems import Attention
from cldnn.kernel_selector.plan import Plan
from cldnn.primitives.core.sizes import at_least, is_symbolic, typical

TILE_HEADERS = running_softmax.HEADER, "cpu/attention_tiles.h"
_TILE_BLOCK, _STEP_BLOCK = 48, 64
"""Tokens whose keys and values about fill the first-level cache, at a head size of 64."""
_STEPS = {1: 8, 2: 6, 4: 6}
"""By the vectors of a tile: enough sums to keep two FMA units busy."""
_MOST_TILE_BYTES = 2**17
"""They lie on a thread's stack."""
_MOST_HEADS = 8
_SOFTMAX_INSTRUCTIONS = 24


@dataclass(frozen=True)
class AttentionTile:
    """A work item takes `tiles` tiles of `vectors` vectors of queries; or one query of `heads` heads."""

    vectors: int
    tiles: int
    heads: int


class RegisterAttention(Modelled[Attention, AttentionTile]):
    """If the number of queries is symbolic, it plans both kernels, and each run launches one."""

    def validate(self, problem: Attention, device: DeviceDescription) -> str | None:
        return running_softmax.refusal(problem) if device.is_cpu else "it needs a CPU's vector registers"

    def configs(self, problem: Attention, device: DeviceDescription) -> Iterator[AttentionTile]:
        _, row, _, depth, column = problem.axes
        width, sharing = lanes_of(device), extent(running_softmax.sharing_heads(problem))
        heads = [count for count in range(_MOST_HEADS, 0, -1) if sharing % count == 0]
        tiles = [
            (vectors, count)
            for vectors, count in product((4, 2, 1), (8, 4, 2, 1))
            if fits(vectors, count, depth.size + column.size, device)
        ]
        if is_symbolic(row.size):
            # One executable serves all lengths, so the length at hand does not decide the tile.
            tiles = [next(tile for tile in tiles if tile[0] * tile[1] <= 8)]
        uses_tiles = at_least(row.size, width)
        for tile, count in product(
            tiles[: 1 if uses_tiles == 0 else None], heads[: 1 if uses_tiles == 1 else None]
        ):
            yield AttentionTile(*tile, count)

    def launch_costs(
        self, problem: Attention, config: AttentionTile, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        width = lanes_of(device)
        items, each = (_tile_work if typical(problem.axes[1].size) >= width else _step_work)(
            problem, config, width
        )
        clocks = each * (ceil_div(typical(items), device.compute_units) / 2)
        moved = CostFeatures(bytes=running_softmax.moved_bytes(problem))
        yield cost_model.launch("attention_registers", device, clocks, moved=moved)

    def plan(self, problem: Attention, config: AttentionTile, device: DeviceDescription) -> Plan:
        width = lanes_of(device)
        uses_tiles = at_least(problem.axes[1].size, width)
        return Plan(
            tuple(
                replace(launch, condition=condition)
                for planned, condition in ((_tile_plan, uses_tiles), (_step_plan, 1 - uses_tiles))
                if condition != 0
                for launch in planned(problem, config, width).launches
            )
        )


def lanes_of(device: DeviceDescription) -> int:
    return max(4, device.vector_width)


def fits(vectors: int, tiles: int, floats: int, device: DeviceDescription) -> bool:
    """Whether there are the registers and the stack for tiles that keep so many `floats` for each query."""
    has_registers = vectors * (_STEPS[vectors] + 1) < max(16, device.vector_registers)
    return has_registers and 4 * tiles * vectors * lanes_of(device) * floats <= _MOST_TILE_BYTES


def tile_constants(vectors: int, tiles: int) -> dict[str, object]:
    return {"TILES": tiles, "TILE_VECTORS": vectors, "STEPS": _STEPS[vectors], "BLOCK": _TILE_BLOCK}


def _tile_plan(problem: Attention, config: AttentionTile, width: int) -> Plan:
    batch, row, token, depth, column = problem.axes
    variables = {"g": batch, "i": (row,), "j": (token,), "d": (depth,), "c": (column,)}
    source = running_softmax.AttentionSource(problem, variables, width)
    source.define_load("load_query", problem.query, "g i d", along="d")
    source.define_load("load_key", problem.key, "g j d", along="d")
    source.define_load("load_value", problem.value, "g j c", along="c")
    source.define_finish("g i c", along="c")
    # The score's vectors are always whole, and may start at any query.
    start, lane = Axis("start", row.size - width + 1), Axis("lane", width)
    source.use_variables({"g": batch, "i": (start,), "k": (lane,), "j": (token,)})
    source.define_value("score", moved(problem.score, {row: start + lane}), "g i k j", along="k")
    constants = running_softmax.constants(problem) | tile_constants(config.vectors, config.tiles)
    items = extent(batch) * ceil_div(row.size, config.tiles * config.vectors * width)
    return source.plan([*TILE_HEADERS, "cpu/attention_tiles.cl"], constants, items, 1)


def _step_plan(problem: Attention, config: AttentionTile, width: int) -> Plan:
    batch, row, *_ = problem.axes
    source = running_softmax.AttentionSource(problem, running_softmax.step_variables(problem), width)
    source.define_step_loads()
    source.define_value("score", problem.score, "g h i j", along="j")
    source.define_finish("g h i c", along="c")
    constants = running_softmax.step_constants(problem, config.heads) | {"BLOCK": _STEP_BLOCK}
    items = extent(batch) // config.heads * row.size
    return source.plan([running_softmax.HEADER, "cpu/attention_step.cl"], constants, items, 1)


def _tile_work(problem: Attention, config: AttentionTile, width: int) -> tuple[int, CostFeatures]:
    """The number of work items, and the instructions of each."""
    batch, row, _, depth, column = problem.axes
    tile_queries, head = config.vectors * width, depth.size + column.size
    strips = ceil_div(typical(row.size), config.tiles * tile_queries)
    vectors = ceil_div(typical(row.size), tile_queries) * config.vectors / strips
    # A tile of one vector loads more than it multiplies.
    pair = CostFeatures(products=head * (1 + 0.5 / config.vectors**2), softmax=_SOFTMAX_INSTRUCTIONS)
    pair += CostFeatures(scoring=_scoring(problem, row, width))
    copying = loads(problem.key, depth, width) + loads(problem.value, column, width)
    return extent(batch) * strips, (
        pair * (vectors * running_softmax.visited_tokens(problem, tile_queries))
        + CostFeatures(copies=2 * copying)
        * running_softmax.visited_tokens(problem, config.tiles * tile_queries)
        + CostFeatures(ends=_ends(problem, width) + head) * (vectors * width)
    )


def _step_work(problem: Attention, config: AttentionTile, width: int) -> tuple[int, CostFeatures]:
    batch, row, token, depth, column = problem.axes
    fetches = loads(problem.key, depth, width) + loads(problem.value, column, width)
    softmax = (_SOFTMAX_INSTRUCTIONS + _scoring(problem, token, width)) / width + 4
    # The first head waits for the keys and values, and the others find them in the cache.
    each = CostFeatures(dots=config.heads * (fetches / 2 + softmax), fetches=fetches)
    return extent(batch) // config.heads * row.size, (
        each * running_softmax.visited_tokens(problem, 1)
        + CostFeatures(ends=config.heads * _ends(problem, width))
    )


def loads(operand: Element, along: Axis, width: int) -> float:
    return counting.instructions([operand], [], (along,), width).total * ceil_div(along.size, width)


def _scoring(problem: Attention, along: Axis, width: int) -> float:
    return counting.instructions(problem.score_elements, [problem.score], (along,), width).total


def _ends(problem: Attention, width: int) -> float:
    """For loading one query, and storing its result."""
    *_, depth, column = problem.axes
    finish = counting.finish_instructions(problem, (column,), width).total
    return loads(problem.query, depth, width) + finish * ceil_div(column.size, width)
