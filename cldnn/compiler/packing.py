"""Weight prepacking: lays out constants on the host, exactly as kernels will read them on the device."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from cldnn.compiler.graph import Node
from cldnn.kernel_selector.ir.elements import Element
from cldnn.kernel_selector.ir.indexing import Axes
from cldnn.kernel_selector.ir.problems import Map, Store
from cldnn.primitives.core.arrays import convert
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.encoded_matrix import EncodedMatrix
from cldnn.primitives.core.errors import blaming
from cldnn.primitives.core.layout import Layout, logical_view
from cldnn.primitives.expr.expression import Call, Expr, Number
from cldnn.primitives.expr.functions import FUNCTIONS
from cldnn.storage.mappings import aligned_empty, release


def packed_constant(form: Layout | Sequence[Map], node: Node | None) -> Array:
    """A constant's values as a new flat array, in a layout or as a chain of maps packs them."""
    values = None
    if node is not None:
        with blaming(node.id):
            values = convert(node.values, node.layout.dtype)
    if isinstance(form, Layout):
        assert values is not None
        flat = aligned_empty(form.nbytes).view(form.dtype.numpy)
        np.copyto(logical_view(flat, form), values)
    else:
        flat = pack(form, values)
    if node is not None:
        release(node.stored)
    return flat


def packed_matrix(matrix: EncodedMatrix) -> Array:
    contents = aligned_empty(matrix.nbytes)
    matrix.encoding.pack(matrix.pieces(), matrix.shape, contents)
    return contents


def pack(packings: Sequence[Map], source: Array | None) -> Array:
    """Runs a chain of maps on a constant, and returns the result in memory order. A fill has no `source`."""
    for packing in packings:
        source = _outcome(packing, source)
    assert source is not None
    return as_strided(source, (packings[-1].tensors[0].nbytes // source.itemsize,), (source.itemsize,))


def _outcome(packing: Map, source: Array | None) -> Array:
    tensor = packing.stores[0].target.tensor
    flat = aligned_empty(tensor.nbytes).view(tensor.dtype.numpy)
    packed = as_strided(flat, tensor.shape, [stride * flat.itemsize for stride in tensor.strides])
    axes = packing.stores[0].target.address.slowest_first(packing.kept)
    if source is None:
        number = packing.stores[0].value
        assert isinstance(number, Number)
        flat.fill(number.value)
        return packed
    elements = packing.store_elements[len(packing.stores) :]
    views = [_strided_view(source, element, axes) for element in elements]
    match packing.stores:
        case [Store(target, Element())]:
            np.copyto(_strided_view(packed, target, axes), views[0], casting="unsafe")
            return packed
        case [Store(target, Call(function, (Element(),)))]:
            _strided_view(packed, target, axes)[...] = FUNCTIONS[function](views[0])
            return packed
    # Anything else is a transform, each of whose stores is a weighted sum of the same few elements.
    units, stacked = (
        dict(zip(elements, np.eye(len(elements), dtype=np.float32), strict=True)),
        np.array(views, np.float32),
    )
    for store in packing.stores:
        _strided_view(packed, store.target, axes)[...] = np.einsum(
            "i,i...", _factors(store.value, units), stacked
        )
    return packed


def _factors(expr: Expr, units: Mapping[Element, Array]) -> Array:
    match expr:
        case Call("add", (x, y)):
            return np.asarray(_factors(x, units) + _factors(y, units))
        case Call("mul", (x, Number() as factor)):
            return _factors(x, units) * factor.value
    assert isinstance(expr, Element)
    return units[expr]


def _strided_view(array: Array, element: Element, axes: Axes) -> Array:
    """`element` as an array with one dimension for each of `axes`. It is a view, unless it needs padding."""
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
