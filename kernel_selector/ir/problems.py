"""The problems that kernels solve. Each is a loop nest:

    for every position of the kept axes:
        each fold combines its term over the folded axes
        each store writes an expression of the folds and of other tensors

The classes differ in what a kernel may assume about that nest.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self, cast

from cldnn.kernel_selector.ir.elements import (
    DynamicOffset,
    Element,
    EncodedTensor,
    Lookup,
    Position,
    Tensor,
    moved,
)
from cldnn.kernel_selector.ir.indexing import Axes, Axis, extent
from cldnn.kernel_selector.ir.intervals import interval
from cldnn.primitives.core.dtypes import LARGEST_F16, LONG_INTEGERS, NARROW_FLOATS, DType
from cldnn.primitives.core.formulas import Combine
from cldnn.primitives.core.precision import Precision
from cldnn.primitives.core.sizes import is_symbolic, typical
from cldnn.primitives.expr.expression import Call, Expr, Number, SizeValue
from cldnn.primitives.expr.functions import TESTS, computes_integers

INDEX_LIMIT = 2**31
"""Kernels count and address elements in 32 bits."""


@dataclass(frozen=True)
class Fold:
    """A reduction: `term` is combined over the folded axes by add, mul, max or min."""

    combine: Combine
    term: Expr


@dataclass(frozen=True)
class Folded(Expr):
    """The result of the fold at `position`, for use in the stores and in later folds."""

    position: int = 0


@dataclass(frozen=True)
class Store:
    """Writes `value` to `target`. The value includes any fused epilogue."""

    target: Element
    value: Expr

    @property
    def checks_overflow(self) -> bool:
        """Whether the kernel must check that the value fits in f16."""
        tensor = self.target.tensor
        return (
            tensor.checks_overflow
            and tensor.dtype == DType.f16
            and max(map(abs, interval(self.value))) > LARGEST_F16
        )


@dataclass(frozen=True)
class Problem:
    """A loop nest. The `kept` axes are the parallel loops, and the `folded` axes the reduction loops."""

    kept: Axes
    stores: tuple[Store, ...]
    folded: Axes = ()
    folds: tuple[Fold, ...] = ()

    depends_on_data: ClassVar[bool] = False
    """Whether its run time depends on the values, so that the tuner cannot time it on synthetic ones."""

    def __post_init__(self) -> None:
        for name in ("kept", "folded"):
            object.__setattr__(
                self, name, tuple(axis for axis in getattr(self, name) if axis.size not in (0, 1))
            )

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return *(fold.term for fold in self.folds), *(store.value for store in self.stores)

    @property
    def operands(self) -> tuple[Element, ...]:
        """The elements that a tiled kernel reads through pointers."""
        return ()

    @cached_property
    def term_elements(self) -> tuple[Element, ...]:
        """The elements that the folds read."""
        return _elements(fold.term for fold in self.folds)

    @cached_property
    def store_elements(self) -> tuple[Element, ...]:
        """The elements that the stores write, and then those that they read."""
        targets = [store.target for store in self.stores]
        offsets = (axis for target in targets for axis in target.axes if isinstance(axis, DynamicOffset))
        read = (
            *(store.value for store in self.stores),
            *(x.source[[0] * len(x.source.shape)] for x in offsets),
        )
        return (*targets, *_elements(iter(read)))

    @property
    def elements(self) -> tuple[Element, ...]:
        return self.term_elements + self.store_elements

    @property
    def leading(self) -> Element:
        """The element whose memory order decides the loop order: the first that is accessed."""
        return self.elements[0]

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """One tensor for each buffer. An in-place store may give its input's buffer another quantisation."""
        return tuple({element.tensor.name: element.tensor for element in self.elements}.values())

    @property
    def read(self) -> tuple[Tensor, ...]:
        return tuple(e.tensor for e in (*self.term_elements, *self.store_elements[len(self.stores) :]))

    @property
    def written(self) -> tuple[Tensor, ...]:
        return tuple(store.target.tensor for store in self.stores)

    @cached_property
    def folds_integers(self) -> bool:
        """Whether the folds accumulate integers. The first fold decides for all."""
        return bool(self.folds) and is_integer(self.folds[0].term)

    @cached_property
    def integer_dtype(self) -> DType:
        """The dtype of integer arithmetic: i32, unless a tensor, a constant or a cast needs i64."""
        has_long = any(tensor.dtype in LONG_INTEGERS for tensor in self.tensors)
        return DType.i64 if has_long or any(map(_needs_64_bits, self.expressions)) else DType.i32

    @cached_property
    def has_doubles(self) -> bool:
        """If so, all its reals are computed in f64."""
        return any(tensor.dtype == DType.f64 for tensor in self.tensors)

    @property
    def checks_overflow(self) -> bool:
        return any(store.checks_overflow for store in self.stores)

    @property
    def stores_every_step(self) -> bool:
        """Whether the stores run along the folded axes too, as softmax's does."""
        return any(store.target.axes.intersection(self.folded) for store in self.stores)

    @property
    def overflows(self) -> bool:
        """Whether any index or loop count is too large for 32-bit arithmetic."""
        indices = [index for element in self.elements for index in element.indices]
        # An address may wrap where its indices are out of bounds. With symbolic sizes that saves many guards.
        indices += [] if self.is_symbolic else (element.address for element in self.elements)
        ends = (end for index in indices for end in (-index.lowest, index.highest))
        return any(count >= INDEX_LIMIT for count in {extent(self.kept), extent(self.folded), *ends})

    @cached_property
    def is_symbolic(self) -> bool:
        """Whether anything in it depends on a named size."""
        return is_symbolic(
            extent((*self.kept, *self.folded)),
            *(size for tensor in self.tensors for size in tensor.shape),
            *(size for e in self.elements for size in (e.address.constant, e.address.highest, e.fill)),
        ) or any(isinstance(leaf, SizeValue) for expr in self.expressions for leaf in expr.leaves())

    def with_expressions(self, change: Callable[[Expr], Expr]) -> Self:
        """The same problem with `change` applied to each term, operand and stored value."""
        stores = tuple(Store(store.target, change(store.value)) for store in self.stores)
        return replace(self, stores=stores, folds=tuple(Fold(f.combine, change(f.term)) for f in self.folds))

    def with_leaves(self, change: Callable[[Expr], Expr]) -> Self:
        return self.with_expressions(lambda expr: expr.map_leaves(change))

    def with_terms(self, change: Callable[[Expr], Expr]) -> Self:
        """The same problem with `change` applied to each leaf of the folds' terms."""
        return replace(self, folds=tuple(Fold(f.combine, f.term.map_leaves(change)) for f in self.folds))

    def with_term_replaced(self, old: Element, new: Element) -> Self:
        return self.with_terms(lambda leaf: new if leaf == old else leaf)

    def with_axes(self, new: Mapping[Axis, Axis]) -> Self:
        """The problem over resized axes. Past a tensor's end, loads give `fill` and stores are dropped."""
        return replace(
            self,
            kept=tuple(new.get(axis, axis) for axis in self.kept),
            folded=tuple(new.get(axis, axis) for axis in self.folded),
            stores=tuple(Store(store.target.at(new), moved(store.value, new)) for store in self.stores),
            folds=tuple(Fold(fold.combine, moved(fold.term, new)) for fold in self.folds),
        )


