"""The candidates for a pipelined, tiled GEMM on NVIDIA's tensor cores."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.generic import products
from cldnn.kernel_selector.candidates.generic.auxiliary import (
    auxiliary_costs,
    auxiliary_plan,
    auxiliary_plans,
)
from cldnn.kernel_selector.candidates.nvidia import hopper
from cldnn.kernel_selector.codegen.kernel_source import KernelSource
from cldnn.kernel_selector.cost import cost_model, counting
from cldnn.kernel_selector.cost.cost_model import CostFeatures, LaunchCost
from cldnn.kernel_selector.device import ACCESS_BYTES, DeviceDescription, TensorCores
from cldnn.kernel_selector.ir.indexing import ceil_div
from cldnn.kernel_selector.ir.problems import Contraction
from cldnn.kernel_selector.kernel import Need
from cldnn.kernel_selector.plan import Plan
from cldnn.kernel_selector.transforms import mma_operands, rewrites
from cldnn.primitives.core.dtypes import FLOATS, DType
from cldnn.primitives.core.precision import Precision
from cldnn.primitives.core.sizes import always_at_most, is_symbolic, minimum, typical

_LINE_BYTES, _STEP_BYTES = 128, 32
_LEAST_SLICES_PER_SPLIT, _BAND_TILES = 4, 16
_SHARE_OF_A_LAUNCH = 0.4
"""What a short kernel costs where it is either in a chain, or enqueued long before its turn."""
_LEAST_RING = 3
"""The stages that a sum needs if it may turn out to be of any length."""


@dataclass(frozen=True)
class TensorCoreTile:
    """A work group's tile, as a grid of warpgroups, and the number of stages in its copy pipeline.

    A warpgroup is four warps. It computes `blocks` blocks of 64 rows by `columns`.
    """

    warpgroups_m: int
    warpgroups_n: int
    blocks: int
    columns: int
    stages: int
    split_k: int = 1
    """Split-K: how many work groups share each sum."""
    caches_a: bool = False
    teams: int = 0
    """Of a persistent group: how many tiles it works on at once, beside its producer."""

    def __str__(self) -> str:
        shape = f"{self.warpgroups_m}x{self.warpgroups_n} warpgroups of {64 * self.blocks}x{self.columns}"
        shape = f"{self.teams} teams of {shape}" if self.teams > 1 else shape
        return f"{shape}, {self.stages} stages, split-K {self.split_k}{', a cached' * self.caches_a}"

    @property
    def m(self) -> int:
        return self.warpgroups_m * self.blocks * 64

    @property
    def n(self) -> int:
        return self.warpgroups_n * self.columns

    @property
    def consumers(self) -> int:
        """The warpgroups that multiply."""
        return self.warpgroups_m * self.warpgroups_n * max(self.teams, 1)

    @property
    def group_size(self) -> int:
        return 128 * (self.consumers + bool(self.teams))

    @property
    def sums(self) -> int:
        """The number of accumulators in each work item."""
        return self.blocks * self.columns // 2

    @property
    def local_bytes(self) -> int:
        return self.stages * (self.m + self.n) * _LINE_BYTES + hopper.BARRIER_BYTES * bool(self.teams)


class _Work(NamedTuple):
    """What one tile takes, and how many tiles a compute unit has."""

    product: Contraction
    per_unit: int
    slices: int
    depth: float
    """In slices, without the padding."""
    checks: int
    fetching: CostFeatures
    finish: CostFeatures
    loads_in_epilogue: bool
    ragged: CostFeatures
    moved: CostFeatures


class WarpTiles(Modelled[Contraction, TensorCoreTile]):
    """Multiplies with `mma.sync`, in f16, bf16, tf32 or 8-bit integers."""

    tile_family = "tensor cores"
    needs = TensorCores.warp
    build_needs: tuple[Need, ...] = (Need.tensor_cores,)
    files = "nvidia/warp_products.h", "nvidia/tensor_tiles.cl"
    spare_registers = 72
    """The registers that a work item needs beside its accumulators."""
    tiles: tuple[TensorCoreTile, ...] = (
        TensorCoreTile(1, 1, 1, 32, 6),
        TensorCoreTile(1, 1, 1, 64, 4),
        TensorCoreTile(1, 1, 2, 32, 3),
        TensorCoreTile(1, 1, 2, 64, 3),
        TensorCoreTile(1, 2, 2, 64, 3),
        TensorCoreTile(1, 1, 4, 64, 2),
        TensorCoreTile(1, 2, 4, 64, 3),
    )

    def validate(self, problem: Contraction, device: DeviceDescription) -> str | None:
        if device.tensor_cores < self.needs:
            return f"it needs {self.needs.hardware}"
        if (types := _operand_types(problem)) is None:
            return 'it takes f16, bf16 or 8-bit operands; precision="tf32", "f16" or "bf16" allows f32 ones'
        if mma_operands.in_mma_layout(problem, *types) is None:
            return "no axis of the first operand can be laid out in chunks of 16 bytes"
        if not any(self.configs(problem, device)):
            return "its tiles are too large for this product, or for the device"
        return products.refusal(problem)

    def configs(self, problem: Contraction, device: DeviceDescription) -> Iterator[TensorCoreTile]:
        rewritten = _rewritten(problem)
        batch, m, n, _ = rewritten.problem.typical_sizes
        slices, has_fixed_depth = (
            typical(_slices(rewritten.problem, 1)),
            not is_symbolic(rewritten.problem.sizes[3]),
        )
        least_columns = 32 if rewritten.b_along_k else 64
        for tile in self.tiles:
            is_oversized = tile.m >= 2 * max(m, 64) or tile.n >= 2 * max(n, least_columns)
            if is_oversized or tile.columns % least_columns:
                continue
            groups = batch * ceil_div(m, tile.m) * ceil_div(n, tile.n)
            filling = (waves * device.compute_units // groups for waves in (1, 2, 4))
            for wanted in dict.fromkeys((1, *(min(p, slices // _LEAST_SLICES_PER_SPLIT) for p in filling))):
                each = ceil_div(slices, max(wanted, 1))
                room = max(2, device.usable_tensor_memory * tile.stages // tile.local_bytes)
                useful = tile.stages if tile.teams else each if has_fixed_depth else max(each, _LEAST_RING)
                stages = min(tile.stages, useful, room)
                fitted = replace(tile, stages=stages, split_k=ceil_div(slices, each))
                if wanted and _fits(fitted, device):
                    yield fitted

    def variations(
        self, problem: Contraction, config: TensorCoreTile, device: DeviceDescription
    ) -> Iterator[TensorCoreTile]:
        slices = _slices(_rewritten(problem).problem, config.split_k)
        others = (replace(config, stages=stages) for stages in (2, 3, 4, 6) if stages <= slices)
        yield from (tile for tile in others if _fits(tile, device))
        if problem.a.bounds:
            yield replace(config, caches_a=True)

    def launch_costs(
        self, problem: Contraction, config: TensorCoreTile, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        rewritten = _rewritten(problem)
        for copy in rewritten.copies:
            yield from auxiliary_costs(copy, device)
        yield self._main_cost(_work(problem, config, device), config, device)
        if config.split_k > 1:
            total = counting.partial_sums(
                rewritten.problem, config.split_k, (rewritten.problem.column,), device
            )
            yield total._replace(serial=total.serial * _SHARE_OF_A_LAUNCH)

    def _main_cost(self, work: _Work, tile: TensorCoreTile, device: DeviceDescription) -> LaunchCost:
        per_unit, outputs = work.per_unit, tile.m * tile.n / 8
        resident = min(self._groups_per_unit(tile, work.product, device), per_unit)
        multiplying = CostFeatures(
            products=work.depth * tile.m * tile.n / 32 / self.needs * 2,
            local_reads=work.depth * tile.group_size / 128 * (64 * tile.blocks + tile.columns * tile.blocks),
        )
        issuing = CostFeatures(copies=tile.m + tile.n, checks=tile.m * work.checks) * (work.slices / 4)
        issuing += work.finish * (outputs / 32) + CostFeatures(groups=tile.group_size)
        waiting = CostFeatures(
            start=1500,
            slices=100 * work.slices,
            exposed=600 * work.slices / max(1, tile.stages - 1),
            own_products=multiplying["products"],
            own_finish=work.finish.total * outputs / tile.group_size * 8,
        )
        loads = multiplying * per_unit, work.fetching * per_unit, issuing * per_unit
        waiting = (waiting + work.ragged) * ceil_div(per_unit, resident)
        return cost_model.launch(self.name, device, *loads, waiting, moved=work.moved)

    def plan(self, problem: Contraction, config: TensorCoreTile, device: DeviceDescription) -> Plan:
        rewritten, tile = _rewritten(problem), config
        product = rewritten.problem
        batch, m, n, k = product.sizes
        before, after = auxiliary_plans(rewritten.copies, device), Plan()
        storing, matrices = product, product.batch
        if tile.split_k > 1:
            order = (*product.batch, *product.rows, product.column)
            storing, part, total = rewrites.into_partial_sums(product, tile.split_k, order)
            matrices, after = (part, *matrices), auxiliary_plan(total, device)

        tensors, outside = storing.tensors, None
        if product.a.bounds and product.a.fill:
            padding = rewrites.padding_of(product.a, ACCESS_BYTES)
            [outside] = padding.tensors
            before, tensors = before + auxiliary_plan(padding, device), (*tensors, outside)

        variables = {"g": matrices, "m": product.rows, "n": (product.column,), "k": product.depth}
        source = KernelSource(storing, variables, _width(storing, rewritten.b_along_k))
        source.define_pointer("a_pointer", product.a, "g m k", outside)
        source.define_pointer("b_pointer", product.b, "g n k", None)
        source.define_check("a_exists", () if outside else product.a.bounds, "g m k")
        source.define_check("b_exists", product.b.bounds, "g n k")
        source.define_finish("g m n", along="n", reports_later=True)
        constants = {
            "BATCH": batch,
            "M": m,
            "N": n,
            "K": k,
            "SPLIT_K": tile.split_k,
            "SLICES": _slices(product, tile.split_k),
            "FITS_IN_RING": int(always_at_most(_slices(product, tile.split_k), tile.stages)),
            "STEPS_PER_SLICE": ceil_div(
                _LINE_BYTES if is_symbolic(k) else min(k * _itemsize(product), _LINE_BYTES), _STEP_BYTES
            ),
            "OPERAND_BYTES": _itemsize(product),
            "OPERANDS_ARE_BF16": int(product.a.tensor.dtype == DType.bf16),
            "WARPGROUPS_M": tile.warpgroups_m,
            "WARPGROUPS_N": tile.warpgroups_n,
            "BLOCKS": tile.blocks,
            "WARPGROUP_N": tile.columns,
            "STAGES": tile.stages,
            "A_ALONG_K": int(rewritten.a_along_k),
            "B_ALONG_K": int(rewritten.b_along_k),
            "A_IS_REREAD": int(tile.caches_a),
            "COPIERS": 128 if tile.teams else tile.group_size,
            "BAND_TILES": _band_tiles(product, tile),
            **self._constants(tile, rewritten, device),
        }
        groups = batch * tile.split_k * ceil_div(m, tile.m) * ceil_div(n, tile.n)
        main = source.plan(
            ["nvidia/ptx.h", *self.files],
            constants,
            minimum(groups, device.compute_units) if tile.teams else groups,
            tile.group_size,
            tensors,
            self._registers(tile, product),
            self.build_needs,
            self._groups_per_unit(tile, product, device),
        )
        return before + main + after

    def _constants(
        self, tile: TensorCoreTile, rewritten: mma_operands.MmaOperands, device: DeviceDescription
    ) -> Mapping[str, object]:
        return {}

    def _registers(self, tile: TensorCoreTile, product: Contraction) -> int:
        return tile.sums + self.spare_registers

    def _groups_per_unit(self, tile: TensorCoreTile, product: Contraction, device: DeviceDescription) -> int:
        return device.resident_groups(tile.group_size, self._registers(tile, product), tile.local_bytes)


class WarpgroupTiles(WarpTiles):
    """Multiplies with Hopper's `wgmma`."""

    needs = TensorCores.warpgroup
    build_needs = hopper.NEEDS
    files = "nvidia/warpgroup_products.h", "nvidia/tensor_tiles.cl"
    spare_registers = 48
    tiles: tuple[TensorCoreTile, ...] = (
        TensorCoreTile(1, 1, 1, 32, 12),
        TensorCoreTile(1, 1, 1, 32, 4),
        TensorCoreTile(1, 1, 1, 64, 6),
        TensorCoreTile(1, 1, 1, 64, 3),
        TensorCoreTile(1, 1, 1, 96, 3),
        TensorCoreTile(1, 1, 1, 128, 3),
        TensorCoreTile(1, 1, 1, 160, 3),
        TensorCoreTile(1, 1, 2, 32, 3),
        TensorCoreTile(1, 1, 2, 64, 3),
        TensorCoreTile(2, 1, 1, 64, 4),
        TensorCoreTile(2, 1, 1, 128, 3),
        TensorCoreTile(2, 1, 1, 128, 5),
        TensorCoreTile(2, 1, 1, 192, 4),
        TensorCoreTile(2, 1, 1, 256, 4),
        TensorCoreTile(2, 1, 2, 64, 2),
        TensorCoreTile(2, 1, 2, 128, 4),
    )

    def validate(self, problem: Contraction, device: DeviceDescription) -> str | None:
        if reason := super().validate(problem, device):
            return reason
        is_tf32 = _operand_types(problem) == (DType.f32, DType.f32)
        return (
            "it cannot round a second operand that varies to tf32"
            if is_tf32 and not problem.b.tensor.constant
            else None
        )

    def _constants(
        self, tile: TensorCoreTile, rewritten: mma_operands.MmaOperands, device: DeviceDescription
    ) -> Mapping[str, object]:
        dtype = rewritten.problem.a.tensor.dtype
        a_along_k = None if dtype == DType.f32 else rewritten.a_along_k
        return hopper.wgmma("WGMMA", dtype, tile.columns, a_along_k, rewritten.b_along_k)

    def _registers(self, tile: TensorCoreTile, product: Contraction) -> int:
        """A slice of `a` in tf32 passes through them too."""
        return super()._registers(tile, product) + 16 * tile.blocks * (_itemsize(product) == 4)


