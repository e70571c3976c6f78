"""Operators that rearrange, cut, join and pad."""

import math
from itertools import accumulate
from typing import Literal

import numpy as np

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.value import SizeInput, Value, empty
from cldnn.primitives.composites.axes import along, axes_of, axis_of, with_item
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.sizes import is_symbolic, maximum, minimum, same
from cldnn.primitives.expr.expression import (
    Coordinate,
    Expr,
    Operand,
    all_of,
    call,
    is_within,
    select,
)
from cldnn.primitives.ops.eltwise import broadcast


@rule("Identity")
def identity(g: Context, x: Value) -> Value:
    return x


@rule("Reshape")
def reshape(g: Context, x: Value, shape: list[SizeInput], *, allowzero: int = 0) -> Value:
    def size_of(axis: int, size: int) -> int:
        is_own = axis < x.rank and size == x.shape[axis]
        # Where the input is empty whenever this size is 0, a 0 that meant "as it was" could only be an error.
        if allowzero or is_own or (is_symbolic(size) and x.size % size == 0) or size > 0:
            return size
        return x.shape[axis] if size == 0 or (is_symbolic(size) and size >= 0) else int(size)

    sizes = [size_of(axis, size) for axis, size in enumerate(shape)]
    if g.batch_change and (*sizes[:1], *x.shape[:1]) == g.batch_change:
        sizes[0] = x.shape[0]
    return g.reshape(x, sizes)


@rule("Flatten")
def flatten(g: Context, x: Value, *, axis: int) -> Value:
    cut = axis if axis == x.rank else axis_of(axis, x.shape)
    return g.reshape(x, (math.prod(x.shape[:cut]), math.prod(x.shape[cut:])))


@rule("Squeeze")
def squeeze(g: Context, x: Value, axes: list[int] | None = None) -> Value:
    gone = axes_of(axes, x.shape) if axes else [axis for axis, n in enumerate(x.shape) if abs(n - 1) < 1]
    if axes and not all(same(x.shape[axis], 1) for axis in gone):
        raise Error(f"the axes {axes} of {x.shape} do not all have size 1; squeeze only those that do")
    return g.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in gone])


@rule("Unsqueeze")
def unsqueeze(g: Context, x: Value, axes: list[int]) -> Value:
    shape = list(x.shape)
    for axis in sorted(axes_of(axes, [*shape, *[1] * len(axes)])):
        shape.insert(axis, 1)
    return g.reshape(x, shape)


@rule("Transpose")
def transpose(g: Context, x: Value, *, perm: list[int] | None = None) -> Value:
    return g.add(p.Permute, x, perm or range(x.rank)[::-1])


@rule("Concat")
def concat(g: Context, *inputs: Value, axis: int) -> Value:
    parts = [input for input in inputs if input.size]
    if not parts:
        first, axis = inputs[0], axis_of(axis, inputs[0].shape)
        return empty(with_item(first.shape, axis, sum(input.shape[axis] for input in inputs)), first.dtype)
    return parts[0] if len(parts) == 1 else g.add(p.Concatenation, parts, axis)


@rule("Slice")
def crop(
    g: Context,
    x: Value,
    starts: list[SizeInput],
    ends: list[SizeInput],
    axes: list[int] | None = None,
    steps: list[int] | None = None,
) -> Value:
    ranges = p.Crop("slice", "input", starts, ends, axes, steps).ranges(x.shape)
    shape = tuple(kept.length for kept in ranges)
    if shape == x.shape and all(kept.step == 1 or kept.length == 1 for kept in ranges):
        return x
    return g.add(p.Crop, x, starts, ends, axes, steps) if all(shape) else empty(shape, x.dtype)