@dataclass(frozen=True)
class Map(Problem):
    """A problem with no folds: elementwise arithmetic or data movement."""

    @property
    def is_identity(self) -> bool:
        """Whether the output's bytes are exactly those of one input."""
        target, source = self.stores[0].target, self.stores[0].value
        return (
            len(self.stores) == 1
            and isinstance(source, Element)
            and not (source.bounds or isinstance(source.tensor, EncodedTensor))
            and (source.tensor.dtype, source.tensor.nbytes) == (target.tensor.dtype, target.tensor.nbytes)
            and (source.stored or source.tensor.quantization == target.tensor.quantization)
            and source.address - target.address == source.address * 0
        )


@dataclass(frozen=True)
class Reduction(Problem):
    """A problem that reduces entire axes, such as softmax, statistics or global pooling."""


@dataclass(frozen=True)
class Window(Problem):
    """Each output folds a small neighbourhood of one feature: pooling and depthwise convolution."""


@dataclass(frozen=True)
class Contraction(Problem):
    """A batched matrix product: one fold, `sum(a * b)`. Convolutions are lowered to this too.

    `batch`, `rows`, `column` and `depth` are the axes behind a GEMM's batch, m, n and k.
    """

    byte: Axis | None = None
    """With dot-product packing, the axis over the values in each 32-bit word of `a`."""
    precision: Precision = Precision.f32
    """The precision that float operands may be rounded to."""

    @property
    def a(self) -> Element:
        return self._factor(0)

    @property
    def b(self) -> Element:
        return self._factor(1)

    @property
    def operands(self) -> tuple[Element, ...]:
        return self.a, self.b

    @property
    def narrow_type(self) -> DType | None:
        return _narrow_type(self.operands, self.precision)

    @cached_property
    def column(self) -> Axis:
        """The longest axis that only `b` depends on."""
        own = (axis for axis in self.kept if axis in self.b.axes and axis not in self.a.axes)
        return max(own, key=lambda axis: typical(axis.size), default=Axis("column", 1))

    @cached_property
    def rows(self) -> Axes:
        return self.a.address.slowest_first(axis for axis in self.kept if axis not in self.b.axes)

    @cached_property
    def batch(self) -> Axes:
        return tuple(axis for axis in self.kept if axis in self.b.axes and axis != self.column)

    @cached_property
    def depth(self) -> Axes:
        return self.a.address.slowest_first(self.folded)

    @cached_property
    def sizes(self) -> tuple[int, int, int, int]:
        """The number of products, and each one's m, n and k."""
        return extent(self.batch), extent(self.rows), self.column.size, extent(self.folded)

    @cached_property
    def typical_sizes(self) -> tuple[int, ...]:
        return tuple(map(typical, self.sizes))

    def with_factors(self, a: Element, b: Element) -> Self:
        return replace(self, folds=(Fold("add", a * b),))

    def _factor(self, position: int) -> Element:
        product = self.folds[0].term
        assert isinstance(product, Call)
        factor = product.arguments[position]
        assert isinstance(factor, Element)
        return factor


