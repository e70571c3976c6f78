"""Views, and operators that rearrange, cut, join and pad."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from cldnn import primitives as p
from cldnn.onnx.rules import movement
from cldnn.onnx.rules.arithmetic import converted
from cldnn.onnx.value import Value
from cldnn.primitives.composites.axes import along, axis_of, with_item
from cldnn.primitives.core.sizes import maximum
from cldnn.primitives.expr.expression import Coordinate, call, coordinates, is_within, number, select
from cldnn.torch.context import AtenContext, require, rule

_PADDING = {"reflection": "reflect", "replication": "edge"}


@rule("alias", "clone", "detach", "lift_fresh", "lift_fresh_copy")
def identity(g: AtenContext, x: Value, *unused: Any) -> Value:
    return x


@rule("view.default", "view_copy.default", "_unsafe_view", "squeeze", "unsqueeze")
def reshape(g: AtenContext, x: Value, *unused: Any) -> Value:
    return g.reshape(x, g.result.shape)


@rule("expand", "prims.broadcast_in_dim")
def expand(g: AtenContext, x: Value, shape: Sequence[int], kept: Sequence[int] | bool = False) -> Value:
    if not isinstance(kept, bool):
        x = g.reshape(x, [x.shape[kept.index(axis)] if axis in kept else 1 for axis in range(len(shape))])
    return movement.expand(g, x, [*g.result.shape])


@rule("permute", "permute_copy")
def permute(g: AtenContext, x: Value, order: Sequence[int]) -> Value:
    return x if x.rank < 2 else g.add(p.Permute, x, [axis % x.rank for axis in order])


@rule("slice.Tensor")
def crop(g: AtenContext, x: Value, axis: int, start: int | None, end: int | None, step: int) -> Value:
    axis = axis_of(axis, x.shape)
    first = _from_front(start, x.shape[axis])
    return movement.crop(g, x, [first], [first + (g.result.shape[axis] - 1) * step + 1], [axis], [step])


@rule("select.int")
def take(g: AtenContext, x: Value, axis: int, index: int) -> Value:
    first = _from_front(index, x.shape[axis])
    return g.reshape(movement.crop(g, x, [first], [first + 1], [axis]), g.result.shape)


@rule("split_with_sizes")
def split(g: AtenContext, x: Value, sizes: Sequence[int], axis: int) -> list[Value]:
    ends = zip(sizes, accumulate(sizes), strict=True)
    return [movement.crop(g, x, [end - size], [end], [axis]) for size, end in ends]


@rule("cat")
def concatenate(g: AtenContext, inputs: Sequence[Value], axis: int) -> Value:
    return movement.concat(g, *(converted(g, x, g.result.dtype) for x in inputs if x.size), axis=axis)


@rule("repeat")
def repeat(g: AtenContext, x: Value, repeats: list[int]) -> Value:
    return (
        movement.tile(g, g.reshape(x, (*[1] * (len(repeats) - x.rank), *x.shape)), repeats) if repeats else x
    )


@rule("flip")
def flip(g: AtenContext, x: Value, axes: Sequence[int]) -> Value:
    flipped = {axis % max(x.rank, 1) for axis in axes}
    cells = (
        size - 1 - Coordinate(at) if at in flipped else Coordinate(at) for at, size in enumerate(x.shape)
    )
    return g.as_result(x.at(cells))


@rule("constant_pad_nd", *(f"{kind}_pad{rank}d" for kind in _PADDING for rank in (1, 2, 3)))
def pad(g: AtenContext, x: Value, sizes: Sequence[int], value: float = 0) -> Value:
    """PyTorch lists the last axis first."""
    mode = _PADDING.get(g.node.target.__name__.partition("_")[0], "constant")
    require(mode == "constant" or all(size >= 0 for size in sizes), "for negative padding")
    axes = [x.rank - 1 - pair for pair in range(len(sizes) // 2)]
    return g.by_onnx("Pad", x, [*sizes[::2], *sizes[1::2]], None, axes, mode=mode, value=value)


@rule(*(f"{kind}_pad{rank}d_backward" for kind in _PADDING for rank in (1, 2, 3)))
def pad_backward(g: AtenContext, grad: Value, x: Value, sizes: Sequence[int]) -> Value:
    return g.gradients(lambda x: pad(g, x, sizes), [x], grad)[0]


@rule("slice_scatter")
def put_slice(
    g: AtenContext, x: Value, part: Value, axis: int, start: int | None, end: object, step: int
) -> Value:
    if not part.size:
        return x
    axis = axis_of(axis, x.shape)
    offset = Coordinate(axis) - _from_front(start, x.shape[axis])
    index = offset if step == 1 else select(offset % step, -1, offset // step)
    new = converted(g, part, x.dtype).at(along(x.rank, axis, index))
    return g.as_result(select(is_within(index, part.shape[axis]), new, x.read))


@rule("select_scatter")
def put_row(g: AtenContext, x: Value, row: Value, axis: int, index: int) -> Value:
    return put_slice(
        g, x, g.reshape(row, with_item(x.shape, axis_of(axis, x.shape), 1)), axis, index, None, 1
    )


@rule("diagonal.default")
def diagonal(g: AtenContext, x: Value, offset: int, down: int, across: int) -> Value:
    *others, position = coordinates(x.rank - 1)
    cells = {down % x.rank: position + max(-offset, 0), across % x.rank: position + max(offset, 0)}
    rest = iter(others)
    return g.as_result(x.at([cells[axis] if axis in cells else next(rest) for axis in range(x.rank)]))


@rule("diagonal_scatter")
def put_diagonal(g: AtenContext, x: Value, line: Value, offset: int, down: int, across: int) -> Value:
    row, column = Coordinate(down % x.rank), Coordinate(across % x.rank)
    others = (each for each in coordinates(x.rank) if each not in (row, column))
    new = line.at((*others, row if offset >= 0 else column))
    return g.as_result(select(call("eq", column - row, offset), new, x.read))


@rule("unfold")
def unfold(g: AtenContext, x: Value, axis: int, size: int, step: int) -> Value:
    if not x.rank:
        return g.reshape(x, g.result.shape)
    axis = axis_of(axis, x.shape)
    return g.as_result(x.at(along(x.rank, axis, Coordinate(axis) * step + Coordinate(x.rank))))


@rule("tril", "triu")
def triangle(g: AtenContext, x: Value, offset: int) -> Value:
    test = "le" if g.node.target.__name__.startswith("tril") else "ge"
    return g.as_result(select(call(test, Coordinate(x.rank - 1), Coordinate(x.rank - 2) + offset), x.read, 0))


@rule("as_strided")
def as_strided(
    g: AtenContext, x: Value, shape: Sequence[int], strides: Sequence[int], start: int | None
) -> Value:
    """The strides count in the storage, so `x` has to be all of that, in row-major order."""
    source = g.node.args[0]
    is_whole = source.op == "call_function" and not getattr(source.target, "is_view", True)
    require(is_whole and source.meta["val"].is_contiguous(), "on a view, an argument or a permuted tensor")
    steps = (Coordinate(axis) * stride for axis, stride in enumerate(strides))
    return g.as_result(g.reshape(x, [math.prod(x.shape)]).at([sum(steps, number(start or 0))]))


def _from_front(index: int | None, size: int) -> int:
    return 0 if index is None else index if index >= 0 else maximum(index + size, 0)
