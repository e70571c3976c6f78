"""Lowers elementwise and data-movement primitives to `Map` problems."""

from collections.abc import Iterator
from dataclasses import replace

from cldnn.impls.registry import implements
from cldnn.impls.site import Site
from cldnn.kernel_selector.ir.elements import DynamicOffset, Tensor
from cldnn.kernel_selector.ir.indexing import Axis, Index, axes_over, extent, flat_index, index_of
from cldnn.kernel_selector.ir.problems import Map, Store
from cldnn.kernel_selector.transforms.rewrites import as_columns
from cldnn.primitives import (
    AccumulateBiases,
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
    WeightsReshape,
)
from cldnn.primitives.core.dtypes import ALL_FLOATS, REALS, SMALL_INTEGERS, DType
from cldnn.primitives.core.formulas import Assign, Formula, Reinterpret
from cldnn.primitives.core.primitive import Primitive
from cldnn.primitives.ops.batch_norm import NormaliseByBatch
from cldnn.primitives.ops.bit_cast import BitCast
from cldnn.primitives.ops.cache_update import CacheUpdate
from cldnn.primitives.ops.strided_copy import StridedCopy

_WORDS = {1: DType.u8, 2: DType.u16, 4: DType.i32, 8: DType.i64}


@implements(ActivationGrad, ApplyAdam, ScaleGradInput, SoftmaxLossGrad)
@implements(Dropout, NormaliseByBatch, dtypes=ALL_FLOATS)
@implements(AccumulateBiases, Activation, BatchNorm, Scale, dtypes=REALS)
@implements(Assign, Eltwise, Formula, Reorder, dtypes=DType)
def elementwise(primitive: Primitive, site: Site) -> Iterator[Map]:
    for shape in dict.fromkeys(site[id].shape for id in site.writes):
        axes = axes_over(shape)
        yield Map(axes, site.stores(axes, only=[id for id in site.writes if site[id].shape == shape]))


@implements(Reinterpret, dtypes=(*SMALL_INTEGERS, DType.i32))
def reinterpret(primitive: Reinterpret, site: Site) -> Iterator[Map]:
    axes = axes_over(site.output.shape)
    target, source = (replace(tensor[axes], stored=True) for tensor in (site.output, site[primitive.input]))
    yield Map(axes, (Store(target, source),))


@implements(BitCast, dtypes=DType)
def bit_cast(primitive: BitCast, site: Site) -> Iterator[Map]:
    axes, word = axes_over(site.output.shape), _WORDS[site.output.dtype.itemsize]
    target, source = (
        replace(x, dtype=word, quantization=None)[axes] for x in (site.output, site[primitive.input])
    )
    yield Map(axes, (Store(target, source),))


@implements(WeightsReshape)
def weights_reshape(primitive: WeightsReshape, site: Site) -> Iterator[Map]:
    weights = site[primitive.weights]
    axes = axes_over(weights.shape)
    matrices, filter, depth = axes[:-4], axes[-4], axes[-3:]
    yield Map(axes, site.stores(as_columns(site.output, matrices, depth, filter).indices, weights[axes]))
    if primitive.bias is not None:
        bias = site[primitive.bias][*matrices, filter]
        yield Map((*matrices, filter), site.stores((*matrices, extent(depth), filter), bias))


@implements(Permute, dtypes=DType)
def permute(primitive: Permute, site: Site) -> Iterator[Map]:
    input = site[primitive.input]
    axes = axes_over(input.shape)
    yield Map(axes, site.stores((axes[axis] for axis in primitive.order), input[axes]))


@implements(StridedCopy, dtypes=DType)
def strided_copy(primitive: StridedCopy, site: Site) -> Iterator[Map]:
    source, position, kept = [index_of(first) for first in primitive.start], list[Index](), list[Axis]()
    for digits in primitive.digits:
        sizes = tuple(digit.size for digit in digits)
        axes = axes_over(sizes, f"i{len(position)}_")
        for digit, axis in zip(digits, axes, strict=True):
            source[digit.axis] += axis * digit.step
        position.append(flat_index(axes, sizes))
        kept += axes
    yield Map(tuple(kept), site.stores(position, site[primitive.input][source]))


@implements(CacheUpdate, dtypes=DType)
def cache_update(primitive: CacheUpdate, site: Site) -> Iterator[Map]:
    input = site[primitive.input]
    axes = axes_over(input.shape)
    along = axes[primitive.axis]
    # It is as large as to leave the cache, so that stores are checked.
    start = DynamicOffset("start", site.output.shape[primitive.axis] + 1, site[primitive.position])
    yield Map(axes, site.stores((axis + start if axis == along else axis for axis in axes), input[axes]))


@implements(Reshape, dtypes=DType)
def reshape(primitive: Reshape, site: Site) -> Iterator[Map]:
    input = site[primitive.input]
    axes = axes_over(input.shape)
    dense = Tensor.dense(site.output.name, site.output.dtype, input.shape)
    row_major = replace(dense, quantization=site.output.quantization)
    yield Map(axes, (Store(row_major[axes], input[axes]),))


@implements(Concatenation, dtypes=DType)
def concatenation(primitive: Concatenation, site: Site) -> Iterator[Map]:
    offset = 0
    for id in primitive.inputs:
        axes = axes_over(site[id].shape)
        joined = axes[primitive.axis]
        yield Map(
            axes, site.stores((axis + offset if axis == joined else axis for axis in axes), site[id][axes])
        )
        offset += joined.size