@dataclass(frozen=True)
class ProductWithPrologue(Problem):
    """A product with packed weights that computes its own `a`. The last fold is `sum(expression * b)`.

    The folds before it are statistics of a row of `a`, such as a norm's.
    """

    @property
    def operands(self) -> tuple[Element, ...]:
        return _elements(iter((self.folds[-1].term,)))[-1:]


@dataclass(frozen=True, kw_only=True)
class Attention(Problem):
    """The stores' fold is `sum(softmax(score) * value)`, and the score's is `sum(query * key)`."""

    axes: tuple[Axes, Axis, Axis, Axis, Axis]
    """The batch, the query's row, the token, the depth of a query and key, and the value's column."""
    query: Element
    key: Element
    value: Element
    score: Expr
    precision: Precision = Precision.f32
    zeroes_nan: bool = field(default=False, repr=False)
    """Whether weights that would be NaN, as where every token is masked out, are zero."""
    zeroes_masked: bool = field(default=False, repr=False)
    """Whether the weights are zero where all of a query's scores are minus infinity."""

    @cached_property
    def score_elements(self) -> tuple[Element, ...]:
        return _elements(iter((self.score,)))

    @cached_property
    def term_elements(self) -> tuple[Element, ...]:
        return _elements(iter((self.query, self.key, self.value, self.score)))

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.score, *super().expressions

    @property
    def operands(self) -> tuple[Element, ...]:
        return self.query, self.key, self.value

    @property
    def narrow_type(self) -> DType | None:
        return _narrow_type(self.operands, self.precision)

    def with_expressions(self, change: Callable[[Expr], Expr]) -> Self:
        query, key, value = (cast(Element, change(operand)) for operand in self.operands[:3])
        changed = super().with_expressions(change)
        return replace(changed, query=query, key=key, value=value, score=change(self.score))


