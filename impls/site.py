"""The `Site` that a factory is given: a node's tensors and its fused epilogue."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from cldnn.kernel_selector.ir.elements import Lookup, Position, Tensor, Uniform
from cldnn.kernel_selector.ir.indexing import Index, IndexLike, flat_index, index_of
from cldnn.kernel_selector.ir.problems import Folded, Store
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.expr.expression import RESULT, At, Coordinate, Expr, Noise, Read
from cldnn.primitives.expr.linear import Linear, linear_form

_FIRST_FOLD = Folded()


@dataclass(frozen=True)
class Site:
    """One node's tensors, by id, and what it writes. `stores` applies the epilogue for the factory."""

    tensors: Mapping[NodeId, Tensor]
    writes: Mapping[NodeId, Expr]
    """The node's output, or the variables that it updates, with everything that was fused into each."""

    def __getitem__(self, id: NodeId) -> Tensor:
        return self.tensors[id]

    @property
    def output(self) -> Tensor:
        return self.tensors[next(iter(self.writes))]

    def stores(
        self,
        position: Iterable[IndexLike],
        result: Expr = _FIRST_FOLD,
        only: Collection[NodeId] | None = None,
    ) -> tuple[Store, ...]:
        """Passes `result` through the epilogue, into each written tensor at `position`."""
        indices = tuple(position)
        return tuple(
            Store(self[id][indices], self.bind(expr, indices, self[id].shape).substitute(RESULT, result))
            for id, expr in self.writes.items()
            if only is None or id in only
        )

    def bind(self, expr: Expr, indices: tuple[IndexLike, ...], shape: Shape) -> Expr:
        """Lowers a graph expression to kernel IR, at the position `indices` of `shape`."""

        def bound(leaf: Expr) -> Expr:
            match leaf:
                case Noise():
                    return Uniform(flat_index(indices, shape), leaf.seed, self[leaf.node][()])
                case At():
                    return self._at(leaf)
                case Read():
                    tensor = self[leaf.node]
                    return tensor.broadcast(
                        indices[axis] for axis in leaf.axes(len(tensor.shape), len(shape))
                    )
                case Coordinate():
                    return Position(index_of(indices[leaf.axis]))
            return leaf

        return expr.map_leaves(bound)

    def _at(self, read: At) -> Expr:
        """Lowers a read with bound indices: to an `Element` if they are affine, or else to a `Lookup`."""
        lines = [linear_form(index, Position) for index in read.indices]
        element = replace(self[read.node][(_index(line) if line else 0 for line in lines)], fill=read.fill)
        computed = tuple((axis, read.indices[axis]) for axis, line in enumerate(lines) if line is None)
        return Lookup(element, computed) if computed else element


def _index(line: Linear) -> Index:
    terms = (leaf.index * factor for leaf, factor in line.terms.items() if isinstance(leaf, Position))
    return sum(terms, Index(constant=line.constant))
