"""Convolutions and matrix products, stated as sums of products."""

from collections.abc import Iterator

from cldnn.impls.registry import implements
from cldnn.impls.site import Site
from cldnn.impls.sliding import slide_over
from cldnn.kernel_selector.indexing import Axis, Element, Tensor, axes_over, row_major
from cldnn.kernel_selector.problems import Contraction, Fold, Problem, Window
from cldnn.primitives import Convolution, FullyConnected, Gemm


@implements(Convolution)
def convolution(primitive: Convolution, site: Site) -> Iterator[Problem]:
    input, weights = site[primitive.input], site[primitive.weights]
    positions, taps, cells = slide_over(primitive.window(input.shape, weights.shape))
    sample, group = Axis("sample", input.shape[0]), Axis("group", primitive.groups)
    filter, feature = Axis("filter", weights.shape[0] // group.size), Axis("feature", weights.shape[1])
    output_feature = group * filter.size + filter

    term = input[sample, group * feature.size + feature, *cells] * weights[output_feature, feature, *taps]
    kind = Window if group.size > 1 and feature.size == 1 else Contraction
    yield kind(
        kept=(sample, group, filter, *positions),
        stores=site.stores((sample, output_feature, *positions)),
        folded=(feature, *taps),
        folds=(Fold("add", term),),
    )


@implements(FullyConnected)
def fully_connected(primitive: FullyConnected, site: Site) -> Iterator[Contraction]:
    input, weights = site[primitive.input], site[primitive.weights]
    sample, unit = axes_over(site.output.shape)
    depth = axes_over(input.shape[1:], "depth")
    term = input[sample, *depth] * weights[unit, row_major(depth)]
    yield Contraction((sample, unit), site.stores((sample, unit)), depth, (Fold("add", term),))


@implements(Gemm)
def gemm(primitive: Gemm, site: Site) -> Iterator[Contraction]:
    a, b = site[primitive.a], site[primitive.b]
    *batch, row, column = axes = axes_over(site.output.shape)
    depth = Axis("depth", a.shape[-2 if primitive.transpose_a else -1])

    def matrix(tensor: Tensor, down: Axis, across: Axis, transposed: bool) -> Element:
        indices = (*batch, across, down) if transposed else (*batch, down, across)
        return tensor.broadcast(indices[-len(tensor.shape) :])

    term = matrix(a, row, depth, primitive.transpose_a) * matrix(b, depth, column, primitive.transpose_b)
    yield Contraction(axes, site.stores(axes), (depth,), (Fold("add", term),))
