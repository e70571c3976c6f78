"""Lays out arrays on the host, exactly as kernels will find them in device memory."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from cldnn.kernel_selector.indexing import Element
from cldnn.kernel_selector.problems import Map
from cldnn.primitives.dtypes import Array
from cldnn.primitives.expression import Number
from cldnn.primitives.layout import Layout


def in_memory_order(array: Array, layout: Layout) -> Array:
    """A view whose row-major order is that of the layout's format."""
    return array.transpose(layout.format.order(layout.rank))


def in_logical_order(stored: Array, layout: Layout) -> Array:
    """The row-major array whose values lie in memory as the flat `stored` does."""
    order = layout.format.order(layout.rank)
    shaped = stored.reshape([layout.shape[axis] for axis in order])
    return np.asarray(shaped.transpose([order.index(axis) for axis in range(layout.rank)]), order="C")


def pack(packing: Map, source: Array | None) -> Array:
    """The outcome of a map that copies from one constant, or that stores one number."""
    target, element = packing.stores[0].target, packing.stores[0].value
    if source is None:
        assert isinstance(element, Number)
        return np.full(target.tensor.shape, element.value, target.tensor.dtype.numpy)
    assert isinstance(element, Element)
    margins = [
        (max(0, -index.lowest), max(0, index.highest + 1 - size))
        for index, size in zip(element.indices, source.shape, strict=True)
    ]
    if element.bounds:
        source = np.pad(source, margins, constant_values=element.fill)
    start = (
        slice(index.constant + before, None)
        for index, (before, _) in zip(element.indices, margins, strict=True)
    )
    axes = target.address.slowest_first(packing.kept)
    strides = [
        sum(
            index.coefficient(axis) * stride
            for index, stride in zip(element.indices, source.strides, strict=True)
        )
        for axis in axes
    ]
    view = as_strided(source[tuple(start)], [axis.size for axis in axes], strides, writeable=False)
    return np.ascontiguousarray(view, target.tensor.dtype.numpy)
