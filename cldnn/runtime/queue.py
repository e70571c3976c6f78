"""An in-order command queue, and the copies that go through it."""

import threading
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import pyopencl as cl

from cldnn.compiler.packing import in_logical_order
from cldnn.primitives.dtypes import Array
from cldnn.primitives.layout import Layout
from cldnn.runtime.guards import driver_call

_MOST_BYTES_IN_FLIGHT = 2**28


class BoundKernel(NamedTuple):
    """A kernel whose arguments are set."""

    kernel: cl.Kernel
    global_size: tuple[int]
    local_size: tuple[int]


class Download:
    """A tensor on its way to the host."""

    def __init__(self, event: cl.Event, stored: Array, layout: Layout) -> None:
        self._event = event
        self._stored = stored
        self._layout = layout

    def is_ready(self) -> bool:
        return _is_over(self._event)

    def result(self) -> Array:
        with driver_call("finish a run"):
            self._event.wait()
        return in_logical_order(self._stored, self._layout)


class Queue:
    def __init__(self, context: cl.Context, profiling: bool) -> None:
        self.profiling = profiling
        self._context = context
        properties = cast(
            cl.command_queue_properties, cl.command_queue_properties.PROFILING_ENABLE * profiling
        )
        self._queue = cl.CommandQueue(context, properties=properties)
        # Dropping the event of an unfinished copy would wait for it.
        self._copies: deque[tuple[cl.Event, int]] = deque()
        self._bytes_in_flight = 0
        self._lock = threading.Lock()

    def allocate(self, nbytes: int) -> cl.Buffer:
        with driver_call(f"allocate {nbytes:,} bytes"):
            return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes)

    def buffer_of(self, array: Array) -> cl.Buffer:
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        with driver_call(f"store {array.nbytes:,} bytes"):
            return cl.Buffer(self._context, flags, hostbuf=np.ascontiguousarray(array))

    def upload(self, buffer: cl.Buffer, array: Array) -> None:
        """Copies from a snapshot of `array`. It waits only if the device has fallen far behind."""
        snapshot = np.array(array, order="C", ndmin=1)
        with driver_call("copy to the device"):
            self._keep(cl.enqueue_copy(self._queue, buffer, snapshot, is_blocking=False), snapshot.nbytes)

    def download(self, buffer: cl.Buffer, layout: Layout) -> Download:
        stored = np.empty(layout.size, layout.dtype.numpy)
        with driver_call("copy from the device"):
            event = cl.enqueue_copy(self._queue, stored, buffer, is_blocking=False)
            self._keep(event, stored.nbytes)
            self._queue.flush()
        return Download(event, stored, layout)

    def launch(self, kernels: Sequence[BoundKernel]) -> list[cl.Event]:
        queue, enqueue = self._queue, cl.enqueue_nd_range_kernel
        with driver_call("launch a kernel"):
            events = [enqueue(queue, *bound) for bound in kernels]
            queue.flush()
        return events

    def finish(self) -> None:
        with driver_call("finish its work"):
            self._queue.finish()

    def _keep(self, event: cl.Event, nbytes: int) -> None:
        with self._lock:
            while self._copies and (
                self._bytes_in_flight > _MOST_BYTES_IN_FLIGHT or _is_over(self._copies[0][0])
            ):
                oldest, its_bytes = self._copies.popleft()
                self._bytes_in_flight -= its_bytes
                oldest.wait()
            self._copies.append((event, nbytes))
            self._bytes_in_flight += nbytes


def _is_over(event: cl.Event) -> bool:
    return event.command_execution_status <= cl.command_execution_status.COMPLETE