class PersistentTiles(WarpgroupTiles):
    """Has one work group for each compute unit, with a producer that copies and consumers that multiply."""

    files = "nvidia/warpgroup_products.h", "nvidia/persistent_tiles.cl"
    tiles = (
        TensorCoreTile(2, 1, 1, 128, 7, teams=1),
        TensorCoreTile(2, 1, 1, 192, 5, teams=1),
        TensorCoreTile(2, 1, 1, 256, 4, teams=1),
        TensorCoreTile(2, 1, 2, 128, 4, teams=1),
        TensorCoreTile(2, 1, 2, 160, 4, teams=1),
        TensorCoreTile(1, 1, 1, 128, 9, teams=2),
        TensorCoreTile(1, 1, 2, 64, 9, teams=2),
        TensorCoreTile(1, 1, 2, 96, 8, teams=2),
        TensorCoreTile(1, 1, 2, 128, 7, teams=2),
        TensorCoreTile(1, 1, 2, 96, 8, teams=3),
    )

    def configs(self, problem: Contraction, device: DeviceDescription) -> Iterator[TensorCoreTile]:
        for tile in super().configs(problem, device):
            if self._registers(tile, _rewritten(problem).problem) <= hopper.most_registers(tile.consumers):
                yield tile

    def _main_cost(self, work: _Work, tile: TensorCoreTile, device: DeviceDescription) -> LaunchCost:
        """One team's epilogues overlap with nothing. Of several teams', only the last does not."""
        loop = CostFeatures(products=work.depth * tile.m * tile.n / 32)
        epilogue = CostFeatures(finish=work.finish.total * tile.sums / 4, stores=20 * tile.sums)
        epilogue += work.ragged + CostFeatures(loads=work.loads_in_epilogue * 20 * tile.sums)
        issuing = CostFeatures(issuing=work.finish.total * tile.m * tile.n / 1024)
        copying = CostFeatures(copies=tile.m + tile.n, checks=tile.m * work.checks) * work.slices
        loads = [loop, work.fetching, copying]
        loads += [issuing, (loop + epilogue).named("own") * (1 / tile.teams)] * (tile.teams > 1)
        exposed = epilogue * work.per_unit if tile.teams == 1 else epilogue.named("last")
        waits = CostFeatures(start=3000) + exposed.named("exposed")
        return cost_model.launch(
            self.name, device, *(x * work.per_unit for x in loads), moved=work.moved, waits=waits
        )

    def _constants(
        self, tile: TensorCoreTile, rewritten: mma_operands.MmaOperands, device: DeviceDescription
    ) -> Mapping[str, object]:
        return {
            "GROUPS": device.compute_units,
            "TEAMS": tile.teams,
            **hopper.registers_by_role(tile.consumers, self._registers(tile, rewritten.problem)),
            **super()._constants(tile, rewritten, device),
        }

    def _groups_per_unit(self, tile: TensorCoreTile, product: Contraction, device: DeviceDescription) -> int:
        return 1


