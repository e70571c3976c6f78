"""Gives a hand-built topology another batch size."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from cldnn.compiler import validation
from cldnn.primitives import InputLayout, Reshape
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.errors import blaming
from cldnn.primitives.core.primitive import NodeId, Primitive


def with_batch_sizes(primitives: Sequence[Primitive], sizes: Mapping[NodeId, int]) -> list[Primitive]:
    """The primitives with new sizes for axis 0 of the inputs.

    Where a reshape's axis 0 held a whole number of rows for each sample, it still does.
    """
    old, new = validation.inferred(primitives), Builder(expands=False)
    for id, node in old.items():
        primitive = node.primitive
        if isinstance(primitive, InputLayout) and id in sizes:
            primitive = replace(
                primitive, layout=replace(node.layout, shape=(sizes[id], *node.layout.shape[1:]))
            )
        elif isinstance(primitive, Reshape) and node.layout.rank:
            before, after = old[primitive.input].layout.shape, new[primitive.input].shape
            rows = node.layout.shape[0]
            if before[:1] != after[:1] and any(rows % old[input].layout.shape[0] == 0 for input in sizes):
                primitive = replace(primitive, shape=(rows * after[0] // before[0], *primitive.shape[1:]))
        with blaming(id):
            new.insert(primitive)
    return [new.primitives[primitive.id] for primitive in primitives]
