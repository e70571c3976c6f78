"""The user's description of a network."""

from collections.abc import Iterator

from cldnn.compiler.validation import find_errors
from cldnn.primitives.errors import Error, node_error
from cldnn.primitives.primitive import NodeId, Primitive


class Topology:
    """Primitives that refer to each other by id, in any order."""

    def __init__(self, *primitives: Primitive) -> None:
        self._primitives: dict[NodeId, Primitive] = {}
        self.add(*primitives)

    def add(self, *primitives: Primitive) -> None:
        """Adds all of the primitives or, on an error, none."""
        added: dict[NodeId, Primitive] = {}
        for primitive in primitives:
            if not isinstance(primitive, Primitive):
                raise Error(
                    f"a topology holds primitives, not a {type(primitive).__name__}; "
                    "pass each primitive as its own argument, unpacking a list with *"
                )
            if earlier := added.get(primitive.id) or self._primitives.get(primitive.id):
                raise node_error(
                    primitive.id,
                    f"duplicate id, already used by a {earlier.kind}; give each primitive its own",
                )
            added[primitive.id] = primitive
        self._primitives |= added

    def __iter__(self) -> Iterator[Primitive]:
        return iter(self._primitives.values())


def validate(topology: Topology) -> list[Error]:
    """Every problem that building would find on any device. It needs no device and allocates nothing."""
    return find_errors(primitives_of(topology))


def primitives_of(topology: Topology) -> list[Primitive]:
    if not isinstance(topology, Topology):
        raise Error(
            f"expected a Topology, not a {type(topology).__name__}; build one with cldnn.Topology(...)"
        )
    return list(topology)
