"""Rewrites a batch norm's variance so that its sum need not wait for the mean, and can share its launch.

For any `s`, `sum((x - mean)^2)` is `sum((x - s)^2) - count * (mean - s)^2`. That cancels little if `s` is a
typical `x`, so it is the median of three. It is done only for 16-bit `x`, which lacks the digits at risk.
"""

import math
from dataclasses import replace

from cldnn.compiler.graph import Graph, Node
from cldnn.primitives.core.dtypes import NARROW_FLOATS
from cldnn.primitives.core.formulas import Reduce
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.expr.expression import RESULT, Coordinate, Expr, Read, at, call
from cldnn.primitives.ops.batch_norm import NormaliseByBatch


def shift_variances(graph: Graph) -> Graph:
    nodes = dict(graph.nodes)
    for norm in (node.primitive for node in graph):
        if isinstance(norm, NormaliseByBatch) and graph[norm.input].layout.dtype in NARROW_FLOATS:
            for id in graph[norm.variance].inputs:
                nodes[id] = _shifted(graph[id], norm)
    return graph.with_nodes(nodes.values())


def _shifted(squares: Node, norm: NormaliseByBatch) -> Node:
    if not isinstance(total := squares.primitive, Reduce) or total.inputs != (norm.input, norm.mean):
        return squares
    near = Read(norm.input) - _typical(norm.input, total.space, Coordinate(1))
    offset = Read(norm.mean) - _typical(norm.input, total.space, Coordinate(0))
    count = math.prod(total.space[axis] for axis in total.folded_axes)
    return replace(
        squares,
        primitive=replace(total, inputs=(norm.input,), term=near * near),
        writes={squares.id: call("relu", RESULT - offset * offset * count)},
    )


def _typical(id: NodeId, shape: Shape, feature: Expr) -> Expr:
    samples, *space = (
        [(size - 1) * quarter // 4 for quarter in (1, 2, 4)] for size in (shape[0], *shape[2:])
    )
    a, b, c = (at(id, (sample, feature, *cell)) for sample, *cell in zip(samples, *space, strict=True))
    return call("max", call("min", a, b), call("min", call("max", a, b), c))
