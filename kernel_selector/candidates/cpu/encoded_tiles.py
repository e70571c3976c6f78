"""The candidate for `encoded_tiles.cl`: a product with packed weights, for any number of rows, on a CPU."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.generic import encoded
from cldnn.kernel_selector.candidates.generic.encoded import EncodedProduct
from cldnn.kernel_selector.codegen.kernel_source import KernelSource
from cldnn.kernel_selector.cost import cost_model
from cldnn.kernel_selector.cost.cost_model import CostFeatures, LaunchCost
from cldnn.kernel_selector.device import DeviceDescription, DotProduct
from cldnn.kernel_selector.ir.elements import Tensor
from cldnn.kernel_selector.ir.indexing import ceil_div, extent
from cldnn.kernel_selector.ir.problems import Folded, Problem, Store
from cldnn.kernel_selector.plan import Plan
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.sizes import always_at_most, is_symbolic

_MOST_DIRECT_ROWS = 4
"""For more, it pays to decode the weights once, into the first-level cache."""
_MOST_PRIVATE_BYTES = 2**17
"""They lie on a thread's stack."""
_DECODED_BYTES = 2**14
"""Half of a first-level cache."""
_BAND_ROWS = 128
_HEADERS = "include/products.h", "cpu/input_blocks.h"


@dataclass(frozen=True)
class EncodedTile:
    rows: int
    vectors: int
    items_per_core: int = 0
    """If given, the tile has all the rows, and each work item takes many panels."""


