"""Recognises attention that is written out: two matrix products, and a softmax between them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from cldnn.compiler.graph import Graph, Node
from cldnn.primitives import Gemm, Reorder, Reshape, Softmax
from cldnn.primitives.composites.attention import unless_masked
from cldnn.primitives.core.dtypes import FLOATS
from cldnn.primitives.core.formulas import Reduce
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.expr.expression import Call, Expr, Noise, Number, Read, call, number

_LONGEST_CHAIN = 12


class Match(NamedTuple):
    """The nodes of one attention."""

    scoring: list[Node]
    """The first product, and then the elementwise nodes and reshapes that lead to the softmax."""
    weighing: list[Node]
    """The softmax, what follows it, and last the second product."""
    zeroes_nan: bool
    zeroes_masked: bool
    dropout: Expr
    """The factor of each weight."""

    @property
    def nodes(self) -> list[Node]:
        return self.scoring + self.weighing


@dataclass(frozen=True)
class Pattern:
    """Matches backwards, from the second product. Nodes in `untouched` match nothing."""

    graph: Graph
    untouched: Collection[NodeId]
    takes_dropout: bool = False

    def matches(self, last: Node) -> Iterator[Match]:
        product = last.primitive
        if not isinstance(product, Gemm) or product.transpose_a or product.transpose_b:
            return
        weighing, zeroes_nan, maxima = [last], False, []
        dropout = None
        node = self.graph[product.a]
        while not isinstance(node.primitive, Softmax):
            weighing.insert(0, node)
            if self._keeps_rows(node) or self.is_cast(node):
                node = self.graph[node.inputs[0]]
            elif self.takes_dropout and dropout is None and (dropping := self._dropout(node)):
                node, dropout = dropping
            elif guard := self._nan_guard(node) or self._mask_guard(node):
                node, test = guard
                weighing.insert(0, test)
                maxima += [test] * isinstance(test.primitive, Reduce)
                zeroes_nan |= not isinstance(test.primitive, Reduce)
            else:
                return
        if node.primitive.axis not in (-1, node.layout.rank - 1) or any(
            x.inputs != node.inputs for x in maxima
        ):
            return
        for scoring in self._back_to_product(self.graph[node.primitive.input], _LONGEST_CHAIN):
            match = Match(scoring, [node, *weighing], zeroes_nan, bool(maxima), dropout or number(1.0))
            if self._is_closed(match, product.b):
                yield match

    def is_cast(self, node: Node) -> bool:
        """Whether it only converts from one float type to another, or to the same."""
        if len(node.inputs) != 1 or node.writes.get(node.id) != Read(node.inputs[0]):
            return False
        input = self.graph[node.inputs[0]].layout
        return input.shape == node.layout.shape and input.dtype in FLOATS and node.layout.dtype in FLOATS

    def is_free(self, node: Node) -> bool:
        """Whether it may be computed elsewhere, and later."""
        is_steady = node.has_own_expression and self.graph.updated.isdisjoint(node.inputs)
        return is_steady and node.id not in self.untouched

    def _is_closed(self, match: Match, value: NodeId) -> bool:
        """Whether nothing else needs what the nodes compute on the way, as a gradient would."""
        graph, ids = self.graph, {node.id for node in match.nodes}
        inner = ids - {match.weighing[-1].id}
        are_private = all(ids.issuperset(graph.dag.succ[id]) for id in inner)
        are_real = all(x.layout.dtype in FLOATS for x in (*match.scoring, match.weighing[-1]))
        is_apart = value not in ids and graph.output_nodes.isdisjoint(inner)
        return are_private and are_real and is_apart and all(map(self.is_free, match.nodes))

    def _keeps_rows(self, node: Node) -> bool:
        is_reshape = isinstance(node.primitive, Reshape) and node.layout.rank >= 2
        return is_reshape and node.layout.shape[-1:] == self.graph[node.inputs[0]].layout.shape[-1:]

    def _dropout(self, node: Node) -> tuple[Node, Expr] | None:
        """Its input and the factor, if it is what a `Dropout` expands into."""
        match node.writes.get(node.id):
            case Call("select", (Call("ge", (Noise(), _)), Call("mul", (Read() as x, _)), _)) as value:
                return self.graph[x.node], value.substitute(x, number(1.0))
        return None

    def _nan_guard(self, node: Node) -> tuple[Node, Node] | None:
        """`x` and the test, if it is PyTorch's `where(isnan(x), 0, x)`."""
        graph = self.graph
        match node.writes.get(node.id):
            case Call("select", (Read() as test, Read() | Number() as zero, Read() as x)):
                are_plain = (test, x) == (Read(test.node), Read(x.node))
                tests_nan = graph[test.node].writes == {test.node: call("ne", x, x)}
                if are_plain and tests_nan and self._is_zero(zero) and graph[x.node].layout == node.layout:
                    return graph[x.node], graph[test.node]
        return None

    def _is_zero(self, leaf: Read | Number) -> bool:
        if isinstance(leaf, Number):
            return leaf.value == 0
        source = self.graph[leaf.node]
        return type(leaf) is Read and source.is_constant and not source.real_values.any()

    def _mask_guard(self, node: Node) -> tuple[Node, Node] | None:
        """The weights and the rows' maxima, if it zeroes masked rows as the `Attention` primitive does."""
        match value := node.writes.get(node.id):
            case Call("select", (Call("ne", (Read(highest), _)), Read(weights), _)):
                fold, shape = self.graph[highest].primitive, node.layout.shape
                is_maximum = (
                    isinstance(fold, Reduce)
                    and (fold.combine, fold.space, fold.shape) == ("max", shape, (*shape[:-1], 1))
                    and fold.axes == tuple(range(len(shape)))
                    and [fold.term] == [Read(id) for id in fold.inputs]
                )
                if is_maximum and value == unless_masked(weights, highest):
                    return self.graph[weights], self.graph[highest]
        return None

    def _back_to_product(self, node: Node, reach: int) -> Iterator[list[Node]]:
        primitive = node.primitive
        if isinstance(primitive, Gemm):
            yield from [[node]] * (not primitive.transpose_a)
            return
        is_elementwise = primitive.is_epilogue or (isinstance(primitive, Reorder) and self.is_cast(node))
        for input in (self.graph[id] for id in node.inputs if reach):
            is_alike = is_elementwise and input.layout.shape == node.layout.shape
            if (
                (is_alike or self._keeps_rows(node))
                and input.layout.rank >= 2
                and self.graph.is_private(input.id)
            ):
                yield from ([*chain, node] for chain in self._back_to_product(input, reach - 1))
