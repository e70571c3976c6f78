"""LSTM, GRU and the plain recurrent layer."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Literal, TypeAlias

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.rules.activations import PARAMETRIC, activated
from cldnn.onnx.value import Value, empty
from cldnn.primitives.composites.loops import stacked
from cldnn.primitives.composites.recurrent import (
    Cell,
    Function,
    gate,
    gates_of,
    lstm_cell,
    projected,
    recurrence,
)
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.expr.expression import (
    Coordinate,
    Expr,
    Read,
    at,
    clamp,
    coordinates,
)

Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]
_NAMES = {name.lower(): name for name in PARAMETRIC}
_DEFAULT_FUNCTIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"], "RNN": ["tanh"]}


@rule(*_DEFAULT_FUNCTIONS)
def recurrent_layer(
    g: Context,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    cell: Value | None = None,
    peepholes: Value | None = None,
    *,
    direction: Direction,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float = math.inf,
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: Literal[0, 1] = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    def time_first(tensor: Value) -> Value:
        if layout and not tensor.size:
            return empty((*tensor.shape[1::-1], *tensor.shape[2:]), tensor.dtype)
        return g.add(p.Permute, tensor, (1, 0, 2)) if layout else tensor

    x, size = time_first(x), r.shape[2]
    reversals = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    if (len(reversals), hidden_size or size) != r.shape[::2]:
        raise Error(f"direction and hidden_size do not fit the weights {r.shape}; make them agree")
    zeros = g.compute(0, (len(reversals), x.shape[1], size), x.dtype)
    starts = [time_first(state) if state else zeros for state in (hidden, cell)[: 1 + (g.operator == "LSTM")]]
    if not x.shape[0]:
        shape = (x.shape[1], 0, len(reversals), size) if layout else (0, *zeros.shape)
        return [empty(shape, x.dtype), *map(time_first, starts)]
    if not (x.shape[2] or w.shape[2]):  # A sum over no features is that over one of zeros.
        x, w = (g.compute(0, (*each.shape[:2], 1), each.dtype) for each in (x, w))
    sequences, ends, given = [], [], _named_functions(activations, activation_alpha, activation_beta)
    for way, reverse in enumerate(reversals):
        own = partial(_of_direction, g, way)
        functions = _functions(g.operator, given, way, clip)
        biases = g.reshape(own(bias), (2, -1)) if bias else g.compute(0, (2, r.shape[1]), x.dtype)
        of_input, of_state = (_of_direction(g, side, biases) for side in (0, 1))
        if g.operator == "GRU":
            step = _gru_cell(g.builder, own(r).id, of_state.id, functions, linear_before_reset)
        else:
            of_input = g.map(of_input.read + of_state.read, x.dtype)
            step = (
                lstm_cell(
                    g.builder,
                    own(r).id,
                    functions,
                    own(peepholes).id if peepholes else None,
                    bool(input_forget),
                )
                if g.operator == "LSTM"
                else _plain_cell(g.builder, own(r).id, functions[0])
            )
        gates = projected(g.builder, x.id, own(w).id, of_input.id)
        states = [own(start).id for start in starts]
        steps, last = recurrence(g.builder, gates, states, step, reverse, lengths.id if lengths else None)
        sequences.append(steps)
        ends.append(last)
    y = g.add(p.Permute, stacked(g.builder, sequences), (2, 1, 0, 3) if layout else (1, 0, 2, 3))
    return [y, *(time_first(g.value(stacked(g.builder, state))) for state in zip(*ends, strict=True))]


def _of_direction(g: Context, way: int, x: Value) -> Value:
    return g.compute(x.at((way, *coordinates(x.rank - 1))), x.shape[1:], x.dtype)


def _named_functions(names: Sequence[str], *parameters: Sequence[float]) -> list[Function]:
    """Each takes the next alpha, and the next beta, only if it has a use for them."""
    if unknown := [name for name in names if name.lower() not in _NAMES]:
        raise Error(f"the activations {unknown} are not supported; use {list(PARAMETRIC)}")
    queues, known = [*map(iter, parameters)], (_NAMES[name.lower()] for name in names)
    return [
        activated(name, *(next(queue, None) for queue in queues[: len(PARAMETRIC[name][1])]))
        for name in known
    ]


def _functions(operator: str, given: list[Function], way: int, clip: float) -> list[Function]:
    defaults = _named_functions(_DEFAULT_FUNCTIONS[operator])
    chosen = given[way * len(defaults) :][: len(defaults)] or defaults

    def clipped(function: Function) -> Function:
        return function if clip == math.inf else lambda x: function(clamp(x, -clip, clip))

    # An LSTM's third function reads the cell, which is no gate.
    return [function if place == 2 else clipped(function) for place, function in enumerate(chosen)]


def _plain_cell(g: Builder, recurrent: NodeId, function: Function) -> Cell:
    return lambda from_input, states: [
        g.formula(function(Read(gates_of(g, from_input, states[0], recurrent))), states[0])
    ]


def _gru_cell(
    g: Builder, recurrent: NodeId, bias: NodeId, functions: Sequence[Function], resets_late: int
) -> Cell:
    (of_gates, of_candidate), size = functions, g[recurrent].shape[1]
    for_candidate = g.add(p.Crop, recurrent, [2 * size], [3 * size])

    def step(from_input: Expr, states: Sequence[NodeId]) -> Sequence[NodeId]:
        [hidden] = states
        own = gates_of(g, Read(bias), hidden, recurrent)
        given = g.formula(from_input, like=own)
        update, reset = (of_gates(gate(given, each, size) + gate(own, each, size)) for each in (0, 1))
        carried = reset * gate(own, 2, size)
        if not resets_late:
            candidate_bias = at(bias, [Coordinate(1) + 2 * size])
            carried = Read(
                gates_of(g, candidate_bias, g.formula(reset * Read(hidden), hidden), for_candidate)
            )
        candidate = of_candidate(gate(given, 2, size) + carried)
        return [g.formula((1 - update) * candidate + update * Read(hidden), like=hidden)]

    return step
