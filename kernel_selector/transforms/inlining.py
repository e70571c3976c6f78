"""Merges the problem that fills a tensor into those that read it, so that the tensor is never stored.

There are four ways. A map is computed where it is read: a transpose becomes a product's addressing. A map
that reads each value once becomes the epilogue of its producer. And a row's reduction joins whatever walks
along the same row, as in a norm that is written out. A product with packed weights computes its own first
factor, whether that comes from a map or from a norm.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from cldnn.kernel_selector.ir.elements import Element, EncodedTensor, Lookup, moved
from cldnn.kernel_selector.ir.indexing import Axes, Axis, Index, IndexLike, extent
from cldnn.kernel_selector.ir.problems import (
    Attention,
    ChainedProducts,
    Contraction,
    Fold,
    Folded,
    Map,
    Problem,
    ProductWithPrologue,
    Reduction,
    Store,
    is_integer,
)
from cldnn.kernel_selector.transforms.composition import Split, composed
from cldnn.kernel_selector.transforms.simplification import simplified
from cldnn.primitives.core.dtypes import FLOATS, DType
from cldnn.primitives.expr.expression import Call, Expr, Number, call, real

Problems = tuple[Problem, ...]


def merged(producers: Problems, readers: Problems, tensor: str) -> Problems | None:
    """What does the work of both without the tensor of that name, or None if nothing can."""
    # By its tensors, since a sort or a handwritten kernel has no elements.
    affected = (reader for reader in readers if any(own.name == tensor for own in reader.read))
    if not all(map(_is_plain, (*producers, *affected))):
        return None
    if all(type(producer) is Map for producer in producers):
        results = [_inlined(producers, reader, tensor) for reader in readers]
    elif len(producers) == len(readers) == 1 and len(producers[0].stores) == 1:
        pair = producers[0], readers[0], tensor
        results = [_as_epilogue(*pair) or _along_rows(*pair) or _as_prologue(*pair)]
    else:
        return None
    found = tuple(filter(None, results))
    if len(found) < len(results) or not _keeps_integers((*producers, *readers), found):
        return None
    return _side_by_side(found)


def _side_by_side(problems: Problems) -> Problems:
    """Two maps over the same axes, such as the halves of a rotary embedding, share a launch."""
    match problems:
        case [Map() as first, Map() as second] if first.kept == second.kept:
            return (Map(first.kept, first.stores + second.stores),)
    return problems


def _is_plain(problem: Problem) -> bool:
    """Kernels for sliding windows rely on the axes that their tensors have."""
    if type(problem) is Contraction:
        mixed = [x for x in problem.a.indices if len({axis in problem.folded for axis, _ in x.terms}) > 1]
        # An operand that is split into heads has one such index, which reaches each value once.
        slides = len(mixed) > 1 or not all(map(_is_row_major, mixed)) or problem.a.bounds
        return not (slides or problem.folds_integers)
    return type(problem) in (Map, Reduction, Attention, ChainedProducts, ProductWithPrologue)


def _is_row_major(index: Index) -> bool:
    return len(index.runs(index.slowest_first(axis for axis, _ in index.terms))) == 1


def _keeps_integers(parts: Problems, results: Problems) -> bool:
    """Arithmetic on i32 tensors has to wrap at 32 bits, as it did."""
    wrap = (x for x in parts if x.integer_dtype == DType.i32 and any(t.dtype == DType.i32 for t in x.tensors))
    return all(result.integer_dtype == DType.i32 for result in results) or not any(wrap)


def _reads(problem: Problem, tensor: str) -> list[Element]:
    return [element for element in dict.fromkeys(problem.elements) if element.tensor.name == tensor]


def is_gathered(problem: Problem, tensor: str) -> bool:
    return any(tensor in _gathered(expr) for expr in problem.expressions)


def _gathered(expr: Expr) -> Iterator[str]:
    if isinstance(expr, Lookup):
        yield expr.element.tensor.name
        yield from (name for _, index in expr.computed for name in _gathered(index))
    for argument in getattr(expr, "arguments", ()):
        yield from _gathered(argument)


def _inlined(producers: Problems, reader: Problem, tensor: str) -> Problem | None:
    stores = [store for producer in producers for store in producer.stores]
    if is_gathered(reader, tensor) or any(store.target.bounds for store in stores):
        return None
    while reads := _reads(reader, tensor):
        read = reads[0]
        answers = [(store, composed(read.address, store.target.address)) for store in stores]
        store, answer = max(answers, key=lambda pair: (isinstance(pair[1], dict), pair[1] is not None))
        if read.bounds or answer is None:
            return None
        if isinstance(answer, Split):
            if not (split := _split(reader, answer)):
                return None
            reader = split
        elif (value := _as_read(store, read)) and (
            changed := _with_value(reader, read, moved(value, answer))
        ):
            reader = changed
        else:
            return None
    return reader.with_expressions(simplified)


def _with_value(reader: Problem, read: Element, value: Expr) -> Problem | None:
    if read not in reader.operands or _may_be_operand(value, read, reader):
        return reader.with_leaves(_replacing(read, value))
    if (product := _taking_prologue(reader)) and read not in product.operands:
        return product.with_leaves(_replacing(read, value))
    if type(reader) is not Contraction or reader.a == reader.b or read in reader.store_elements:
        return None
    # A factor that is the same for the whole sum can wait until its end.
    match value:
        case Call("real", (Call("mul", factors),)):
            for operand, factor in map(_without_casts, (factors, factors[::-1])):
                is_steady = isinstance(factor, Number) or (isinstance(factor, Element) and not factor.axes)
                if is_steady and _may_be_operand(operand, read, reader):
                    scaled = reader.with_leaves(_replacing(Folded(), Folded() * factor))
                    return scaled.with_leaves(_replacing(read, operand))
    return None


def _without_casts(values: Sequence[Expr]) -> list[Expr]:
    return [x.arguments[0] if isinstance(x, Call) and x.function == "real" else x for x in values]


def _may_be_operand(value: Expr, read: Element, reader: Problem) -> bool:
    """An operand of a product stays a plain tensor. A constant one would be packed whole."""
    return (
        isinstance(value, Element)
        and _holding(value) == _holding(read)
        and not (value.bounds or value.tensor.constant)
        and value.axes.issuperset(read.axes.intersection(reader.folded))
    )


def _as_epilogue(producer: Problem, reader: Problem, tensor: str) -> Problem | None:
    """For a map that reads each of the producer's values once."""
    reads = _reads(reader, tensor)
    if type(reader) is not Map or len(reads) != 1 or len(reader.stores) > 1 or is_gathered(reader, tensor):
        return None
    [read], target = reads, producer.stores[0].target
    is_one_to_one = read.axes == set(reader.kept) and extent(reader.kept) == extent(target.axes)
    if read.bounds or target.bounds or not is_one_to_one:
        return None
    while isinstance(answer := composed(producer.stores[0].target.address, read.address), Split):
        if not (split := _split(producer, answer)):
            return None
        producer = split
    if answer is None or (value := _as_read(producer.stores[0], read)) is None:
        return None
    # The two name their axes alike, so the producer's value goes in after the reader has moved.
    outer = reader.with_leaves(lambda leaf: leaf if leaf == read else moved(leaf, answer))
    [store] = outer.stores
    return replace(producer, stores=(Store(store.target.at(answer), store.value.substitute(read, value)),))


