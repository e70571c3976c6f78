"""The candidates for a depthwise convolution followed by a pointwise one: fused, and unfused."""

from collections.abc import Iterator
from dataclasses import replace

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.cpu import window_rows
from cldnn.kernel_selector.candidates.cpu.panels import in_panels
from cldnn.kernel_selector.candidates.cpu.register_tiles import RegisterTile, RegisterTiles
from cldnn.kernel_selector.candidates.generic.auxiliary import (
    auxiliary_costs,
    auxiliary_plan,
    auxiliary_plans,
)
from cldnn.kernel_selector.codegen.kernel_source import KernelSource
from cldnn.kernel_selector.cost.cost_model import CostFeatures, LaunchCost
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.ir.indexing import extent
from cldnn.kernel_selector.ir.problems import Contraction, Separable, Window
from cldnn.kernel_selector.plan import Plan
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.sizes import is_symbolic

_WINDOWS, _TILES = window_rows.WindowRows("windows", Window), RegisterTiles("tiles", Contraction)
_LEAST_PIXELS_PER_CORE = 12
_MOST_FEATURES = 1024
_ITEMS_PER_CORE = 8


class UnfusedSeparable(Modelled[Separable, None]):
    """Runs the two convolutions as separate launches. It accepts every problem."""

    def configs(self, problem: Separable, device: DeviceDescription) -> Iterator[None]:
        yield None

    def launch_costs(
        self, problem: Separable, config: None, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        return (cost for step in (problem.window, problem.product) for cost in auxiliary_costs(step, device))

    def plan(self, problem: Separable, config: None, device: DeviceDescription) -> Plan:
        return auxiliary_plans((problem.window, problem.product), device)


class SeparableRows(Modelled[Separable, RegisterTile]):
    """Runs both in `separable_rows.cl`, so that the depthwise result stays in the first-level cache."""

    def validate(self, problem: Separable, device: DeviceDescription) -> str | None:
        window, product = problem.window, problem.product
        if reason := _WINDOWS.validate(window, device):
            return reason
        batch, m, _, k = product.sizes
        pixels, features = window_rows.axes_of(window)
        is_pointwise = (batch, m, k) == (1, extent(pixels), extent(features)) and not product.a.bounds
        if not is_pointwise or product.a.address.runs((*product.rows, *product.depth)) != [(m * k, 1)]:
            return "it takes a product that reads each pixel's features once, side by side"
        if is_symbolic(k):
            return "it takes a fixed number of features"
        if any(x.tensor.dtype != DType.f32 for x in (product.a, product.b)) or k % device.vector_width:
            return "it takes whole vectors of f32"
        if k > _MOST_FEATURES or product.b.tensor.nbytes > device.cache_bytes // 2:
            return "its weights would not stay in the cache"
        return (
            "there are too few pixels to share out"
            if m < _LEAST_PIXELS_PER_CORE * device.compute_units
            else None
        )

    def configs(self, problem: Separable, device: DeviceDescription) -> Iterator[RegisterTile]:
        tiles = _TILES.configs(problem.product, device)
        return (tile for tile in tiles if not tile.copy_a)

    def launch_costs(
        self, problem: Separable, config: RegisterTile, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        *packings, windows = _WINDOWS.launch_costs(
            problem.window, window_rows.WindowRowsConfig(config.width), device
        )
        yield from (*packings, windows._replace(serial=CostFeatures()))
        yield from _TILES.launch_costs(problem.product, config, device)

    def plan(self, problem: Separable, config: RegisterTile, device: DeviceDescription) -> Plan:
        product, (pixels, features) = problem.product, window_rows.axes_of(problem.window)
        windows = window_rows.prepared(problem.window, config.width, device)
        packing, b = in_panels(product, config.columns, product.depth)
        rewritten = replace(problem, window=windows.problem, product=product.with_factors(product.a, b))

        variables = {"pixel": pixels, "feature": features, "step": problem.window.folded}
        source = KernelSource(problem, variables, config.width)
        source.define_combinations()
        source.define_pointer("cell_pointer", windows.cells, "pixel feature step", windows.outside)
        source.define_value("window_value", problem.window.stores[0].value, "pixel feature", along="feature")
        source.use_variables({"m": product.rows, "n": (product.column,)})
        source.define_finish("m n", along="n")
        items = _ITEMS_PER_CORE * device.compute_units
        constants = {
            **windows.constants,
            "KEEPS_WINDOWS": 1,
            "PACKED": b.tensor.name,
            "N": product.column.size,
            "TILE_ROWS": config.rows,
            "TILE_VECTORS": config.vectors,
            "ITEMS": items,
        }
        tensors = (*rewritten.tensors, *filter(None, [windows.outside]))
        files = "cpu/window_pixel.h", "cpu/separable_rows.cl"
        own = source.plan(files, constants, items, 1, tensors)
        return windows.plan + auxiliary_plan(packing, device) + own
