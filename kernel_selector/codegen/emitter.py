"""Emits expressions as statements, with each common subexpression computed once."""

import math
from functools import partial
from typing import NamedTuple

from cldnn.kernel_selector.codegen.addressing import Addressing
from cldnn.kernel_selector.codegen.conversions import dequantized, to_store
from cldnn.kernel_selector.codegen.dialect import vector_type
from cldnn.kernel_selector.ir.elements import Element, Lookup, Position, Uniform
from cldnn.kernel_selector.ir.problems import Folded, Problem, Store
from cldnn.primitives.core.dtypes import ALL_FLOATS
from cldnn.primitives.core.sizes import is_symbolic
from cldnn.primitives.expr.expression import (
    Call,
    Expr,
    Number,
    SizeValue,
    all_of,
    call,
    is_within,
    number,
    to_integer,
)
from cldnn.primitives.expr.functions import CONVERSIONS, TESTS, computes_integers


class Value(NamedTuple):
    """An expression for a vector, and whether its type is `ivec` or `vec`."""

    text: str
    is_integer: bool


class Emitter:
    """Collects the `lines` of one function, whose vectors run `along` one of the flat variables."""

    def __init__(self, addressing: Addressing, along: str, problem: Problem, loads_eagerly: bool) -> None:
        self._loads_eagerly = loads_eagerly
        self.lines: list[str] = []
        self._addressing, self._dialect = addressing, addressing.dialect
        self._all = self._dialect.conjunction.join
        self._along = along
        self._folds_integers = problem.folds_integers
        self._literal = partial(self._dialect.literal, as_double=problem.has_doubles)
        self._values: dict[Expr, Value] = {}

    def text(self, expr: Expr, as_integer: bool, in_range: bool = False) -> str:
        """`expr` as an `ivec` or a `vec`. `in_range` promises that a real fits, which skips saturation."""
        if isinstance(expr, Number):
            return self._dialect.splat(self._literal(expr.value, as_integer), as_integer)
        text, is_integer = self._value(expr)
        if is_integer == as_integer:
            return text
        return f"{'TO_REAL' if is_integer else 'TO_INTEGER' if in_range else 'SATURATE_TO_INTEGER'}({text})"

    def assume(self, expr: Expr, text: str) -> None:
        """A `vec` of this name holds its value already."""
        self._values[expr] = Value(text, is_integer=False)

    def store(self, stores: tuple[Store, ...]) -> None:
        """Emits the stores. All loads come before the first write, so a store may overwrite its input."""
        writes = [line for store in stores for line in self._write(store)]
        self.lines += writes

    def _write(self, store: Store) -> list[str]:
        target, tensor = store.target, store.target.tensor
        is_integer = tensor.dtype not in ALL_FLOATS
        value = self.text(to_store(store, self._value(store.value).is_integer), is_integer, in_range=True)
        if self._addressing.lane_stride(target, self._along) == 1:
            is_aligned = self._addressing.is_aligned(target.address, self._along)
            writes = [f"{self._dialect.store(tensor, self._index(target, None), value, is_aligned)};"]
            writes += [f"watch_vector(peak, lanes, {value});"] * store.checks_overflow
            return [self._guard(target, None) + write for write in writes]
        write = self._dialect.write(tensor, self._index(target, self._along), "lane_value")
        write = f"({write}, watch_scalar(peak, lane_value))" if store.checks_overflow else write
        return [
            f"SCATTER({vector_type(is_integer)}, {value}, lanes, {self._guard(target, self._along)}{write})"
        ]

    def _guard(self, target: Element, lane: str | None) -> str:
        checks = self._addressing.checks(target.bounds, lane)
        return f"if ({self._all(checks)}) " if checks else ""

    def _value(self, expr: Expr) -> Value:
        if expr not in self._values:
            self._values[expr] = self._computed(expr)
        return self._values[expr]

    def _computed(self, expr: Expr) -> Value:
        match expr:
            case Number():
                return Value(self.text(expr, expr.is_integer), expr.is_integer)
            case SizeValue():
                return self._by_lane(
                    f"as_int({self._addressing.sizes.unsigned(expr.value)})", True, varies=False
                )
            case Folded():
                return Value(f"folded[{expr.position}]", self._folds_integers)
            case Call():
                return self._call(expr)
            case Element() | Lookup():
                converted = dequantized(expr)
                return self._load(expr) if converted is None else self._value(converted)
        assert isinstance(expr, Position | Uniform)
        return self._count(expr)

    def _call(self, expr: Call) -> Value:
        function, arguments = expr.function, expr.arguments
        if function == "add" and (
            fused := self._multiply_add(*arguments) or self._multiply_add(*arguments[::-1])
        ):
            return fused
        are_integers = [self._value(argument).is_integer for argument in arguments]
        is_integer = computes_integers(function, are_integers)
        if function == "select" and is_integer and not are_integers[0]:
            arguments = (call("ne", arguments[0], 0), *arguments[1:])
        if function in CONVERSIONS:
            return Value(self.text(arguments[0], is_integer), is_integer)
        texts = [self._operand(argument, is_integer, function == "select") for argument in arguments]
        text = f"{'integer' if is_integer else 'op'}_{function}({', '.join(texts)})"
        return self._declare(text, is_integer and function not in TESTS)

    def _multiply_add(self, addend: Expr, product: Expr) -> Value | None:
        """Emits `addend + product` as one expression, which a CPU's compiler needs to make an FMA."""
        if not (isinstance(product, Call) and product.function == "mul") or product in self._values:
            return None
        operands = addend, *product.arguments
        if [self._value(operand).is_integer for operand in operands][1:] == [True, True]:
            return None
        return self._declare(
            "{} + {} * {}".format(*(self._operand(x, False) for x in operands)), is_integer=False
        )

    def _operand(self, expr: Expr, as_integer: bool, in_range: bool = False) -> str:
        text = self.text(expr, as_integer, in_range)
        is_computed_real = isinstance(expr, Call) and not (as_integer or self._value(expr).is_integer)
        return self._dialect.rounded(text) if is_computed_real else text

    def _count(self, leaf: Position | Uniform) -> Value:
        stride = self._addressing.lane_stride(leaf.index, self._along)
        index = self._addressing.index(leaf.index, self._along if stride is None else None)
        index += f" + lane * {self._addressing.sizes.unsigned(stride)}" if stride else ""
        if isinstance(leaf, Position):
            return self._by_lane(f"as_int({index})", is_integer=True, varies=stride != 0)
        seed = (
            self._dialect.first_word(leaf.seed.tensor) if isinstance(leaf.seed, Element) else f"{leaf.seed}u"
        )
        noise = f"uniform_noise({seed}, {self._dialect.first_word(leaf.run.tensor)}, {index})"
        return self._by_lane(noise, is_integer=False, varies=stride != 0)

    def _load(self, read: Element | Lookup) -> Value:
        element = read if isinstance(read, Element) else read.element
        tensor, is_integer = element.tensor, element.is_integer
        stride = self._addressing.lane_stride(element, self._along)
        if isinstance(read, Lookup) and any(self._varies(index) for _, index in read.computed):
            stride = None
        lane = None if stride in (0, 1) else self._along
        address, checks = self._index(element, lane), self._addressing.checks(element.bounds, lane)
        if isinstance(read, Lookup):
            offset, is_inside = self._dialect.offset_in(self._offset(read), "lane" if lane else "0")
            address, checks = f"{address} + {offset}", [*checks, is_inside]

        fill = self._literal(element.fill, is_integer)
        # A buffer of symbolic size always has room for a vector.
        has_room = is_symbolic(*tensor.shape) or math.prod(tensor.shape) >= self._addressing.width
        is_eager = self._dialect.waits_in_branches or (self._loads_eagerly and stride == 1 and has_room)
        is_eager, inside = is_eager and bool(checks), self._all(checks)
        address = self._dialect.index_or_start(inside, address) if is_eager else address
        if stride == 1:
            aligned = read is element and self._addressing.is_aligned(element.address, self._along)
            text = self._dialect.load(tensor, address, is_integer, aligned)
            text = self._declare(text, is_integer).text if is_eager else text
            fill = self._dialect.splat(fill, is_integer)
        else:
            text = self._dialect.read(tensor, address, is_integer)
        text = self._dialect.chosen(inside, text, fill) if checks else text
        is_direct = read is element and not tensor.needs_decoding
        if stride is None and is_direct and self._addressing.only_ends_leave(element, self._along):
            return self._at_once_or_by_lane(element, text)
        return (
            self._declare(text, is_integer) if stride == 1 else self._by_lane(text, is_integer, stride != 0)
        )

    def _at_once_or_by_lane(self, element: Element, scalar: str) -> Value:
        """Emits one vector load, with a gather for the vectors that cross the tensor's edge."""
        name, kind = f"v{len(self.lines)}", vector_type(element.is_integer)
        checks = self._all(self._addressing.checks(element.bounds, self._along))
        load = self._dialect.load(element.tensor, self._index(element, None), element.is_integer, False)
        self.lines.append(f"LOAD_OR_GATHER({kind}, {name}, lanes, {checks}, {load}, {scalar});")
        return Value(name, element.is_integer)

    def _offset(self, read: Lookup) -> str:
        """Emits each lane's offset for a lookup's computed indices. It is -1 where one is out of range."""
        tensor = read.element.tensor
        inside = all_of(is_within(to_integer(index), tensor.shape[axis]) for axis, index in read.computed)
        offset = sum((to_integer(index) * tensor.strides[axis] for axis, index in read.computed), number(0))
        text = self.text(call("select", inside, offset, -1), as_integer=True)
        name = f"v{len(self.lines)}"
        self.lines.append(self._dialect.offsets(name, text))
        return name

    def _varies(self, expr: Expr) -> bool:
        """Whether the lanes of a vector may differ."""
        for leaf in expr.leaves():
            if not isinstance(leaf, Element | Position | Uniform):
                if isinstance(leaf, Folded):
                    return True
            elif (
                self._addressing.lane_stride(leaf if isinstance(leaf, Element) else leaf.index, self._along)
                != 0
            ):
                return True
        return False

    def _by_lane(self, scalar: str, is_integer: bool, varies: bool) -> Value:
        if not varies:
            return self._declare(self._dialect.splat(scalar, is_integer), is_integer)
        name = f"v{len(self.lines)}"
        self.lines.append(f"GATHER({vector_type(is_integer)}, {name}, lanes, {scalar});")
        return Value(name, is_integer)

    def _declare(self, text: str, is_integer: bool) -> Value:
        name = f"v{len(self.lines)}"
        self.lines.append(self._dialect.variable(name, text, is_integer))
        return Value(name, is_integer)

    def _index(self, element: Element, lane: str | None) -> str:
        return self._addressing.index(element.address, lane)
