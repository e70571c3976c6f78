"""The candidate that transforms tiles of a 3x3 convolution, and leaves their product to a tiled kernel."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.generic.loop_nest import Vectorised, Walk
from cldnn.kernel_selector.candidates.generic.rewritten import Inner, Tiled
from cldnn.kernel_selector.cost import counting
from cldnn.kernel_selector.cost.cost_model import Demand, Terms
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.ir.elements import Element
from cldnn.kernel_selector.ir.indexing import Axes, extent
from cldnn.kernel_selector.ir.problems import INDEX_LIMIT, Contraction, Map
from cldnn.kernel_selector.plan import Plan
from cldnn.kernel_selector.transforms.winograd import POINTS, Transformed, slides_of

_LEAST_FEATURES = 32
"""With fewer, the transforms cost about what they save, and exact sums are worth more."""
_CPU_GAP = 48
_WALKER = Vectorised("winograd", Map)


class Tiles(NamedTuple):
    size: int
    inner: Inner

    def __str__(self) -> str:
        """Tuning files store this text, so it must not follow renames."""
        return f"tiles of {self.size}, {self.inner}"


@dataclass(frozen=True)
class Winograd(Modelled[Contraction, Tiles]):
    kernels: tuple[Tiled, ...]

    def validate(self, problem: Contraction, device: DeviceDescription) -> str | None:
        if not slides_of(problem):
            return "it takes 3x3 windows of reals, with a stride and a dilation of 1"
        product = _transformed(problem, min(POINTS), device).product
        if min(_fastest_axis(x)[0].size for x in (product.a, product.b)) < _LEAST_FEATURES:
            return f"it takes {_LEAST_FEATURES} or more features on either side"
        if not any(self.configs(problem, device)):
            return "its transformed tensors are too large, or no tiled kernel takes their product"
        return None

    def configs(self, problem: Contraction, device: DeviceDescription) -> Iterator[Tiles]:
        for size in POINTS:
            product = _transformed(problem, size, device).product
            kernel = next(
                (kernel for kernel in self.kernels if kernel.validate(product, device) is None), None
            )
            if kernel and max(t.nbytes for t in product.tensors) < min(
                INDEX_LIMIT, device.max_allocation // 2
            ):
                yield Tiles(size, Inner(kernel, kernel.fastest(product, device)[1]))

    def variations(self, problem: Contraction, config: Tiles, device: DeviceDescription) -> Iterator[Tiles]:
        others = config.inner.relatives(_transformed(problem, config.size, device).product, device)
        return (Tiles(config.size, other) for other in others)

    def demands(self, problem: Contraction, config: Tiles, device: DeviceDescription) -> Iterator[Demand]:
        product, points = _transformed(problem, config.size, device).product, (config.size + 2) ** 2
        sides = [problem.a], [problem.b], problem.store_elements
        for elements, transformed in zip(
            sides, (product.a, product.b, product.stores[0].target), strict=True
        ):
            if not transformed.tensor.constant:
                along = _fastest_axis(transformed)
                width = _width(along, device)
                each = counting.instructions(elements, (), along, width) + Terms(arithmetic=3 * config.size)
                moved = counting.traffic(elements, along) + Terms(points=transformed.tensor.nbytes)
                items = transformed.tensor.nbytes // (4 * points * width)
                yield counting.independent_items("winograd", device, items, each * points, width, moved)
        yield from config.inner.kernel.demands(product, config.inner.config, device)

    def plan(self, problem: Contraction, config: Tiles, device: DeviceDescription) -> Plan:
        transformed = _transformed(problem, config.size, device)
        (a, b, output), product = transformed.transforms, transformed.product
        kernel, parameters = config.inner
        if device.is_cpu and not product.b.tensor.constant:
            # The kernel would copy `b` to its panels. For a constant it only says how, and that is done here.
            as_constant = replace(product.b, tensor=replace(product.b.tensor, constant=True))
            inner = kernel.plan(product.with_factors(product.a, as_constant), parameters, device)
            [packing] = inner.packings
            before, inner = _walked(transformed.into(packing), device), Plan(inner.launches)
        else:
            before = Plan(packings=(b,)) if product.b.tensor.constant else _walked(b, device)
            inner = kernel.plan(product, parameters, device)
        return _walked(a, device) + before + inner + _walked(output, device)


@lru_cache(maxsize=64)
def _transformed(problem: Contraction, size: int, device: DeviceDescription) -> Transformed:
    return Transformed(problem, size, gap=_CPU_GAP * device.is_cpu)


def _fastest_axis(element: Element) -> Axes:
    return element.address.slowest_first(element.axes)[-1:]


def _width(along: Axes, device: DeviceDescription) -> int:
    """A GPU's work item has no registers for a whole tile of wide vectors."""
    widths = (device.vector_width, 8, 4) if device.is_cpu else (2,)
    return next((width for width in widths if width <= device.vector_width and extent(along) % width == 0), 1)


def _walked(transform: Map, device: DeviceDescription) -> Plan:
    rows, columns = transform.kept[:-1], transform.kept[-1:]
    return _WALKER.plan(transform, Walk(rows, columns, _width(columns, device)), device)
