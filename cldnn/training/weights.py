"""Which `MutableData` are weights, and the warning about one that no step would change."""

import warnings
from collections.abc import Collection, Mapping, Sequence

from cldnn.compiler.graph import Node
from cldnn.primitives import Cast, MutableData, Reorder
from cldnn.primitives.core.dtypes import FLOATS, DType
from cldnn.primitives.core.primitive import NodeId, Primitive


def warn_of_untrained(
    given: Sequence[Primitive], nodes: Mapping[NodeId, Node], updated: Collection[NodeId]
) -> None:
    """`given` are the primitives that the user wrote, and `nodes` those of the whole forward graph.

    It is no error, since a `MutableData` may also be state that the user writes, or serve another head.
    """
    stuck = _weights(nodes).difference(updated)
    for id in (x.id for x in given if isinstance(x, MutableData) and x.id in stuck):
        fix = "if it is not to train, make it Data or an input"
        warnings.warn(f"node {id!r}: {_cause(nodes[id])}; {fix}", stacklevel=4)


def _cause(node: Node) -> str:
    if node.layout.dtype not in FLOATS:
        return f"a weight of {node.layout.dtype} values cannot be trained, so store it as f32"
    return (
        "it cannot be trained, since the loss does not depend on it, "
        "or only through comparisons, sign or integers"
    )


def _weights(nodes: Mapping[NodeId, Node]) -> set[NodeId]:
    """The nodes that are read as real numbers. Indices, conditions and running statistics are not."""
    found: set[NodeId] = set()
    for node in reversed(list(nodes.values())):
        primitive, is_real = node.primitive, node.layout.dtype in FLOATS
        converts = isinstance(primitive, Cast | Reorder) if is_real else node.id in found
        found.update(primitive.weight_ids)
        found.update(
            id
            for id in primitive.dependencies
            if nodes[id].layout.dtype in FLOATS or (converts and nodes[id].layout.dtype != DType.bool)
        )
    return found.difference(*(node.primitive.untrained_ids for node in nodes.values()))