def _work(problem: Contraction, tile: TensorCoreTile, device: DeviceDescription) -> _Work:
    _, product, a_along_k, _ = _rewritten(problem)
    (batch, m, n, k), slices = product.typical_sizes, typical(_slices(product, tile.split_k))
    tiles = batch * tile.split_k * ceil_div(m, tile.m) * ceil_div(n, tile.n)
    depth = min(k * _itemsize(product) / _LINE_BYTES, slices)
    finish, moved = _traits(problem, tile.split_k > 1)
    # Behind the test for the last column, an epilogue's loads wait for each other.
    loaded = product.store_elements[len(product.stores) :] if tile.split_k == 1 else ()
    loads = any(element.axes.intersection(product.rows) for element in loaded)
    is_ragged = loads and n > tile.n and n % tile.n != 0
    return _Work(
        product,
        ceil_div(tiles, device.compute_units),
        slices,
        depth,
        len(product.a.bounds) + 4 * (not a_along_k),
        CostFeatures(a=min(tile.m, m), b=min(tile.n, n)) * (depth * _LINE_BYTES / 48),
        finish,
        loads,
        CostFeatures(ragged=is_ragged * 75 * tile.sums),
        moved,
    )


def _band_tiles(product: Contraction, tile: TensorCoreTile) -> int:
    """With many columns, a row of tiles would read more of `b` than stays in the cache."""
    return _BAND_TILES if typical(product.sizes[2]) > 2 * _BAND_TILES * tile.m else 1


