"""A node's place in the compiled graph, as a factory sees it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from cldnn.kernel_selector.indexing import IndexLike, Tensor
from cldnn.kernel_selector.problems import Folded, Store
from cldnn.primitives.expression import RESULT, Expr, Read
from cldnn.primitives.primitive import NodeId


@dataclass(frozen=True)
class Site:
    inputs: Mapping[NodeId, Tensor]
    output: Tensor
    epilogue: Expr
    """The primitive's own expression, and those of all that were fused into it."""

    def __getitem__(self, id: NodeId) -> Tensor:
        return self.inputs[id]

    def stores(self, position: Iterable[IndexLike], result: Expr = Folded()) -> tuple[Store, ...]:  # noqa: B008
        """Passes `result` through the epilogue, into the output at `position`."""
        indices = tuple(position)

        def bind(leaf: Expr) -> Expr:
            if isinstance(leaf, Read):
                tensor = self.inputs[leaf.node]
                return tensor.broadcast(indices[leaf.first_axis(len(tensor.shape), len(indices)) :])
            return result if leaf == RESULT else leaf

        return (Store(self.output[indices], self.epilogue.map_leaves(bind)),)
