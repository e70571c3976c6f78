"""A whole network as plain data, which another process can run without knowing its primitives."""

from dataclasses import dataclass

import numpy as np

from cldnn.compiler.packing import in_memory_order
from cldnn.compiler.schedule import Scalar, Schedule, Storage
from cldnn.kernel_selector.plan import Launch
from cldnn.primitives.core.dtypes import Array
from cldnn.runtime.input_checks import made_up
from cldnn.runtime.state import first_contents


@dataclass(frozen=True)
class Routine:
    sizes: tuple[int, ...]
    """The bytes of each buffer."""
    contents: dict[int, Array]
    steps: tuple[tuple[Launch, tuple[int | Scalar, ...]], ...]
    """An argument is a buffer's number."""
    wants_chains: bool


def routine_of(schedule: Schedule) -> Routine:
    graph, sizes = schedule.graph, list(schedule.buffer_sizes)
    numbers: dict[Storage, int] = dict(schedule.buffers.items())
    contents = {}
    for id in graph.inputs.keys() & graph.nodes.keys():
        layout = graph[id].layout
        values = made_up(layout.dtype, layout.shape, graph.index_ranges.get(id))
        contents[numbers[schedule.storage[id]]] = in_memory_order(values, layout)
    for persistent in schedule.persistents:
        numbers[persistent] = len(sizes)
        contents[len(sizes)] = np.ascontiguousarray(first_contents(persistent, graph))
        sizes.append(persistent.nbytes)
    steps = (
        (step.launch, tuple(x if isinstance(x, Scalar) else numbers[x] for x in step.arguments))
        for step in schedule.steps
    )
    return Routine(tuple(sizes), contents, tuple(steps), schedule.wants_chains)
