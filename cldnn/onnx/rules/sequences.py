"""Lists of tensors inside a model. Items of one shape may be the rows of a single tensor."""

from cldnn import primitives as p
from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.rules.control import first_axis_to, stack
from cldnn.onnx.rules.indexing import gather
from cldnn.onnx.rules.movement import concat, split, squeeze
from cldnn.onnx.value import Body, Items, ItemsOrRows, Rows, Value
from cldnn.primitives.composites.axes import axis_of, with_item
from cldnn.primitives.composites.loops import has_few
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.sizes import minimum


@rule("SequenceEmpty", "SequenceConstruct")
def construct(g: Context, *items: Value, dtype: int = 1) -> Items:
    return items


@rule("SequenceAt")
def item(g: Context, items: ItemsOrRows, position: Value) -> Value:
    match items:
        case (Rows(whole),):
            return gather(g, whole, g.reshape(position, ()), axis=0)
    listed: Items = g.listed(items)
    return listed[int(g.evaluate(position).item())]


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
def length(g: Context, items: ItemsOrRows) -> Value:
    return g.constant(sum(x.whole.shape[0] if isinstance(x, Rows) else 1 for x in items), DType.i64)


@rule("SplitToSequence")
def split_to_sequence(
    g: Context, x: Value, split_sizes: Value | None = None, *, axis: int, keepdims: int
) -> ItemsOrRows:
    sizes = g.evaluate_sizes(split_sizes) if split_sizes else None
    axis, by_one = axis_of(axis, x.shape), sizes is None or (sizes.ndim == 0 and abs(sizes.item() - 1) < 1)
    # The standard ignores `keepdims` beside a size, but PyTorch's `unbind` and ONNX Runtime do not.
    drops_axis = by_one and not keepdims
    if by_one and x.node and not has_few(x.shape[axis]):
        rows = g.add(p.Permute, x, (axis, *with_item(range(x.rank), axis)))
        return (Rows(rows if drops_axis else g.reshape(rows, (x.shape[axis], *with_item(x.shape, axis, 1)))),)
    if not (x.shape[axis] or (sizes is not None and sizes.ndim and sizes.size)):
        return ()
    if sizes is None or sizes.ndim == 0:
        size, total = 1 if sizes is None else sizes.item(), x.shape[axis]
        g.builder.require_room(count := (total + size - 1) // size)
        parts = split(g, x, [minimum(size, total - part * size) for part in range(count)], axis=axis)
    else:
        parts = split(g, x, sizes.tolist(), axis=axis)
    return tuple((squeeze(g, part, [axis]) for part in parts) if drops_axis else parts)


@rule("ConcatFromSequence")
def concat_from_sequence(g: Context, items: ItemsOrRows, *, axis: int, new_axis: int) -> Value:
    def joined(item: Value | Rows) -> Value:
        if not isinstance(item, Rows):
            return stack(g, [item], axis) if new_axis else item
        if new_axis:
            return first_axis_to(g, item.whole, axis)
        count, *shape = item.whole.shape
        at = axis_of(axis, shape)
        return g.reshape(first_axis_to(g, item.whole, at), with_item(shape, at, count * shape[at]))

    if new_axis and not any(isinstance(item, Rows) for item in items):
        return stack(g, g.listed(items), axis)
    return concat(g, *map(joined, items), axis=axis)


@rule("SequenceMap")
def sequence_map(g: Context, *inputs: Items | Value, body: Body) -> list[Items]:
    [count] = {len(x) for x in inputs if isinstance(x, tuple)}
    outputs = g.outputs
    results = [body([x[at] if isinstance(x, tuple) else x for x in inputs]) for at in range(count)]
    return [tuple(result[output] for result in results) for output in range(outputs)]
