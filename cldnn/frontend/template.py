"""A topology before its shapes are settled."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Self

from cldnn.primitives.core.arguments import integer, sequence
from cldnn.primitives.core.dtypes import Array, DType
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.layout import Layout, Shape
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.sources import InputLayout


@dataclass(frozen=True)
class Declared:
    """What an input accepts. A name stands for any size, and no shape for any rank."""

    dtype: DType
    shape: tuple[int | str, ...] | None

    ANY: ClassVar[str] = "?"
    """The name of sizes that have nothing to do with each other."""

    @classmethod
    def of(cls, layout: Layout) -> Self:
        return cls(layout.dtype, layout.shape)

    @property
    def fixed_shape(self) -> Shape | None:
        sizes = tuple(size for size in self.shape or () if isinstance(size, int))
        return sizes if sizes == self.shape else None

    def narrowed(self, shape: object) -> Self:
        sizes = tuple(
            s if isinstance(s, str) else integer(s, "a shape", 0) for s in sequence(shape, "a shape")
        )
        if self.shape is not None and not (
            len(sizes) == len(self.shape)
            and all(
                isinstance(ours, str) or ours == size for ours, size in zip(self.shape, sizes, strict=True)
            )
        ):
            raise Error(
                f"the shape {sizes} does not fit the model's {self.shape}; only named sizes may differ"
            )
        return replace(self, shape=sizes)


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


class Template(ABC):
    added: Sequence[Primitive]
    """The primitives that the user wrote."""
    inputs: Mapping[NodeId, Declared]

    @abstractmethod
    def instance(self, shapes: Mapping[NodeId, Shape], decided: Mapping[NodeId, Array | None]) -> Instance:
        """`shapes` are those of all inputs. `decided` holds what was wanted so far, or None if pinned."""

    @abstractmethod
    def extended(self, primitives: Sequence[Primitive]) -> Self: ...

    @abstractmethod
    def uses(self, id: NodeId) -> bool: ...

    def save(self, path: Path, variables: Mapping[NodeId, Array]) -> None:
        raise Error("the topology does not come from an ONNX model; save a checkpoint instead")

    def check_trained(self, primitives: Sequence[Primitive], updated: Collection[NodeId]) -> None:  # noqa: B027
        """Tells of a model's weights that were asked to train, but that a training step does not update."""

    def settled(self) -> Instance | None:
        """The only instance, if neither shapes nor values can make a difference."""
        shapes = {id: shape for id, input in self.inputs.items() if (shape := input.fixed_shape) is not None}
        if len(shapes) < len(self.inputs) or any(0 in shape for shape in shapes.values()):
            return None
        instance = self.instance(shapes, {})
        return instance if instance.is_static else None

    def static_instance(self, shapes: Mapping[NodeId, Shape], purpose: str) -> Instance:
        instance = self.instance(shapes, {})
        if not instance.is_static:
            raise Error(
                f"the model's shapes depend on its inputs' values; {purpose} only the part before that"
            )
        return instance


def outputs_with(outputs: Sequence[NodeId], added: Sequence[Primitive]) -> list[NodeId]:
    """The outputs once more primitives have been built on them."""
    read = {id for primitive in added for id in primitive.dependencies}
    computed = (p.id for p in added if not (p.updates() or isinstance(p, InputLayout)))
    return [id for id in (*outputs, *computed) if id not in read]
