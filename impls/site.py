"""A node's place in the compiled graph, as a factory sees it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from cldnn.kernel_selector.indexing import IndexLike, Position, Tensor, Uniform, flat_index, index_of
from cldnn.kernel_selector.problems import Folded, Store
from cldnn.primitives.expression import RESULT, Coordinate, Expr, Noise, Read
from cldnn.primitives.layout import Shape
from cldnn.primitives.primitive import NodeId

_FIRST_FOLD = Folded()


@dataclass(frozen=True)
class Site:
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
        """`expr` at one position of `shape`."""

        def bound(leaf: Expr) -> Expr:
            match leaf:
                case Noise():
                    return Uniform(flat_index(indices, shape), leaf.seed, self[leaf.node][()])
                case Read():
                    tensor = self[leaf.node]
                    return tensor.broadcast(
                        indices[axis] for axis in leaf.axes(len(tensor.shape), len(shape))
                    )
                case Coordinate():
                    return Position(index_of(indices[leaf.axis]))
            return leaf

        return expr.map_leaves(bound)
