"""The compiler's last step: a schedule, or for the reference engine a graph, as an `Executable`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np
from xxhash import xxh3_128_hexdigest

from cldnn.compiler.graph import Graph
from cldnn.compiler.limits import check_sizes
from cldnn.compiler.packing import packed_constant, packed_matrix
from cldnn.compiler.schedule import Persistent, Schedule, ScheduledLaunch, Storage
from cldnn.kernel_selector.ir.elements import OVERFLOW_FLAGS
from cldnn.kernel_selector.kernel import Kernel
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.encoded_matrix import EncodedMatrix
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sources import COUNTERS
from cldnn.runtime.executable import (
    BufferSpec,
    Executable,
    Input,
    OverflowFlags,
    Scalar,
    Sizes,
    Step,
    Tensor,
    Variable,
)
from cldnn.runtime.reference.backend import ReferenceKernel

K = TypeVar("K")


def persistent_buffers(schedule: Schedule, packed: Mapping[str, Array] | None = None) -> Iterator[BufferSpec]:
    """`packed` holds, by digest, constants that are in memory already. Equal ones are not kept twice."""
    known = dict(packed or {})
    return (_spec(place, schedule.graph, known) for place in schedule.persistents)


def executable_of(schedule: Schedule, persistent: Iterable[BufferSpec]) -> Executable[Kernel]:
    graph = schedule.graph
    buffers = [BufferSpec(nbytes) for nbytes in schedule.buffer_sizes]
    numbers: dict[Storage, int] = dict(schedule.buffers.items())
    for place, spec in zip(schedule.persistents, persistent, strict=True):
        numbers[place] = len(buffers)
        buffers.append(spec)
    tensors = {
        id: Tensor(numbers[place], graph[id].layout)
        for id, place in schedule.storage.items()
        if place in numbers
    }
    flags = schedule.overflow_flags
    executable = _with_interface(graph, buffers, [*steps_of(schedule, numbers)], tensors)
    return replace(
        executable,
        overflow_flags=OverflowFlags(numbers[flags.storage], dict(flags.slots)) if flags else None,
        wants_chains=schedule.wants_chains,
        loops=schedule.loops,
    )


def steps_of(schedule: Schedule, numbers: Mapping[Storage, int] | None = None) -> Iterator[Step[Kernel]]:
    """Without the buffers' `numbers`, they are only good for building their kernels."""

    def step_of(step: ScheduledLaunch) -> Step[Kernel]:
        arguments = (
            x if isinstance(x, Scalar | Sizes) else numbers[x] if numbers else 0 for x in step.arguments
        )
        launch = step.launch
        return Step(
            step.node,
            launch.kernel,
            (*arguments,),
            launch.groups * launch.condition,
            launch.group_size,
            launch.registers,
        )

    steps = map(step_of, schedule.steps)
    return _ready_for_chains(schedule, steps) if schedule.wants_chains else steps


def _ready_for_chains(schedule: Schedule, steps: Iterable[Step[Kernel]]) -> Iterator[Step[Kernel]]:
    """Each is told its weights, and whether it has to wait. Nodes have overflow flags of their own."""
    edges = {edge for loop in schedule.loops for edge in (loop.start, loop.stop)}
    read, written, is_known = set[int | Scalar | Sizes](), set[int | Scalar | Sizes](), False
    for number, (launch, step) in enumerate(zip((x.launch for x in schedule.steps), steps, strict=True)):
        tensors = [(x, at) for x, at in zip(launch.tensors, step.arguments, strict=False) if not x.by_value]
        reads = {buffer for tensor, buffer in tensors if tensor != OVERFLOW_FLAGS}
        writes = {buffer for tensor, buffer in tensors if tensor.name in (launch.written or ())}
        waits = (
            not is_known
            or launch.written is None
            or number in edges
            or bool(reads & written or writes & read)
        )
        read, written = (reads, writes) if waits else (read | reads, written | writes)
        is_known = launch.written is not None
        weights = ((at, x.nbytes) for at, x in enumerate(launch.tensors) if x.name in launch.weights)
        yield replace(step, waits=waits, weights=tuple(weights))


def reference_executable(graph: Graph) -> Executable[ReferenceKernel]:
    """The graph as it stands. Each node has a buffer of its own, so that the oracle shares no planning."""
    check_sizes(graph)
    buffers: list[BufferSpec] = []
    tensors: dict[NodeId, Tensor] = {}
    steps = []
    for node in graph:
        if not node.updated:
            tensors[node.id] = Tensor(len(buffers), node.layout)
            own = Persistent(node.id, node.layout)
            buffers.append(_spec(own, graph, {}) if node.has_values else BufferSpec(node.layout.nbytes or 1))
        if not node.is_source and any(graph[id].layout.size for id in node.writes):
            layouts = {id: graph[id].layout for id in (*node.inputs, *node.writes)}
            arguments = tuple(tensors[id].buffer for id in layouts)
            steps.append(Step(node.id, ReferenceKernel(node.primitive, layouts), arguments))
    return _with_interface(graph, buffers, steps, tensors)


def variables_of(graph: Graph) -> dict[NodeId, Variable]:
    def initial(values: Array) -> Array:
        return values if any(values.strides) or not values.size else np.asarray(values.flat[0])

    variables = (node for node in graph if node.is_variable)
    return {x.id: Variable(x.layout, initial(x.values), graph.index_ranges.get(x.id)) for x in variables}


def _with_interface(
    graph: Graph, buffers: list[BufferSpec], steps: list[Step[K]], tensors: dict[NodeId, Tensor]
) -> Executable[K]:
    return Executable(
        tuple(buffers),
        tuple(steps),
        tensors,
        inputs={
            id: Input(layout, graph.index_ranges.get(id), id in graph) for id, layout in graph.inputs.items()
        },
        outputs=dict(graph.outputs),
        variables=variables_of(graph),
        draws_noise=any(map(graph.is_read, COUNTERS)),
    )


def _spec(place: Persistent, graph: Graph, known: dict[str, Array]) -> BufferSpec:
    if place.node is not None and graph[place.node].is_variable:
        return BufferSpec(place.nbytes, variable=place.node)
    if isinstance(form := place.form, EncodedMatrix):
        if (digest := form.digest) not in known:
            known[digest] = packed_matrix(form)
        return BufferSpec(place.nbytes, known[digest], digest)
    contents = packed_constant(form, None if place.node is None else graph[place.node]).view(np.uint8)
    digest = xxh3_128_hexdigest(contents.data)
    return BufferSpec(place.nbytes, known.setdefault(digest, contents), digest)
