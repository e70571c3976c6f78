"""A topology before its shapes are settled."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from cldnn.frontend.control import Continuation, HostResult, Place
from cldnn.primitives.core.declared import Declared
from cldnn.primitives.core.dtypes import Array, DType
from cldnn.primitives.core.errors import Error, no_such, node_error
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.shape_env import names_within, with_sizes
from cldnn.primitives.core.sizes import is_symbolic
from cldnn.primitives.core.sources import InputLayout, Stored


@dataclass(frozen=True)
class Region:
    """Which part of a model to import, and what it is told of the values before it, beside their shapes."""

    place: Place = ()
    dtypes: Mapping[str, DType] = field(default_factory=dict)
    known: Mapping[str, Array] = field(default_factory=dict)
    """Arrays of objects hold symbolic sizes."""
    sequences: Mapping[str, int | None] = field(default_factory=dict)
    """The length of each, if that is known."""
    outputs: Sequence[str] | None = None
    """Those that the user asks for."""
    is_whole: bool = False
    """Whether the model has to be one graph, even if that takes fixed sizes and unrolled loops."""


WHOLE = Region(is_whole=True)
FIRST = Region()


@dataclass(frozen=True)
class Instance:
    """The primitives of one region, for one set of shapes, which may be symbolic."""

    primitives: Sequence[Primitive]
    outputs: Sequence[NodeId] | None = None
    """If they are not simply the nodes that nothing reads."""
    results: Mapping[str, HostResult] = field(default_factory=dict)
    """What it gives that needs no device."""
    then: Continuation | None = None
    is_whole: bool = True
    """Whether it is the model's only region."""
    model_outputs: Sequence[str] = ()
    """In the last region of several: the names of all the outputs."""
    zero_sizes: Sequence[str] = ()
    """The named sizes that are 0. They stay names in the primitives, since a layout refuses that number."""

    @property
    def is_static(self) -> bool:
        """Whether these primitives alone give every output, whatever the inputs hold."""
        return self.is_whole and not self.results

    def static(self, purpose: str) -> Self:
        if not self.is_static:
            raise Error(
                f"the model's shapes depend on its inputs' values; {purpose} only the part before that"
            )
        return self


class Template(ABC):
    added: Sequence[Primitive] = ()
    """The primitives that the user wrote."""
    inputs: Mapping[NodeId, Declared]
    digest: str | None = None
    """Of all that its instances depend on, if it comes from files. Only then are its executables cached."""

    @abstractmethod
    def instance(self, shapes: Mapping[NodeId, Shape], region: Region = WHOLE) -> Instance:
        """`shapes` are those of the tensors that the region reads: at first, of all the inputs."""

    def is_exposed(self, id: NodeId) -> bool:
        """Whether the user wrote this node, or it is one of the model's outputs."""
        return True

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
        instance = self.instance(shapes, FIRST)
        return instance if instance.is_static else None


class ExtensibleTemplate(Template):
    """One that a `Topology` can add primitives to."""

    @abstractmethod
    def extended(self, primitives: Sequence[Primitive]) -> Template: ...

    @abstractmethod
    def uses(self, id: NodeId) -> bool: ...


def named_sizes(declared: Mapping[NodeId, Declared], shapes: Mapping[NodeId, Shape]) -> dict[str, int]:
    """The size that each name has in the inputs' `shapes`."""
    axes = (
        pair
        for id, shape in shapes.items()
        if id in declared
        for pair in zip(declared[id].shape or (), shape, strict=False)
    )
    # An empty input may have any other sizes, so it comes first, and is overruled.
    sizes = {
        name: size for name, size in sorted(axes, key=lambda pair: pair[1] != 0) if isinstance(name, str)
    }
    sizes.pop(Declared.ANY, None)
    return sizes


def with_named_sizes(
    primitives: Sequence[Primitive], declared: Mapping[NodeId, Declared], shapes: Mapping[NodeId, Shape]
) -> Sequence[Primitive]:
    """The user's primitives, with each name replaced by the size that it has in the inputs' `shapes`."""
    sizes, bound = named_sizes(declared, shapes), []
    for primitive in primitives:
        if (
            isinstance(primitive, InputLayout)
            and is_symbolic(*primitive.layout.shape)
            and primitive.id in shapes
        ):
            primitive = replace(primitive, layout=primitive.layout.resized(shapes[primitive.id]))
        elif not isinstance(primitive, Stored) and (names := names_within(primitive)):
            for name in names - sizes.keys():
                raise node_error(primitive.id, str(no_such("input with a size named", name, sizes)))
            primitive = with_sizes(primitive, sizes)
        bound.append(primitive)
    return bound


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
