"""A topology before its shapes are settled."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.sizes import Declared
from cldnn.primitives.core.sources import InputLayout


@dataclass(frozen=True)
class Instance:
    """The primitives for one set of shapes."""

    primitives: Sequence[Primitive]
    outputs: Sequence[NodeId] | None = None
    """If they are not simply the nodes that nothing reads."""
    empty: Mapping[NodeId, Array] = field(default_factory=dict)
    """The outputs that hold no values."""
    wanted: NodeId | None = None
    """A node whose value decides a shape. The primitives then compute only that."""
    pins: bool = False
    """Whether later instances take that value as an input, and are not specialised for it."""

    @property
    def is_static(self) -> bool:
        """Whether these primitives alone give every output, whatever the inputs hold."""
        return not (self.wanted or self.empty)

    def static(self, purpose: str) -> Self:
        if not self.is_static:
            raise Error(
                f"the model's shapes depend on its inputs' values; {purpose} only the part before that"
            )
        return self


class Template(ABC):
    added: Sequence[Primitive]
    """The primitives that the user wrote."""
    inputs: Mapping[NodeId, Declared]
    digest: str | None = None
    """Of all that its instances depend on, if it comes from files. Only then are its executables cached."""

    @abstractmethod
    def instance(self, shapes: Mapping[NodeId, Shape], decided: Mapping[NodeId, Array | None]) -> Instance:
        """`shapes` are those of all inputs. `decided` holds what was wanted so far, or None if pinned."""

    @abstractmethod
    def extended(self, primitives: Sequence[Primitive]) -> "Template": ...

    @abstractmethod
    def uses(self, id: NodeId) -> bool: ...

    def save(self, path: Path, variables: Mapping[NodeId, Array]) -> None:
        raise Error("the topology does not come from an ONNX model; save a checkpoint instead")

    def check_trained(self, primitives: Sequence[Primitive], updated: Collection[NodeId]) -> None:  # noqa: B027
        """Tells of a model's weights that were asked to train, but that a training step does not update."""

    @property
    def fixed_shapes(self) -> dict[NodeId, Shape] | None:
        """Of all inputs, if none is dynamic or empty."""
        shapes = {id: shape for id, input in self.inputs.items() if (shape := input.fixed_shape) is not None}
        return (
            None if len(shapes) < len(self.inputs) or any(0 in shape for shape in shapes.values()) else shapes
        )

    def settled(self) -> Instance | None:
        """The only instance, if neither shapes nor values can make a difference."""
        if (shapes := self.fixed_shapes) is None:
            return None
        instance = self.instance(shapes, {})
        return instance if instance.is_static else None


def outputs_with(outputs: Sequence[NodeId], added: Sequence[Primitive]) -> list[NodeId]:
    """The outputs once more primitives have been built on them."""
    read = {id for primitive in added for id in primitive.dependencies}
    computed = (p.id for p in added if not (p.updates() or isinstance(p, InputLayout)))
    return [id for id in (*outputs, *computed) if id not in read]


def still_dynamic(template: Template) -> Error:
    shapes = {id: input.shape for id, input in template.inputs.items()}
    return Error(
        f"the model's shapes depend on its inputs {shapes}; "
        "fix the named sizes with shapes=, or run a network once and use its program"
    )
