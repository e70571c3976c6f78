"""Elementwise and movement primitives, stated as maps."""

from collections.abc import Iterator

from cldnn.impls.registry import implements
from cldnn.impls.site import Site
from cldnn.kernel_selector.indexing import Tensor, axes_over
from cldnn.kernel_selector.problems import Map, Store
from cldnn.primitives import (
    Activation,
    ActivationGrad,
    ApplyAdam,
    BatchNorm,
    Concatenation,
    Dropout,
    Eltwise,
    Permute,
    Reorder,
    Reshape,
    Scale,
    ScaleGradInput,
    SoftmaxLossGrad,
)
from cldnn.primitives.batch_norm import NormaliseByBatch
from cldnn.primitives.dtypes import FLOATS, DType
from cldnn.primitives.formulas import Assign, Formula, Slice
from cldnn.primitives.primitive import Primitive


@implements(Activation, ActivationGrad, BatchNorm, Dropout, Scale, ScaleGradInput, SoftmaxLossGrad)
@implements(ApplyAdam, Assign, Formula, NormaliseByBatch)
@implements(Eltwise, dtypes=(*FLOATS, DType.bool))
# f32, which kernels compute in, holds every value of these types.
@implements(Reorder, dtypes=(*FLOATS, DType.i8, DType.u8, DType.i16, DType.bool))
def elementwise(primitive: Primitive, site: Site) -> Iterator[Map]:
    for shape in dict.fromkeys(site[id].shape for id in site.writes):
        axes = axes_over(shape)
        yield Map(axes, site.stores(axes, only=[id for id in site.writes if site[id].shape == shape]))


@implements(Slice)
def slice_(primitive: Slice, site: Site) -> Iterator[Map]:
    axes = axes_over(site.output.shape)
    source = (axis + primitive.start if axis == axes[primitive.axis] else axis for axis in axes)
    yield Map(axes, site.stores(axes, site[primitive.input][source]))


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
