"""What an ONNX name stands for while a model is imported."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, TypeAlias

from cldnn.primitives.core.dtypes import ALL_FLOATS, DType
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.expr.expression import Expr, Operand, Read, at, number, to_integer


@dataclass(frozen=True)
class Value:
    """A tensor. An empty one has no node, so it never reaches the device."""

    node: NodeId | None
    shape: Shape
    dtype: DType

    @property
    def id(self) -> NodeId:
        if self.node is None:
            raise Error(f"it cannot take the empty tensor {self.shape} here; give it at least one value")
        return self.node

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype in ALL_FLOATS

    @property
    def read(self) -> Expr:
        """Integers are read as whole numbers, so that their arithmetic wraps as ONNX's does."""
        return Read(self.id) if self.is_float else to_integer(Read(self.id))

    def at(self, indices: Iterable[Operand], fill: float = 0) -> Expr:
        element = at(self.id, indices, fill) if self.size else number(fill)
        return element if self.is_float else to_integer(element)


@dataclass(frozen=True)
class Unlisted:
    """Stands in a sequence for the items of one from an earlier region, however many they are."""

    name: str


@dataclass(frozen=True)
class Rows:
    """Stands in a sequence for the slices of a tensor along its first axis, however many they are."""

    whole: Value
    name: str | None = None
    """Of the sequence from an earlier region that they make up."""


Items: TypeAlias = tuple[Value, ...]
"""An ONNX sequence. Only a rule that appends to one sees an `Unlisted` or `Rows` in it."""
ItemsOrRows: TypeAlias = tuple[Value | Rows, ...]
"""A sequence, for a rule that need not know its length."""
SizeInput: TypeAlias = Annotated[int, "may be symbolic"]
"""For a rule's input that may be known only at run time. A plain `int` has the network specialised for it."""
RealInput: TypeAlias = Annotated[Operand, "may follow from symbolic sizes"]

Body: TypeAlias = Callable[[Sequence[Value | None]], list[Value]]
"""A subgraph or a function: calling it imports it once more."""


def empty(shape: Iterable[int], dtype: DType) -> Value:
    return Value(None, tuple(shape), dtype)
