"""Turns the constants behind an attention's mask back into expressions of the position, where it can.

Exporters and constant folding write out causal masks, sliding windows and the positions that they compare.
As expressions they take no memory, and the kernel can skip the tokens that they hide.
"""

from dataclasses import replace

import numpy as np

from cldnn.compiler.graph import Graph, Node
from cldnn.primitives.core.dtypes import WIDE_INTEGERS, Array, DType
from cldnn.primitives.core.formulas import Formula
from cldnn.primitives.expr.expression import Coordinate, Expr, all_of, call, select
from cldnn.primitives.ops.fused_attention import FusedAttention

_LARGEST_POSITION = 2**20


def unfold_masks(graph: Graph) -> Graph:
    nodes, in_scores = dict(graph.nodes), set[str]()
    for node in reversed([*graph]):
        primitive = node.primitive
        if isinstance(primitive, FusedAttention):
            in_scores.update(primitive.inputs[3:])
        elif node.id not in in_scores:
            continue
        elif primitive.is_epilogue or primitive.only_moves or isinstance(primitive, Formula):
            in_scores.update(node.inputs)
        elif node.is_constant and (term := _unfolded(node)):
            formula = Formula(node.id, (), term, node.layout, keeps_dtype=True)
            nodes[node.id] = replace(Node.of(formula, node.layout), members=node.members)
    return graph.with_nodes(nodes.values())


def _unfolded(constant: Node) -> Expr | None:
    layout = constant.layout
    if layout.quantization or layout.size < 2:
        return None
    is_matrix = layout.rank >= 2 and min(layout.shape[-2:]) >= 2
    if is_matrix and (band := _as_band(constant.values, layout.dtype)):
        return band
    return _as_positions(constant.values) if layout.dtype in WIDE_INTEGERS else None


def _as_band(values: Array, dtype: DType) -> Expr | None:
    """If each of its matrices has one value on the same run of diagonals, and another elsewhere."""
    matrix = values[(0,) * (values.ndim - 2)]
    diagonals = np.concatenate([matrix[:0:-1, 0], matrix[0]])
    starts = np.flatnonzero(diagonals[1:] != diagonals[:-1]) + 1
    if not (len(starts) == 1 or (len(starts) == 2 and diagonals[0] == diagonals[-1])):
        return None
    if not (np.array_equal(matrix[1:, 1:], matrix[:-1, :-1]) and (values == matrix).all()):
        return None
    row, column = Coordinate(values.ndim - 2), Coordinate(values.ndim - 1)
    edges = [row + (int(start) + 1 - len(matrix)) for start in starts]
    inside, outside = diagonals[starts[0]], diagonals[0]
    if dtype == DType.bool and not inside and len(edges) == 1:
        return call("lt", column, edges[0])
    is_inside = all_of(call(test, column, edge) for test, edge in zip(("ge", "lt"), edges, strict=False))
    kind = int if dtype in WIDE_INTEGERS else float
    return is_inside if dtype == DType.bool and inside else select(is_inside, kind(inside), kind(outside))


def _as_positions(values: Array) -> Expr | None:
    """If it counts up along one axis, and is the same along the others."""
    first = int(values.flat[0])
    for axis, size in enumerate(values.shape if abs(first) < _LARGEST_POSITION else ()):
        if size > 1 and (np.moveaxis(values, axis, -1) == np.arange(first, first + size)).all():
            return Coordinate(axis) + first if first else Coordinate(axis)
    return None
