"""The normalisations that need no running statistics."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from cldnn.primitives.composites.axes import along, axes_of, axis_of
from cldnn.primitives.composites.composite import Composite
from cldnn.primitives.core.arguments import integer, integers, non_negative, real
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sizes import same, same_shape
from cldnn.primitives.expr.expression import Coordinate, Expr, Read, at, call
from cldnn.primitives.ops.eltwise import broadcast
from cldnn.primitives.ops.movement import Reshape
from cldnn.primitives.ops.mvn import Mvn
from cldnn.primitives.ops.scaling import shifted


@dataclass(frozen=True)
class LayerNorm(Composite):
    """Normalises the axes from `axis` on. `scale` and `shift` broadcast as in NumPy."""

    input: NodeId
    scale: NodeId | None = None
    shift: NodeId | None = None
    axis: int = -1
    epsilon: float = 1e-5

    input_fields = ("input", "scale", "shift")
    centres: ClassVar[bool] = True

    def normalise(self) -> None:
        self._coerce("axis", integer)
        self._coerce("epsilon", non_negative)

    def build(self, g: Builder) -> NodeId:
        shape = g[self.input].shape
        self.require(
            same_shape(broadcast(*(g[id].shape for id in self.dependencies)), shape),
            f"the scale or the shift is larger than the input {shape}; give it the normalised axes' shape",
        )
        axes = range(axis_of(self.axis, shape), len(shape))
        value: Expr = Read(g.add(Mvn, self.input, axes, self.epsilon, self.centres))
        value = value if self.scale is None else value * Read(self.scale)
        return g.formula(value if self.shift is None else value + Read(self.shift), like=self.input)


@dataclass(frozen=True)
class RmsNorm(LayerNorm):
    """A layer norm that divides by the root mean square, and subtracts no mean."""

    centres = False


@dataclass(frozen=True)
class GroupNorm(Composite):
    """Normalises each group of features of each sample. Without `groups`, each feature: an instance norm."""

    input: NodeId
    scale: NodeId | None = None
    shift: NodeId | None = None
    groups: int | None = None
    epsilon: float = 1e-5

    input_fields = ("input", "scale", "shift")

    def normalise(self) -> None:
        self._coerce("epsilon", non_negative)
        if self.groups is not None:
            self._coerce("groups", partial(integer, least=1))

    def build(self, g: Builder) -> NodeId:
        input = g[self.input]
        self.require_per_feature(input, scale=g.optional(self.scale), shift=g.optional(self.shift))
        batch, features = input.shape[:2]
        groups = self.groups or features
        self.require(
            same(features % groups, 0), f"{groups} groups do not divide {features} features; use a divisor"
        )
        if groups == features:
            normalised = g.add(Mvn, self.input, range(2, input.rank), self.epsilon)
        else:
            rows = g.add(Mvn, g.add(Reshape, self.input, (batch, groups, -1)), [2], self.epsilon)
            normalised = g.add(Reshape, rows, input.shape)
        return g.formula(shifted(_scaled(Read(normalised), self.scale), self.shift), like=self.input)


@dataclass(frozen=True)
class Normalize(Composite):
    """`input / sqrt(sum(input ** 2) + epsilon)` over `axes`, times a scale for each feature."""

    input: NodeId
    scale: NodeId | None = None
    axes: Sequence[int] = (1,)
    epsilon: float = 1e-10

    input_fields = ("input", "scale")

    def normalise(self) -> None:
        self._coerce("axes", integers)
        self._coerce("epsilon", non_negative)

    def build(self, g: Builder) -> NodeId:
        input, x = g[self.input], Read(self.input)
        if self.scale is not None:
            self.require_per_feature(input, scale=g[self.scale])
        squares = Read(g.fold("add", x * x, input.shape, axes_of(self.axes, input.shape), keep_axes=True))
        return g.formula(_scaled(x * call("rsqrt", squares + self.epsilon), self.scale), like=self.input)


@dataclass(frozen=True)
class Lrn(Composite):
    """`input / (bias + alpha * mean(input ** 2)) ** beta`, with the mean of `size` neighbouring features."""

    input: NodeId
    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    bias: float = 1.0

    def normalise(self) -> None:
        self._coerce("size", partial(integer, least=1))
        for name in ("alpha", "beta", "bias"):
            self._coerce(name, real)

    def build(self, g: Builder) -> NodeId:
        input = g[self.input]
        self.require_per_feature(input)
        feature = Coordinate(1) + Coordinate(input.rank) - (self.size - 1) // 2
        neighbour = at(self.input, along(input.rank, 1, feature))
        squares = Read(g.fold("add", neighbour * neighbour, (*input.shape, self.size), [input.rank]))
        factor = call("pow", squares * (self.alpha / self.size) + self.bias, -self.beta)
        return g.formula(Read(self.input) * factor, like=self.input)


def _scaled(value: Expr, scale: NodeId | None) -> Expr:
    return value if scale is None else value * Read(scale, per_feature=True)