class SecondProduct(NamedTuple):
    """`sum(query * key)` along `depth`."""

    query: Element
    key: Element
    depth: Axis


@dataclass(frozen=True, kw_only=True)
class ChainedProducts(Attention):
    """Attention without its softmax: the stores' fold is `sum(coefficient * value)`.

    The coefficient's folds are the score's product, the `second` product, and the score. With no coefficient
    the value is unused, and the stores' folds are the highest score and the reciprocal of the softmax's sum.
    """

    coefficient: Expr | None
    second: SecondProduct | None = None

    @property
    def head_sizes(self) -> tuple[int, int, int]:
        """The depths of the two products, and the value's columns. What it lacks has size 0."""
        *_, depth, column = self.axes
        return (
            depth.size,
            self.second.depth.size if self.second else 0,
            column.size if self.coefficient else 0,
        )

    @cached_property
    def term_elements(self) -> tuple[Element, ...]:
        return _elements(iter((*self.operands, self.score, *filter(None, [self.coefficient]))))

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return *filter(None, [self.coefficient]), *super().expressions

    @property
    def operands(self) -> tuple[Element, ...]:
        return *super().operands, *(self.second[:2] if self.second else ())

    def with_expressions(self, change: Callable[[Expr], Expr]) -> Self:
        second = self.second and self.second._replace(
            query=cast(Element, change(self.second.query)), key=cast(Element, change(self.second.key))
        )
        coefficient = self.coefficient and change(self.coefficient)
        return replace(super().with_expressions(change), coefficient=coefficient, second=second)


@dataclass(frozen=True, kw_only=True)
class Separable(Problem):
    """A depthwise `window` whose result is the `a` of a pointwise `product`, and need not be stored."""

    window: Window
    product: Contraction

    @classmethod
    def of(cls, window: Window, product: Contraction) -> Self:
        return cls(product.kept, product.stores, product.folded, window=window, product=product)

    @cached_property
    def term_elements(self) -> tuple[Element, ...]:
        return (*self.window.term_elements, *self.window.store_elements[1:], self.product.b)

    @property
    def overflows(self) -> bool:
        return self.window.overflows or self.product.overflows


@dataclass(frozen=True, kw_only=True)
class SegmentFold(Problem):
    """A segmented reduction. A tensor lists the steps of each output, as the primitive `Segments` does."""

    segment: Element
    """Where in its tensor the cell's list starts. The next element is where it ends."""

    depends_on_data = True

    @cached_property
    def term_elements(self) -> tuple[Element, ...]:
        return _elements(iter((self.folds[0].term, self.segment)))


def is_integer(expr: Expr) -> bool:
    if isinstance(expr, Call):
        return expr.function not in TESTS and computes_integers(
            expr.function, [*map(is_integer, expr.arguments)]
        )
    if isinstance(expr, Lookup):
        return expr.element.is_integer
    return expr.is_integer if isinstance(expr, Element | Number) else isinstance(expr, Position | SizeValue)


def _needs_64_bits(expr: Expr) -> bool:
    if isinstance(expr, Call):
        return expr.function == "long" or any(map(_needs_64_bits, expr.arguments))
    if isinstance(expr, Lookup):
        return any(_needs_64_bits(index) for _, index in expr.computed)
    return isinstance(expr, Number) and expr.is_integer and not -(2**31) <= expr.value < 2**31


def _narrow_type(operands: tuple[Element, ...], precision: Precision) -> DType | None:
    """The 16-bit type that `operands` may be multiplied in: the one that they share, or the precision's."""
    first, *others = {operand.tensor.dtype for operand in operands}
    return first if first in NARROW_FLOATS and not others else precision.narrow_type


def _elements(expressions: Iterator[Expr]) -> tuple[Element, ...]:
    leaves = (leaf for expression in expressions for leaf in expression.leaves())
    return tuple(dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, Element)))
