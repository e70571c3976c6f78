"""The base class of primitives: inputs, shape inference, reference implementation and gradient."""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np

from cldnn.primitives.core.arguments import sequence
from cldnn.primitives.core.arrays import Interval
from cldnn.primitives.core.dtypes import SMALL_INTEGERS, Array, DType
from cldnn.primitives.core.enums import Choice
from cldnn.primitives.core.errors import Error, blaming
from cldnn.primitives.core.layout import Format, Layout
from cldnn.primitives.core.quantization import Quantization
from cldnn.primitives.core.storing import decoded, stored_as
from cldnn.primitives.expr.evaluation import evaluate
from cldnn.primitives.expr.expression import RESULT, Expr, nodes_read
from cldnn.primitives.expr.size_arithmetic import NotASizeError

if TYPE_CHECKING:
    from cldnn.primitives.core.builder import Builder

NodeId: TypeAlias = str
Gradients: TypeAlias = Iterable[tuple[NodeId, NodeId]]
"""Pairs of an input and a node that holds a part of its gradient."""
STEP_TERMS = 256
"""One iteration of a Python loop takes as long as NumPy needs for this many values."""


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

    computes_sizes: ClassVar[bool] = False
    """Whether `compute` takes arrays of symbolic sizes, as it does where it `only_moves`."""
    only_moves: ClassVar[bool] = False
    """Whether its values are those of its inputs, in other places."""

    is_costly: ClassVar[bool] = False
    """Whether a constant result is worth storing, however much larger it is than the inputs."""

    is_composite: ClassVar[bool] = False
    """Whether it expands into other primitives, and so needs no implementation."""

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
        ids: tuple[NodeId | None, ...] = ()
        for name in self.input_fields:
            value = getattr(self, name)
            ids += value if isinstance(value, tuple) else (value,)
        return ids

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
        """The inputs of which only the shape is used."""
        return ()

    @property
    def untrained_ids(self) -> tuple[NodeId, ...]:
        """The inputs that no optimiser may change."""
        return ()

    @property
    def overwritten(self) -> NodeId | None:
        """The variable whose memory is also its output's, if there is one."""
        return None

    @property
    def fixes_dtype(self) -> bool:
        """Whether the output keeps its dtype at any precision."""
        return False

    @property
    def is_epilogue(self) -> bool:
        """Whether it may be computed inside the producer of an input."""
        return False

    def normalise(self) -> None:
        """Validates the arguments that depend on no other node, and converts them to a canonical form."""

    def output_layout(self, *inputs: Any, **unused: Any) -> Layout:
        """Calls `infer` with quantised inputs as f32. A real output is quantised like the first input."""
        if not any(input is not None and input.quantization for input in inputs):
            return self.infer(*inputs)
        return self.infer_on_reals(*inputs)

    def infer_on_reals(self, *inputs: Any, quantization: Quantization | None = None) -> Layout:
        output, first = self.infer(*map(_as_real, inputs)), inputs[0]
        if output.dtype != DType.f32 or self.fixes_dtype or _as_real(first) == first:
            self.require(
                quantization is None,
                "output_quantization needs an integer input and a numeric output; quantise with a Reorder",
            )
            return output
        self.require(
            quantization is not None or not first.is_quantized_per_feature,
            f"{self.input_ids[0]!r} has a scale for each feature, which its output cannot share; "
            "dequantise it with a Reorder",
        )
        return replace(output, dtype=first.dtype, quantization=quantization or first.quantization)

    def infer(self, *inputs: Any, **unused: Any) -> Layout:
        """The output's dtype and shape, or an error that says why the inputs do not fit."""
        raise NotImplementedError

    def compute(self, *inputs: Any, **unused: Any) -> Array:
        """The reference implementation, in NumPy: the value of `RESULT`."""
        raise NotImplementedError

    def expression(self) -> Expr:
        """The output at one position, as an expression of `RESULT` and of the inputs."""
        return RESULT

    def output_format(self, input_format: Format) -> Format:
        return input_format

    def terms(self, layouts: Mapping[NodeId, Layout]) -> int:
        """The work that the reference implementation does, in values, if more than its tensors hold."""
        return 0

    def updates(self) -> Mapping[NodeId, Expr]:
        """The new value of each variable that this primitive changes."""
        return {}

    def index_ranges(self, *inputs: Any, **unused: Any) -> Mapping[NodeId, range | Interval]:
        """The values allowed in each input that holds labels or indices."""
        return {}

    def gradient(self, g: "Builder", grad: NodeId) -> Gradients:
        """Adds the nodes that turn this primitive's gradient into those of its inputs."""
        raise Error(f"{self.kind} has no gradient; keep it off the path from the weights to the loss")

    def expand(self, g: "Builder") -> "Primitive":
        """Adds the nodes that this primitive expands into, and returns the one that takes its id."""
        return self

    def for_inference(self) -> "Primitive":
        return self

    def reference(
        self, values: Mapping[NodeId, Array], layouts: Mapping[NodeId, Layout]
    ) -> dict[NodeId, Array]:
        """The primitive's value, or the variables that it updates, computed in float64 and rounded once."""
        expressions = self.updates() or {self.id: self.expression()}
        read = {*self.dependencies, *nodes_read(*expressions.values())}
        decoded_values = {id: decoded(values[id], layouts[id]) for id in read}
        inputs = [None if id is None else decoded_values[id] for id in self.input_ids]
        outcomes = {}
        for id, expr in expressions.items():
            with np.errstate(all="ignore"):
                result = self.compute_for(id, inputs) if RESULT in expr.leaves() else None
                outcomes[id] = stored_as(
                    evaluate(expr, decoded_values, layouts[id].shape, result), layouts[id]
                )
        return outcomes

    def compute_for(self, target: NodeId, inputs: list[Array | None]) -> Array:
        is_symbolic = any(input is not None and input.dtype == object for input in inputs)
        if is_symbolic and not (self.only_moves or self.computes_sizes):
            raise NotASizeError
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

    def named(self, id: NodeId) -> Self:
        changed = copy.copy(self)
        object.__setattr__(changed, "id", id)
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
        self.require(
            parameter.dtype in (input.dtype, DType.f32),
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

    def _choose(self, name: str, choices: type[Choice]) -> None:
        object.__setattr__(self, name, choices(getattr(self, name)))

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


def _as_real(layout: Layout | None) -> Layout | None:
    if layout is None or not (layout.quantization or layout.dtype in SMALL_INTEGERS):
        return layout
    return replace(layout, dtype=DType.f32, quantization=None)