def _along_rows(producer: Problem, reader: Problem, tensor: str) -> Problem | None:
    """For a reader that has the same rows, and uses one result all along each."""
    reads = _reads(reader, tensor)
    if type(producer) is not Reduction or type(reader) not in (Map, Reduction) or len(reads) != 1:
        return None
    [read], [store] = reads, producer.stores
    if producer.stores_every_step or producer.folds_integers or reader.folds_integers or read.bounds:
        return None
    rows = tuple(axis for axis in reader.kept if axis in read.axes)
    steps = tuple(axis for axis in (*reader.kept, *reader.folded) if axis not in rows)
    answer = composed(read.address, store.target.address)
    are_alike = extent(rows) == extent(producer.kept) and _sizes(steps) == _sizes(producer.folded)
    walks_alike = read.axes == set(rows) and (reader.folded == steps or not reader.folds)
    if not (are_alike and walks_alike and isinstance(answer, dict)):
        return None
    if is_gathered(reader, tensor) or not _has_contiguous_rows(producer):
        return None
    places: dict[Axis, IndexLike] = {**answer, **dict(zip(producer.folded, steps, strict=True))}
    if (value := _as_read(store, read)) is None:
        return None
    first = tuple(Fold(fold.combine, moved(fold.term, places)) for fold in producer.folds)
    later = _after_folds(reader, len(first)).with_leaves(_replacing(read, moved(value, places)))
    return Reduction(rows, later.stores, steps, (*first, *later.folds))


