"""The candidate for `local_tiles.cl`: a tiled GEMM through local memory, for any GPU."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.generic import products
from cldnn.kernel_selector.candidates.generic.auxiliary import auxiliary_plan
from cldnn.kernel_selector.codegen.dialects import dialect_for
from cldnn.kernel_selector.codegen.kernel_source import KernelSource
from cldnn.kernel_selector.cost import cost_model, counting
from cldnn.kernel_selector.cost.cost_model import CostFeatures, LaunchCost
from cldnn.kernel_selector.device import KERNEL_ENGINES, DeviceDescription, EngineType
from cldnn.kernel_selector.ir.indexing import Axis, ceil_div
from cldnn.kernel_selector.ir.problems import Contraction
from cldnn.kernel_selector.plan import Plan
from cldnn.kernel_selector.transforms import rewrites
from cldnn.primitives.core.sizes import typical

_WIDTH = 4
_LEAST_DEPTH_PER_SPLIT = 32
_REGISTERS_PER_LANE = 384


@dataclass(frozen=True)
class LocalTile:
    """A work group's tile of m x n outputs, summed `k` steps at a time, and each work item's part of it."""

    m: int
    n: int
    k: int
    item_m: int
    item_n: int
    sliced_k: int = 1
    """Sliced-K: how many partitions of the work group share each k-tile, to keep a small tile busy."""

    @property
    def group_size(self) -> int:
        return self.m // self.item_m * self.n // self.item_n * self.sliced_k

    @property
    def local_bytes(self) -> int:
        return 2 * self.k * (self.m + self.n + 2 * _WIDTH) * 4


# Larger tiles measured no faster: they leave a unit too few groups to overlap its barriers with.
_TILES = (
    LocalTile(64, 128, 16, 8, 8),
    LocalTile(128, 64, 16, 8, 8),
    LocalTile(64, 64, 16, 8, 4),
    LocalTile(64, 64, 16, 4, 4),
    LocalTile(128, 32, 16, 8, 4),
    LocalTile(32, 64, 16, 4, 4),
    LocalTile(32, 64, 32, 4, 4, sliced_k=2),
    LocalTile(32, 32, 64, 4, 4, sliced_k=4),
    LocalTile(16, 32, 64, 4, 4, sliced_k=8),
    LocalTile(16, 32, 8, 4, 4),
)

_SHADER_TILES = (
    LocalTile(64, 128, 8, 8, 8),
    LocalTile(128, 64, 8, 8, 8),
    LocalTile(64, 64, 8, 8, 4),
    LocalTile(64, 128, 16, 8, 4),
    LocalTile(128, 64, 16, 8, 4),
    LocalTile(64, 64, 32, 8, 4, sliced_k=2),
)
"""More work items for their shared memory: all of a unit's shaders have only what one group may take."""


@dataclass(frozen=True)
class LocalTiling:
    """A tile, and the split-K factor."""

    tile: LocalTile
    split_k: int
    """Split-K: how many work groups share each sum. It fills the device when outputs are few."""

    def __str__(self) -> str:
        tile = self.tile
        items = f"items of {tile.item_m}x{tile.item_n}"
        return f"{tile.m}x{tile.n}x{tile.k} in {items}, sliced-K {tile.sliced_k}, split-K {self.split_k}"


