"""What every primitive declares: its inputs, its shape rule, its meaning and its traits."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np

from cldnn.primitives.arguments import sequence
from cldnn.primitives.derivatives import differentiate
from cldnn.primitives.dtypes import FLOATS, Array, DType
from cldnn.primitives.errors import Error, blaming
from cldnn.primitives.evaluation import evaluate
from cldnn.primitives.expression import RESULT, Expr, Read
from cldnn.primitives.layout import Format, Layout

if TYPE_CHECKING:
    from cldnn.primitives.builder import Builder

NodeId: TypeAlias = str
Gradients: TypeAlias = Iterable[tuple[NodeId, NodeId]]
"""Pairs of an input and a node that holds a part of its gradient."""


@dataclass(frozen=True)
class Primitive:
    """One operation of a topology.

    Its value is `expression()`, in which `RESULT` stands for what `compute()` gives. `infer` and
    `compute` take one argument per input, in the order of `input_ids`, with None for an absent one.
    A primitive with `updates()` has no value: it changes `MutableData` instead.
    """

    id: NodeId

    input_fields: ClassVar[tuple[str, ...]] = ("input",)
    """The fields that name other nodes. One with a default of None is optional."""

    takes_epilogue: ClassVar[bool] = True
    """Whether later elementwise primitives may be computed inside this one."""

    only_moves: ClassVar[bool] = False
    """Whether its values are those of its inputs, in other places."""

    def __post_init__(self) -> None:
        if not isinstance(self.id, str) or not self.id:
            raise Error(f"a {self.kind}'s first argument is its id, a non-empty string, not {self.id!r}")
        with blaming(self.id):
            self.normalise()
            self._check_input_ids()

    @property
    def kind(self) -> str:
        return type(self).__name__

    @property
    def input_ids(self) -> tuple[NodeId | None, ...]:
        fields = (getattr(self, name) for name in self.input_fields)
        return tuple(id for value in fields for id in (value if isinstance(value, tuple) else (value,)))

    @property
    def dependencies(self) -> tuple[NodeId, ...]:
        return tuple(id for id in self.input_ids if id is not None)

    @property
    def weight_ids(self) -> tuple[NodeId, ...]:
        """The inputs that serve as weights: kernels repack them, so their format does not matter."""
        return ()

    @property
    def filter_ids(self) -> tuple[NodeId, ...]:
        """The inputs shaped `(out, in, ...)`. As variables they are stored with `out` fastest."""
        return ()

    @property
    def shape_ids(self) -> tuple[NodeId, ...]:
        """The inputs that only lend their shape."""
        return ()

    @property
    def untrained_ids(self) -> tuple[NodeId, ...]:
        """The inputs that no optimiser may change."""
        return ()

    @property
    def fixes_dtype(self) -> bool:
        """Whether the output keeps its dtype at any precision."""
        return False

    def normalise(self) -> None:
        """Checks the arguments that need no other node, and brings them into one form."""

    def infer(self, *inputs: Any, **unused: Any) -> Layout:
        """The output's dtype and shape, or an error that says why the inputs do not fit."""
        raise NotImplementedError

    def compute(self, *inputs: Any, **unused: Any) -> Array:
        """The NumPy meaning of `RESULT`."""
        raise NotImplementedError

    def expression(self) -> Expr:
        return RESULT

    def output_format(self, input_format: Format) -> Format:
        return input_format

    def updates(self) -> Mapping[NodeId, Expr]:
        """The new value of each variable that this primitive changes."""
        return {}

    def class_counts(self, *inputs: Any, **unused: Any) -> Mapping[NodeId, int]:
        """For each input that holds labels, the number of classes."""
        return {}

    def gradient(self, g: "Builder", grad: NodeId) -> Gradients:
        """Adds the nodes that turn this primitive's gradient into those of its inputs."""
        raise Error(f"{self.kind} has no gradient; keep it off the path from the weights to the loss")

    def expand(self, g: "Builder") -> "Primitive":
        """Adds the nodes that this primitive stands for, and returns the one that takes its id."""
        return self

    def for_inference(self) -> "Primitive":
        return self

    def reference(
        self, values: Mapping[NodeId, Array], layouts: Mapping[NodeId, Layout]
    ) -> dict[NodeId, Array]:
        """The primitive's value, or the variables that it updates, computed in float64 and rounded once."""
        inputs = [None if id is None else _widened(values[id]) for id in self.input_ids]
        outcomes = {}
        for id, expr in (self.updates() or {self.id: self.expression()}).items():
            with np.errstate(all="ignore"):
                result = self.compute_for(id, inputs) if RESULT in expr.leaves() else None
                value = evaluate(expr, values, layouts[id].shape, result)
                outcomes[id] = value.astype(layouts[id].dtype.numpy, order="C")
        return outcomes

    def compute_for(self, target: NodeId, inputs: list[Array | None]) -> Array:
        return self.compute(*inputs)

    def reading(self, renamed: Mapping[NodeId, NodeId]) -> Self:
        """The same primitive on other inputs."""
        changed = copy.copy(self)
        for name in self.input_fields:
            old = getattr(self, name)
            new = (
                tuple(renamed.get(id, id) for id in old) if isinstance(old, tuple) else renamed.get(old, old)
            )
            object.__setattr__(changed, name, new)
        return changed

    def require(self, condition: bool, problem: str) -> None:
        if not condition:
            raise Error(problem)

    def require_axis(self, axis: int, input: Layout) -> None:
        self.require(
            -input.rank <= axis < input.rank,
            f"axis {axis} is outside the shape {input.shape}; name an axis that the input has",
        )

    def require_same_dtype(self, *inputs: Layout) -> None:
        found = ", ".join(
            f"{id!r} is {input.dtype}" for id, input in zip(self.input_ids, inputs, strict=False)
        )
        self.require(
            len({input.dtype for input in inputs}) == 1,
            f"the inputs' dtypes differ ({found}); convert them to one with a Reorder",
        )

    def require_gradient_of(self, input: Layout, grad: Layout) -> None:
        self.require_same_dtype(input, grad)
        self.require(
            grad.shape == input.shape,
            f"grad has shape {grad.shape}; give it that of the input, {input.shape}",
        )

    def require_parameter(self, name: str, parameter: Layout, input: Layout) -> None:
        allowed = {input.dtype, DType.f32} if input.dtype in FLOATS else {input.dtype}
        self.require(
            parameter.dtype in allowed,
            f"{name} {getattr(self, name)!r} is {parameter.dtype} but the input is {input.dtype}; "
            f"convert it to {input.dtype}",
        )

    def require_per_feature(self, tensor: Layout, **vectors: Layout | None) -> None:
        """Each vector that is given holds one value for each feature of `tensor`."""
        self.require(
            tensor.rank >= 2, f"the shape {tensor.shape} has no feature axis; reshape it to (batch, features)"
        )
        for name, vector in vectors.items():
            if vector is not None:
                self.require_parameter(name, vector, tensor)
                self.require(
                    vector.shape == tensor.shape[1:2],
                    f"{name} {getattr(self, name)!r} has shape {vector.shape}; "
                    f"give one value per feature, in the shape {tensor.shape[1:2]}",
                )

    def _coerce(self, name: str, convert: Callable[[Any, str], object]) -> None:
        object.__setattr__(self, name, convert(getattr(self, name), name))

    def _check_input_ids(self) -> None:
        for name in self.input_fields:
            if name == "inputs":
                self._coerce(name, sequence)
            value = getattr(self, name)
            if value is None and self.__dataclass_fields__[name].default is None:
                continue
            for id in value if name == "inputs" else (value,):
                self.require(
                    isinstance(id, str),
                    f"{name} takes a node's id, not a {type(id).__name__}; "
                    "give arrays to a Data primitive and pass its id",
                )


