"""Elementwise and movement primitives, stated as maps."""

from collections.abc import Iterator

from cldnn.impls.registry import implements
from cldnn.impls.site import Site
from cldnn.kernel_selector.indexing import Tensor, axes_over
from cldnn.kernel_selector.problems import Map, Store
from cldnn.kernel_selector.source import C_TYPES
from cldnn.primitives import Activation, BatchNorm, Concatenation, Eltwise, Permute, Reorder, Reshape, Scale
from cldnn.primitives.dtypes import FLOATS, DType
from cldnn.primitives.errors import node_error
from cldnn.primitives.primitive import Primitive


@implements(Activation, BatchNorm, Scale)
@implements(Eltwise, dtypes=(*FLOATS, DType.bool))
def elementwise(primitive: Primitive, site: Site) -> Iterator[Map]:
    axes = axes_over(site.output.shape)
    yield Map(axes, site.stores(axes))


@implements(Reorder, dtypes=C_TYPES)
def reorder(primitive: Reorder, site: Site) -> Iterator[Map]:
    if site.output.dtype not in (*FLOATS, DType.bool):
        raise node_error(primitive.id, f"no kernel stores {site.output.dtype}; reorder to f32, f16 or bool")
    return elementwise(primitive, site)


@implements(Permute)
def permute(primitive: Permute, site: Site) -> Iterator[Map]:
    input = site[primitive.input]
    axes = axes_over(input.shape)
    yield Map(axes, site.stores((axes[axis] for axis in primitive.order), input[axes]))


@implements(Reshape)
def reshape(primitive: Reshape, site: Site) -> Iterator[Map]:
    input = site[primitive.input]
    axes = axes_over(input.shape)
    row_major = Tensor.dense(site.output.name, site.output.dtype, input.shape)
    yield Map(axes, (Store(row_major[axes], input[axes]),))


@implements(Concatenation)
def concatenation(primitive: Concatenation, site: Site) -> Iterator[Map]:
    offset = 0
    for id in primitive.inputs:
        axes = axes_over(site[id].shape)
        joined = axes[primitive.axis]
        yield Map(
            axes, site.stores((axis + offset if axis == joined else axis for axis in axes), site[id][axes])
        )
        offset += joined.size
