"""Attention fusion: replaces `softmax(f(query @ key)) @ value` by one node that never stores the scores."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from cldnn.compiler.graph import Graph, Node
from cldnn.compiler.passes.attention_pattern import Match, Pattern
from cldnn.kernel_selector.attention_choice import is_worth_fusing
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.primitives import Gemm, Permute, Reshape, Softmax
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import FLOATS, DType
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.limits import MAX_RANK
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.expr.expression import (
    RESULT,
    Call,
    Coordinate,
    Expr,
    Number,
    Read,
    Result,
    at,
    call,
    nodes_read,
    number,
    row_major,
)
from cldnn.primitives.ops.fused_attention import FusedAttention

_LARGEST_SCORE = 128


def fuse_attention(graph: Graph, untouched: Collection[NodeId], device: DeviceDescription) -> Graph:
    """Nodes in `untouched` are left alone."""
    if not any(isinstance(node.primitive, Softmax) for node in graph):
        return graph
    fuser = Fuser(graph, Pattern(graph, untouched), device)
    return graph.rewritten(fuser.fused)


@dataclass(frozen=True)
class _Space:
    """The shape of the scores, with enough axes that each shape that they pass through merges some."""

    shape: Shape
    parts: dict[Shape, list[list[int]]]
    """For each of those shapes, the axes here that make up each of its own."""

    @classmethod
    def of(cls, shapes: Sequence[Shape]) -> "_Space | None":
        if len(set(shapes)) == 1:
            return cls(shapes[0], {shapes[0]: [[axis] for axis in range(len(shapes[0]))]})
        left = {shape: list(shape[:-1]) for shape in shapes}
        sizes: list[int] = [*[1] * any(shape[-2] == 1 for shape in shapes), shapes[0][-1]]
        parts = {shape: [*([] for _ in shape[:-2]), [-2] * (len(sizes) - 1), [-1]] for shape in shapes}
        while True:
            for rest in left.values():
                while rest and rest[-1] == 1:
                    rest.pop()
            if not all(left.values()):
                break
            lasts = [rest[-1] for rest in left.values()]
            if (size := next((x for x in lasts if all(y % x == 0 for y in lasts)), None)) is None:
                return None
            sizes.insert(0, size)
            for shape, rest in left.items():
                rest[-1] //= size
                parts[shape][len(rest) - 1].insert(0, -len(sizes))
        counted = {shape: [[x + len(sizes) for x in axes] for axes in own] for shape, own in parts.items()}
        return None if any(left.values()) or len(sizes) > MAX_RANK else cls(tuple(sizes), counted)

    def sizes(self, axes: Sequence[int]) -> list[int]:
        return [self.shape[axis] for axis in axes]

    def expression(self, expr: Expr, shape: Shape, graph: Graph, scores: NodeId) -> Expr:
        """`expr`, which is written for the positions of `shape`, for the positions here."""
        position = [row_major(map(Coordinate, axes), self.sizes(axes)) for axes in self.parts[shape]]

        def moved(leaf: Expr) -> Expr:
            if type(leaf) is Read and leaf != Read(scores):
                own = graph[leaf.node].layout.shape
                pairs = zip(own, leaf.axes(len(own), len(shape)), strict=True)
                return at(leaf.node, (0 if size == 1 else position[axis] for size, axis in pairs))
            return position[leaf.axis] if isinstance(leaf, Coordinate) else leaf

        return expr if shape == self.shape else expr.map_leaves(moved)

    def leading(self, batch: Shape, scores: Shape, has_rows: bool) -> Shape:
        """The sizes here, but for the last two, of an operand of the product with those scores."""
        *groups, rows, _ = self.parts[scores]
        padded = (*[1] * (len(groups) - len(batch)), *batch)
        own = [axes for axes, size in zip(groups, padded, strict=True) if size != 1] + [rows] * has_rows
        varying = {axis for axes in own for axis in axes}
        return tuple(size if axis in varying else 1 for axis, size in enumerate(self.shape[:-2]))


@dataclass(frozen=True)
class Fuser:
    graph: Graph
    pattern: Pattern
    device: DeviceDescription

    def fused(self, node: Node, g: Builder) -> Node:
        return next(filter(None, (self._fused(match, g) for match in self.pattern.matches(node))), node)

    def is_worth_it(self, sizes: Sequence[int], dtypes: Sequence[DType], score: Expr) -> bool:
        return is_worth_fusing(sizes, dtypes, self.graph.precision, self.device)

    def primitive(
        self, g: Builder, operands: Sequence[NodeId], score: Expr, match: Match
    ) -> Callable[[NodeId], Primitive]:
        """The node that replaces `match`, but for its id."""
        return partial(
            FusedAttention,
            inputs=(*operands, *nodes_read(score)),
            term=score,
            zeroes_nan=match.zeroes_nan,
            zeroes_masked=match.zeroes_masked,
            dtype=match.weighing[-1].layout.dtype,
        )

    def _fused(self, match: Match, g: Builder) -> Node | None:
        graph, node = self.graph, match.weighing[-1]
        first, last = match.scoring[0].primitive, node.primitive
        assert isinstance(first, Gemm)
        assert isinstance(last, Gemm)
        products, weights = match.scoring[0].layout.shape, graph[last.a].layout.shape
        space = _Space.of([*(x.layout.shape for x in match.scoring), weights])
        if not space or weights[:-1] != node.layout.shape[:-1] or not (score := self._score(match, space)):
            return None

        query, score = self._unscaled(first.a, score)
        key, score = self._unscaled(first.b, score)
        value = self._before_cast_up(last.b) if self._is_cast_down(node) else last.b
        score = _tidied(score)
        dtypes = [graph[id].layout.dtype for id in (query, key, value)]
        *batch, queries, tokens = space.shape
        depth, columns = graph[first.a].layout.shape[-1], node.layout.shape[-1]
        sizes = math.prod(batch), queries, tokens, depth, columns
        if not (set(dtypes) <= set(FLOATS) and self.is_worth_it(sizes, dtypes, score)):
            return None

        def shaped(id: NodeId, shape: Shape) -> NodeId:
            return id if g[id].shape == shape else g.add(Reshape, id, shape)

        key = shaped(key, g[first.b].shape)
        if not first.transpose_b:
            key = g.add(Permute, key, (*range(g[key].rank - 2), -1, -2))
        operands = (
            shaped(query, (*space.leading(g[first.a].shape[:-2], products, True), queries, depth)),
            shaped(key, (*space.leading(g[first.b].shape[:-2], products, False), tokens, depth)),
            shaped(value, (*space.leading(g[last.b].shape[:-2], weights, False), tokens, columns)),
        )
        fused = self.primitive(g, operands, score, match)
        members = tuple(x.id for x in match.nodes)
        if space.shape == weights:
            return replace(node, primitive=fused(node.id), members=members)
        reshape = Reshape(node.id, g.add(fused), node.layout.shape)
        return replace(Node.of(reshape, node.layout), members=members)

    def _score(self, match: Match, space: _Space) -> Expr | None:
        score: Expr = RESULT
        for before, node in zip(match.scoring, match.scoring[1:], strict=False):
            if not isinstance(node.primitive, Reshape):
                value = node.writes[node.id].map_leaves(self._literal)
                own = space.expression(value, node.layout.shape, self.graph, before.id)
                score = own.substitute(Read(before.id), score)
                if before.id in nodes_read(score) or score.size > _LARGEST_SCORE:
                    return None
        return score

    def _unscaled(self, id: NodeId, score: Expr) -> tuple[NodeId, Expr]:
        """Moves an operand's scalar factor into the score, so that the copies around it can merge."""
        graph = self.graph
        match graph[id].writes.get(id):
            case Call("mul" | "div" as function, (Read() as x, Read() | Number() as factor)):
                is_scalar = all(graph[read].layout.size == 1 for read in nodes_read(factor))
                are_plain = not any(type(leaf) not in (Read, Number) for leaf in (x, factor))
                is_inner = self.pattern.is_free(graph[id]) and graph.is_private(id)
                if is_scalar and are_plain and is_inner and graph[x.node].layout == graph[id].layout:
                    scalar = self._without_axes(self._literal(factor))
                    id, score = x.node, score.substitute(RESULT, call(function, RESULT, scalar))
        return self._before_cast_up(id), score

    def _without_axes(self, scalar: Expr) -> Expr:
        """The scores may have fewer axes than the operand that it scaled."""
        rank = self.graph[scalar.node].layout.rank if isinstance(scalar, Read) else 0
        return at(nodes_read(scalar)[0], [0] * rank) if rank > 2 else scalar

    def _literal(self, leaf: Expr) -> Expr:
        """A number for a real constant that has one value throughout, such as a scale or an empty mask."""
        if type(leaf) is not Read or not (source := self.graph[leaf.node]).is_constant:
            return leaf
        values = source.values
        is_uniform = source.layout.dtype in FLOATS and values.size and (values == values.flat[0]).all()
        return number(float(values.flat[0])) if is_uniform else leaf

    def _before_cast_up(self, id: NodeId) -> NodeId:
        """The narrower tensor that holds the same values in the same order, if there is one."""
        node = self.graph[id]
        while isinstance(node.primitive, Reshape) and self.pattern.is_free(node):
            node = self.graph[node.inputs[0]]
        if self.pattern.is_cast(node) and self.pattern.is_free(node) and node.layout.dtype == DType.f32:
            return node.inputs[0] if self.graph[node.inputs[0]].layout.dtype != DType.f32 else id
        return id

    def _is_cast_down(self, node: Node) -> bool:
        """Whether the result is narrowed at once, so that the model would not notice narrow weights."""
        while self.graph.is_private(node.id):
            [node] = (self.graph[id] for id in self.graph.dag.succ[node.id])
            if not isinstance(node.primitive, Reshape | Permute):
                return self.pattern.is_cast(node) and node.layout.dtype != DType.f32
        return False


def _tidied(score: Expr) -> Expr:
    """With constant factors merged, and without the addition of zero."""
    if not isinstance(score, Call):
        return score
    match tidy := Call(score.function, tuple(map(_tidied, score.arguments))):
        case Call("mul", (Call("mul", (Result(), Number() as first)), Number() as second)):
            return RESULT * (first.value * second.value)
        case Call("add", (x, Number(value=0))) if RESULT in x.leaves():
            return x
    return tidy
