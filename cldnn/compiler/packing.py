"""Lays out arrays on the host, exactly as kernels will find them in device memory."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from cldnn.kernel_selector.ir.elements import Element
from cldnn.kernel_selector.ir.indexing import Axes
from cldnn.kernel_selector.ir.problems import Map
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.expr.expression import Call, Expr, Number


def in_memory_order(array: Array, layout: Layout) -> Array:
    """A view whose row-major order is that of the layout's format."""
    return array.transpose(layout.format.order(layout.rank))


def logical_view(stored: Array, layout: Layout) -> Array:
    """A view, in the layout's shape, of flat values that lie in its format."""
    order = layout.format.order(layout.rank)
    shaped = stored.reshape([layout.shape[axis] for axis in order])
    return shaped.transpose([order.index(axis) for axis in range(layout.rank)])


def pack(packings: Sequence[Map], source: Array | None) -> Array:
    """The outcome, in memory order, of a chain of maps over one constant, or of one that stores a number."""
    for packing in packings:
        source = _outcome(packing, source)
    assert source is not None
    return as_strided(source, (source.size,), (source.itemsize,))


def _outcome(packing: Map, source: Array | None) -> Array:
    tensor = packing.stores[0].target.tensor
    flat = np.empty(math.prod(tensor.shape), tensor.dtype.numpy)
    packed = as_strided(flat, tensor.shape, [stride * flat.itemsize for stride in tensor.strides])
    axes = packing.stores[0].target.address.slowest_first(packing.kept)
    if source is None:
        number = packing.stores[0].value
        assert isinstance(number, Number)
        flat.fill(number.value)
        return packed
    elements = packing.store_elements[len(packing.stores) :]
    views = [_walked(source, element, axes) for element in elements]
    if isinstance(packing.stores[0].value, Element) and len(packing.stores) == 1:
        np.copyto(_walked(packed, packing.stores[0].target, axes), views[0], casting="unsafe")
        return packed
    # Anything else is a transform, each of whose stores is a weighted sum of the same few elements.
    units, stacked = (
        dict(zip(elements, np.eye(len(elements), dtype=np.float32), strict=True)),
        np.array(views, np.float32),
    )
    for store in packing.stores:
        _walked(packed, store.target, axes)[...] = np.einsum("i,i...", _factors(store.value, units), stacked)
    return packed


def _factors(expr: Expr, units: Mapping[Element, Array]) -> Array:
    match expr:
        case Call("add", (x, y)):
            return np.asarray(_factors(x, units) + _factors(y, units))
        case Call("mul", (x, Number() as factor)):
            return _factors(x, units) * factor.value
    assert isinstance(expr, Element)
    return units[expr]


def _walked(array: Array, element: Element, axes: Axes) -> Array:
    """A view with one axis for each of `axes`; or a copy, where it needs padding."""
    margins = [
        (max(0, -index.lowest), max(0, index.highest + 1 - size))
        for index, size in zip(element.indices, array.shape, strict=True)
    ]
    if element.bounds:
        array = np.pad(array, margins, constant_values=element.fill)
    start = (
        slice(index.constant + before, None)
        for index, (before, _) in zip(element.indices, margins, strict=True)
    )
    strides = [
        sum(
            index.coefficient(axis) * stride
            for index, stride in zip(element.indices, array.strides, strict=True)
        )
        for axis in axes
    ]
    return as_strided(array[tuple(start)], [axis.size for axis in axes], strides)
