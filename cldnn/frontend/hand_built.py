"""A topology of the user's own primitives, as a template."""

from collections.abc import Mapping, Sequence
from typing import Self

from cldnn.frontend.template import WHOLE, Instance, Region, Template, outputs_with, with_named_sizes
from cldnn.primitives.core.declared import Declared
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.primitive import NodeId, Primitive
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

    def instance(self, shapes: Mapping[NodeId, Shape], region: Region = WHOLE) -> Instance:
        primitives = with_named_sizes(self.added, self.inputs, shapes)
        # A trainer takes any batch size, even where the topology states one.
        sizes = {id: shape[0] for id, shape in shapes.items() if not self.inputs[id].takes(shape)}
        if sizes:
            from cldnn.frontend.batch_size import with_batch_sizes  # It imports the compiler.

            primitives = with_batch_sizes(primitives, sizes)
        return Instance(primitives, self._outputs)
