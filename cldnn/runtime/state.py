"""What stays on the device between runs: variables, weights and their packed copies."""

import hashlib
from weakref import WeakValueDictionary

import numpy as np
import pyopencl as cl

from cldnn.compiler.graph import Graph
from cldnn.compiler.packing import in_memory_order, pack
from cldnn.compiler.schedule import Persistent, Schedule
from cldnn.primitives.core.arrays import convert
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import blaming
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.primitive import NodeId
from cldnn.runtime.executor import Replay
from cldnn.runtime.opencl.backend import Device


class DeviceState:
    def __init__(self, device: Device, profiling: bool, shared: bool) -> None:
        self.layouts: dict[NodeId, Layout] = {}
        self._device = device
        self._queue = device.queue(profiling)
        self._variables: dict[NodeId, cl.Buffer] = {}
        self._is_shared = shared
        self._constants = WeakValueDictionary[bytes, cl.Buffer]()

    def declare(self, graph: Graph) -> None:
        for node in graph:
            if node.is_variable and node.id not in self.layouts:
                contents = first_contents(Persistent(node.id, node.layout), graph)
                self._variables[node.id] = self._queue.buffer_of(contents)
                self.layouts[node.id] = node.layout
            assert not node.is_variable or node.layout == self.layouts[node.id]

    def read(self, id: NodeId) -> Array:
        return self._queue.download(self._variables[id], self.layouts[id]).result()

    def write(self, id: NodeId, array: Array) -> None:
        self._queue.upload(self._variables[id], in_memory_order(array, self.layouts[id]))

    def load(self, graph: Graph, schedule: Schedule | None) -> Replay:
        assert schedule is not None
        self.declare(graph)
        persistents = {persistent: self._buffer(persistent, graph) for persistent in schedule.persistents}
        return Replay(schedule, self._device, self._queue, persistents)

    def _buffer(self, persistent: Persistent, graph: Graph) -> cl.Buffer:
        if persistent.node is not None and graph[persistent.node].is_variable:
            return self._variables[persistent.node]
        contents = np.ascontiguousarray(first_contents(persistent, graph))
        if not self._is_shared:
            return self._queue.buffer_of(contents)
        # One id may mean other values at another shape, so programs share their constants by content.
        digest = hashlib.sha256(contents.data).digest()
        buffer = self._constants[digest] = self._constants.get(digest) or self._queue.buffer_of(contents)
        return buffer


def first_contents(persistent: Persistent, graph: Graph) -> Array:
    values = None
    if persistent.node is not None:
        with blaming(persistent.node):
            values = convert(graph[persistent.node].values, graph[persistent.node].layout.dtype)
    if isinstance(persistent.form, Layout):
        assert values is not None
        return in_memory_order(values, persistent.form)
    return pack(persistent.form, values)
