"""The user's description of a network."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Self, TypeAlias

from cldnn.frontend.hand_built import HandBuilt
from cldnn.frontend.template import ExtensibleTemplate, Instance, Template, still_dynamic
from cldnn.frontend.trial_sizes import trial_shapes
from cldnn.primitives.core.errors import Error, node_error
from cldnn.primitives.core.primitive import NodeId, Primitive

if TYPE_CHECKING:
    from onnx import ModelProto

ModelSource: TypeAlias = "str | PathLike[str] | ModelProto"
Shapes: TypeAlias = Mapping[str, Sequence[int | str]]


class Topology:
    """Primitives that refer to each other by id, in any order."""

    def __init__(self, *primitives: Primitive) -> None:
        self._base: ExtensibleTemplate = HandBuilt()
        self._added: dict[NodeId, Primitive] = {}
        self._settled: Instance | None = None
        self._is_known_dynamic = False
        self.add(*primitives)

    @classmethod
    def _on(cls, base: ExtensibleTemplate, is_eager: bool = True) -> Self:
        """With `is_eager`, what does not fit is reported now."""
        topology = cls()
        topology._base = base
        topology._is_known_dynamic = is_eager and topology._instance() is None
        return topology

    def add(self, *primitives: Primitive) -> None:
        """Adds all of the primitives or, on an error, none."""
        added: dict[NodeId, Primitive] = {}
        for primitive in primitives:
            if not isinstance(primitive, Primitive):
                raise Error(
                    f"a topology holds primitives, not a {type(primitive).__name__}; "
                    "pass each primitive as its own argument, unpacking a list with *"
                )
            earlier = added.get(primitive.id) or self._added.get(primitive.id)
            if earlier or self._base.uses(primitive.id):
                user = f"a {earlier.kind}" if earlier else "the model"
                raise node_error(
                    primitive.id, f"duplicate id, already used by {user}; give each primitive its own"
                )
            added[primitive.id] = primitive
        self._added |= added
        self._settled = None

    def __iter__(self) -> Iterator[Primitive]:
        if isinstance(template := self._template(), HandBuilt):
            return iter(template.added)
        if (instance := self._instance()) is None:
            raise still_dynamic(self._template())
        return iter(instance.primitives)

    def _template(self) -> Template:
        """A snapshot: later additions do not change it."""
        return self._base.extended(list(self._added.values()))

    def _instance(self) -> Instance | None:
        self._settled = self._settled or self._template().settled()
        return self._settled


def from_onnx(
    model: ModelSource,
    shapes: Shapes | None = None,
    trainable: bool | Collection[str] = False,
    *,
    doubles: str = "f64",
) -> Topology:
    """The topology of an ONNX model, whose ids are the names of the model's tensors.

    `shapes` settles named sizes; those left open are settled by each run. `trainable` makes the float
    weights, or those that match its names and patterns, `MutableData`. `doubles="f32"` computes the model's
    doubles as floats.
    """
    from cldnn.onnx.loading import load  # onnx is slow to import.

    return Topology._on(load(model, shapes, trainable, doubles))


def topology_of(model: "Topology | ModelSource", shapes: Shapes | None, doubles: str = "f64") -> Topology:
    if not isinstance(model, Topology):
        return from_onnx(model, shapes, doubles=doubles)
    if shapes is not None:
        raise Error("shapes goes with an ONNX model; give it to from_onnx, or state them in the InputLayouts")
    if doubles != "f64":
        raise Error("doubles goes with an ONNX model; give it to from_onnx")
    return model


def validate(topology: Topology) -> list[Error]:
    """Every problem that building would find on any device. It needs no device and allocates nothing.

    Named sizes are tried at a few values. It is enough that one of those fits.
    """
    from cldnn.compiler.validation import find_errors

    template = checked_topology(topology)._template()
    if template.fixed_shapes is not None or any(input.shape is None for input in template.inputs.values()):
        return find_errors(list(topology))
    found = []
    for shapes in trial_shapes(template.inputs):
        try:
            instance = template.instance(shapes)
        except Error as error:
            errors = [error]
        else:
            errors = find_errors(instance.static("validate").primitives)
        if not errors:
            return []
        found.append([Error(f"{error} (tried with the inputs {shapes})") for error in errors])
    return min(found, key=len)


def checked_topology(topology: Topology) -> Topology:
    if not isinstance(topology, Topology):
        raise Error(
            f"expected a Topology, not a {type(topology).__name__}; "
            "build one with cldnn.Topology(...) or cldnn.from_onnx(...)"
        )
    return topology
