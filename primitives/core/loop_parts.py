"""The internal primitives that the compiler opens a loop into, so that its body is ordinary nodes.

The graph stays acyclic: `Advance` overwrites the tensors that `Carried` has made. Whatever depends on those,
other than through a `Final`, is the body. All three keep their tensors row-major, and in their own dtypes.
"""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.formulas import OverExpression
from cldnn.primitives.core.layout import Format, Layout
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.expr.expression import Expr, Read


class Repetition(NamedTuple):
    """A loop of the graph."""

    name: str
    steps: int


Nest: TypeAlias = tuple[Repetition, ...]
"""Loops within each other, the outermost first."""


@dataclass(frozen=True)
class LoopPart(Primitive):
    nest: Nest
    """Its own loop is the last."""

    takes_epilogue = False

    @property
    def fixes_dtype(self) -> bool:
        return True

    def output_format(self, input_format: Format) -> Format:
        return Format.bfyx


@dataclass(frozen=True)
class Carried(OverExpression, LoopPart):
    """A tensor that lasts from step to step. It is set to `term` before the first."""

    layout: Layout

    def output_layout(self, *inputs: Layout) -> Layout:
        return self.layout

    def expression(self) -> Expr:
        return self.term


@dataclass(frozen=True)
class Advance(LoopPart):
    """Ends a step: copies each source to its target, and counts. It has no value."""

    step: NodeId
    counters: NodeId
    """A copy of `step` for each work group, which cannot read what another one writes."""
    inputs: tuple[NodeId, ...]
    """Each target, followed by its source. No source shares its memory with a target."""
    directions: tuple[int, ...]
    """For each target: 0 for a state, 1 for a stack that fills from its start, and -1 from its end."""

    input_fields = ("step", "counters", "inputs")

    @property
    def targets(self) -> tuple[NodeId, ...]:
        return self.inputs[::2]

    @property
    def sources(self) -> tuple[NodeId, ...]:
        return self.inputs[1::2]

    def output_layout(self, *inputs: Layout) -> Layout:
        return Layout(DType.i32, Format.bfyx, ())


@dataclass(frozen=True)
class Final(LoopPart):
    """What a carried tensor holds after the last step."""

    input: NodeId
    advance: NodeId

    input_fields = ("input", "advance")

    def output_layout(self, input: Layout, advance: Layout) -> Layout:
        return input

    def expression(self) -> Expr:
        return Read(self.input)