@rule("Split")
def split(
    g: Context, x: Value, split: list[SizeInput] | None = None, *, axis: int, num_outputs: int | None = None
) -> list[Value]:
    length = x.shape[axis_of(axis, x.shape)]
    count = num_outputs or g.outputs
    g.builder.require_room(len(split) if split else count)
    if not split:
        size = -(-length // count)
        split = [minimum(size, maximum(0, length - part * size)) for part in range(count)]
    if not same(sum(split), length) or any(size < 0 for size in split):
        raise Error(
            f"the parts {split} do not make up axis {axis} of {x.shape}; make them add up to {length}"
        )
    return [
        crop(g, x, [end - size], [end], [axis]) for size, end in zip(split, accumulate(split), strict=True)
    ]


@rule("Expand")
def expand(g: Context, x: Value, shape: list[SizeInput]) -> Value:
    full = broadcast(x.shape, tuple(shape))
    if 0 in full:
        return empty(full, x.dtype)
    return g.reshape(x, full) if math.prod(full) == x.size else g.add(p.Broadcast, x, full)


@rule("Tile")
def tile(g: Context, x: Value, repeats: list[SizeInput]) -> Value:
    return (
        g.add(p.Tile, x, repeats) if all(repeats) else empty(np.multiply(x.shape, repeats).tolist(), x.dtype)
    )


@rule("Pad")
def pad(
    g: Context,
    x: Value,
    pads: list[SizeInput],
    constant_value: Value | None = None,
    axes: list[int] | None = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"],
    value: float = 0,
) -> Value:
    padded = axes_of(axes, x.shape)
    pairs = dict(zip(padded, zip(pads[: len(padded)], pads[len(padded) :], strict=True), strict=True))
    padding = [pairs.get(axis, (0, 0)) for axis in range(x.rank)]
    shape = [size + sum(pair) for size, pair in zip(x.shape, padding, strict=True)]
    fill: Operand = value
    if mode == "constant" and constant_value and constant_value.size:
        known = g.known(constant_value)
        fill = g.reshape(constant_value, ()).read if known is None else known.item()
    if 0 in shape or (mode == "constant" and not x.size):
        return g.compute(fill, shape, x.dtype)
    if not any(pads):
        return x
    if not isinstance(fill, Expr):
        return g.add(p.Border, x, padding, mode, fill)
    cells = [Coordinate(axis) - before for axis, (before, _) in enumerate(padding)]
    return g.compute(select(all_of(map(is_within, cells, x.shape)), x.at(cells), fill), shape, x.dtype)


@rule("DepthToSpace")
def depth_to_space(g: Context, x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    batch, _, height, width = x.shape
    depth = (blocksize, blocksize, -1) if mode == "DCR" else (-1, blocksize, blocksize)
    order = (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3)
    moved = g.add(p.Permute, g.reshape(x, (batch, *depth, height, width)), order)
    return g.reshape(moved, (batch, -1, height * blocksize, width * blocksize))


@rule("SpaceToDepth")
def space_to_depth(g: Context, x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    batch, features, height, width = x.shape
    blocks = g.reshape(x, (batch, features, height // blocksize, blocksize, width // blocksize, blocksize))
    moved = g.add(p.Permute, blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return g.reshape(moved, (batch, -1, height // blocksize, width // blocksize))


@rule("Trilu")
def trilu(g: Context, x: Value, k: Value | None = None, *, upper: int) -> Value:
    diagonal = Coordinate(x.rank - 1) - Coordinate(x.rank - 2)
    is_kept = call("ge" if upper else "le", diagonal, 0 if k is None else g.reshape(k, ()).read)
    return g.map(select(is_kept, x.read, 0), x.dtype)


@rule("ReverseSequence")
def reverse_sequence(
    g: Context, x: Value, lengths: Value, *, batch_axis: Literal[0, 1], time_axis: Literal[0, 1]
) -> Value:
    length, time = lengths.at([Coordinate(batch_axis)]), Coordinate(time_axis)
    source = select(call("lt", time, length), length - 1 - time, time)
    return g.compute(x.at(along(x.rank, time_axis, source)), x.shape, x.dtype)
