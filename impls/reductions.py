"""Lowers softmax, statistics and sums of gradients to `Reduction` problems."""

from collections.abc import Collection, Iterator

from cldnn.impls.registry import implements
from cldnn.impls.site import Site
from cldnn.kernel_selector.ir.elements import Element
from cldnn.kernel_selector.ir.indexing import Axes, Axis, IndexLike, axes_over, extent
from cldnn.kernel_selector.ir.problems import Contraction, Fold, Folded, Problem, Reduction
from cldnn.primitives import BatchNormGrad, Mvn, ScaleGradWeights, Softmax
from cldnn.primitives.core.dtypes import ALL_FLOATS, FLOATS, REALS, DType
from cldnn.primitives.core.formulas import Reduce
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.expr.expression import Call, Expr, call
from cldnn.primitives.ops.batch_norm import input_gradient
from cldnn.primitives.ops.grad_weights import GradWeights
from cldnn.primitives.ops.mvn import GroupedMvn


@implements(Softmax, dtypes=REALS)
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


@implements(Mvn, GroupedMvn, dtypes=ALL_FLOATS)
def mvn(primitive: Mvn, site: Site) -> Iterator[Reduction]:
    axes = axes_over(site.output.shape)
    folded, indices = tuple(axes[axis] for axis in primitive.axes), list[IndexLike](axes)
    if isinstance(primitive, GroupedMvn):
        group, member = Axis("group", primitive.groups), Axis("member", axes[1].size // primitive.groups)
        axes, folded, indices[1] = (axes[0], group), (member, *axes[2:]), group * member.size + member
    value = site[primitive.input][indices]
    centred = value - Folded(0) / extent(folded) if primitive.centre else value
    terms = (value, centred * centred) if primitive.centre else (centred * centred,)
    spread = call("rsqrt", Folded(len(terms) - 1) / extent(folded) + primitive.epsilon)
    kept = tuple(axis for axis in axes if axis not in folded)
    yield Reduction(
        kept, site.stores(indices, centred * spread), folded, tuple(Fold("add", t) for t in terms)
    )


@implements(Reduce, dtypes=DType)
def reduce(primitive: Reduce, site: Site) -> Iterator[Problem]:
    axes = axes_over(primitive.space)
    folded = tuple(axes[axis] for axis in primitive.folded_axes)
    kept, term = (
        tuple(axis for axis in axes if axis not in folded),
        site.bind(primitive.term, axes, primitive.space),
    )
    stores = site.stores(0 if axes[axis] in folded else axes[axis] for axis in primitive.axes)
    kind = Contraction if primitive.combine == "add" and _is_matrix_product(term, kept, folded) else Reduction
    yield kind(kept, stores, folded, (Fold(primitive.combine, term),))


def _is_matrix_product(term: Expr, kept: Axes, folded: Axes) -> bool:
    match term:
        case Call("mul", (Element() as a, Element() as b)) if not (a.bounds or b.bounds):
            is_plain = all(x.tensor.dtype in FLOATS for x in (a, b))
            shares_the_sum = all(axis in a.axes & b.axes for axis in folded if axis.size != 1)
            return (
                is_plain
                and shares_the_sum
                and all(own.intersection(kept) for own in (a.axes - b.axes, b.axes - a.axes))
            )
    return False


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
