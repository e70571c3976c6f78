"""Turns chosen kernels into a list of launches, and assigns storage to each of their arguments."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from cldnn.compiler.graph import Graph, Node
from cldnn.compiler.memory import Temporary, kept_through, share_buffers
from cldnn.compiler.passes.loops import nests_of
from cldnn.compiler.selection import KernelChoice
from cldnn.kernel_selector.ir.elements import OVERFLOW_FLAGS, OVERFLOW_SLOT, Tensor
from cldnn.kernel_selector.ir.indexing import ceil_div
from cldnn.kernel_selector.ir.problems import Map
from cldnn.kernel_selector.plan import Launch
from cldnn.kernel_selector.variant import Variant
from cldnn.primitives.core.encoded_matrix import EncodedMatrix
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.loop_parts import Repetition
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sizes import always_at_most, typical
from cldnn.primitives.core.sources import Encoded
from cldnn.runtime.executable import Repeat, Scalar, Sizes


@dataclass(frozen=True)
class Persistent:
    """A constant or variable that outlives a run. `form` is its layout, or what packs it."""

    node: NodeId | None
    form: Layout | EncodedMatrix | tuple[Map, ...]

    @property
    def nbytes(self) -> int:
        return (self.form[-1].tensors[0] if isinstance(self.form, tuple) else self.form).nbytes


Storage: TypeAlias = Persistent | Temporary | Scalar | Sizes

_MOST_CARRYING_BYTES = 2**22
"""A second download takes 50 us from a GPU, which is nothing beside that of a larger output."""


@dataclass(frozen=True)
class FlagStorage:
    """The overflow flags: an i32 for each node that narrows to f16.

    They are stored after a small output, so that one download fetches both.
    """

    storage: Temporary
    slots: Mapping[NodeId, int]
    carrier: NodeId | None
    """The output at the start of their buffer."""


@dataclass(frozen=True)
class ScheduledLaunch:
    """A launch, with the storage of each of its arguments."""

    node: NodeId
    launch: Launch
    arguments: tuple[Storage, ...]


@dataclass(frozen=True)
class Schedule:
    """The result of compiling: the launches in order, and the memory plan."""

    graph: Graph
    choices: Mapping[NodeId, KernelChoice]
    steps: tuple[ScheduledLaunch, ...]
    storage: Mapping[NodeId, Storage]
    buffers: Mapping[Temporary, int]
    buffer_sizes: tuple[int, ...]
    overflow_flags: FlagStorage | None
    wants_chains: bool = False
    """Whether neighbouring steps are to share a launch."""
    loops: tuple[Repeat, ...] = ()

    @cached_property
    def runs(self) -> dict[NodeId, int]:
        """How often each node runs."""
        return {id: math.prod(loop.steps for loop in nest) for id, nest in nests_of(self.graph).items()}

    @property
    def persistents(self) -> list[Persistent]:
        arguments = (place for step in self.steps for place in step.arguments)
        places = dict.fromkeys((*arguments, *(self.storage[id] for id in self.graph.output_nodes)))
        return [place for place in places if isinstance(place, Persistent)]

    @property
    def variants(self) -> list[tuple[NodeId, Variant]]:
        return [(id, variant) for id, choice in self.choices.items() for variant in choice.variants]

    @property
    def estimate(self) -> float:
        return sum(variant.estimate * typical(self.runs[id]) for id, variant in self.variants)

    @property
    def nbytes(self) -> int:
        """All the device memory that a run uses."""
        return sum(self.buffer_sizes) + sum(persistent.nbytes for persistent in self.persistents)


def make_schedule(graph: Graph, choices: Mapping[NodeId, KernelChoice]) -> Schedule:
    storage: dict[NodeId, Storage] = {}
    steps: list[ScheduledLaunch] = []
    flags = _overflow_flags(graph, choices)
    for node in graph:
        choice = choices.get(node.id)
        if isinstance(node.primitive, Encoded):
            storage[node.id] = Persistent(node.id, node.primitive.matrix)
        elif node.is_source and node.id not in graph.inputs:
            storage[node.id] = Persistent(node.id, node.layout)
        elif choice and choice.kernel is None and choice.lowered.copied:
            storage[node.id] = storage[choice.lowered.copied]
        elif choice and choice.lowered.overwritten:
            storage[node.id] = storage[choice.lowered.overwritten]
        elif not node.updated:
            storage[node.id] = Temporary(node.id, node.layout.nbytes)
        if choice:
            steps += _steps(node, choice, storage, flags)

    def temporaries(places: tuple[Storage, ...] | list[Storage]) -> list[Temporary]:
        return [place for place in places if isinstance(place, Temporary) and place is not carried]

    loops = _loops(graph, steps)
    carried = storage[flags.carrier] if flags and flags.carrier else None
    lasting = [storage[id] for id in graph.inputs if id in graph] + ([flags.storage] if flags else [])
    buffers, sizes = share_buffers(
        kept_through(loops, [temporaries(step.arguments) for step in steps]),
        inputs=temporaries(lasting),
        outputs=temporaries([storage[id] for id in graph.outputs.values()]),
    )
    if flags and isinstance(carried, Temporary):
        buffers[carried] = buffers[flags.storage]
    return Schedule(graph, choices, tuple(steps), storage, buffers, sizes, flags, loops=loops)


def _loops(graph: Graph, steps: Sequence[ScheduledLaunch]) -> tuple[Repeat, ...]:
    nests, spans = nests_of(graph), defaultdict[Repetition, list[int]](list)
    for number, step in enumerate(steps):
        for loop in nests[step.node]:
            spans[loop].append(number)
    return tuple(Repeat(own[0], own[-1] + 1, loop.steps) for loop, own in spans.items())


def _overflow_flags(graph: Graph, choices: Mapping[NodeId, KernelChoice]) -> FlagStorage | None:
    def checks(choice: KernelChoice) -> bool:
        return any(
            OVERFLOW_FLAGS in it.tensors for variant in choice.variants for it in variant.plan.launches
        )

    if not (checking := [id for id, choice in choices.items() if checks(choice)]):
        return None
    first = next(iter(graph.outputs.values()), None)
    is_small = first is not None and always_at_most(graph[first].layout.nbytes, _MOST_CARRYING_BYTES)
    carrier = first if is_small and first in choices and not graph.is_region else None
    start = ceil_div(graph[carrier].layout.nbytes, OVERFLOW_FLAGS.nbytes) if carrier else 0
    storage = Temporary(checking[0], (start + len(checking)) * OVERFLOW_FLAGS.nbytes)
    return FlagStorage(storage, {id: slot for slot, id in enumerate(checking, start)}, carrier)


def _steps(
    node: Node, choice: KernelChoice, storage: Mapping[NodeId, Storage], flags: FlagStorage | None
) -> list[ScheduledLaunch]:
    nodes, steps = choice.lowered.nodes, []
    for plan in (variant.plan for variant in choice.variants):
        places = {name: storage[id] for name, id in nodes.items()}
        if flags and node.id in flags.slots:
            places |= {OVERFLOW_FLAGS.name: flags.storage, OVERFLOW_SLOT.name: Scalar(flags.slots[node.id])}
        for name, (source, packings) in plan.packed.items():
            places[name] = Persistent(nodes[source.name] if source else None, packings)
        scratch: dict[tuple[str, int], Temporary] = {}
        for launch in plan.launches:
            arguments = [_place(node, tensor, launch.condition, places, scratch) for tensor in launch.tensors]
            arguments += [Sizes(launch.sizes)] if launch.sizes else []
            steps.append(ScheduledLaunch(node.id, launch, tuple(arguments)))
    return steps


def _place(
    node: Node,
    tensor: Tensor,
    condition: int,
    places: Mapping[str, Storage],
    scratch: dict[tuple[str, int], Temporary],
) -> Storage:
    """The scratch of a launch that is left out takes no room."""
    name = tensor.view_of or tensor.name
    return places.get(name) or scratch.setdefault(
        (name, condition), Temporary(node.id, tensor.nbytes * condition)
    )
