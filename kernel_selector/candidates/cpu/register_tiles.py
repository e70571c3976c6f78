"""The candidate for `register_tiles.cl`: a GEMM microkernel that accumulates in a CPU's vector registers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.cpu import panels
from cldnn.kernel_selector.candidates.generic import products
from cldnn.kernel_selector.codegen.opencl_c import c_type
from cldnn.kernel_selector.cost import cost_model, counting
from cldnn.kernel_selector.cost.cost_model import CostFeatures, LaunchCost
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.ir.elements import Element
from cldnn.kernel_selector.ir.indexing import ceil_div
from cldnn.kernel_selector.ir.problems import Contraction
from cldnn.kernel_selector.plan import Plan
from cldnn.primitives.core.sizes import always_at_most, is_symbolic, known_factor, maximum, minimum, typical

_MOST_ROWS = 8  # Each row's pointer stays in a general register.
_BUSY_ACCUMULATORS = 9  # Fewer leave two FMA units waiting for their own results.
_MOST_UNROLLED_STEPS = 32
_LINE_BYTES = 64
_ITEMS_PER_CORE, _LEAST_TILES = 8, 2
"""Cores differ in speed, so the slower ones must have work items that others can take."""


@dataclass(frozen=True)
class RegisterTile:
    """A microkernel's accumulators, `rows` by `vectors` vectors of `width` lanes, and its cache blocking."""

    rows: int
    vectors: int
    width: int
    copy_a: bool
    """Whether `a` is first copied to 32 bits with its padding written out."""
    band: int = 32
    """The most tiles in a work item."""
    blocks: int = 4
    """How many blocks of `b` would fill the second-level cache, where one stays while a band passes."""
    group_size: int = 1

    @property
    def columns(self) -> int:
        return self.vectors * self.width


