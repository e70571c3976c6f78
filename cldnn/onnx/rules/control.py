"""Branches and loops. Only the branch that is taken is imported.

A loop whose steps are all alike, and whose count is a size, is repeated on the device. Any other is
unrolled, or left to the host.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, repeat
from typing import Any

from cldnn import primitives as p
from cldnn.onnx.context import Context, UndecidedError
from cldnn.onnx.rule import rule
from cldnn.onnx.value import Body, Rows, SizeInput, Unlisted, Value, empty
from cldnn.primitives.composites.axes import axis_of, with_item
from cldnn.primitives.composites.loops import (
    MOST_STEPS,
    LoopResult,
    Stacked,
    add_loop,
    has_few,
    position_at,
    stacked,
)
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sizes import LARGEST_SIZE, is_symbolic, maximum, same_shape
from cldnn.primitives.expr.expression import Expr, Read, coordinates

_MOST_CARRIED = 60
"""One kernel takes two pointers for each, and OpenCL promises room for 128."""
_MOST_UNROLLED_NODES = 20_000
"""Of a loop that the host could run instead."""


class _IrregularError(Exception):
    """The steps of a loop are not all alike."""


@rule("If")
def branch(g: Context, condition: bool, *, then_branch: Body, else_branch: Body) -> list[Value]:
    return (then_branch if condition else else_branch)([])


@rule("Loop")
def loop(
    g: Context, turns: SizeInput | None = None, condition: Value | None = None, *carried: Value, body: Body
) -> list[Value]:
    def turn(step: NodeId, states: list[Value]) -> list[Value]:
        number, known = g.compute(Read(step), (), DType.i64), len(g.builder.index_ranges)
        goes_on, *outputs = body([number, condition or g.constant(True), *states])
        # Only constants show which turn has an index that is out of range.
        ends = [allowed.stop for id, allowed in g.builder.index_ranges[known:] if id == number.id]
        if not _is_true(g, goes_on) or any(end < (turns or 0) for end in ends):
            raise _IrregularError
        return outputs

    if not condition and (turns is None or (not is_symbolic(turns) and turns > LARGEST_SIZE)):
        raise Error("it would not end; give it a condition, or a count below 2**31")
    is_counted = turns is not None and (not condition or _is_true(g, condition))
    if is_counted and (results := _repeated(g, maximum(turns or 0, 0), carried, turn)):
        return results
    if g.may_end_region and (is_symbolic(turns) or (turns or 0) > MOST_STEPS):
        raise UndecidedError(None)
    return _unrolled(g, None if turns is None else int(turns), condition, carried, body)


def _unrolled(
    g: Context, count: int | None, condition: Value | None, carried: Sequence[Value], body: Body
) -> list[Value]:
    """It gives way to the host, where it may, if sizes or data decide the turns, or if they are many."""
    states, steps, first = list(carried), list[list[Value]](), len(g.builder.primitives)
    goes_on = condition or g.constant(True)
    while len(steps) != (count if count is None else max(count, 0)):
        if g.may_end_region and (len(steps) == MOST_STEPS or (condition and g.folded(goes_on) is None)):
            raise UndecidedError(None)
        if condition and not g.evaluate(goes_on):
            break
        _require_few(len(steps) + 1)
        known, went_on = len(g.builder.primitives), goes_on
        goes_on, *outputs = body([g.constant(len(steps), DType.i64), goes_on, *states])
        is_settled = count is not None and (not condition or goes_on == went_on)
        to_come = min(count or 0, MOST_STEPS) - len(steps) - 1 if is_settled else 0
        nodes = len(g.builder.primitives) - first + (len(g.builder.primitives) - known) * to_come
        if g.may_end_region and nodes > _MOST_UNROLLED_NODES:
            raise UndecidedError(None)
        _require_room_to_repeat(g, known, to_come)
        states = outputs[: len(states)]
        steps.append(outputs[len(states) :])
    if not steps and g.outputs > len(states):
        # Only the body knows the shapes of what it would have given.
        _, *outputs = body([g.constant(0, DType.i64), goes_on, *states])
        return [*states, *(_empty_stack(item, 0, 0) for item in outputs[len(states) :])]
    return [*states, *(stack(g, parts, 0) for parts in zip(*steps, strict=True))]


@rule("Scan")
def scan(
    g: Context,
    *inputs: Value,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Value]:
    if g.version < 9:
        raise Error("its batched form of opset 8 is not supported; export at opset 9 or later")
    states, scanned = list(inputs[:-num_scan_inputs]), inputs[-num_scan_inputs:]
    walks = list(zip(scanned, _then_zeros(scan_input_axes), _then_zeros(scan_input_directions), strict=False))
    length, *others = lengths = [x.shape[axis] for x, axis, _ in walks]
    if not same_shape(others, [length] * len(others)):
        raise Error(f"the inputs that it scans have the lengths {lengths}; make them equal")

    def turn(step: NodeId, states: list[Value]) -> list[Value]:
        return body(
            [*states, *(_row(g, x, axis, position_at(step, length, bool(back))) for x, axis, back in walks)]
        )

    if results := _repeated(g, length, states, turn, scan_output_directions):
        placed = zip(results[len(states) :], _then_zeros(scan_output_axes), strict=False)
        return [*results[: len(states)], *(first_axis_to(g, whole, axis) for whole, axis in placed)]
    if g.may_end_region and length > (0 if is_symbolic(length) else MOST_STEPS):
        raise UndecidedError(None)
    if not (length := int(length)):
        # Only the body knows the shapes of what it would have given.
        blanks = (g.compute(0, with_item(x.shape, axis_of(axis, x.shape)), x.dtype) for x, axis, _ in walks)
        items = zip(body([*states, *blanks])[len(states) :], _then_zeros(scan_output_axes), strict=False)
        return [*states, *(_empty_stack(item, 0, axis) for item, axis in items)]
    _require_few(length)
    steps = []
    for step in range(length):
        known = len(g.builder.primitives)
        slices = (_slice(g, x, axis, -1 - step if back else step) for x, axis, back in walks)
        outputs = body([*states, *slices])
        _require_room_to_repeat(g, known, length - step - 1)
        states = outputs[: len(states)]
        steps.append(outputs[len(states) :])
    ways = _then_zeros(scan_output_axes), _then_zeros(scan_output_directions)
    stacks = zip(zip(*steps, strict=True), *ways, strict=False)
    return [*states, *(stack(g, parts[::-1] if back else parts, axis) for parts, axis, back in stacks)]


def _repeated(
    g: Context,
    steps: int,
    initial: Sequence[Any],
    turn: Callable[[NodeId, list[Any]], list[Any]],
    directions: Sequence[int] = (),
) -> list[Any] | None:
    """The last states and the stacks of a loop on the device; or None if it is to run in another way.

    A state is a tensor, or a sequence that gains one item in each step, which makes it a stack too.
    """
    tensors = {at: x for at, x in enumerate(initial) if not isinstance(x, tuple)}
    sequences = {at: (Unlisted(str(at)),) for at in range(len(initial)) if at not in tensors}

    def body(step: NodeId, states: list[NodeId]) -> tuple[list[NodeId], list[Stacked]]:
        given = dict(zip(tensors, map(g.value, states), strict=True)) | sequences
        outputs = turn(step, [given[at] for at in range(len(initial))])
        if not len(initial) <= len(outputs) <= _MOST_CARRIED:
            raise _IrregularError
        for at, old in sequences.items():
            if not isinstance(outputs[at], tuple) or outputs[at][:-1] != old:
                raise _IrregularError
            outputs[at] = outputs[at][-1]
        if not (outputs and all(map(_is_tensor, outputs))) or any(
            old.dtype != outputs[at].dtype or not same_shape(old.shape, outputs[at].shape)
            for at, old in tensors.items()
        ):
            raise _IrregularError
        ways = zip(outputs[len(initial) :], _then_zeros(directions), strict=False)
        stacks = [
            *(Stacked(outputs[at].id) for at in sequences),
            *(Stacked(x.id, bool(back)) for x, back in ways),
        ]
        return [outputs[at].id for at in tensors], stacks

    is_fixed = not is_symbolic(steps)
    if has_few(steps) or (is_fixed and steps > LARGEST_SIZE) or not all(map(_is_tensor, tensors.values())):
        return None
    draws = g.draws.total()
    try:
        with g.trial():
            results = [*map(g.value, add_loop(g.builder, steps, [x.id for x in tensors.values()], body))]
    except (_IrregularError, UndecidedError, Error):
        return None  # The body may do better with constants. If not, it fails again.
    first = g.primitive(results[0])
    assert isinstance(first, LoopResult)
    if g.draws.total() > draws or any(part.for_inference() is not part for part in first.loop.body):
        return None  # Each step needs its own noise or statistics.
    if is_fixed and steps <= MOST_STEPS and all(map(g.is_constant, first.inputs)):
        return None  # Unrolled, it is folded, and so may decide a shape.
    last = dict(zip((*tensors, *sequences), results, strict=False))
    states = (last[at] if at in tensors else (*x, Rows(last[at])) for at, x in enumerate(initial))
    return [*states, *results[len(initial) :]]


def _is_tensor(value: object) -> bool:
    return type(value) is Value and value.node is not None


def _is_true(g: Context, condition: Value) -> bool:
    return (array := g.folded(condition)) is not None and array.size == 1 and bool(array.item())


def _row(g: Context, x: Value, axis: int, index: Expr) -> Value:
    axis, others = axis_of(axis, x.shape), coordinates(x.rank - 1)
    return g.compute(x.at((*others[:axis], index, *others[axis:])), with_item(x.shape, axis), x.dtype)


def _slice(g: Context, x: Value, axis: int, index: int) -> Value:
    if not x.size:
        return empty(with_item(x.shape, axis_of(axis, x.shape)), x.dtype)
    return g.add(p.Gather, x, g.constant(index), axis)


def _empty_stack(item: Value, count: int, axis: int) -> Value:
    axis = axis_of(axis, (count, *item.shape))
    return empty((*item.shape[:axis], count, *item.shape[axis:]), item.dtype)


def stack(g: Context, parts: Sequence[Value], axis: int) -> Value:
    if len({part.shape for part in parts}) == 1 and not parts[0].size:
        return _empty_stack(parts[0], len(parts), axis)
    return first_axis_to(g, g.value(stacked(g.builder, [part.id for part in parts])), axis)


def first_axis_to(g: Context, joined: Value, axis: int) -> Value:
    order = list(range(1, joined.rank))
    order.insert(axis_of(axis, joined.shape), 0)
    return joined if order[0] == 0 else g.add(p.Permute, joined, order)


def _require_few(steps: int) -> None:
    if steps > MOST_STEPS:
        raise Error(f"it runs more than {MOST_STEPS} times; run the loop outside the model")


def _require_room_to_repeat(g: Context, known: int, times: int) -> None:
    """Refuses now what would take a minute to find out. `known` nodes were there before the last step."""
    g.builder.require_room((len(g.builder.primitives) - known) * times)


def _then_zeros(given: Sequence[int]) -> Iterable[int]:
    return chain(given, repeat(0))
