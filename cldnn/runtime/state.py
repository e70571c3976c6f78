"""What stays on the device between runs: variables, weights and their packed copies."""

import pyopencl as cl

from cldnn.compiler.graph import Constant, Graph
from cldnn.compiler.packing import in_memory_order, pack
from cldnn.compiler.schedule import Resident, Schedule
from cldnn.primitives.arrays import convert
from cldnn.primitives.dtypes import Array
from cldnn.primitives.errors import blaming
from cldnn.primitives.layout import Layout
from cldnn.primitives.primitive import NodeId
from cldnn.runtime.device import Device
from cldnn.runtime.replay import Replay


class DeviceState:
    def __init__(self, device: Device, profiling: bool) -> None:
        self.layouts: dict[NodeId, Layout] = {}
        self._device = device
        self._queue = device.queue(profiling)
        self._shared: dict[Resident, cl.Buffer] = {}

    def declare(self, graph: Graph) -> None:
        for node in graph:
            if node.is_variable and node.id not in self.layouts:
                resident = Resident(node.id, node.layout)
                self._shared[resident] = self._queue.buffer_of(_first_contents(resident, graph))
                self.layouts[node.id] = node.layout
            assert not node.is_variable or node.layout == self.layouts[node.id]

    def read(self, id: NodeId) -> Array:
        return self._queue.download(self._variable(id), self.layouts[id]).result()

    def write(self, id: NodeId, array: Array) -> None:
        self._queue.upload(self._variable(id), in_memory_order(array, self.layouts[id]))

    def load(self, graph: Graph, schedule: Schedule | None) -> Replay:
        assert schedule is not None
        self.declare(graph)
        residents: dict[Resident, cl.Buffer] = {}
        for resident in schedule.residents:
            # What the compiler folded under one id may differ from one program to the next.
            is_folded = resident.node is not None and isinstance(graph[resident.node].primitive, Constant)
            home = residents if is_folded else self._shared
            if resident not in home:
                home[resident] = self._queue.buffer_of(_first_contents(resident, graph))
            residents[resident] = home[resident]
        return Replay(schedule, self._device, self._queue, residents)

    def _variable(self, id: NodeId) -> cl.Buffer:
        return self._shared[Resident(id, self.layouts[id])]


def _first_contents(resident: Resident, graph: Graph) -> Array:
    values = None
    if resident.node is not None:
        with blaming(resident.node):
            values = convert(graph[resident.node].values, graph[resident.node].layout.dtype)
    if isinstance(resident.form, Layout):
        assert values is not None
        return in_memory_order(values, resident.form)
    return pack(resident.form, values)
