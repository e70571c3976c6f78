"""A topology of the user's own primitives, as a template. Only its batch size can change."""

from collections.abc import Mapping, Sequence
from typing import Self

from cldnn.frontend.template import Instance, Template, outputs_with
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.sizes import Declared
from cldnn.primitives.core.sources import InputLayout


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
        if not sizes:
            return Instance(self.added, self._outputs)
        from cldnn.frontend.batch_size import with_batch_sizes  # It imports the compiler.

        return Instance(with_batch_sizes(self.added, sizes), self._outputs)
