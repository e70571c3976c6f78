"""Computes a node inside those that read it, wherever the cost model expects that to be faster.

It runs after formats are chosen, when addresses are known. `transforms/inlining.py` has the ways to do it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from math import inf

from cldnn.compiler.graph import Graph, Node
from cldnn.compiler.lowering import LoweredNode, lower, lower_if_possible
from cldnn.compiler.passes.loops import nests_of
from cldnn.compiler.passes.masks import cheap_masks
from cldnn.kernel_selector import selector
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.primitives import Reorder
from cldnn.primitives.core.dtypes import FLOATS, DType
from cldnn.primitives.core.loop_parts import LoopPart
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.expr.expression import Expr, Read, call, number
from cldnn.primitives.ops.bit_cast import BitCast

_LARGEST_EXPRESSION, _DEEPEST_EXPRESSION = 256, 64
_MOST_PARTS, _MOST_INPUTS = 32, 16


def inline_producers(graph: Graph, device: DeviceDescription, kernels: Mapping[NodeId, str]) -> Graph:
    """From the last node to the first, so that each meets its readers in their final form."""
    return _Inliner(graph, device, kernels).result()


class _Inliner:
    def __init__(self, graph: Graph, device: DeviceDescription, kernels: Mapping[NodeId, str]) -> None:
        self._graph, self._device, self._kernels = graph, device, kernels
        self._nodes = dict(graph.nodes)
        self._readers = defaultdict(set, {id: set(readers) for id, readers in graph.dag.succ.items()})
        self._position = {id: at for at, id in enumerate(graph.nodes)}
        self._changed_at = {id: self._position[node.id] for node in graph for id in node.updated}
        self._nests = nests_of(graph)
        self._masks = cheap_masks(graph)
        self._lowered = cache(lambda id: lower(self._nodes[id], graph))
        self._merged: dict[NodeId, LoweredNode] = {}

    def result(self) -> Graph:
        for node in reversed([*self._graph]):
            if self._may_vanish(node) and not self._is_view(node):
                self._try(node)
        return self._graph.with_nodes(self._nodes.values())

    def _try(self, producer: Node) -> None:
        views = [*self._views_of(producer)]
        gone = {producer.id, *(view.id for view in views)}
        ids = sorted({id for own in gone for id in self._readers[own]} - gone, key=self._position.__getitem__)
        readers = [self._nodes[id] for id in ids]
        # A loop would compute it again in each step.
        enters_loop = any(self._nests[id] != self._nests[producer.id] for id in ids)
        if enters_loop or not (readers and all(map(self._may_change, readers))):
            return
        # Its readers run later than it did, when a variable may have changed.
        is_stale = any(self._changed_at.get(id, inf) < self._position[ids[-1]] for id in producer.inputs)
        if is_stale or (len(readers) > 1 and not self._is_cheap(producer)):
            return
        results = {}
        for reader in readers:
            node = self._joined(reader, producer, views)
            lowered = self._fits(node) and lower_if_possible(node, self._graph)
            if not (lowered and _is_small(lowered)):
                return
            results[reader.id] = node, lowered
        if not self._is_better([producer, *views, *readers], [lowered for _, lowered in results.values()]):
            return
        for id in gone:
            for input in self._nodes.pop(id).inputs:
                self._readers[input].discard(id)
        for id, (self._nodes[id], self._merged[id]) in results.items():
            for input in self._nodes[id].inputs:
                self._readers[input].add(id)

    def _is_cheap(self, node: Node) -> bool:
        """Whether several readers may each compute it: they would read no more tensors than they do."""
        varying = sum(not self._graph[id].is_constant for id in node.inputs)
        folds = any(problem.folded for problem in self._lowered(node.id).problems)
        return not folds and (varying <= 1 or node.id in self._masks)

    def _is_better(self, apart: list[Node], together: list[LoweredNode]) -> bool:
        """A kernel that the user forces keeps its node as it is, unless it applies only to the merged one."""
        forced = [(self._kernels[id], node) for node in apart for id in node.members if id in self._kernels]
        if not forced and apart[0].id in self._masks:
            return True
        if not forced:
            return sum(map(self._seconds, together)) < sum(self._seconds(self._current(x.id)) for x in apart)
        if all(kernel in self._ranked(self._current(node.id)) for kernel, node in forced):
            return False
        names = {kernel for kernel, _ in forced}
        return len(names) == 1 and all(names <= self._ranked(lowered).keys() for lowered in together)

    def _joined(self, reader: Node, producer: Node, views: list[Node]) -> Node:
        wanted, parts = set(reader.inputs), []
        for part in reversed([self._with_literals(producer), *views]):
            if part.id in wanted:
                parts.append(part)
                wanted.update(part.inputs)
        inlined = sorted((*parts, *reader.inlined), key=lambda part: self._position[part.id])
        members = (*(id for part in reversed(parts) for id in part.members), *reader.members)
        return replace(reader, inlined=tuple(inlined), members=members)

    def _with_literals(self, node: Node) -> Node:
        """A reader may compute it many times, and should not load a scalar or an all-true mask each time."""

        def literal(leaf: Expr) -> Expr:
            if type(leaf) is not Read or not (source := self._graph[leaf.node]).is_constant:
                return leaf
            layout = source.layout
            if layout.dtype == DType.bool and source.values.all():
                return number(1.0)
            if layout.size != 1 or layout.quantization or layout.dtype not in (*FLOATS, DType.i64):
                return leaf
            value = source.values.item()
            return call("long", value) if layout.dtype == DType.i64 else number(value)

        return replace(node, writes={node.id: node.writes[node.id].map_leaves(literal)})

    def _views_of(self, node: Node) -> Iterator[Node]:
        """Those that see its memory in another shape, each after its own input."""
        for id in sorted(self._readers[node.id], key=self._position.__getitem__):
            if self._may_vanish(view := self._nodes[id]) and self._is_view(view):
                yield from (view, *self._views_of(view))

    def _is_view(self, node: Node) -> bool:
        return not node.inlined and self._lowered(node.id).copied is not None

    def _may_vanish(self, node: Node) -> bool:
        is_needed = node.has_effect or node.id in self._graph.output_nodes
        return self._may_change(node) and not is_needed

    def _may_change(self, node: Node) -> bool:
        # Reorders are where the choice of formats has put them, which has weighed them already.
        reorders = isinstance(node.primitive, Reorder) and node.format != node.layout.format
        is_apart = reorders or isinstance(node.primitive, LoopPart | BitCast) or self._graph.has_doubles(node)
        is_special = node.is_source or node.updated or node.prologue or is_apart
        return not is_special

    def _fits(self, node: Node) -> bool:
        most = min(_MOST_INPUTS, self._device.fused_pointers - 1)
        return len(node.inlined) <= _MOST_PARTS and len(node.inputs) <= most

    def _current(self, id: NodeId) -> LoweredNode:
        return self._merged.get(id) or self._lowered(id)

    def _seconds(self, lowered: LoweredNode) -> float:
        return min(self._ranked(lowered).values(), default=0)

    def _ranked(self, lowered: LoweredNode) -> dict[str, float]:
        return {} if lowered.copied else selector.rank(lowered.problems, self._device).seconds


def _is_small(lowered: LoweredNode) -> bool:
    expressions = [expr for problem in lowered.problems for expr in problem.expressions]
    return all(x.size <= _LARGEST_EXPRESSION and x.depth <= _DEEPEST_EXPRESSION for x in expressions)
