"""Turns chosen kernels into a list of launches, and says where each of their arguments lives."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from cldnn.compiler.graph import Graph, Node
from cldnn.compiler.memory import Transient, share_buffers
from cldnn.compiler.selection import Choice
from cldnn.kernel_selector.elements import OVERFLOW_FLAGS, Tensor
from cldnn.kernel_selector.plan import Launch
from cldnn.kernel_selector.problems import Map
from cldnn.kernel_selector.variant import Variant
from cldnn.primitives.layout import Layout
from cldnn.primitives.primitive import NodeId


@dataclass(frozen=True)
class Resident:
    """A constant or variable, which the network keeps: as it is laid out, or as a kernel wants it packed."""

    node: NodeId | None
    form: Layout | tuple[Map, ...]

    @property
    def nbytes(self) -> int:
        return self.form.nbytes if isinstance(self.form, Layout) else self.form[-1].tensors[0].nbytes


Storage: TypeAlias = Resident | Transient


@dataclass(frozen=True)
class Step:
    node: NodeId
    launch: Launch
    arguments: tuple[Storage, ...]


@dataclass(frozen=True)
class Schedule:
    graph: Graph
    choices: Mapping[NodeId, Choice]
    steps: tuple[Step, ...]
    storage: Mapping[NodeId, Storage]
    buffers: Mapping[Transient, int]
    buffer_sizes: tuple[int, ...]
    overflow_flags: Mapping[NodeId | None, Transient]
    """Of each node that narrows values and, under None, of the network. They have buffers of their own."""
    wants_chains: bool = False
    """Whether neighbouring steps are to share a launch."""

    @property
    def residents(self) -> list[Resident]:
        arguments = (place for step in self.steps for place in step.arguments)
        places = dict.fromkeys((*arguments, *(self.storage[id] for id in self.graph.output_nodes)))
        return [place for place in places if isinstance(place, Resident)]

    @cached_property
    def ends(self) -> dict[Storage, int]:
        """How many steps have run when each place has been used for the last time."""
        return {place: count for count, step in enumerate(self.steps, 1) for place in step.arguments}

    @property
    def variants(self) -> list[tuple[NodeId, Variant]]:
        return [(id, variant) for id, choice in self.choices.items() for variant in choice.variants]

    @property
    def estimate(self) -> float:
        return sum(variant.estimate for _, variant in self.variants)

    @property
    def nbytes(self) -> int:
        """All the device memory that a run uses."""
        return sum(self.buffer_sizes) + sum(resident.nbytes for resident in self.residents)


def make_schedule(graph: Graph, choices: Mapping[NodeId, Choice]) -> Schedule:
    storage: dict[NodeId, Storage] = {}
    steps: list[Step] = []
    flags: dict[NodeId | None, Transient] = {}
    for node in graph:
        choice = choices.get(node.id)
        if node.is_source and node.id not in graph.inputs:
            storage[node.id] = Resident(node.id, node.layout)
        elif choice and choice.kernel is None and choice.statement.copied:
            storage[node.id] = storage[choice.statement.copied]
        elif choice and choice.statement.overwritten:
            storage[node.id] = storage[choice.statement.overwritten]
        elif not node.updated:
            storage[node.id] = Transient(node.id, node.layout.nbytes)
        if choice:
            steps += _steps(node, choice, storage, flags)

    def transients(places: tuple[Storage, ...] | list[Storage]) -> list[Transient]:
        return [place for place in places if isinstance(place, Transient)]

    buffers, sizes = share_buffers(
        [transients(step.arguments) for step in steps],
        inputs=transients([*(storage[id] for id in graph.inputs if id in graph), *flags.values()]),
        outputs=transients([storage[id] for id in graph.outputs.values()]),
    )
    return Schedule(graph, choices, tuple(steps), storage, buffers, sizes, flags)


def _steps(
    node: Node, choice: Choice, storage: Mapping[NodeId, Storage], flags: dict[NodeId | None, Transient]
) -> list[Step]:
    nodes, steps = choice.statement.nodes, []
    for plan in (variant.plan for variant in choice.variants):
        places = {name: storage[id] for name, id in nodes.items()}
        for name, (source, packings) in plan.packed.items():
            places[name] = Resident(nodes[source.name] if source else None, packings)
        for launch in plan.launches:
            for flag, owner in zip(OVERFLOW_FLAGS, (None, node.id), strict=True):
                if flag in launch.tensors:
                    places[flag.name] = flags.setdefault(owner, Transient(node.id, flag.nbytes))
            steps.append(
                Step(node.id, launch, tuple(_place(node, tensor, places) for tensor in launch.tensors))
            )
    return steps


def _place(node: Node, tensor: Tensor, places: dict[str, Storage]) -> Storage:
    return places.setdefault(tensor.view_of or tensor.name, Transient(node.id, tensor.nbytes))
