"""Cancels a pair of transposes around a formula, which PyTorch exports around each slice assignment."""

from dataclasses import replace

from cldnn.compiler.graph import Graph, Node
from cldnn.primitives import Permute
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.formulas import Formula
from cldnn.primitives.core.scattering import moved
from cldnn.primitives.expr.expression import At, Coordinate, Expr, Noise, Read


def cancel_transposes(graph: Graph) -> Graph:
    def order_of(id: str) -> list[int] | None:
        node = graph[id]
        is_plain = (
            node.has_own_expression and not node.layout.quantization and graph.updated.isdisjoint(node.inputs)
        )
        if isinstance(node.primitive, Permute) and is_plain:
            return [axis % node.layout.rank for axis in node.primitive.order]
        return None

    def untransposed(leaf: Expr) -> Expr:
        if not (isinstance(leaf, At) and (order := order_of(leaf.node))):
            return leaf
        [source] = graph[leaf.node].inputs
        return replace(
            leaf, node=source, indices=tuple(leaf.indices[order.index(n)] for n in range(len(order)))
        )

    def cancelled(node: Node, g: Builder) -> Node:
        if not (order := order_of(node.id)):
            return node
        inner, inverse = graph[node.inputs[0]], [order.index(axis) for axis in range(len(order))]
        formula = inner.primitive
        if not (isinstance(formula, Formula) and inner.has_own_expression and graph.is_private(inner.id)):
            return node
        leaves = list(formula.term.leaves())
        undoes = any(
            type(x) is Read and order_of(x.node) == inverse and g[x.node] == inner.layout for x in leaves
        )
        if (
            not undoes
            or any(isinstance(x, Noise) for x in leaves)
            or graph.updated.intersection(inner.inputs)
        ):
            return node
        term = moved(g, formula.term, dict(enumerate(map(Coordinate, inverse)))).map_leaves(untransposed)
        direct = Formula(node.id, g.inputs_of(term), term, node.layout, formula.keeps_dtype)
        return replace(Node.of(direct, node.layout), members=(*inner.members, *node.members))

    has_both = all(any(isinstance(node.primitive, kind) for node in graph) for kind in (Permute, Formula))
    return graph.rewritten(cancelled) if has_both else graph
