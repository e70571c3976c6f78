"""Recurrent layers, unrolled. Steps differ only in their data, so all of them share their kernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from cldnn.primitives.composites.composite import Composite
from cldnn.primitives.core.arguments import flag
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.expr.expression import Coordinate, Expr, Read, at, call, coordinates, select, to_integer
from cldnn.primitives.ops.matrices import Gemm
from cldnn.primitives.ops.movement import Concatenation, Reshape

MOST_STEPS = 2048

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
                id is None or g[id].shape == shape, f"{name} {id!r} has the wrong shape; give {shape}"
            )
        states = [id or g.compute(0, (batch, size), input.dtype) for id in (self.hidden, self.cell)]
        gates = projected(g, self.input, self.weights, self.bias)
        hidden, (_, cell) = unrolled(g, gates, states, lstm_cell(g, self.recurrent), self.reverse)
        return stacked(g, [*hidden, cell] if self.append_cell else hidden)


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


def unrolled(
    g: Builder,
    gates: NodeId,
    states: Sequence[NodeId],
    cell: Cell,
    reverse: bool,
    lengths: NodeId | None = None,
) -> tuple[list[NodeId], Sequence[NodeId]]:
    """Each step's hidden state, and the last states. Past its length, a sequence outputs zeros."""
    steps = g[gates].shape[0]
    if steps > MOST_STEPS:
        raise Error(f"it has {steps} steps; run at most {MOST_STEPS} at a time, and pass the states on")
    outputs = []
    for step in reversed(range(steps)) if reverse else range(steps):
        time = Read(g.constant(np.int32(step)))
        new = cell(at(gates, (time, *coordinates(2))), states)
        outputs.append(new[0])
        if lengths is not None:
            runs = call("lt", time, to_integer(at(lengths, [Coordinate(0)])))
            outputs[-1] = g.formula(select(runs, Read(new[0]), 0), like=new[0])
            new = [
                g.formula(select(runs, Read(a), Read(b)), like=a) for a, b in zip(new, states, strict=True)
            ]
        states = new
    return outputs[::-1] if reverse else outputs, states


def stacked(g: Builder, parts: Sequence[NodeId]) -> NodeId:
    """Stacks along a new first axis. It joins by halves, so a long list needs few distinct kernels."""
    if len(parts) == 1:
        return g.add(Reshape, parts[0], (1, *g[parts[0]].shape))
    half = 1 << (len(parts) - 1).bit_length() - 1
    return g.add(Concatenation, [stacked(g, parts[:half]), stacked(g, parts[half:])], 0)