def _operand_types(problem: Contraction) -> tuple[DType, DType] | None:
    """The dtypes in which the tensor cores would read `a` and `b`, or None if they cannot."""
    types = problem.a.tensor.dtype, problem.b.tensor.dtype
    if problem.folds_integers or not all(dtype in FLOATS for dtype in types):
        return types if problem.folds_integers and types == (DType.u8, DType.i8) else None
    if narrow := problem.narrow_type:
        return narrow, narrow
    return (DType.f32, DType.f32) if problem.precision == Precision.tf32 else None


def _rewritten(problem: Contraction) -> mma_operands.MmaOperands:
    types = _operand_types(problem)
    rewritten = types and mma_operands.in_mma_layout(problem, *types)
    assert rewritten
    return rewritten


def _itemsize(product: Contraction) -> int:
    return product.a.tensor.dtype.itemsize


def _slices(product: Contraction, split_k: int) -> int:
    """How many k-tiles of 128 bytes each split has."""
    return ceil_div(product.sizes[3] * _itemsize(product), _LINE_BYTES * split_k)


def _fits(tile: TensorCoreTile, device: DeviceDescription) -> bool:
    return tile.group_size <= device.max_work_group and tile.local_bytes <= device.usable_tensor_memory


def _width(product: Contraction, b_along_k: bool) -> int:
    target, column = product.stores[0].target, product.column
    itemsize = target.tensor.dtype.itemsize
    # Swapping pairs is worth it only where four lanes' pairs would not fill a sector of 32 bytes.
    width = min(8, ACCESS_BYTES // itemsize) if b_along_k else 4 if itemsize < 4 else 2
    return width if column.size % width == 0 and target.lane_stride((column,), width) == 1 else 2


@lru_cache(maxsize=16)
def _traits(problem: Contraction, is_split: bool) -> tuple[CostFeatures, CostFeatures]:
    """The costs that all tiles share: the epilogue's instructions for eight outputs, and the bytes moved."""
    _, product, _, b_along_k = _rewritten(problem)
    operands = CostFeatures(bytes=product.a.tensor.nbytes + product.b.tensor.nbytes)
    if is_split:
        return CostFeatures(accesses=16), operands
    columns, width = (product.column,), _width(product, b_along_k)
    finish = counting.finish_instructions(product, columns, width) * (8 / width)
    return finish, operands + counting.traffic(product.store_elements, columns)
