"""Horizontal fusion: loop nests over the same axes become one, which has all their folds and stores."""

from cldnn.kernel_selector.ir.problems import Fold, Folded, Map, Problem, Reduction, Store
from cldnn.kernel_selector.memo import memoised
from cldnn.kernel_selector.transforms.inlining import is_gathered
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.expr.expression import Call, Expr, real

_MOST_STORES = 4


def nest_of(problem: Problem) -> object:
    """Problems can be joined only if this is equal, and not None."""
    is_real = not (problem.folds_integers or problem.has_doubles)
    # Integers wrap at the width of the widest in a kernel.
    nest = type(problem), problem.kept, problem.folded, problem.stores_every_step, problem.integer_dtype
    return nest if type(problem) in (Map, Reduction) and is_real else None


@memoised
def side_by_side(problems: tuple[Problem, ...]) -> Problem | None:
    """A later one may use an earlier one's result, but only to store it at the same position."""
    if nest_of(problems[0]) is None or len({*map(nest_of, problems)}) > 1:
        return None
    folds: list[Fold] = []
    stores: list[Store] = []
    for problem in problems:
        if (own := _following(problem, folds, stores)) is None:
            return None
        stores += own
    return type(problems[0])(problems[0].kept, tuple(stores), problems[0].folded, tuple(folds))


def with_maps_joined(problems: tuple[Problem, ...]) -> tuple[Problem, ...]:
    """For the problems of one node, such as the equal parts of a concatenation."""
    joined: list[Problem] = []
    for problem in problems:
        has_room = joined and isinstance(problem, Map) and len(joined[-1].stores) < _MOST_STORES
        if has_room and (both := side_by_side((joined[-1], problem))):
            joined[-1] = both
        else:
            joined.append(problem)
    return tuple(joined)


def _following(problem: Problem, folds: list[Fold], earlier: list[Store]) -> list[Store] | None:
    """Its stores. Those of its folds that are not among `folds` yet are added there."""
    values: dict[Expr, Expr] = {
        x.target: real(x.value) for x in earlier if x.target.tensor.dtype == DType.f32
    }
    written = {store.target.tensor.name for store in earlier}
    reads = problem.store_elements[len(problem.stores) :]
    unknown = (*problem.term_elements, *(read for read in reads if read not in values))
    if any(x.tensor.name in written for x in unknown) or any(is_gathered(problem, name) for name in written):
        return None

    def known(leaf: Expr) -> Expr:
        return values.get(leaf, leaf)

    for position, fold in enumerate(problem.folds):
        fold = Fold(fold.combine, _bare(fold.term).map_leaves(known))
        folds += [fold] * (fold not in folds)
        values[Folded(position)] = Folded(folds.index(fold))
    return [Store(store.target, store.value.map_leaves(known)) for store in problem.stores]


def _bare(expr: Expr) -> Expr:
    """Without the casts that inlining puts around a fold, which would hide that two terms are equal."""
    match expr:
        case Call("real", (Folded() as result,)):
            return result
        case Call(function, arguments):
            return Call(function, tuple(map(_bare, arguments)))
    return expr
