"""Attention fusion: replaces `softmax(f(query @ key)) @ value` by one node that never stores the scores."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from cldnn.compiler.graph import Graph, Node
from cldnn.kernel_selector import selector
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.primitives import Gemm, Permute, Softmax
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import FLOATS, NARROW_FLOATS
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.expr.expression import RESULT, Call, Expr, Number, Read, call, nodes_read
from cldnn.primitives.ops.fused_attention import FusedAttention

_LONGEST_CHAIN = 4
_LARGEST_SCORE = 64


def fuse_attention(graph: Graph, untouched: Collection[NodeId], device: DeviceDescription) -> Graph:
    """Fuses attention in 16 bits, or in f32 at such a precision. Nodes in `untouched` are left alone."""
    has_softmax = any(isinstance(node.primitive, Softmax) for node in graph)
    return graph.rewritten(_Pattern(graph, untouched, device).fused) if has_softmax else graph


@dataclass(frozen=True)
class _Pattern:
    """Matches the attention pattern backwards, from its second matrix product."""

    graph: Graph
    untouched: Collection[NodeId]
    device: DeviceDescription

    def fused(self, node: Node, g: Builder) -> Node:
        graph, last = self.graph, node.primitive
        if not isinstance(last, Gemm) or not self._is_free(node) or last.transpose_a or last.transpose_b:
            return node
        weights, *guard = self._unguarded(graph[last.a])
        softmax, shape = weights.primitive, weights.layout.shape
        is_inner = self._is_inner(graph[last.a]) and self._is_free(weights)
        if not (isinstance(softmax, Softmax) and is_inner and softmax.axis in (-1, len(shape) - 1)):
            return node
        if last.a == last.b or not (found := self._back_to_product(softmax.input, shape, _LONGEST_CHAIN)):
            return node
        chain, score = found
        first = chain[0].primitive
        assert isinstance(first, Gemm)
        operands = [graph[id].layout for id in (first.a, first.b, last.b)]
        if first.transpose_a or any(x.shape[:-2] != shape[:-2] or x.dtype not in FLOATS for x in operands):
            return node
        if not selector.has_fused_attention(operands[0].shape[-1], operands[2].shape[-1], self.device):
            return node
        query, score = self._unscaled(first.a, score)
        key, score = self._unscaled(first.b, score)
        if not first.transpose_b:
            key = g.add(Permute, key, (*range(len(shape) - 2), -1, -2))
        attention = FusedAttention(node.id, (query, key, last.b, *nodes_read(score)), score, bool(guard))
        return replace(
            node, primitive=attention, members=tuple(x.id for x in (*chain, weights, *guard, node))
        )

    def _unguarded(self, node: Node) -> list[Node]:
        """Looks through PyTorch's `where(isnan(x), 0, x)` after a softmax: gives `x`, then any such nodes."""
        graph = self.graph
        match node.writes.get(node.id):
            case Call("select", (Read() as test, Read() as zero, Read() as x)) if x == Read(x.node):
                is_zero = graph[zero.node].is_constant and not graph[zero.node].real_values.any()
                tests_nan = test == Read(test.node) and graph[test.node].writes == {
                    test.node: call("ne", x, x)
                }
                are_alone = graph.is_private(test.node) and len(graph.dag.succ[x.node]) == 2
                is_inner = are_alone and x.node not in graph.output_nodes and test.node not in self.untouched
                if is_zero and tests_nan and is_inner and graph[x.node].layout == node.layout:
                    return [graph[x.node], graph[test.node], node]
        return [node]

    def _back_to_product(self, id: NodeId, shape: Shape, reach: int) -> tuple[list[Node], Expr] | None:
        """The first product and the elementwise nodes after it, and the score that they compute."""
        node = self.graph[id]
        if not (reach and self._is_inner(node) and node.layout.shape == shape):
            return None
        if isinstance(node.primitive, Gemm):
            return [node], RESULT
        for input in node.inputs if node.primitive.is_epilogue else ():
            if found := self._back_to_product(input, shape, reach - 1):
                score = node.writes[id].substitute(Read(input), found[1])
                if input not in nodes_read(score) and score.size <= _LARGEST_SCORE:
                    return [*found[0], node], score
        return None

    def _unscaled(self, id: NodeId, score: Expr) -> tuple[NodeId, Expr]:
        """Moves an operand's scalar factor into the score, so that the copies around it can merge."""
        graph = self.graph
        match graph[id].writes.get(id):
            case Call("mul", (Read() as x, Read() | Number() as factor)) if self._is_inner(graph[id]):
                is_scalar = all(graph[read].layout.size == 1 for read in nodes_read(factor))
                are_plain = not any(type(leaf) not in (Read, Number) for leaf in (x, factor))
                if is_scalar and are_plain and graph[x.node].layout == graph[id].layout:
                    return x.node, score.substitute(RESULT, RESULT * factor)
        return id, score

    def _is_free(self, node: Node) -> bool:
        dtypes = FLOATS if self.graph.precision.narrow_type else NARROW_FLOATS
        is_steady = node.has_own_expression and self.graph.updated.isdisjoint(node.inputs)
        return is_steady and node.layout.dtype in dtypes and node.id not in self.untouched

    def _is_inner(self, node: Node) -> bool:
        return self._is_free(node) and self.graph.is_private(node.id)
