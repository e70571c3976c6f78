"""A schedule with its memory allocated and its arguments bound, so that a run is only launches."""

from collections.abc import Iterator, Mapping
from itertools import groupby

import numpy as np
import pyopencl as cl

from cldnn.compiler.memory import Temporary
from cldnn.compiler.packing import in_memory_order, logical_view
from cldnn.compiler.schedule import OverflowFlags, Persistent, Scalar, Schedule, Step, Storage
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error, blaming
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.primitive import NodeId
from cldnn.runtime.opencl.backend import Device
from cldnn.runtime.opencl.guards import refuse_forked
from cldnn.runtime.opencl.launching import Argument, BoundKernel
from cldnn.runtime.opencl.nvidia.chaining import Chained
from cldnn.runtime.opencl.queue import Download, Queue


class Replay:
    def __init__(
        self, schedule: Schedule, device: Device, queue: Queue, persistents: Mapping[Persistent, cl.Buffer]
    ) -> None:
        self._schedule = schedule
        self._queue = queue
        self._residents = persistents
        self._buffers = [queue.allocate(nbytes) for nbytes in schedule.buffer_sizes]
        self._kernels = [self._bind(step, device) for step in schedule.steps]
        self._chained = None
        if schedule.wants_chains:
            steps = [(step.launch, [*map(self._argument, step.arguments)]) for step in schedule.steps]
            self._chained = Chained(device, steps, self._kernels)
        self._events: list[cl.Event] | None = None
        graph = schedule.graph
        ends = (
            id
            for id in (*graph.inputs, *graph.output_nodes)
            if isinstance(schedule.storage.get(id), Temporary)
        )
        self._views = {id: queue.view(self._buffer(schedule.storage[id]), graph[id].layout) for id in ends}
        self._is_idle = True  # No command that uses its buffers is under way.
        self._unseen_flags = False
        self._overflows: list[NodeId] = []
        if flags := schedule.overflow_flags:
            self._flags_layout = Layout("i32", "bfyx", (flags.storage.nbytes // 4,))
            self._flags_view = queue.view(self._buffer(flags.storage), self._flags_layout)
            queue.upload(self._buffer(flags.storage), np.zeros(self._flags_layout.shape, np.int32))

    def set_input(self, id: NodeId, array: Array) -> None:
        if self._is_idle and (view := self._views.get(id)) is not None:
            refuse_forked()
            np.copyto(view, array)
        else:
            layout = self._schedule.graph[id].layout
            self._queue.upload(self._buffer(self._schedule.storage[id]), in_memory_order(array, layout))

    def execute(self) -> None:
        self._is_idle, self._unseen_flags = False, True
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
        if (view := self._views.get(id)) is not None:
            self._queue.finish()
            self._is_idle = True
        flags = self._schedule.overflow_flags
        if flags and self._unseen_flags:
            words = self._collect_overflows(flags)
            if id == flags.carrier and isinstance(self._schedule.storage[id], Temporary):
                layout = self._schedule.graph[id].layout
                view = logical_view(words.view(np.uint8)[: layout.nbytes].view(layout.dtype.numpy), layout)
        return self.fetch(id).result() if view is None else np.array(view, order="C")

    def fetch(self, id: NodeId) -> Download:
        self._is_idle = False
        return self._queue.download(self._buffer(self._schedule.storage[id]), self._schedule.graph[id].layout)

    def overflows(self) -> list[NodeId]:
        found, self._overflows = self._overflows, []
        return found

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

    def _collect_overflows(self, flags: OverflowFlags) -> Array:
        """Notes the flags that are raised, and lowers them. Returns their whole buffer."""
        buffer, words = self._buffer(flags.storage), self._flags_view
        if words is None:
            words = self._queue.download(buffer, self._flags_layout).result()
        else:
            self._queue.finish()
        self._unseen_flags, own = False, words[-len(flags.slots) :]
        if own.any():
            self._overflows += [id for id, slot in flags.slots.items() if words[slot]]
            own.fill(0)
            if words is not self._flags_view:
                self._queue.upload(buffer, words)
        return words

    def _argument(self, place: Storage) -> Argument:
        return np.int32(place.value) if isinstance(place, Scalar) else self._buffer(place)

    def _buffer(self, place: Storage) -> cl.Buffer:
        assert not isinstance(place, Scalar)
        return (
            self._residents[place]
            if isinstance(place, Persistent)
            else self._buffers[self._schedule.buffers[place]]
        )

    def _bind(self, step: Step, device: Device) -> BoundKernel:
        with blaming(step.node):
            return device.bind(step.launch, map(self._argument, step.arguments))
