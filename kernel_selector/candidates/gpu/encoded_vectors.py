"""The candidate for `encoded_vectors.cl`: a GEMV with packed weights, for any GPU."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product as combinations

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.generic import encoded
from cldnn.kernel_selector.candidates.generic.encoded import EncodedProduct
from cldnn.kernel_selector.codegen.dialects import dialect_for
from cldnn.kernel_selector.codegen.kernel_source import KernelSource
from cldnn.kernel_selector.cost import cost_model
from cldnn.kernel_selector.cost.cost_model import CostFeatures, LaunchCost
from cldnn.kernel_selector.device import KERNEL_ENGINES, DeviceDescription, DotProduct, EngineType
from cldnn.kernel_selector.ir.indexing import ceil_div, extent
from cldnn.kernel_selector.ir.problems import Problem
from cldnn.kernel_selector.plan import Plan
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.sizes import always_at_most, is_symbolic

_WIDTH = 8
_DOT_PRODUCTS = {DotProduct.dp4a}
_MOST_ROWS, _MOST_OUTPUTS = 4, 16
"""Each takes registers in every work item."""
_MOST_UNROLLED_LOADS = 32
_MEMORY_CLOCKS, _BARRIER_CLOCKS = 800, 40
_RESIDENT_ITEMS_PER_LANE = 4


@dataclass(frozen=True)
class VectorGroup:
    """A work group of `size` items, in slices along k. In a pass, each sums `columns` outputs a row."""

    size: int
    columns: int
    slices: int = 1
    passes: int = 1

    @property
    def slice_items(self) -> int:
        return self.size // self.slices

    @property
    def outputs(self) -> int:
        return self.columns * self.slices * self.passes


class EncodedVectors(Modelled[Problem, VectorGroup]):
    engines = KERNEL_ENGINES

    def validate(self, problem: Problem, device: DeviceDescription) -> str | None:
        product = encoded.encoded_product(problem)
        if not product or product.encoding.panel != 1:
            return encoded.REFUSAL if not product else "the weights are laid out for a CPU"
        if is_symbolic(rows := extent(product.rows)) or not always_at_most(rows, _MOST_ROWS):
            return f"it takes a fixed number of rows, up to {_MOST_ROWS}"
        return None if any(self.configs(problem, device)) else "it needs more local memory"

    def configs(self, problem: Problem, device: DeviceDescription) -> Iterator[VectorGroup]:
        product = encoded.of(problem)
        rows = extent(product.rows)
        is_shader, n = device.engine == EngineType.gles, product.b.shape[0]
        sizes = [size for size in (32, 64, 128, 256) if size <= device.max_work_group] or [1]
        # A shader has one slice. Otherwise the largest group is best: all its slices share the statistics.
        for items, columns in combinations(sizes, (2, 4, 8, 16)):
            if items != sizes[0] and items >= 2 * _chunks(product):
                continue
            size = items if is_shader else sizes[-1]
            slices = size // items
            # With so many passes, all the groups run at once.
            filling = ceil_div(n, columns * slices * device.compute_units * _resident_groups(size, device))
            room = (device.usable_local_memory // 4 - size - 16) // (rows * columns * slices * (items + 16))
            for passes in sorted({1, 1 if is_shader else filling, 1 if is_shader else min(filling, room)}):
                if 1 <= passes <= room and rows * columns <= _MOST_OUTPUTS:
                    yield VectorGroup(size, columns, slices, passes)

    def launch_costs(
        self, problem: Problem, config: VectorGroup, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        product = encoded.of(problem)
        (m, n, k), chunk, statistics = product.typical_sizes, _chunk(product), len(product.loading.folds) - 1
        rounds, is_rounded = _rounds(product, config), _rounds_inputs(product, device)
        steps, per_value = (
            rounds * config.passes,
            m / 2 + 0.5 if is_rounded else m + (3 if product.encoding.bits else 1),
        )
        each = CostFeatures(
            products=steps * config.columns * (chunk * per_value + 8),
            loading=rounds * m * chunk * (product.loading_instructions(_WIDTH) * _WIDTH / 3 + 4 * is_rounded),
            adding=3 * m * config.columns * config.passes + 40 * (1 + m * statistics),
        )
        per_unit = ceil_div(ceil_div(n, config.outputs), device.compute_units)
        waves = ceil_div(per_unit, _resident_groups(config.size, device))
        waiting = CostFeatures(
            own_work=2 * each.total,
            fetching=_MEMORY_CLOCKS * steps,
            barriers=2 * _BARRIER_CLOCKS + _MEMORY_CLOCKS,
            statistics=m
            * statistics
            * (2 * _BARRIER_CLOCKS + _MEMORY_CLOCKS / 2 * ceil_div(k, config.size * _WIDTH)),
        )
        rereading = CostFeatures(rereading=per_unit * m * k * len(product.loading.term_elements) / 16)
        busy, moved = each * (per_unit * config.size / device.lanes), CostFeatures(bytes=product.b.nbytes)
        yield cost_model.launch("encoded_vectors", device, busy, rereading, waiting * waves, moved=moved)

    def plan(self, problem: Problem, config: VectorGroup, device: DeviceDescription) -> Plan:
        product = encoded.of(problem)
        width = min(_WIDTH, device.widest_vector)
        source = KernelSource(product.whole, product.variables, width, dialect_for(device))
        source.define_terms(along="k")
        source.define_finish("m n k", along="k")
        rounds_inputs = _rounds_inputs(product, device)
        constants = product.constants | {
            "FOLDS": len(product.loading.folds),
            "ROUNDS_INPUTS": int(rounds_inputs),
            "DOT_PRODUCT": f"DOT_BY_{device.dot_product.upper()}" if rounds_inputs else 0,
            "SLICE_ITEMS": config.slice_items,
            "PASSES": config.passes,
            "COLUMNS": config.columns,
            "CHUNK": _chunk(product),
            "UNROLL_ROUNDS": "UNROLL" if _unrolls(product, config) else "NO_UNROLL",
        }
        groups, tensors = (
            ceil_div(product.b.shape[0], config.outputs),
            (*dict.fromkeys((*product.whole.tensors, product.b)),),
        )
        # Left to itself, NVIDIA's compiler saves registers by making the loads wait for each other.
        files, resident = (
            [encoded.PROLOGUE, *["include/products.h"] * rounds_inputs, "gpu/encoded_vectors.cl"],
            _resident_groups(config.size, device),
        )
        return source.plan(files, constants, groups, config.size, tensors, groups_per_unit=resident)


def _rounds_inputs(product: EncodedProduct, device: DeviceDescription) -> bool:
    """Decoding each weight to a float would take longer than reading it."""
    has_instruction = device.dot_product in _DOT_PRODUCTS and product.whole.integer_dtype == DType.i32
    return bool(product.encoding.bits) and product.encoding.rounds_inputs and has_instruction


def _chunk(product: EncodedProduct) -> int:
    """As many values as one load brings, within one block of any encoding."""
    return 16 if product.encoding.bits else 8


def _chunks(product: EncodedProduct) -> int:
    return ceil_div(product.b.shape[1], _chunk(product))


def _rounds(product: EncodedProduct, config: VectorGroup) -> int:
    return ceil_div(_chunks(product), config.slice_items)


def _unrolls(product: EncodedProduct, config: VectorGroup) -> bool:
    return config.passes == 1 and _rounds(product, config) * config.columns <= _MOST_UNROLLED_LOADS


def _resident_groups(size: int, device: DeviceDescription) -> int:
    return max(1, _RESIDENT_ITEMS_PER_LANE * device.lanes // size)
