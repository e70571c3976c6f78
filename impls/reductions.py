"""Softmax, statistics and sums of gradients, stated as reductions."""

from collections.abc import Collection, Iterator

from cldnn.impls.registry import implements
from cldnn.impls.site import Site
from cldnn.kernel_selector.indexing import Axes, axes_over, extent
from cldnn.kernel_selector.problems import Fold, Folded, Reduction
from cldnn.primitives import BatchNormGrad, ScaleGradWeights, Softmax
from cldnn.primitives.batch_norm import input_gradient
from cldnn.primitives.expression import Expr, call
from cldnn.primitives.formulas import Reduce
from cldnn.primitives.grad_weights import GradWeights
from cldnn.primitives.primitive import NodeId


@implements(Softmax)
def softmax(primitive: Softmax, site: Site) -> Iterator[Reduction]:
    axes = axes_over(site.output.shape)
    along, value = axes[primitive.axis], site[primitive.input][axes]
    shifted = call("exp", value - Folded(0))
    yield Reduction(
        kept=tuple(axis for axis in axes if axis != along),
        stores=site.stores(axes, shifted / Folded(1)),
        folded=(along,),
        folds=(Fold("max", value), Fold("add", shifted)),
    )


@implements(Reduce)
def reduce(primitive: Reduce, site: Site) -> Iterator[Reduction]:
    axes = axes_over(primitive.space)
    folded = tuple(axes[axis] for axis in primitive.folded_axes)
    yield Reduction(
        kept=tuple(axis for axis in axes if axis not in folded),
        stores=site.stores(0 if axes[axis] in folded else axes[axis] for axis in primitive.axes),
        folded=folded,
        folds=(Fold(primitive.combine, site.bind(primitive.term, axes, primitive.space)),),
    )


@implements(BatchNormGrad)
def batch_norm_grad(primitive: BatchNormGrad, site: Site) -> Iterator[Reduction]:
    sample, feature, *space = axes = axes_over(site.output.shape)
    input, grad, count = site[primitive.input][axes], site[primitive.grad][axes], extent((sample, *space))
    centred = input - Folded(0) / count
    spread = call("rsqrt", Folded(1) / count + primitive.epsilon)
    result = input_gradient(grad, centred * spread, spread, Folded(2), Folded(3) * spread, count)
    folds = tuple(Fold("add", term) for term in (input, centred * centred, grad, grad * centred))
    yield Reduction((feature,), site.stores(axes, result), (sample, *space), folds)


@implements(ScaleGradWeights)
def scale_grad_weights(primitive: ScaleGradWeights, site: Site) -> Iterator[Reduction]:
    input, grad = site[primitive.input], site[primitive.grad]
    axes = axes_over(grad.shape)
    yield _sum_per_feature(input[axes] * grad[axes], axes, site, site.writes.keys() - primitive.bias_state)
    yield from bias_update(primitive, site)


def bias_update(primitive: GradWeights, site: Site) -> Iterator[Reduction]:
    if primitive.bias_state:
        axes = axes_over(site[primitive.grad].shape)
        yield _sum_per_feature(site[primitive.grad][axes], axes, site, primitive.bias_state)


def _sum_per_feature(term: Expr, axes: Axes, site: Site, targets: Collection[NodeId]) -> Reduction:
    sample, feature, *space = axes
    return Reduction(
        (feature,), site.stores((feature,), only=targets), (sample, *space), (Fold("add", term),)
    )
