"""Winograd convolution for 3x3 filters. A tiled kernel multiplies the transformed operands."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.generic.loop_nest import LoopSchedule, VectorLoopNest
from cldnn.kernel_selector.candidates.generic.rewritten import InnerKernel, Tiled
from cldnn.kernel_selector.cost import counting
from cldnn.kernel_selector.cost.cost_model import CostFeatures, LaunchCost
from cldnn.kernel_selector.device import KERNEL_ENGINES, DeviceDescription, EngineType
from cldnn.kernel_selector.ir.elements import Element
from cldnn.kernel_selector.ir.indexing import Axes, extent
from cldnn.kernel_selector.ir.problems import INDEX_LIMIT, Contraction, Map
from cldnn.kernel_selector.plan import Plan
from cldnn.kernel_selector.transforms.winograd import POINTS, WinogradTransform, slides_of

_LEAST_FEATURES = 32
"""With fewer, the transforms cost about what they save, and exact sums are worth more."""
_CPU_GAP = 48
_LOOP_NEST = VectorLoopNest("winograd", Map)


class WinogradConfig(NamedTuple):
    """The side of an output tile, m in F(m x m, 3 x 3), and the kernel that computes the product."""

    size: int
    inner: InnerKernel

    def __str__(self) -> str:
        return f"tiles of {self.size}, {self.inner}"


@dataclass(frozen=True)
class Winograd(Modelled[Contraction, WinogradConfig]):
    kernels: tuple[Tiled, ...]

    engines = KERNEL_ENGINES

    def validate(self, problem: Contraction, device: DeviceDescription) -> str | None:
        if not slides_of(problem):
            return "it takes 3x3 windows of reals, with a stride and a dilation of 1"
        product = _transformed(problem, min(POINTS), device).product
        if min(_fastest_axis(x)[0].size for x in (product.a, product.b)) < _LEAST_FEATURES:
            return f"it takes {_LEAST_FEATURES} or more features on either side"
        if not any(self.configs(problem, device)):
            return "its transformed tensors are too large, or no tiled kernel takes their product"
        return None

    def configs(self, problem: Contraction, device: DeviceDescription) -> Iterator[WinogradConfig]:
        for size in POINTS:
            product = _transformed(problem, size, device).product
            kernel = next(
                (kernel for kernel in self.kernels if kernel.validate(product, device) is None), None
            )
            if kernel and max(t.nbytes for t in product.tensors) < min(
                INDEX_LIMIT, device.max_allocation // 2
            ):
                yield WinogradConfig(size, InnerKernel(kernel, kernel.fastest(product, device)[1]))

    def variations(
        self, problem: Contraction, config: WinogradConfig, device: DeviceDescription
    ) -> Iterator[WinogradConfig]:
        others = config.inner.relatives(_transformed(problem, config.size, device).product, device)
        return (WinogradConfig(config.size, other) for other in others)

    def launch_costs(
        self, problem: Contraction, config: WinogradConfig, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        product, points = _transformed(problem, config.size, device).product, (config.size + 2) ** 2
        sides = [problem.a], [problem.b], problem.store_elements
        for elements, transformed in zip(
            sides, (product.a, product.b, product.stores[0].target), strict=True
        ):
            if not transformed.tensor.constant:
                along = _fastest_axis(transformed)
                width = _width(along, device)
                each = counting.instructions(elements, (), along, width) + CostFeatures(
                    arithmetic=3 * config.size
                )
                moved = counting.traffic(elements, along) + CostFeatures(points=transformed.tensor.nbytes)
                items = transformed.tensor.nbytes // (4 * points * width)
                yield counting.independent_items("winograd", device, items, each * points, width, moved)
        yield from config.inner.kernel.launch_costs(product, config.inner.config, device)

    def plan(self, problem: Contraction, config: WinogradConfig, device: DeviceDescription) -> Plan:
        transformed = _transformed(problem, config.size, device)
        (a, b, output), product = transformed.transforms, transformed.product
        kernel, parameters = config.inner
        if device.is_cpu and not product.b.tensor.constant:
            # The kernel would copy `b` to its panels. For a constant it only says how, and that is done here.
            as_constant = replace(product.b, tensor=replace(product.b.tensor, constant=True))
            inner = kernel.plan(product.with_factors(product.a, as_constant), parameters, device)
            [packing] = inner.packings
            before, inner = _transform_plan(transformed.into(packing), device), Plan(inner.launches)
        else:
            before = Plan(packings=(b,)) if product.b.tensor.constant else _transform_plan(b, device)
            inner = kernel.plan(product, parameters, device)
        return _transform_plan(a, device) + before + inner + _transform_plan(output, device)


@lru_cache(maxsize=64)
def _transformed(problem: Contraction, size: int, device: DeviceDescription) -> WinogradTransform:
    return WinogradTransform(problem, size, gap=_CPU_GAP * device.is_cpu)


def _fastest_axis(element: Element) -> Axes:
    return element.address.slowest_first(element.axes)[-1:]


def _width(along: Axes, device: DeviceDescription) -> int:
    """The vector width of a transform. A GPU's work item has too few registers for a tile of wide vectors."""
    if device.engine == EngineType.gles:  # Its vectors have four lanes, or one.
        return 1
    widths = (device.vector_width, 8, 4) if device.is_cpu else (2,)
    return next((width for width in widths if width <= device.vector_width and extent(along) % width == 0), 1)


def _transform_plan(transform: Map, device: DeviceDescription) -> Plan:
    rows, columns = transform.kept[:-1], transform.kept[-1:]
    return _LOOP_NEST.plan(transform, LoopSchedule(rows, columns, _width(columns, device)), device)
