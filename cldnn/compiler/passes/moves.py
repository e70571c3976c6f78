"""Merges each chain of reshapes, permutes and slices into one strided copy."""

import math
from dataclasses import replace

from cldnn.compiler.graph import Graph, Node
from cldnn.primitives import Permute, Reshape
from cldnn.primitives.core.formulas import Formula
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sizes import always_at_most, typical
from cldnn.primitives.expr.expression import RESULT, At, Coordinate
from cldnn.primitives.expr.linear import linear_form
from cldnn.primitives.ops.strided_copy import Digit, StridedCopy


def merge_moves(graph: Graph) -> Graph:
    moves = {node.id for node in graph if _is_move(node, graph)}

    def dissolves(id: NodeId) -> bool:
        """Whether its readers, going round it, would copy no more than it does."""
        readers = graph.dag.succ[id]
        are_slices = all(isinstance(graph[reader].primitive, Formula) for reader in readers)
        return (
            id not in graph.output_nodes and moves.issuperset(readers) and (len(readers) == 1 or are_slices)
        )

    views: dict[NodeId, StridedCopy] = {}
    copying: set[NodeId] = set()
    nodes = dict(graph.nodes)
    for node in (node for node in graph if node.id in moves):
        [input] = node.inputs
        if input in views and dissolves(input) and (view := _followed_by(views[input], node)):
            views[node.id] = view
            # Reshapes alone cost nothing as they are.
            if input in copying or not isinstance(node.primitive, Reshape):
                copying.add(node.id)
                nodes[node.id] = replace(node, primitive=view.named(node.id), writes={node.id: RESULT})
        elif view := _followed_by(_identity(input, graph[input].layout.shape), node):
            views[node.id] = view
            copying.update([] if isinstance(node.primitive, Reshape) else [node.id])
    return graph.with_nodes(nodes.values())


def _is_move(node: Node, graph: Graph) -> bool:
    if len(node.inputs) != 1 or node.inputs[0] in graph.updated or not node.has_own_expression:
        return False
    layout, primitive = graph[node.inputs[0]].layout, node.primitive
    if layout.quantization or node.layout.quantization or layout.dtype != node.layout.dtype:
        return False
    is_slice = isinstance(primitive, Formula) and isinstance(primitive.term, At) and not primitive.keeps_dtype
    return is_slice or isinstance(primitive, Reshape | Permute)


def _identity(id: NodeId, shape: Shape) -> StridedCopy:
    digits = tuple((Digit(size, axis, 1),) * (size != 1) for axis, size in enumerate(shape))
    return StridedCopy(id, id, digits, (0,) * len(shape))


def _followed_by(view: StridedCopy, node: Node) -> StridedCopy | None:
    """The strided copy that does `view` and then `node`, or None if no single one can."""
    match node.primitive:
        case Permute(order=order):
            return replace(view, digits=tuple(view.digits[axis] for axis in order))
        case Formula(term=At() as read):
            return _sliced(view, read, node.layout.shape)
    return _reshaped(view, node.layout.shape)


def _reshaped(view: StridedCopy, shape: Shape) -> StridedCopy | None:
    """`view` reshaped; or None if a new axis would split a digit that its size does not divide."""
    pending: list[Digit] = []
    for digit in reversed([digit for axis in view.digits for digit in axis]):
        if pending and (digit.axis, digit.step) == (pending[-1].axis, pending[-1].size * pending[-1].step):
            pending[-1] = pending[-1]._replace(size=pending[-1].size * digit.size)
        else:
            pending.append(digit)
    axes = []
    for size in shape:
        own = []
        while size != 1:
            if not pending:
                return None
            digit = pending.pop()
            taken = size if digit.size % size == 0 else digit.size
            if size % taken:
                return None
            if (left := digit.size // taken) != 1:
                pending.append(digit._replace(size=left))
            own.append(Digit(taken, digit.axis, digit.step * left))
            size //= taken
        axes.append(tuple(own))
    return None if pending else replace(view, digits=tuple(axes))


def _sliced(view: StridedCopy, read: At, shape: Shape) -> StridedCopy | None:
    """`view` sliced; or None unless each index is in bounds, and constant or linear in its own axis."""
    start, axes = list(view.start), dict[int, tuple[Digit, ...]]()
    for index, digits in zip(read.indices, view.digits, strict=True):
        if (line := linear_form(index, Coordinate)) is None:
            return None
        length = math.prod(digit.size for digit in digits)
        terms = [
            (x.axis, step)
            for x, step in line.terms.items()
            if isinstance(x, Coordinate) and shape[x.axis] != 1
        ]
        last = line.constant + sum(step * (shape[axis] - 1) for axis, step in terms)
        # A slice of no values may lie anywhere.
        bounds = (0, line.constant), (last + 1, length)
        if any(typical(step) < 0 for _, step in terms):
            bounds = (0, last), (line.constant + 1, length)
        if len(terms) > 1 or not all(always_at_most(*pair) for pair in bounds):
            return None
        rest = line.constant
        for digit in reversed(digits):
            count, rest = (rest, 0) if digit is digits[0] else (rest % digit.size, rest // digit.size)
            start[digit.axis] += count * digit.step
        for axis, step in terms:
            takes_all = (step, shape[axis]) == (1, length)
            if axis in axes or not (takes_all or len(digits) == 1):
                return None
            axes[axis] = digits if takes_all else (Digit(shape[axis], digits[0].axis, digits[0].step * step),)
    if any(size != 1 and axis not in axes for axis, size in enumerate(shape)):
        return None
    return replace(view, digits=tuple(axes.get(axis, ()) for axis in range(len(shape))), start=tuple(start))
