"""A schedule with its memory allocated and its arguments bound, so that a run is only launches."""

from collections.abc import Mapping

import pyopencl as cl

from cldnn.compiler.packing import in_memory_order
from cldnn.compiler.schedule import Resident, Schedule, Step, Storage
from cldnn.primitives.dtypes import Array
from cldnn.primitives.errors import Error
from cldnn.primitives.primitive import NodeId
from cldnn.runtime.device import Device
from cldnn.runtime.guards import driver_call
from cldnn.runtime.queue import BoundKernel, Download, Queue


class Replay:
    def __init__(
        self, schedule: Schedule, device: Device, queue: Queue, residents: Mapping[Resident, cl.Buffer]
    ) -> None:
        self._schedule = schedule
        self._queue = queue
        self._residents = residents
        self._buffers = [queue.allocate(nbytes) for nbytes in schedule.buffer_sizes]
        self._kernels = [self._bind(step, device) for step in schedule.steps]
        self._events: list[cl.Event] | None = None

    def set_input(self, id: NodeId, array: Array) -> None:
        layout = self._schedule.graph[id].layout
        self._queue.upload(self._buffer(self._schedule.storage[id]), in_memory_order(array, layout))

    def execute(self) -> None:
        self._events = self._queue.launch(self._kernels)

    def fetch(self, id: NodeId) -> Download:
        return self._queue.download(self._buffer(self._schedule.storage[id]), self._schedule.graph[id].layout)

    def timings(self) -> dict[NodeId, float]:
        if self._events is None or not self._queue.profiling:
            raise Error("there are no timings; build with profiling=True, and run once")
        self._queue.finish()
        seconds: dict[NodeId, float] = {}
        for step, event in zip(self._schedule.steps, self._events, strict=True):
            seconds[step.node] = seconds.get(step.node, 0) + (event.profile.end - event.profile.start) * 1e-9
        return seconds

    def _buffer(self, place: Storage) -> cl.Buffer:
        return (
            self._residents[place]
            if isinstance(place, Resident)
            else self._buffers[self._schedule.buffers[place]]
        )

    def _bind(self, step: Step, device: Device) -> BoundKernel:
        launch = step.launch
        with driver_call(f"bind the kernel of node {step.node!r}"):
            kernel = device.kernel(launch.source)
            for position, place in enumerate(step.arguments):
                kernel.set_arg(position, self._buffer(place))
        return BoundKernel(kernel, (launch.groups * launch.group_size,), (launch.group_size,))
