"""Elementwise operations on several tensors."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from enum import auto
from itertools import zip_longest

from cldnn.primitives.core.arguments import reals, sequence
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import WIDE_INTEGERS, DType
from cldnn.primitives.core.enums import Choice
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.formulas import Formula
from cldnn.primitives.core.kinds import Elementwise, Requantizing
from cldnn.primitives.core.layout import Layout, Shape
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.sizes import Size, actual, same
from cldnn.primitives.expr.expression import Expr, Read, call

MAX_INPUTS = 64
"""Each input is a kernel argument, and OpenCL promises room for 128 pointers."""


class EltwiseMode(Choice):
    sum = auto()
    sub = auto()
    prod = auto()
    div = auto()
    max = auto()
    min = auto()
    pow = auto()
    mod = auto()
    eq = auto()
    ne = auto()
    lt = auto()
    le = auto()
    gt = auto()
    ge = auto()
    and_ = "and"
    or_ = "or"


_TAKE_MANY = ("sum", "prod", "max", "min", "and", "or")
_GIVE_BOOL = ("eq", "ne", "lt", "le", "gt", "ge", "and", "or")


@dataclass(frozen=True)
class Eltwise(Elementwise, Requantizing):
    """Combines tensors element by element, broadcasting as in NumPy. A sum may weigh its inputs."""

    inputs: Sequence[NodeId]
    mode: EltwiseMode | str
    _: KW_ONLY
    coefficients: Sequence[float] | None = None

    input_fields = ("inputs",)

    def normalise(self) -> None:
        self._choose("mode", EltwiseMode)
        self._coerce("inputs", sequence)
        count = len(self.inputs)
        if self.mode in _TAKE_MANY:
            self.require(2 <= count <= MAX_INPUTS, f"{self.mode} takes 2 to {MAX_INPUTS} inputs, not {count}")
        else:
            self.require(count == 2, f"{self.mode} takes 2 inputs, not {count}")
        if self.coefficients is not None:
            self._coerce("coefficients", reals)
            self.require(
                self.mode == "sum" and len(self.coefficients) == count,
                "coefficients go with the mode sum, one for each input",
            )

    def infer(self, *inputs: Layout) -> Layout:
        self.require_same_dtype(*inputs)
        self.require(
            inputs[0].dtype != DType.bool or self.mode in _GIVE_BOOL,
            f"{self.mode} is not defined on bool; convert the inputs with a Reorder",
        )
        dtype = DType.bool if self.mode in _GIVE_BOOL else inputs[0].dtype
        return replace(inputs[0], dtype=dtype, shape=broadcast(*(input.shape for input in inputs)))

    def expand(self, g: Builder) -> Primitive:
        layouts, exact = [g[id] for id in self.inputs], {"div": "quotient", "pow": "int_pow"}.get(self.mode)
        are_exact = all(x.dtype in WIDE_INTEGERS and not x.quantization for x in layouts)
        if not (are_exact and (exact or layouts[0].dtype == DType.u64)):
            return self
        layout, term = (
            self.infer(*layouts),
            call(exact, *map(Read, self.inputs)) if exact else self.expression(),
        )
        return Formula(self.id, tuple(self.inputs), g.signed(term, layout.dtype), layout, True)

    def expression(self) -> Expr:
        terms: list[Expr] = [Read(id) for id in self.inputs]
        if self.coefficients is not None:
            terms = [term * weight for term, weight in zip(terms, self.coefficients, strict=True)]
        function = {"sum": "add", "prod": "mul"}.get(self.mode, str(self.mode))
        value = terms[0]
        for term in terms[1:]:
            value = call(function, value, term)
        return value


def broadcast(*shapes: Shape) -> Shape:
    def of_axis(sizes: Sequence[int]) -> int:
        chosen, *others = sorted(dict.fromkeys(sizes), key=lambda size: (size == 1, actual(size) == 1))
        for size in others:
            if not (size == 1 or same(size, chosen) or _is_taken_for_one(size)):
                raise Error(
                    f"the shapes {' and '.join(map(str, shapes))} do not broadcast; "
                    "counting from the last axis, make the sizes equal or 1"
                )
        return chosen

    return tuple(map(of_axis, zip_longest(*map(reversed, shapes), fillvalue=1)))[::-1]


def _is_taken_for_one(size: int) -> bool:
    """A named size that is broadcast is compiled as the number 1. `min(n, 1)` is 1 with `n` left open."""
    is_a_name = isinstance(size, Size) and size.name
    return actual(size) == 1 and (int(size) == 1 if is_a_name else same(size, 1))
