"""Keeps attention's masks as expressions, which take no memory and show the kernel which tokens to skip.

Exporters and constant folding write out causal masks, sliding windows and the positions that they compare.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np

from cldnn.compiler.graph import Graph, Node
from cldnn.primitives.core.dtypes import WIDE_INTEGERS, Array, DType
from cldnn.primitives.core.formulas import Formula
from cldnn.primitives.core.kinds import Elementwise
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.expr.expression import At, Call, Coordinate, Expr, all_of, call, nodes_read, select
from cldnn.primitives.expr.functions import CONVERSIONS, TESTS
from cldnn.primitives.ops.fused_attention import FusedAttention
from cldnn.primitives.ops.recomputed_attention import RecomputedAttention

_LARGEST_POSITION = 2**20
_CHEAP = {*TESTS, *CONVERSIONS, "select", "add", "sub", "mul", "negative", "min", "max"}


def unfold_masks(graph: Graph) -> Graph:
    """Turns the constants behind the scores into expressions of the position, where it can."""
    nodes = dict(graph.nodes)
    for node in (graph[id] for id in _behind_scores(graph)):
        if node.is_constant and (term := _unfolded(node)):
            formula = Formula(node.id, (), term, node.layout, keeps_dtype=True)
            nodes[node.id] = replace(Node.of(formula, node.layout), members=node.members)
    return graph.with_nodes(nodes.values())


def cheap_masks(graph: Graph) -> set[NodeId]:
    """The nodes that attention should compute for itself, however many layers read them.

    They are positions, and the masks of queries x tokens that a few instructions make of smaller tensors.
    Taken one by one they may seem to cost time, since a band shows only once all are inlined.
    """
    behind, positions, masks = _behind_scores(graph), set[NodeId](), set[NodeId]()

    def is_large(id: NodeId) -> bool:
        return behind[id] in combinations(graph[id].layout.shape[-3:], 2) and 1 not in behind[id]

    for node in graph:
        if node.id not in behind or not (_is_map(node) and _is_cheap(node.writes[node.id])):
            continue
        varying = [id for id in node.inputs if graph[id].layout.size != 1]
        if positions.issuperset(varying):
            positions.add(node.id)
        elif is_large(node.id) and all(id in positions or id in masks or not is_large(id) for id in varying):
            masks.add(node.id)
    return positions | masks


def _behind_scores(graph: Graph) -> dict[NodeId, tuple[int, int]]:
    """What the scores read, directly or through maps, with the queries and tokens of that attention."""
    found: dict[NodeId, tuple[int, int]] = {}
    for node in reversed([*graph]):
        if isinstance(node.primitive, FusedAttention | RecomputedAttention):
            (query, key), others = node.primitive.inputs[:2], nodes_read(node.primitive.term)
            found |= dict.fromkeys(others, (graph[query].layout.shape[-2], graph[key].layout.shape[-2]))
        elif node.id in found and _is_map(node):
            found |= dict.fromkeys(node.inputs, found[node.id])
    return found


def _is_map(node: Node) -> bool:
    return not node.updated and (isinstance(node.primitive, Elementwise) or node.primitive.only_moves)


def _is_cheap(expr: Expr) -> bool:
    if isinstance(expr, At):
        return all(map(_is_cheap, expr.indices))
    return not isinstance(expr, Call) or (expr.function in _CHEAP and all(map(_is_cheap, expr.arguments)))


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
