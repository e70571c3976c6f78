"""Recurrent layers: a cell, and the loop that applies it to each step of a sequence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from cldnn.primitives.composites.composite import Composite
from cldnn.primitives.composites.loops import Stacked, add_loop, position_at, stacked
from cldnn.primitives.core.arguments import flag
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sizes import same_shape
from cldnn.primitives.expr.expression import Coordinate, Expr, Read, at, call, coordinates, select, to_integer
from cldnn.primitives.ops.matrices import Gemm
from cldnn.primitives.ops.movement import Concatenation, Reorder

Function: TypeAlias = Callable[[Expr], Expr]
Cell: TypeAlias = Callable[[Expr, Sequence[NodeId]], Sequence[NodeId]]
"""From the input's share of the gates and the old states, to the new states. The hidden one comes first."""


def logistic(x: Expr) -> Expr:
    return call("logistic", x)


def tanh(x: Expr) -> Expr:
    return call("tanh", x)


@dataclass(frozen=True)
class Lstm(Composite):
    """The hidden states `(time, batch, size)` for an input `(time, batch, in)`.

    Weights are `(4 * size, in)` and `(4 * size, size)`, with the gates in ONNX's order: input, output,
    forget, cell. With `append_cell`, the last cell state follows as one more step.
    """

    input: NodeId
    weights: NodeId
    recurrent: NodeId
    bias: NodeId | None = None
    hidden: NodeId | None = None
    cell: NodeId | None = None
    reverse: bool = False
    append_cell: bool = False

    input_fields = ("input", "weights", "recurrent", "bias", "hidden", "cell")

    def normalise(self) -> None:
        self._coerce("reverse", flag)
        self._coerce("append_cell", flag)

    def build(self, g: Builder) -> NodeId:
        input = g[self.input]
        self.require(input.rank == 3, f"the input has shape {input.shape}; give (time, batch, in)")
        (_, batch, depth), size = input.shape, (1, *g[self.recurrent].shape)[-1]
        shapes = (4 * size, depth), (4 * size, size), (4 * size,), (batch, size), (batch, size)
        for name, id, shape in zip(self.input_fields[1:], self.input_ids[1:], shapes, strict=True):
            self.require(
                id is None or same_shape(g[id].shape, shape),
                f"{name} {id!r} has the wrong shape; give {shape}",
            )
        states = [id or g.compute(0, (batch, size), input.dtype) for id in (self.hidden, self.cell)]
        gates = projected(g, self.input, self.weights, self.bias)
        if g[states[1]].dtype != g[states[0]].dtype:
            states[1] = g.add(Reorder, states[1], dtype=g[states[0]].dtype)
        hidden, (_, cell) = recurrence(g, gates, states, lstm_cell(g, self.recurrent), self.reverse)
        return g.add(Concatenation, [hidden, stacked(g, [cell])], 0) if self.append_cell else hidden


def projected(g: Builder, input: NodeId, weights: NodeId, bias: NodeId | None) -> NodeId:
    """The input's contribution to the gates, computed for all time steps in one product."""
    product = g.add(Gemm, input, weights, transpose_b=True)
    return product if bias is None else g.formula(Read(product) + Read(bias), like=product)


def gate(gates: NodeId, number: int, size: int) -> Expr:
    return at(gates, (Coordinate(0), Coordinate(1) + number * size))


def gates_of(g: Builder, from_input: Expr, hidden: NodeId, recurrent: NodeId) -> NodeId:
    product = g.add(Gemm, hidden, recurrent, transpose_b=True)
    return g.formula(Read(product) + from_input, like=product)


def lstm_cell(
    g: Builder,
    recurrent: NodeId,
    functions: Sequence[Function] = (logistic, tanh, tanh),
    peepholes: NodeId | None = None,
    couples_gates: bool = False,
) -> Cell:
    (of_gates, of_input, of_output), size = functions, g[recurrent].shape[1]

    def step(from_input: Expr, states: Sequence[NodeId]) -> Sequence[NodeId]:
        hidden, cell = states
        gates = gates_of(g, from_input, hidden, recurrent)

        def opening(number: int, seen: NodeId) -> Expr:
            total = gate(gates, number, size)
            if peepholes is not None:
                total += at(peepholes, [Coordinate(1) + number * size]) * Read(seen)
            return of_gates(total)

        forget = 1 - opening(0, cell) if couples_gates else opening(2, cell)
        cell = g.formula(forget * Read(cell) + opening(0, cell) * of_input(gate(gates, 3, size)), like=hidden)
        return g.formula(opening(1, cell) * of_output(Read(cell)), like=hidden), cell

    return step


def recurrence(
    g: Builder,
    gates: NodeId,
    initial: Sequence[NodeId],
    cell: Cell,
    reverse: bool,
    lengths: NodeId | None = None,
) -> tuple[NodeId, Sequence[NodeId]]:
    """The hidden states of all steps, and the last states. Past its length, a sequence outputs zeros."""
    steps = g[gates].shape[0]

    def body(step: NodeId, states: Sequence[NodeId]) -> tuple[Sequence[NodeId], list[Stacked]]:
        time = position_at(step, steps, reverse)
        new = cell(at(gates, (time, *coordinates(2))), states)
        output = new[0]
        if lengths is not None:
            runs = call("lt", time, to_integer(at(lengths, [Coordinate(0)])))
            output = g.formula(select(runs, Read(output), 0), like=output)
            new = [
                g.formula(select(runs, Read(a), Read(b)), like=a) for a, b in zip(new, states, strict=True)
            ]
        return new, [Stacked(output, reverse)]

    *last, hidden = add_loop(g, steps, initial, body)
    return hidden, last
