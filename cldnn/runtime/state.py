"""What a network keeps on the device between runs: weights, their packed copies, and variables."""

import pyopencl as cl

from cldnn.compiler.graph import Graph
from cldnn.compiler.packing import in_memory_order, pack
from cldnn.compiler.schedule import Resident
from cldnn.primitives.arrays import convert
from cldnn.primitives.dtypes import Array
from cldnn.primitives.errors import Error, node_error
from cldnn.primitives.layout import Layout
from cldnn.runtime.device import Device


class State:
    """It is keyed by content rather than by schedule, so schedules for several shapes can share it."""

    def __init__(self, device: Device, profiling: bool) -> None:
        self.device = device
        self.queue = device.queue(profiling)
        self._buffers: dict[Resident, cl.Buffer] = {}

    def buffer(self, resident: Resident, graph: Graph) -> cl.Buffer:
        if resident not in self._buffers:
            self._buffers[resident] = self.queue.buffer_of(_first_contents(resident, graph))
        return self._buffers[resident]


def _first_contents(resident: Resident, graph: Graph) -> Array:
    values = None
    if resident.node is not None:
        node = graph[resident.node]
        try:
            values = convert(node.values, node.layout.dtype)
        except Error as cause:
            raise node_error(node.id, str(cause)) from None
        if isinstance(resident.form, Layout):
            return in_memory_order(values, resident.form)
    assert not isinstance(resident.form, Layout)
    return pack(resident.form, values)
