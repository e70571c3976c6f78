"""Emits expressions as C statements, with each common subexpression computed once."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from cldnn.kernel_selector.codegen.addressing import Addressing
from cldnn.kernel_selector.codegen.conversions import dequantized, to_store
from cldnn.kernel_selector.codegen.encodings import encoding_of
from cldnn.kernel_selector.ir.elements import Element, EncodedTensor, Lookup, Position, Tensor, Uniform
from cldnn.kernel_selector.ir.problems import Folded, Problem, Store
from cldnn.primitives.core.dtypes import ALL_FLOATS, DType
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

C_TYPES = {
    DType.f32: "float",
    DType.f16: "half",
    DType.bf16: "bfloat",
    DType.i8: "char",
    DType.u8: "uchar",
    DType.i16: "short",
    DType.i32: "int",
    DType.i64: "long",
    DType.bool: "uchar",
    DType.f64: "double",
    DType.i4: "uchar",
    DType.u4: "uchar",
    DType.u16: "ushort",
    DType.u32: "uint",
    DType.u64: "ulong",
}


class CValue(NamedTuple):
    """A C expression for a vector, and whether its type is `ivec` or `vec`."""

    text: str
    is_integer: bool


class Emitter:
    """Collects the `lines` of one C function, whose vectors run `along` one of the flat variables."""

    def __init__(self, addressing: Addressing, along: str, problem: Problem, loads_eagerly: bool) -> None:
        self._loads_eagerly = loads_eagerly
        self.lines: list[str] = []
        self._addressing = addressing
        self._along = along
        self._folds_integers = problem.folds_integers
        self._literal = partial(literal, as_double=problem.has_doubles)
        self._values: dict[Expr, CValue] = {}

    def text(self, expr: Expr, as_integer: bool, in_range: bool = False) -> str:
        """`expr` as an `ivec` or a `vec`. `in_range` promises that a real fits, which skips saturation."""
        if isinstance(expr, Number):
            return f"({vector_type(as_integer)})({self._literal(expr.value, as_integer)})"
        text, is_integer = self._value(expr)
        if is_integer == as_integer:
            return text
        return f"{'TO_REAL' if is_integer else 'TO_INTEGER' if in_range else 'SATURATE_TO_INTEGER'}({text})"

    def store(self, stores: tuple[Store, ...]) -> None:
        """Emits the stores. All loads come before the first write, so a store may overwrite its input."""
        writes = [line for store in stores for line in self._write(store)]
        self.lines += writes

    def _write(self, store: Store) -> list[str]:
        target, tensor = store.target, store.target.tensor
        is_integer = tensor.dtype not in ALL_FLOATS
        value = self.text(to_store(store, self._value(store.value).is_integer), is_integer, in_range=True)
        if self._addressing.lane_stride(target, self._along) == 1:
            writes = [f"store_{c_type(tensor)}({self._place(target)}, {value});"]
            writes += [f"watch_vector(peak, lanes, {value});"] * store.checks_overflow
            return [self._guard(target, None) + write for write in writes]
        write = f"write_{c_type(tensor)}({tensor.name}, {self._index(target, self._along)}, lane_value)"
        write = f"({write}, watch_scalar(peak, lane_value))" if store.checks_overflow else write
        return [
            f"SCATTER({vector_type(is_integer)}, {value}, lanes, {self._guard(target, self._along)}{write})"
        ]

    def _guard(self, target: Element, lane: str | None) -> str:
        checks = self._addressing.checks(target.bounds, lane)
        return f"if ({' & '.join(checks)}) " if checks else ""

    def _value(self, expr: Expr) -> CValue:
        if expr not in self._values:
            self._values[expr] = self._computed(expr)
        return self._values[expr]

    def _computed(self, expr: Expr) -> CValue:
        match expr:
            case Number():
                return CValue(self.text(expr, expr.is_integer), expr.is_integer)
            case SizeValue():
                return CValue(f"(ivec)((int){self._addressing.sizes.unsigned(expr.value)})", True)
            case Folded():
                return CValue(f"folded[{expr.position}]", self._folds_integers)
            case Call():
                return self._call(expr)
            case Element() | Lookup():
                converted = dequantized(expr)
                return self._load(expr) if converted is None else self._value(converted)
        assert isinstance(expr, Position | Uniform)
        return self._count(expr)

    def _call(self, expr: Call) -> CValue:
        function, arguments = expr.function, expr.arguments
        if function == "add" and (
            fused := self._multiply_add(*arguments) or self._multiply_add(*arguments[::-1])
        ):
            return fused
        are_integers = [self._value(argument).is_integer for argument in arguments]
        is_integer = computes_integers(function, are_integers)
        if function == "select" and is_integer and not are_integers[0]:
            arguments = (call("ne", arguments[0], 0), *arguments[1:])
        texts = [self.text(argument, is_integer, in_range=function == "select") for argument in arguments]
        if function in CONVERSIONS:
            return CValue(texts[0], is_integer)
        text = f"{'integer' if is_integer else 'op'}_{function}({', '.join(texts)})"
        return self._declare(text, is_integer and function not in TESTS)

    def _multiply_add(self, addend: Expr, product: Expr) -> CValue | None:
        """Emits `addend + product` as one expression, which a CPU's compiler needs to make an FMA."""
        if not (isinstance(product, Call) and product.function == "mul") or product in self._values:
            return None
        operands = addend, *product.arguments
        if [self._value(operand).is_integer for operand in operands][1:] == [True, True]:
            return None
        return self._declare(
            "{} + {} * {}".format(*(self.text(x, False) for x in operands)), is_integer=False
        )

    def _count(self, leaf: Position | Uniform) -> CValue:
        stride = self._addressing.lane_stride(leaf.index, self._along)
        index = self._addressing.index(leaf.index, self._along if stride is None else None)
        index += f" + lane * {self._addressing.sizes.unsigned(stride)}" if stride else ""
        if isinstance(leaf, Position):
            return self._by_lane(f"as_int({index})", is_integer=True, varies=stride != 0)
        seed = f"{leaf.seed.tensor.name}[0]" if isinstance(leaf.seed, Element) else f"{leaf.seed}u"
        noise = f"uniform_noise({seed}, {leaf.run.tensor.name}[0], {index})"
        return self._by_lane(noise, is_integer=False, varies=stride != 0)

    def _load(self, read: Element | Lookup) -> CValue:
        element = read if isinstance(read, Element) else read.element
        tensor, is_integer = element.tensor, element.is_integer
        stride = self._addressing.lane_stride(element, self._along)
        if isinstance(read, Lookup) and any(self._varies(index) for _, index in read.computed):
            stride = None
        lane = None if stride in (0, 1) else self._along
        address, checks = self._index(element, lane), self._addressing.checks(element.bounds, lane)
        if isinstance(read, Lookup):
            offset = f"{self._offset(read)}.at[{'lane' if lane else 0}]"
            address, checks = f"{address} + (uint){offset}", [*checks, f"({offset} >= 0)"]

        suffix, fill = (
            ("integer_" if is_integer else "") + c_type(tensor),
            self._literal(element.fill, is_integer),
        )
        decoding = ""
        if isinstance(tensor, EncodedTensor) and tensor.needs_decoding:
            suffix, decoding = "encoded", f"(Planes){tensor.name}, {encoding_of(tensor)}"
        if stride == 1:
            aligned = read is element and self._addressing.is_aligned(element.address, self._along)
            # A buffer of symbolic size always has room for a vector.
            has_room = is_symbolic(*tensor.shape) or math.prod(tensor.shape) >= self._addressing.width
            is_eager = checks and self._loads_eagerly and has_room
            address = f"({' & '.join(checks)}) ? {address} : 0u" if is_eager else address
            place = f"{decoding}, {address}" if decoding else f"{tensor.name} + ({address})"
            text = f"load_{suffix}({place}, lanes, {str(aligned).lower()})"
            text = self._declare(text, is_integer).text if is_eager else text
            fill = f"({vector_type(is_integer)})({fill})"
        else:
            text = f"read_{suffix}({decoding or tensor.name}, {address})"
        text = f"({' & '.join(checks)}) ? {text} : {fill}" if checks else text
        is_direct = read is element and not decoding
        if stride is None and is_direct and self._addressing.only_ends_leave(element, self._along):
            return self._at_once_or_by_lane(element, suffix, text)
        return (
            self._declare(text, is_integer) if stride == 1 else self._by_lane(text, is_integer, stride != 0)
        )

    def _at_once_or_by_lane(self, element: Element, suffix: str, scalar: str) -> CValue:
        """Emits one vector load, with a gather for the vectors that cross the tensor's edge."""
        name, kind = f"v{len(self.lines)}", vector_type(element.is_integer)
        checks = " & ".join(self._addressing.checks(element.bounds, self._along))
        load = f"load_{suffix}({element.tensor.name} + ({self._index(element, None)}), lanes, false)"
        self.lines.append(f"LOAD_OR_GATHER({kind}, {name}, lanes, {checks}, {load}, {scalar});")
        return CValue(name, element.is_integer)

    def _offset(self, read: Lookup) -> str:
        """Emits each lane's offset for a lookup's computed indices. It is -1 where one is out of range."""
        tensor = read.element.tensor
        inside = all_of(is_within(to_integer(index), tensor.shape[axis]) for axis, index in read.computed)
        offset = sum((to_integer(index) * tensor.strides[axis] for axis, index in read.computed), number(0))
        text = self.text(call("select", inside, offset, -1), as_integer=True)
        name = f"v{len(self.lines)}"
        self.lines.append(f"const ivec_lanes {name} = {{{text}}};")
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

    def _by_lane(self, scalar: str, is_integer: bool, varies: bool) -> CValue:
        if not varies:
            return self._declare(f"({vector_type(is_integer)})({scalar})", is_integer)
        name = f"v{len(self.lines)}"
        self.lines.append(f"GATHER({vector_type(is_integer)}, {name}, lanes, {scalar});")
        return CValue(name, is_integer)

    def _declare(self, text: str, is_integer: bool) -> CValue:
        name = f"v{len(self.lines)}"
        self.lines.append(f"const {vector_type(is_integer)} {name} = {text};")
        return CValue(name, is_integer)

    def _index(self, element: Element, lane: str | None) -> str:
        return self._addressing.index(element.address, lane)

    def _place(self, element: Element) -> str:
        aligned = self._addressing.is_aligned(element.address, self._along)
        return f"{element.tensor.name} + ({self._index(element, None)}), lanes, {str(aligned).lower()}"


def vector_type(is_integer: bool) -> str:
    return "ivec" if is_integer else "vec"


def c_type(tensor: Tensor) -> str:
    return C_TYPES[tensor.dtype]


def literal(value: float, as_integer: bool = False, as_double: bool = False) -> str:
    """A C literal for the nearest integer, or for the nearest real in exact hexadecimal."""
    if math.isnan(value):
        return "0" if as_integer else "NAN"
    if as_integer:
        extreme = "HIGHEST_INTEGER" if value > 0 else "LOWEST_INTEGER"
        return f"(INTEGER_TYPE){int(value)}" if abs(value) < 2**63 else extreme
    with np.errstate(over="ignore"):
        nearest = float(value if as_double else np.float32(value))
    if math.isinf(nearest):
        return "INFINITY" if nearest > 0 else "-INFINITY"
    return nearest.hex() + "f" * (not as_double)