class RegisterTiles(Modelled[Contraction, RegisterTile]):
    """Packs `b` into panels, and reads `a` in place: an implicit GEMM."""

    def validate(self, problem: Contraction, device: DeviceDescription) -> str | None:
        if problem.byte and not (problem.folds_integers or device.multiplies_bfloats):
            return "it needs an AMD CPU with AVX-512 BF16"
        return products.refusal(problem) if device.is_cpu else "it needs a CPU's vector registers"

    def configs(self, problem: Contraction, device: DeviceDescription) -> Iterator[RegisterTile]:
        _, m, n, _ = problem.typical_sizes
        width = min(device.vector_width, max(4, 1 << (n - 1).bit_length()))
        copy_may_pay = problem.a.bounds or problem.a.tensor.dtype.itemsize != 4
        for rows, vectors in product(
            range(1, min(m, _MOST_ROWS) + 1), range(1, min(ceil_div(n, width), 4) + 1)
        ):
            registers = (rows + 1) * vectors + products.spare_registers(problem)
            if registers <= device.vector_registers and 2 * rows >= min(m, _MOST_ROWS):
                yield RegisterTile(rows, vectors, width, copy_a=False)
                if copy_may_pay:
                    yield RegisterTile(rows, vectors, width, copy_a=True)

    def variations(
        self, problem: Contraction, config: RegisterTile, device: DeviceDescription
    ) -> Iterator[RegisterTile]:
        yield from (replace(config, band=band) for band in (8, 128))
        yield from (replace(config, blocks=count) for count in (1, 32))
        if _items(problem, config, device)[1] % (2 * device.compute_units) == 0 < device.max_work_group - 1:
            yield replace(config, group_size=2)

    def launch_costs(
        self, problem: Contraction, config: RegisterTile, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        batch, m, n, k = problem.typical_sizes
        (a, reading), finish = (
            panels.reading_of(problem, config.copy_a),
            panels.finish_cost(problem, config.width),
        )
        sums, loads = config.rows * config.vectors, config.rows + config.vectors
        arithmetic = sums * products.cost_of_step(problem, device)
        step = CostFeatures(
            products=arithmetic,
            conversions=config.rows * 3 * (a.tensor.dtype.itemsize != 4),
            stalls=max(0, _BUSY_ACCUMULATORS - arithmetic),
            broadcasts=0.25 * config.rows,
            strided=0.25 * loads * (reading.stride != 1),
            loads=0.25 * config.vectors + 0.5,
        )
        run = CostFeatures(runs=8, pointers=config.rows, bounds=config.rows * len(a.bounds))
        tile = step * (k / 2) + run * max(1, k // typical(reading.run)) + finish.named("finish") * (sums / 3)
        tiles_per_item, items = map(typical, _items(problem, config, device))
        clocks = tile * (ceil_div(items, device.compute_units) * tiles_per_item)
        # Each panel reads `a` again, from the cache.
        rereading = batch * min(m * k, a.tensor.nbytes // 4) * ceil_div(n, config.columns)
        waits = CostFeatures(rereading=rereading / 16 / device.compute_units)
        moved = counting.traffic(problem.store_elements, (problem.column,)) + CostFeatures(
            weights=6 * batch * n * k
        )
        yield cost_model.launch("register_tiles", device, clocks, moved=moved, waits=waits)
        yield from panels.costs(problem, config.columns, config.copy_a, device)

    def plan(self, problem: Contraction, config: RegisterTile, device: DeviceDescription) -> Plan:
        k, (_, reading) = problem.sizes[3], panels.reading_of(problem, config.copy_a)
        copies, a, b, tensors, source, shared = panels.prepared(
            problem, config.columns, config.copy_a, config.width, device
        )
        source.define_prefetch("g m n")
        tiles_per_item, items = _items(problem, config, device, cuts_finely=config.group_size == 1)
        runs_per_block = maximum(1, _block_steps(a, reading, config, device) // reading.run)
        block = (
            runs_per_block if is_symbolic(k) else panels.evened(k // reading.run, runs_per_block)
        ) * reading.run
        batch, _, n, _ = problem.typical_sizes
        a_bytes, b_bytes = typical(a.tensor.nbytes), typical(b.tensor.nbytes)
        kind = "integer_" if problem.folds_integers else ""
        constants = {
            **products.constants(problem, device),
            **shared,
            "READ_A": f"read_{kind}{c_type(a.tensor)}",
            "LOAD_B": "load_pairs" if products.widens_bytes(problem) else f"load_{kind}{c_type(b.tensor)}",
            "A_TYPE": c_type(a.tensor),
            "B_TYPE": c_type(b.tensor),
            "TILE_ROWS": config.rows,
            "TILE_VECTORS": config.vectors,
            "TILES_PER_ITEM": tiles_per_item,
            "KEPT_TILES": 1
            if always_at_most(k, block)
            else config.band
            if is_symbolic(tiles_per_item)
            else tiles_per_item,
            "LAST_RUN_IS_SHORT": int(k % reading.run != 0),
            "UNROLL_STEPS": "UNROLL"
            if always_at_most(k, _MOST_UNROLLED_STEPS) and reading.run < 8
            else "NO_UNROLL",
            "BLOCK": block,
            "PANELS_FASTEST": int(b_bytes <= a_bytes),
            "TAKES_NEXT_PANEL": int(
                b_bytes <= a_bytes or batch * ceil_div(n, config.columns) > device.compute_units
            ),
        }
        groups = items // config.group_size, config.group_size
        return copies + source.plan(
            ["include/products.h", "cpu/register_tiles.cl"],
            constants,
            *groups,
            tensors,
            needs=products.needs(problem, device),
        )


def _block_steps(a: Element, reading: panels.Reading, tile: RegisterTile, device: DeviceDescription) -> int:
    """How many steps of k make a cache block.

    Where each step reads another cache line of `a`, those lines must also stay cached until the next tile
    uses them. A power-of-two stride reaches only some of the cache's sets, so each line counts as that large.
    """
    stride = known_factor(reading.stride) * a.tensor.dtype.itemsize
    line = max(_LINE_BYTES, stride & -stride) if stride >= _LINE_BYTES or is_symbolic(reading.stride) else 0
    return max(device.cache_bytes // tile.blocks // max(4 * tile.columns, line), 64)


def _items(
    problem: Contraction, tile: RegisterTile, device: DeviceDescription, cuts_finely: bool = False
) -> tuple[int, int]:
    """The number of tiles for each work item, and of work items. Cores get equal shares where possible.

    Estimates take the coarse cut: the pieces of a fine one mostly run on one core, and share its panel.
    """
    batch, m, n, _ = problem.sizes
    tiles, count = ceil_div(m, tile.rows), batch * ceil_div(n, tile.columns)
    multiple = device.compute_units // math.gcd(known_factor(count), device.compute_units)

    def tiles_in_each(bands: int) -> int:
        return ceil_div(tiles, ceil_div(bands, multiple) * multiple)

    per_item = tiles_in_each(ceil_div(tiles, tile.band))
    if cuts_finely:
        fine = tiles_in_each(ceil_div(_ITEMS_PER_CORE * device.compute_units, maximum(count, 1)))
        per_item = minimum(per_item, maximum(fine, _LEAST_TILES))
    return per_item, count * ceil_div(tiles, per_item)
