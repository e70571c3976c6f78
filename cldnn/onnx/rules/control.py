"""Branches and loops. Only the branch that is taken is imported, and loops are unrolled."""

from collections.abc import Iterable, Sequence
from itertools import chain, repeat

from cldnn import primitives as p
from cldnn.onnx.context import Context, UndecidedError
from cldnn.onnx.rule import rule
from cldnn.onnx.value import Body, Double, SizeInput, Value, empty
from cldnn.primitives.composites.axes import axis_of, with_item
from cldnn.primitives.composites.recurrent import MOST_STEPS, stacked
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.sizes import is_symbolic


@rule("If")
def branch(g: Context, condition: bool, *, then_branch: Body, else_branch: Body) -> list[Value]:
    return (then_branch if condition else else_branch)([])


@rule("Loop")
def loop(
    g: Context, turns: SizeInput | None = None, condition: Value | None = None, *carried: Value, body: Body
) -> list[Value]:
    if g.may_end_region and (is_symbolic(turns) or (turns or 0) > MOST_STEPS):
        raise UndecidedError(None)
    count = None if turns is None else int(turns)
    states, steps = list(carried), list[list[Value]]()
    goes_on = condition or g.constant(True)
    while len(steps) != (count if count is None else max(count, 0)) and (
        not condition or g.evaluate(goes_on)
    ):
        if g.may_end_region and len(steps) == MOST_STEPS:
            raise UndecidedError(None)
        _require_few(len(steps) + 1)
        known, went_on = len(g.builder.primitives), goes_on
        goes_on, *outputs = body([g.constant(len(steps), DType.i64), goes_on, *states])
        if count is not None and (not condition or goes_on == went_on):
            _require_room_to_repeat(g, known, min(count, MOST_STEPS) - len(steps) - 1)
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
    [length] = {x.shape[axis] for x, axis, _ in walks}
    if not length:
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


def _slice(g: Context, x: Value, axis: int, index: int) -> Value:
    if not x.size:
        return empty(with_item(x.shape, axis_of(axis, x.shape)), x.dtype)
    return g.add(p.Gather, x, g.constant(index), axis)


def _empty_stack(item: Value, count: int, axis: int) -> Value:
    axis = axis_of(axis, (count, *item.shape))
    return empty((*item.shape[:axis], count, *item.shape[axis:]), item.dtype)


def stack(g: Context, parts: Sequence[Value], axis: int) -> Value:
    if isinstance(parts[0], Double):
        raise Error("it cannot stack values of type double; cast them to float")
    if len({part.shape for part in parts}) == 1 and not parts[0].size:
        return _empty_stack(parts[0], len(parts), axis)
    joined = g.value(stacked(g.builder, [part.id for part in parts]))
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
