"""One sum over all the gradients, in a few launches rather than one or two for each tensor."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from operator import add

from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.layout import Format, Shape
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sizes import is_symbolic, typical
from cldnn.primitives.expr.expression import Expr, Read, at, coordinates
from cldnn.training.backward import chained_sum

_MOST_TENSORS = 32
"""Each is an argument of the kernel."""
_MOST_PADDING = 2**21
"""Positions that one reduction may visit in vain. On a GPU they take about as long as its launches."""


def total_of(g: Builder, nodes: Iterable[NodeId], term: Callable[[Expr], Expr]) -> Expr:
    """The sum of `term` over each value of each node. It must be zero at zero, which pads smaller tensors."""

    def total(group: list[NodeId]) -> NodeId:
        space = _enclosing(g, group)
        reads = (Read(id) if g[id].shape == space else at(id, coordinates(len(space))) for id in group)
        return g.total(reduce(add, map(term, reads)), space)

    return Read(chained_sum(map(total, _groups(g, nodes)), g.f32))


def _groups(g: Builder, nodes: Iterable[NodeId]) -> Iterator[list[NodeId]]:
    """Tensors that lie alike, so that none is reordered, and are near in shape."""
    alike: dict[tuple[int, Format, Shape], list[NodeId]] = defaultdict(list)
    for id in sorted(nodes, key=lambda id: (-typical(g[id].size), *map(typical, g[id].shape))):
        # Named sizes join only their equals, since comparing them with others would add guards.
        named = g[id].shape if is_symbolic(g[id].size) else ()
        alike[g[id].rank, g.primitives[id].output_format(g[id].format), named].append(id)
    for ids in alike.values():
        group: list[NodeId] = []
        for id in ids:
            if len(group) == _MOST_TENSORS or _padding(g, [*group, id]) > _MOST_PADDING:
                yield group
                group = []
            group.append(id)
        yield group


def _enclosing(g: Builder, group: list[NodeId]) -> Shape:
    return tuple(map(max, zip(*(g[id].shape for id in group), strict=True)))


def _padding(g: Builder, group: list[NodeId]) -> int:
    return math.prod(_enclosing(g, group)) * len(group) - sum(g[id].size for id in group)