def _as_prologue(producer: Problem, reader: Problem, tensor: str) -> Problem | None:
    """For a reduction that stores all along each row, as a norm does, and a product of those same rows."""
    reads, product = _reads(reader, tensor), _taking_prologue(reader)
    if type(producer) is not Reduction or producer.folds_integers or not product or len(reads) != 1:
        return None
    [read], [store] = reads, producer.stores
    places, value = composed(read.address, store.target.address), _as_read(store, read)
    is_factor = read not in (*product.operands, *product.store_elements) and not read.bounds
    if not (is_factor and isinstance(places, dict) and value) or is_gathered(reader, tensor):
        return None
    steps = [axis for own in producer.folded for axis, _ in places.get(own, Index()).terms]
    rows = {axis for own in producer.kept for axis, _ in places.get(own, Index()).terms}
    walks_alike = set(steps) == set(product.folded) and extent(steps) == extent(producer.folded)
    if not (walks_alike and rows.isdisjoint(steps)):
        return None
    first = tuple(Fold(fold.combine, moved(fold.term, places)) for fold in producer.folds)
    later = _after_folds(product, len(first)).with_leaves(_replacing(read, moved(value, places)))
    return replace(later, folds=(*first, *later.folds))


def _taking_prologue(problem: Problem) -> ProductWithPrologue | None:
    is_packed = type(problem) is Contraction and isinstance(problem.b.tensor, EncodedTensor)
    if is_packed or type(problem) is ProductWithPrologue:
        return ProductWithPrologue(problem.kept, problem.stores, problem.folded, problem.folds)
    return None


def _after_folds(problem: Problem, count: int) -> Problem:
    """With its folds renumbered, to follow so many others."""
    return problem.with_leaves(lambda x: Folded(x.position + count) if isinstance(x, Folded) else x)


def _has_contiguous_rows(reduction: Problem) -> bool:
    """Otherwise a second walk along the row would not find it in the cache."""
    address = reduction.leading.address
    return address.runs(address.slowest_first(reduction.folded))[0][1] == 1


def _sizes(axes: Axes) -> Sequence[int]:
    return [axis.size for axis in axes]


def _as_read(store: Store, read: Element) -> Expr | None:
    """What `read` would find there, but for the rounding of reals. None if that takes more than a cast."""
    value, tensor = store.value, store.target.tensor
    if isinstance(value, Element) and not value.bounds and _holding(value) == _holding(store.target):
        return replace(value, stored=read.stored)
    if read.stored or store.target.stored or tensor.quantization:
        return None
    if tensor.dtype in FLOATS:
        return real(value)
    if tensor.dtype == DType.bool:
        return call("ne", value, 0)
    return call("long", value) if tensor.dtype == DType.i64 and is_integer(value) else None


def _holding(element: Element) -> object:
    return type(element.tensor), element.tensor.dtype, element.tensor.quantization, element.stored


def _replacing(old: Expr, new: Expr) -> Callable[[Expr], Expr]:
    return lambda leaf: new if leaf == old else leaf


def _split(problem: Problem, split: Split) -> Problem | None:
    """The same problem with two axes in the place of one. Attention has only one of each but the batch's."""

    def cut(axes: Axes) -> Axes:
        return tuple(part for axis in axes for part in (split.parts if axis == split.axis else (axis,)))

    values: dict[Axis, Index] = {split.axis: split.position}
    changed = problem.with_leaves(lambda leaf: moved(leaf, values))
    stores = tuple(Store(store.target.at(values), store.value) for store in changed.stores)
    changed = replace(changed, kept=cut(problem.kept), folded=cut(problem.folded), stores=stores)
    if isinstance(changed, Attention):
        batch, *others = changed.axes
        if isinstance(changed, ChainedProducts) and changed.second:
            others.append(changed.second.depth)
        return None if split.axis in others else replace(changed, axes=(cut(batch), *changed.axes[1:]))
    return changed