class LocalTiles(Modelled[Contraction, LocalTiling]):
    """Packs `b` if that helps, and runs the kernel. With split-K, a last launch adds the partial sums."""

    engines = KERNEL_ENGINES
    tile_family = "local memory"

    def validate(self, problem: Contraction, device: DeviceDescription) -> str | None:
        if _fitting(device):
            return products.refusal(problem)
        least = _TILES[-1]
        return f"it needs work groups of {least.group_size} and {least.local_bytes} bytes of local memory"

    def configs(self, problem: Contraction, device: DeviceDescription) -> Iterator[LocalTiling]:
        batch, m, n, _ = problem.typical_sizes
        counts = list(rewrites.split_counts(problem.folded, _LEAST_DEPTH_PER_SPLIT))
        for tile in _fitting(device):
            groups = batch * ceil_div(m, tile.m) * ceil_div(n, tile.n)
            yield from (
                LocalTiling(tile, p) for p in counts if p == 1 or groups * p <= 16 * device.compute_units
            )

    def launch_costs(
        self, problem: Contraction, config: LocalTiling, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        batch, m, n, k = problem.typical_sizes
        tile, split_k = config.tile, config.split_k
        load_a, load_b, finish, moved = _traits(problem)
        sums, slices = tile.item_m * tile.item_n, ceil_div(k // split_k, tile.k)
        step = CostFeatures(
            products=sums * products.cost_of_step(problem, device) / tile.sliced_k,
            local_reads=1.5 * (tile.item_m + tile.item_n) / tile.sliced_k,
            fetches_of_a=tile.m * load_a / _WIDTH / tile.group_size,
            fetches_of_b=tile.n * load_b / _WIDTH / tile.group_size,
        )
        ending = CostFeatures(
            finish=sums / _WIDTH * finish / tile.sliced_k, gathering=2 * sums * (tile.sliced_k > 1), start=300
        )
        each = step * (slices * tile.k) + CostFeatures(barriers=20 * slices) + ending
        per_unit = ceil_div(batch * split_k * ceil_div(m, tile.m) * ceil_div(n, tile.n), device.compute_units)
        if device.is_cpu:  # It runs a group's items one by one.
            yield cost_model.launch("local_tiles", device, each * (per_unit * tile.group_size), moved=moved)
        else:
            rounds = ceil_div(per_unit * tile.group_size * (sums + 48), _REGISTERS_PER_LANE * device.lanes)
            if device.engine == EngineType.gles:
                rounds = max(rounds, ceil_div(per_unit, device.usable_local_memory // tile.local_bytes))
            waiting = CostFeatures(own_work=2 * each.total, fetching=500 * slices, round=1000) * rounds
            busy = each * (per_unit * tile.group_size / device.lanes)
            fetching = CostFeatures(second_level=per_unit * slices * tile.k * (tile.m + tile.n) / 4)
            cost = cost_model.launch("local_tiles", device, busy, fetching, waiting, moved=moved)
            yield cost._replace(
                loop_turns=counting.loop_turns(problem, slices * (tile.k // tile.sliced_k + 2))
            )
        if split_k > 1:
            yield counting.partial_sums(problem, split_k, (problem.column,), device)
        if _packs_b(problem) and not problem.b.tensor.constant:
            yield cost_model.copy(device, 4 * batch * n * k, "rewriting")

    def plan(self, problem: Contraction, config: LocalTiling, device: DeviceDescription) -> Plan:
        before = after = Plan()
        if _packs_b(problem):
            column = problem.column
            padded = Axis("padded", ceil_div(column.size, _WIDTH) * _WIDTH)
            packing, b = rewrites.packed_b(
                problem, problem.b.at({column: padded}), (*problem.batch, *problem.depth, padded)
            )
            before, problem = (
                auxiliary_plan(packing, device),
                problem.with_factors(problem.a, b.at({padded: column})),
            )
        if config.split_k > 1:
            problem, total = rewrites.split(
                problem, config.split_k, (*problem.batch, *problem.rows, problem.column)
            )
            after = auxiliary_plan(total, device)
        return before + _product_plan(problem, config.tile, device) + after


def _product_plan(problem: Contraction, tile: LocalTile, device: DeviceDescription) -> Plan:
    batch, m, n, k = problem.sizes
    a_along_k, b_along_k = _along_k(problem)
    variables = {"g": problem.batch, "m": problem.rows, "n": (problem.column,), "k": problem.depth}
    source = KernelSource(problem, variables, _WIDTH, dialect_for(device))
    is_shader = device.engine == EngineType.gles
    define_load = source.define_unpadded_load if is_shader else source.define_load
    define_load("load_a", problem.a, "g m k", "k" if a_along_k else "m")
    define_load("load_b", problem.b, "g n k", "k" if b_along_k else "n")
    if is_shader:
        source.define_loads_ahead(("first_operand", "second_operand"), "g m n", along="n")
    source.define_finish("g m n", along="n")
    constants = {
        **products.constants(problem, device),
        "M": m,
        "N": n,
        "K": k,
        "TILE_M": tile.m,
        "TILE_N": tile.n,
        "TILE_K": tile.k,
        "ITEM_M": tile.item_m,
        "ITEM_N": tile.item_n,
        "SLICED_K": tile.sliced_k,
        "A_ALONG_K": int(a_along_k),
        "B_ALONG_K": int(b_along_k),
    }
    if is_shader:
        constants["IS_SLICED"] = tile.sliced_k > 1
        constants |= {"A_IS_PADDED": len(problem.a.bounds), "B_IS_PADDED": len(problem.b.bounds)}
    groups = batch * ceil_div(m, tile.m) * ceil_div(n, tile.n)
    return source.plan(
        ["include/products.h", "gpu/local_tiles.cl"],
        constants,
        groups,
        tile.group_size,
        needs=products.needs(problem, device),
    )


def _fitting(device: DeviceDescription) -> list[LocalTile]:
    return [
        t
        for t in _SHADER_TILES * (device.engine == EngineType.gles) + _TILES
        if t.group_size <= device.max_work_group and t.local_bytes <= device.usable_local_memory
    ]


def _along_k(problem: Contraction) -> tuple[bool, bool]:
    """For `a` and for `b`, whether the stride along k is the smaller one."""
    a, b = problem.a.address, problem.b.address

    def is_less(along: int, across: int) -> bool:
        return 0 < abs(typical(along)) < (abs(typical(across)) or 2)

    return (
        is_less(a.runs(problem.depth)[0][1], a.runs(problem.rows)[0][1]),
        is_less(b.runs(problem.depth)[0][1], b.coefficient(problem.column)),
    )


@lru_cache(maxsize=8)
def _packs_b(problem: Contraction) -> bool:
    b = problem.b
    return (
        b.tensor.constant
        or problem.byte is not None
        or all(b.lane_stride(axes, _WIDTH) != 1 for axes in (problem.depth, (problem.column,)))
    )


@lru_cache(maxsize=8)
def _traits(problem: Contraction) -> tuple[float, float, float, CostFeatures]:
    """The costs that all tilings share: instructions for a vector of `a`, of `b` and of output; and bytes."""
    a_axes = problem.depth if _along_k(problem)[0] else problem.rows
    columns = (problem.column,)
    return (
        8 + 2 * counting.instructions([problem.a], (), a_axes, _WIDTH).total,
        8,
        2 * counting.finish_instructions(problem, columns, _WIDTH).total,
        counting.traffic([problem.a], a_axes)
        + CostFeatures(bytes=problem.b.tensor.nbytes)
        + counting.traffic(problem.store_elements, columns),
    )
