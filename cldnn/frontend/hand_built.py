"""A topology of the user's own primitives, as a template. Only its batch size can change."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

from cldnn.compiler import validation
from cldnn.frontend.template import Declared, Instance, Template, outputs_with
from cldnn.primitives import InputLayout, Reshape
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import blaming
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.primitive import NodeId, Primitive


class HandBuilt(Template):
    def __init__(self, primitives: Sequence[Primitive] = (), outputs: Sequence[NodeId] | None = None) -> None:
        self.added, self._outputs = primitives, outputs
        self.inputs = {p.id: Declared.of(p.layout) for p in primitives if isinstance(p, InputLayout)}

    def extended(self, primitives: Sequence[Primitive]) -> Self:
        outputs = None if self._outputs is None else outputs_with(self._outputs, primitives)
        return type(self)([*self.added, *primitives], outputs)

    def uses(self, id: NodeId) -> bool:
        return any(primitive.id == id for primitive in self.added)

    def instance(self, shapes: Mapping[NodeId, Shape], decided: Mapping[NodeId, Array | None]) -> Instance:
        sizes = {id: shape[0] for id, shape in shapes.items() if shape != self.inputs[id].shape}
        return Instance(_with_batch_sizes(self.added, sizes) if sizes else self.added, self._outputs)


def _with_batch_sizes(primitives: Sequence[Primitive], sizes: Mapping[NodeId, int]) -> list[Primitive]:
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
