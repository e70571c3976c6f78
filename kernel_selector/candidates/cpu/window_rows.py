"""The candidate for `window_rows.cl`: depthwise convolution and pooling on a CPU."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.generic.auxiliary import auxiliary_costs, auxiliary_plan
from cldnn.kernel_selector.codegen.kernel_source import KernelSource
from cldnn.kernel_selector.cost import counting
from cldnn.kernel_selector.cost.cost_model import CostFeatures, LaunchCost
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.ir.elements import Element, Tensor
from cldnn.kernel_selector.ir.indexing import Axes, Axis, ceil_div, extent
from cldnn.kernel_selector.ir.problems import Map, Window
from cldnn.kernel_selector.plan import Plan
from cldnn.kernel_selector.transforms import rewrites
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.sizes import always_at_most, is_symbolic

_MOST_STEPS = 49


@dataclass(frozen=True)
class WindowRowsConfig:
    width: int
    items_per_core: int = 8
    group_size: int = 1


class WindowRows(Modelled[Window, WindowRowsConfig]):
    """Each work item takes a range of pixels, with vectors along their features."""

    def validate(self, problem: Window, device: DeviceDescription) -> str | None:
        if not device.is_cpu:
            return "it is for CPUs"
        (fold, *others), elements = problem.folds, problem.term_elements
        is_weighted = len(elements) == 2 and (fold.combine, fold.term) == ("add", elements[0] * elements[1])
        if (
            others
            or not (is_weighted or fold.term in elements)
            or not always_at_most(extent(problem.folded), _MOST_STEPS)
        ):
            return f"it takes one plain or weighted fold, of up to {_MOST_STEPS} cells"
        if any(element.tensor.dtype != DType.f32 for element in elements):
            return "it takes f32"
        if not any(self.configs(problem, device)):
            return "it takes whole vectors of features side by side, with the same weights for all pixels"
        return None

    def configs(self, problem: Window, device: DeviceDescription) -> Iterator[WindowRowsConfig]:
        (pixels, features), (cells, *weights) = axes_of(problem), problem.term_elements
        for width in dict.fromkeys((device.vector_width, min(8, device.vector_width))):
            is_vector = (
                not is_symbolic(extent(features))
                and extent(features) % width == 0
                and cells.lane_stride(features, width) == 1
            )
            if is_vector and all(found.axes.isdisjoint(pixels) for found in weights):
                yield WindowRowsConfig(width)

    def variations(
        self, problem: Window, config: WindowRowsConfig, device: DeviceDescription
    ) -> Iterator[WindowRowsConfig]:
        yield from (replace(config, items_per_core=count) for count in (1, 32))
        yield replace(config, group_size=min(4, device.max_work_group))

    def launch_costs(
        self, problem: Window, config: WindowRowsConfig, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        (pixels, features), steps = axes_of(problem), extent(problem.folded)
        for weights in problem.term_elements[1:]:
            yield from auxiliary_costs(_packed(problem, weights, config.width)[0], device)
        vector = CostFeatures(steps=3 * steps) + counting.finish_instructions(problem, features, config.width)
        each = vector * (extent(features) / config.width) + CostFeatures(pointers=10 * steps)
        moved = counting.traffic(problem.elements, features)
        yield counting.independent_items("window_rows", device, extent(pixels), each, config.width, moved)

    def plan(self, problem: Window, config: WindowRowsConfig, device: DeviceDescription) -> Plan:
        (pixels, features), windows = axes_of(problem), prepared(problem, config.width, device)
        variables = {"pixel": pixels, "feature": features, "step": problem.folded}
        source = KernelSource(problem, variables, config.width)
        source.define_combinations()
        source.define_pointer("cell_pointer", windows.cells, "pixel feature step", windows.outside)
        source.define_finish("pixel feature", along="feature")
        per_item = ceil_div(extent(pixels), config.items_per_core * device.compute_units)
        constants = {**windows.constants, "PIXELS_PER_ITEM": per_item}
        groups = ceil_div(extent(pixels), per_item * config.group_size), config.group_size
        tensors = (*windows.problem.tensors, *filter(None, [windows.outside]))
        return windows.plan + source.plan(
            ["cpu/window_pixel.h", "cpu/window_rows.cl"], constants, *groups, tensors
        )


class PreparedWindow(NamedTuple):
    """The inputs of `window_pixel.h`, and the plan that packs its weights and padding."""

    plan: Plan
    problem: Window
    """The problem, reading its packed weights."""
    cells: Element
    outside: Tensor | None
    constants: dict[str, object]


def prepared(problem: Window, width: int, device: DeviceDescription) -> PreparedWindow:
    (pixels, features), (cells, *weights) = axes_of(problem), problem.term_elements
    sizes = {"PIXELS": pixels, "FEATURES": features, "STEPS": problem.folded}
    constants: dict[str, object] = {name: extent(axes) for name, axes in sizes.items()}
    plan, outside = Plan(), None
    if weights:
        packing, packed = _packed(problem, weights[0], width)
        plan, constants["WEIGHTS"] = auxiliary_plan(packing, device), packed.tensor.name
        problem = problem.with_term_replaced(weights[0], packed)
    if cells.bounds:
        padding = rewrites.padding_of(cells, extent(features))
        [outside] = padding.tensors
        plan += auxiliary_plan(padding, device)
    return PreparedWindow(plan, problem, cells, outside, constants)


def axes_of(problem: Window) -> tuple[Axes, Axes]:
    """Splits the kept axes into the pixels and the features, which are contiguous in the output."""
    order = problem.stores[0].target.address.slowest_first(problem.kept)
    return order[:-1], order[-1:]


def _packed(problem: Window, weights: Element, width: int) -> tuple[Map, Element]:
    [features] = axes_of(problem)[1]
    vector, lane = Axis("vector", features.size // width), Axis("lane", width)
    return rewrites.packed(
        "taps", weights.at({features: vector * width + lane}), (vector, *problem.folded, lane)
    )