@dataclass(frozen=True)
class Elementwise(Primitive):
    """A primitive that is all `expression()`, and can therefore run as another's epilogue."""

    def gradient(self, g: "Builder", grad: NodeId) -> Gradients:
        for read, term in differentiate(self.expression(), Read(grad), Read(self.id)).items():
            yield read.node, g.gather_gradient(read, term, g[self.id].shape)


@dataclass(frozen=True)
class Weighted(Primitive):
    """A primitive whose output feature `i` is linear in `weights[i]`, plus `bias[i]`."""

    input: NodeId
    weights: NodeId
    bias: NodeId | None = None

    input_fields = ("input", "weights", "bias")

    @property
    def weight_ids(self) -> tuple[NodeId, ...]:
        return (self.weights,)

    @property
    def filter_ids(self) -> tuple[NodeId, ...]:
        return (self.weights,)

    def bias_gradient(self, g: "Builder", grad: NodeId) -> Iterator[tuple[NodeId, NodeId]]:
        if self.bias is not None:
            yield self.bias, g.sum_per_feature(Read(grad), g[grad].shape)

    def expression(self) -> Expr:
        return RESULT if self.bias is None else RESULT + Read(self.bias, per_feature=True)


def _widened(array: Array) -> Array:
    return array.astype(np.float64) if array.dtype.kind == "f" else array
