"""A schedule with its memory allocated and its arguments bound, so that a run is only launches."""

import numpy as np
import pyopencl as cl

from cldnn.compiler.packing import in_memory_order
from cldnn.compiler.schedule import Resident, Schedule, Step, Storage
from cldnn.primitives.dtypes import Array
from cldnn.primitives.primitive import NodeId
from cldnn.runtime.guards import driver_call
from cldnn.runtime.queue import BoundKernel
from cldnn.runtime.state import State


class Replay:
    def __init__(self, schedule: Schedule, state: State) -> None:
        self._schedule = schedule
        self._state = state
        self._queue = state.queue
        self._buffers = [self._queue.allocate(nbytes) for nbytes in schedule.buffer_sizes]
        self._kernels = [self._bind(step) for step in schedule.steps]
        self._events: list[cl.Event] = []

    def write(self, id: NodeId, array: Array) -> None:
        layout = self._schedule.graph[id].layout
        self._queue.upload(self._buffer(self._schedule.storage[id]), in_memory_order(array, layout))

    def read(self, id: NodeId) -> Array:
        layout = self._schedule.graph[id].layout
        order = layout.format.order(layout.rank)
        stored = np.empty([layout.shape[axis] for axis in order], layout.dtype.numpy)
        self._queue.download(self._buffer(self._schedule.storage[id]), stored)
        return np.asarray(stored.transpose([order.index(axis) for axis in range(layout.rank)]), order="C")

    def execute(self) -> None:
        self._events = self._queue.launch(self._kernels)

    def timings(self) -> dict[NodeId, float]:
        self._queue.finish()
        seconds: dict[NodeId, float] = {}
        for step, event in zip(self._schedule.steps, self._events, strict=True):
            seconds[step.node] = seconds.get(step.node, 0) + (event.profile.end - event.profile.start) * 1e-9
        return seconds

    def _buffer(self, place: Storage) -> cl.Buffer:
        if isinstance(place, Resident):
            return self._state.buffer(place, self._schedule.graph)
        return self._buffers[self._schedule.buffers[place]]

    def _bind(self, step: Step) -> BoundKernel:
        launch = step.launch
        with driver_call(f"bind the kernel of node {step.node!r}"):
            kernel = self._state.device.kernel(launch.source)
            for position, place in enumerate(step.arguments):
                kernel.set_arg(position, self._buffer(place))
        return BoundKernel(kernel, (launch.groups * launch.group_size,), (launch.group_size,))
