"""Lists of tensors inside a model. They exist only while it is imported."""

from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.rules.control import stack
from cldnn.onnx.rules.movement import concat, split, squeeze
from cldnn.onnx.value import Items, Value
from cldnn.primitives.composites.axes import with_item
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.sizes import minimum


@rule("SequenceEmpty", "SequenceConstruct")
def construct(g: Context, *items: Value, dtype: int = 1) -> Items:
    return items


@rule("SequenceAt")
def item(g: Context, items: Items, position: int) -> Value:
    return items[position]


@rule("SequenceInsert")
def insert(g: Context, items: Items, new: Value, position: int | None = None) -> Items:
    cut = len(items) if position is None else position
    if abs(cut) > len(items):
        raise Error(f"position {cut} is outside the {len(items)} items; give one that is within them")
    return (*items[:cut], new, *items[cut:])


@rule("SequenceErase")
def erase(g: Context, items: Items, position: int = -1) -> Items:
    return with_item(items, range(len(items))[position])


@rule("SequenceLength")
def length(g: Context, items: Items) -> Value:
    return g.constant(len(items), DType.i64)


@rule("SplitToSequence")
def split_to_sequence(g: Context, x: Value, sizes: Value | None = None, *, axis: int, keepdims: int) -> Items:
    if not (x.shape[axis] or (sizes and sizes.rank and sizes.size)):
        return ()
    if sizes is None or sizes.rank == 0:
        size, total = 1 if sizes is None else g.evaluate_sizes(sizes).item(), x.shape[axis]
        g.builder.require_room(count := (total + size - 1) // size)
        parts = split(g, x, [minimum(size, total - part * size) for part in range(count)], axis=axis)
    else:
        parts = split(g, x, g.evaluate_sizes(sizes).tolist(), axis=axis)
    return tuple(parts if keepdims or sizes is not None else (squeeze(g, part, [axis]) for part in parts))


@rule("ConcatFromSequence")
def concat_from_sequence(g: Context, items: Items, *, axis: int, new_axis: int) -> Value:
    return stack(g, items, axis) if new_axis else concat(g, *items, axis=axis)
