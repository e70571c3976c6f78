"""A topology of the user's own primitives, as a template."""

from collections.abc import Mapping, Sequence
from typing import Self

from cldnn.frontend.template import (
    WHOLE,
    ExtensibleTemplate,
    Instance,
    Region,
    named_sizes,
    outputs_with,
    with_named_sizes,
)
from cldnn.primitives.core.declared import Declared
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.sizes import named, names_in, substituted
from cldnn.primitives.core.sources import InputLayout


class HandBuilt(ExtensibleTemplate):
    def __init__(
        self,
        primitives: Sequence[Primitive] = (),
        outputs: Sequence[NodeId] | None = None,
        guards: Sequence[int] = (),
    ) -> None:
        """`guards` are for primitives that were derived from others: they hold where none is negative."""
        self.added, self._outputs, self._guards = primitives, outputs, guards
        self.inputs = {p.id: Declared.of(p.layout) for p in primitives if isinstance(p, InputLayout)}

    def extended(self, primitives: Sequence[Primitive]) -> Self:
        outputs = None if self._outputs is None else outputs_with(self._outputs, primitives)
        return type(self)([*self.added, *primitives], outputs, self._guards)

    def uses(self, id: NodeId) -> bool:
        return any(primitive.id == id for primitive in self.added)

    def instance(self, shapes: Mapping[NodeId, Shape], region: Region = WHOLE) -> Instance:
        self._check_guards(named_sizes(self.inputs, shapes))
        shapes, zero_sizes = self._with_zeros_named(shapes)
        # A trainer takes any batch size, even where the topology states one.
        sizes = {id: shape[0] for id, shape in shapes.items() if not self.inputs[id].takes(shape)}
        stated = {
            p.id: (p.layout.shape[0], *shapes[p.id][1:])
            for p in self.added
            if isinstance(p, InputLayout) and p.id in sizes
        }
        primitives = with_named_sizes(self.added, self.inputs, {**shapes, **stated})
        if sizes:
            from cldnn.frontend.batch_size import with_batch_sizes  # It imports the compiler.

            primitives = with_batch_sizes(primitives, sizes)
        return Instance(primitives, self._outputs, zero_sizes=zero_sizes)

    def _with_zeros_named(self, shapes: Mapping[NodeId, Shape]) -> tuple[dict[NodeId, Shape], list[str]]:
        names: dict[str, int] = {}

        def size_of(declared: int | str, size: int) -> int:
            is_zero = isinstance(declared, str) and size == 0
            return names.setdefault(str(declared), named(str(declared))) if is_zero else size

        own = {id: tuple(map(size_of, self.inputs[id].shape or (), shape)) for id, shape in shapes.items()}
        return own, list(names)

    def _check_guards(self, sizes: Mapping[str, int]) -> None:
        for guard in (guard for guard in self._guards if substituted(guard, sizes) < 0):
            values = ", ".join(f"{name!r} = {sizes[name]}" for name in sorted(names_in([guard])))
            raise Error(
                f"the topology was quantised for sizes with {guard} >= 0, not for {values}; "
                "quantise it again, with batches of such sizes"
            )
