"""A schedule with its memory allocated and its arguments bound, so that a run is only launches."""

from collections.abc import Callable, Iterator, Mapping
from itertools import groupby

import numpy as np
import pyopencl as cl

from cldnn.compiler.memory import Transient
from cldnn.compiler.packing import in_memory_order
from cldnn.compiler.schedule import Resident, Schedule, Step, Storage
from cldnn.primitives.dtypes import Array
from cldnn.primitives.errors import Error, blaming
from cldnn.primitives.layout import Layout
from cldnn.primitives.primitive import NodeId
from cldnn.runtime.chaining import Chained
from cldnn.runtime.device import Device
from cldnn.runtime.guards import refuse_forked
from cldnn.runtime.launching import BoundKernel
from cldnn.runtime.queue import Download, Queue

_FLAG = Layout("i32", "bfyx", (1,))


class Replay:
    def __init__(
        self, schedule: Schedule, device: Device, queue: Queue, residents: Mapping[Resident, cl.Buffer]
    ) -> None:
        self._schedule = schedule
        self._queue = queue
        self._residents = residents
        self._buffers = [queue.allocate(nbytes) for nbytes in schedule.buffer_sizes]
        self._kernels = [self._bind(step, device) for step in schedule.steps]
        self._chained = None
        if schedule.wants_chains:
            steps = [(step.launch, [*map(self._buffer, step.arguments)]) for step in schedule.steps]
            self._chained = Chained(device, steps, self._kernels)
        self._events: list[cl.Event] | None = None
        graph = schedule.graph
        ends = (
            id
            for id in (*graph.inputs, *graph.output_nodes)
            if isinstance(schedule.storage.get(id), Transient)
        )
        self._views = {id: queue.view(self._buffer(schedule.storage[id]), graph[id].layout) for id in ends}
        self._flags = {id: self._buffer(flag) for id, flag in schedule.overflow_flags.items()}
        self._flag_view = queue.view(self._flags[None], _FLAG) if self._flags else None
        self._arrived_flag = queue.pinned(_FLAG) if self._flags else None
        self._lower_flags()
        self._is_idle = True  # No command that uses its tensors is under way.
        self._has_run = False  # Since the flags were read.

    def set_input(self, id: NodeId, array: Array) -> None:
        if self._is_idle and (view := self._views.get(id)) is not None:
            refuse_forked()
            np.copyto(view, array)
        else:
            layout = self._schedule.graph[id].layout
            self._queue.upload(self._buffer(self._schedule.storage[id]), in_memory_order(array, layout))

    def execute(self) -> None:
        self._is_idle, self._has_run = False, True
        self._events = self._queue.launch(self._chained.kernels if self._chained else self._kernels)

    def execute_into(self, targets: Mapping[NodeId, Array]) -> dict[NodeId, Download]:
        """A run in which each target's copy starts as soon as the last launch that touches it is done."""
        schedule, downloads, launched = self._schedule, {}, 0
        self._is_idle, self._events = False, []
        for due, id in sorted((schedule.ends.get(schedule.storage[id], 0), id) for id in targets):
            self._events += self._queue.launch(self._kernels[launched:due])
            buffer, launched = self._buffer(schedule.storage[id]), due
            downloads[id] = self._queue.download(buffer, schedule.graph[id].layout, targets[id])
        self._events += self._queue.launch(self._kernels[launched:])
        return downloads

    def read(self, id: NodeId) -> Array:
        if (view := self._views.get(id)) is None:
            return self.fetch(id).result()
        self._queue.finish()
        self._is_idle = True
        return np.array(view, order="C")

    def fetch(self, id: NodeId) -> Download:
        self._is_idle = False
        return self._queue.download(self._buffer(self._schedule.storage[id]), self._schedule.graph[id].layout)

    def overflows(self) -> Callable[[], list[NodeId]]:
        may_be_raised, self._has_run = self._has_run and self._flags, False
        if not may_be_raised:
            return list
        view = self._flag_view
        download = (
            self._queue.download(self._flags[None], _FLAG, self._arrived_flag) if view is None else None
        )

        def raised() -> list[NodeId]:
            if download is None:
                self._queue.finish()
            if not (download.result() if download else view):
                return []
            flags = {id: self._queue.download(flag, _FLAG) for id, flag in self._flags.items() if id}
            self._lower_flags()
            return [id for id, flag in flags.items() if flag.result()]

        return raised

    def node_by_node(self) -> Iterator[NodeId]:
        """A run that pauses after each node, while its output can still be fetched."""
        pairs = zip(self._schedule.steps, self._kernels, strict=True)
        for id, own in groupby(pairs, key=lambda pair: pair[0].node):
            self._is_idle = False
            self._queue.launch([kernel for _, kernel in own])
            yield id

    def spans(self) -> list[tuple[float, float]]:
        """When each launch of the last run began and ended."""
        if self._events is None or not self._queue.profiling:
            raise Error("there are no timings; build with profiling=True, and run once")
        return self._queue.spans(self._events)

    def timings(self) -> dict[NodeId, float]:
        seconds: dict[NodeId, float] = {}
        for step, (start, end) in zip(self._schedule.steps, self.spans(), strict=True):
            seconds[step.node] = seconds.get(step.node, 0) + end - start
        return seconds

    def _lower_flags(self) -> None:
        for flag in self._flags.values():
            self._queue.upload(flag, np.zeros(1, np.int32))

    def _buffer(self, place: Storage) -> cl.Buffer:
        return (
            self._residents[place]
            if isinstance(place, Resident)
            else self._buffers[self._schedule.buffers[place]]
        )

    def _bind(self, step: Step, device: Device) -> BoundKernel:
        with blaming(step.node):
            return device.bind(step.launch, map(self._buffer, step.arguments))