class EncodedTiles(Modelled[Problem, EncodedTile]):
    """All of its configs add in the same order, so a row's result does not depend on the other rows."""

    def validate(self, problem: Problem, device: DeviceDescription) -> str | None:
        if not device.is_cpu:
            return "it needs a CPU's vector registers"
        product = encoded.encoded_product(problem)
        return None if product and product.encoding.panel == device.vector_width else encoded.REFUSAL

    def configs(self, problem: Problem, device: DeviceDescription) -> Iterator[EncodedTile]:
        product = encoded.of(problem)
        rows = extent(product.rows)
        is_few = not is_symbolic(rows) and always_at_most(rows, _MOST_DIRECT_ROWS)
        if is_few and 4 * rows * _blocks(product) * _block_words(product, device) <= _MOST_PRIVATE_BYTES:
            yield EncodedTile(rows, 4 if rows == 1 else 2, items_per_core=2)
        else:
            # Rounded inputs need further registers for the products, and for the sums of their digits.
            spare = 8 if _dot_product(product, device) else 4
            yield EncodedTile(min((device.vector_registers - spare) // 2, 8), 2)

    def variations(
        self, problem: Problem, config: EncodedTile, device: DeviceDescription
    ) -> Iterator[EncodedTile]:
        if config.items_per_core:
            yield from (replace(config, items_per_core=count) for count in (1, 8))
        yield replace(config, vectors=3)

    def launch_costs(
        self, problem: Problem, config: EncodedTile, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        product, width = encoded.of(problem), device.vector_width
        m, n, k = product.typical_sizes
        dot_product, bits = _dot_product(product, device), product.encoding.bits
        per_value = {None: 1.1, DotProduct.vnni: 0.35}.get(dot_product, 0.6 if bits == 8 else 0.35)
        weights, rows = ceil_div(n, width) * k, ceil_div(m, config.rows) * config.rows
        clocks = CostFeatures(
            products=weights * rows * per_value / 2,
            decoding=weights * ceil_div(m, _BAND_ROWS) * (0.15 if dot_product else 0.75 if bits else 0.5),
            finish=m * n * product.storing_instructions(width) / 3,
        )
        loading = CostFeatures(loading=rows * k * (product.loading_instructions(width) / 3 + 2 / width))
        moved = CostFeatures(bytes=product.b.nbytes + 4 * m * (n + k))
        if config.items_per_core:
            waits = loading * config.items_per_core
        else:
            waits, moved_in = None, CostFeatures(bytes=8 * m * k)
            yield cost_model.launch(
                "input_blocks", device, loading * (1 / device.compute_units), moved=moved_in
            )
        yield cost_model.launch(
            "encoded_tiles", device, clocks * (1 / device.compute_units), moved=moved, waits=waits
        )

    def plan(self, problem: Problem, config: EncodedTile, device: DeviceDescription) -> Plan:
        product, dot_product = encoded.of(problem), _dot_product(encoded.of(problem), device)
        constants = product.constants | {
            "DOT_PRODUCT": f"DOT_BY_{dot_product.upper()}" if dot_product else 0,
            "BLOCK": product.encoding.block,
            "BLOCKS": _blocks(product),
            "TILE_ROWS": config.rows,
            "TILE_VECTORS": config.vectors,
        }
        return (_direct_plan if config.items_per_core else _banded_plan)(product, config, constants, device)


def _direct_plan(
    product: EncodedProduct, tile: EncodedTile, constants: dict[str, object], device: DeviceDescription
) -> Plan:
    panels = ceil_div(product.b.shape[0], device.vector_width)
    per_stream = ceil_div(panels, tile.vectors * tile.items_per_core * device.compute_units)
    source = KernelSource(product.whole, product.variables, device.vector_width)
    source.define_terms(along="k")
    source.define_finish("m n", along="n")
    constants = constants | {
        "FOLDS": len(product.loading.folds),
        "SPACE": "__private",
        "PANELS_PER_STREAM": per_stream,
    }
    files = encoded.PROLOGUE, *_HEADERS, "cpu/encoded_tiles.cl"
    items, tensors = (
        ceil_div(panels, tile.vectors * per_stream),
        (*dict.fromkeys((*product.whole.tensors, product.b)),),
    )
    return source.plan(files, constants, items, 1, tensors)


def _banded_plan(
    product: EncodedProduct, tile: EncodedTile, constants: dict[str, object], device: DeviceDescription
) -> Plan:
    tiles, width = ceil_div(extent(product.rows), tile.rows), device.vector_width
    words = tile.rows * _blocks(product) * _block_words(product, device)
    blocks = Tensor.dense("input_blocks", DType.f32, (tiles, words))
    constants = constants | {"SPACE": "__global", "INPUT_BLOCKS": blocks.name}

    loading = replace(product.loading, stores=(Store(blocks[0, 0], Folded()),))
    source = KernelSource(loading, product.variables, width)
    source.define_terms(along="k")
    files = encoded.PROLOGUE, *_HEADERS, "cpu/input_blocks.cl"
    # Without the weights' own constants, layers with equal inputs share this kernel.
    own = {name: constants[name] for name in constants.keys() - {"N", "B", "ENCODING", "BITS_OF_CODE"}}
    plan = source.plan(files, dict(sorted(own.items())) | {"FOLDS": len(loading.folds)}, tiles, 1)

    source = KernelSource(product.storing, product.variables, width)
    source.define_finish("m n", along="n")
    dot_product = _dot_product(product, device)
    digits = 2 if dot_product == DotProduct.pmaddwd and product.encoding.bits == 8 else 1
    decoded = product.encoding.block * tile.vectors * width * (digits if dot_product else 4)
    chunks, band = ceil_div(_blocks(product) * decoded, _DECODED_BYTES), ceil_div(_BAND_ROWS, tile.rows)
    constants |= {"PANELS_PER_STREAM": 1, "CHUNK": ceil_div(_blocks(product), chunks), "BAND_TILES": band}
    items = ceil_div(tiles, band) * ceil_div(product.b.shape[0], tile.vectors * width)
    tensors = (*dict.fromkeys((*product.storing.tensors, product.b, blocks)),)
    return plan + source.plan([*_HEADERS, "cpu/encoded_tiles.cl"], constants, items, 1, tensors)


def _dot_product(product: EncodedProduct, device: DeviceDescription) -> DotProduct | None:
    """The instruction that multiplies rounded inputs, if they are rounded."""
    is_able = device.dot_product in (DotProduct.pmaddwd, DotProduct.vnni) and device.vector_width >= 8
    return (
        device.dot_product if is_able and product.encoding.rounds_inputs and product.encoding.bits else None
    )


def _blocks(product: EncodedProduct) -> int:
    return ceil_div(product.b.shape[1], product.encoding.block)


def _block_words(product: EncodedProduct, device: DeviceDescription) -> int:
    """The size of a `Block` in `input_blocks.h`."""
    block = product.encoding.block
    return block // 4 + 2 if _dot_product(product, device) else block + 1
