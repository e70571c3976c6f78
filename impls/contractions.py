"""Lowers convolutions and matrix products to sums of products."""

from collections.abc import Iterator

from cldnn.impls.reductions import bias_update
from cldnn.impls.registry import implements
from cldnn.impls.site import Site
from cldnn.impls.sliding import phases, slide_over
from cldnn.kernel_selector.ir.elements import Element, Tensor
from cldnn.kernel_selector.ir.indexing import Axis, Index, axes_over, extent, flat_index
from cldnn.kernel_selector.ir.problems import Contraction, Fold, Map, Problem, Reduction, Window
from cldnn.primitives import (
    Convolution,
    ConvolutionGradInput,
    ConvolutionGradWeights,
    FullyConnected,
    FullyConnectedGradInput,
    FullyConnectedGradWeights,
    Gemm,
)
from cldnn.primitives.core.dtypes import ALL_FLOATS, REALS, SMALL_INTEGERS, WIDE_INTEGERS, DType
from cldnn.primitives.expr.expression import number
from cldnn.primitives.ops.integer_products import IntegerConvolution, IntegerGemm


class _Features:
    """The axes of a convolution that are not spatial."""

    def __init__(self, batch: int, weights: Tensor, groups: int) -> None:
        self.sample, self.group = Axis("sample", batch), Axis("group", groups)
        self.filter, self.feature = (
            Axis("filter", weights.shape[0] // groups),
            Axis("feature", weights.shape[1]),
        )
        self.input: Index = self.group * self.feature.size + self.feature
        self.output: Index = self.group * self.filter.size + self.filter
        self.is_depthwise = groups > 1 and self.feature.size == 1


def _weighted_sum(input: Element, weights: Element) -> Fold:
    """Integers are summed as they are stored. The compiler has put scales and zero points in the epilogue."""
    if weights.tensor.dtype in SMALL_INTEGERS:
        return Fold("add", input.as_stored() * weights.as_stored())
    return Fold("add", input * weights)


@implements(Convolution, dtypes=REALS)
@implements(IntegerConvolution, dtypes=[DType.u8])
def convolution(primitive: Convolution, site: Site) -> Iterator[Problem]:
    input, weights = site[primitive.input], site[primitive.weights]
    positions, taps, cells = slide_over(primitive.window(input.shape, weights.shape))
    f = _Features(input.shape[0], weights, primitive.groups)
    yield (Window if f.is_depthwise else Contraction)(
        kept=(f.sample, f.group, f.filter, *positions),
        stores=site.stores((f.sample, f.output, *positions)),
        folded=(f.feature, *taps),
        folds=(_weighted_sum(input[f.sample, f.input, *cells], weights[f.output, f.feature, *taps]),),
    )


@implements(ConvolutionGradInput, dtypes=ALL_FLOATS)
def convolution_grad_input(primitive: ConvolutionGradInput, site: Site) -> Iterator[Problem]:
    grad, weights = site[primitive.grad], site[primitive.weights]
    f = _Features(grad.shape[0], weights, primitive.groups)
    for phase in phases(primitive.source(grad.shape, weights.shape)[1]):
        kept = (f.sample, f.group, f.feature, *phase.kept)
        position = (f.sample.as_index(), f.input, *phase.cells)
        if extent(phase.folded) == 0:
            yield Map(kept, site.stores(position, number(0)))
            continue
        term = grad[f.sample, f.output, *phase.positions] * weights[f.output, f.feature, *phase.taps]
        kind = Window if f.is_depthwise else Contraction
        yield kind(kept, site.stores(position), (f.filter, *phase.folded), (Fold("add", term),))


@implements(ConvolutionGradWeights)
def convolution_grad_weights(primitive: ConvolutionGradWeights, site: Site) -> Iterator[Problem]:
    input, grad, weights = site[primitive.input], site[primitive.grad], site[primitive.weights]
    positions, taps, cells = slide_over(primitive.window(input.shape, weights.shape))
    f = _Features(input.shape[0], weights, primitive.groups)
    yield (Reduction if f.is_depthwise else Contraction)(
        kept=(f.group, f.filter, f.feature, *taps),
        stores=site.stores((f.output, f.feature, *taps), only=site.writes.keys() - primitive.bias_state),
        folded=(f.sample, *positions),
        folds=(Fold("add", input[f.sample, f.input, *cells] * grad[f.sample, f.output, *positions]),),
    )
    yield from bias_update(primitive, site)


@implements(FullyConnected, dtypes=REALS)
def fully_connected(primitive: FullyConnected, site: Site) -> Iterator[Contraction]:
    input, weights = site[primitive.input], site[primitive.weights]
    sample, unit = axes_over(site.output.shape)
    depth = axes_over(input.shape[1:], "depth")
    fold = _weighted_sum(input[sample, *depth], weights[unit, flat_index(depth, input.shape[1:])])
    yield Contraction((sample, unit), site.stores((sample, unit)), depth, (fold,))


@implements(FullyConnectedGradInput)
def fully_connected_grad_input(primitive: FullyConnectedGradInput, site: Site) -> Iterator[Contraction]:
    grad, weights = site[primitive.grad], site[primitive.weights]
    sample, depth = axes = axes_over(site.output.shape)
    unit = Axis("unit", weights.shape[0])
    yield Contraction(
        axes, site.stores(axes), (unit,), (Fold("add", grad[sample, unit] * weights[unit, depth]),)
    )


@implements(FullyConnectedGradWeights)
def fully_connected_grad_weights(primitive: FullyConnectedGradWeights, site: Site) -> Iterator[Problem]:
    input, grad = site[primitive.input], site[primitive.grad]
    sample, unit = axes_over(grad.shape)
    depth = axes_over(input.shape[1:], "depth")
    stores = site.stores(
        (unit, flat_index(depth, input.shape[1:])), only=site.writes.keys() - primitive.bias_state
    )
    yield Contraction(
        (unit, *depth), stores, (sample,), (Fold("add", input[sample, *depth] * grad[sample, unit]),)
    )
    yield from bias_update(primitive, site)


@implements(Gemm, dtypes=(*REALS, *WIDE_INTEGERS))
@implements(IntegerGemm, dtypes=[DType.u8])
def gemm(primitive: Gemm, site: Site) -> Iterator[Contraction]:
    a, b = site[primitive.a], site[primitive.b]
    *batch, row, column = axes = axes_over(site.output.shape)
    depth = Axis("depth", a.shape[-2 if primitive.transpose_a else -1])

    def matrix(tensor: Tensor, down: Axis, across: Axis, transposed: bool) -> Element:
        indices = (*batch, across, down) if transposed else (*batch, down, across)
        return tensor.broadcast(indices[-len(tensor.shape) :])

    factors = matrix(a, row, depth, primitive.transpose_a), matrix(b, depth, column, primitive.transpose_b)
    yield Contraction(axes, site.stores(axes), (depth,), (_weighted_sum(*factors),))
