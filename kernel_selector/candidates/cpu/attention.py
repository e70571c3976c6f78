"""The candidates for attention on a CPU: `attention_tiles.cl`, or `attention_step.cl` for few queries."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.cpu import amx_tiles
from cldnn.kernel_selector.candidates.generic import running_softmax
from cldnn.kernel_selector.cost import cost_model, counting
from cldnn.kernel_selector.cost.cost_model import CostFeatures, LaunchCost
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.ir.elements import Element, moved
from cldnn.kernel_selector.ir.indexing import Axis, ceil_div, extent
from cldnn.kernel_selector.ir.problems import Attention
from cldnn.kernel_selector.plan import Plan
from cldnn.primitives.core.dtypes import DType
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
_AMX_BLOCK, _AMX_INSTRUCTIONS = 128, 8
"""Its tokens, and the instructions that take as long as a vector's share of a step."""


@dataclass(frozen=True)
class AttentionTile:
    """A work item takes `tiles` tiles of `vectors` vectors of queries; or one query of `heads` heads."""

    vectors: int
    tiles: int
    heads: int


class RegisterAttention(Modelled[Attention, AttentionTile]):
    """If the number of queries is symbolic, it plans both kernels, and each run launches one."""

    _headers: tuple[str, ...] = ("cpu/attention_in_registers.h",)

    def validate(self, problem: Attention, device: DeviceDescription) -> str | None:
        return running_softmax.refusal(problem) if device.is_cpu else "it needs a CPU's vector registers"

    def configs(self, problem: Attention, device: DeviceDescription) -> Iterator[AttentionTile]:
        _, row, _, depth, column = problem.axes
        width, sharing = lanes_of(device), extent(running_softmax.sharing_heads(problem))
        heads = [count for count in range(_MOST_HEADS, 0, -1) if sharing % count == 0]
        tiles = [
            (vectors, count)
            for vectors, count in product(self._vectors(device), (8, 4, 2, 1))
            if _fits_the_stack(vectors * count, depth.size + column.size, device)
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
        if typical(problem.axes[1].size) >= width:
            items, each = _tile_work(problem, config, width, self._products(problem, config))
        else:
            items, each = _step_work(problem, config, width)
        clocks = each * (ceil_div(typical(items), device.compute_units) / 2)
        moved = CostFeatures(bytes=running_softmax.moved_bytes(problem))
        yield cost_model.launch("attention_registers", device, clocks, moved=moved)

    def plan(self, problem: Attention, config: AttentionTile, device: DeviceDescription) -> Plan:
        width = lanes_of(device)
        uses_tiles = at_least(problem.axes[1].size, width)
        in_tiles = partial(_tile_plan, products=self._headers, constants=self._constants(config))
        return Plan(
            tuple(
                replace(launch, condition=condition)
                for planned, condition in ((in_tiles, uses_tiles), (_step_plan, 1 - uses_tiles))
                if condition != 0
                for launch in planned(problem, config, width).launches
            )
        )

    def _vectors(self, device: DeviceDescription) -> list[int]:
        return [vectors for vectors in (4, 2, 1) if _has_registers(vectors, device)]

    def _constants(self, config: AttentionTile) -> dict[str, object]:
        return tile_constants(config.vectors, config.tiles)

    def _products(self, problem: Attention, config: AttentionTile) -> CostFeatures:
        """For a vector of queries and one token. A tile of one vector loads more than it multiplies."""
        *_, depth, column = problem.axes
        return CostFeatures(products=(depth.size + column.size) * (1 + 0.5 / config.vectors**2))


class AmxAttention(RegisterAttention):
    """Its tiles multiply on AMX, so the weights are rounded to bf16 too."""

    _headers = (*amx_tiles.HEADERS, "cpu/attention_on_amx.h")

    def validate(self, problem: Attention, device: DeviceDescription) -> str | None:
        if problem.narrow_type != DType.bf16:
            return 'it takes bf16 operands, or precision="bf16"'
        if at_least(problem.axes[1].size, lanes_of(device)) == 0:
            return "its queries would not fill a vector"
        return amx_tiles.refusal(device) or running_softmax.refusal(problem)

    def _vectors(self, device: DeviceDescription) -> list[int]:
        return [amx_tiles.SIDE // lanes_of(device)]

    def _constants(self, config: AttentionTile) -> dict[str, object]:
        return {
            "TILES": config.tiles,
            "TILE_VECTORS": config.vectors,
            "STEPS": amx_tiles.SIDE,
            "BLOCK": _AMX_BLOCK,
        }

    def _products(self, problem: Attention, config: AttentionTile) -> CostFeatures:
        *_, depth, column = problem.axes
        steps = sum(ceil_div(axis.size, amx_tiles.SIDE) for axis in (depth, column))
        return CostFeatures(products=_AMX_INSTRUCTIONS * steps)


def lanes_of(device: DeviceDescription) -> int:
    return max(4, device.vector_width)


def fits(vectors: int, tiles: int, floats: int, device: DeviceDescription) -> bool:
    """Whether there are the registers and the stack for tiles that keep so many `floats` for each query."""
    return _has_registers(vectors, device) and _fits_the_stack(tiles * vectors, floats, device)


def _has_registers(vectors: int, device: DeviceDescription) -> bool:
    return vectors * (_STEPS[vectors] + 1) < max(16, device.vector_registers)


def _fits_the_stack(vectors: int, floats: int, device: DeviceDescription) -> bool:
    return 4 * vectors * lanes_of(device) * floats <= _MOST_TILE_BYTES


def tile_constants(vectors: int, tiles: int) -> dict[str, object]:
    return {"TILES": tiles, "TILE_VECTORS": vectors, "STEPS": _STEPS[vectors], "BLOCK": _TILE_BLOCK}


def _tile_plan(
    problem: Attention,
    config: AttentionTile,
    width: int,
    products: tuple[str, ...],
    constants: dict[str, object],
) -> Plan:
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
    constants = running_softmax.constants(problem) | constants
    items = extent(batch) * ceil_div(row.size, config.tiles * config.vectors * width)
    return source.plan([*TILE_HEADERS, *products, "cpu/attention_tiles.cl"], constants, items, 1)


def _step_plan(problem: Attention, config: AttentionTile, width: int) -> Plan:
    batch, row, *_ = problem.axes
    source = running_softmax.AttentionSource(problem, running_softmax.step_variables(problem), width)
    source.define_step_loads()
    source.define_value("score", problem.score, "g h i j", along="j")
    source.define_finish("g h i c", along="c")
    constants = running_softmax.step_constants(problem, config.heads) | {"BLOCK": _STEP_BLOCK}
    items = extent(batch) // config.heads * row.size
    return source.plan([running_softmax.HEADER, "cpu/attention_step.cl"], constants, items, 1)


def _tile_work(
    problem: Attention, config: AttentionTile, width: int, products: CostFeatures
) -> tuple[int, CostFeatures]:
    """The number of work items, and the instructions of each."""
    batch, row, _, depth, column = problem.axes
    tile_queries, head = config.vectors * width, depth.size + column.size
    strips = ceil_div(typical(row.size), config.tiles * tile_queries)
    vectors = ceil_div(typical(row.size), tile_queries) * config.vectors / strips
    pair = products + CostFeatures(softmax=_SOFTMAX_INSTRUCTIONS, scoring=_scoring(problem, row, width))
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
