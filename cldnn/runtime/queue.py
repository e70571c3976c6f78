"""An in-order command queue, and the copies that go through it."""

import threading
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from cldnn.primitives.dtypes import Array
from cldnn.runtime.guards import driver_call

_MOST_BYTES_IN_FLIGHT = 2**28


class BoundKernel(NamedTuple):
    """A kernel whose arguments are set."""

    kernel: cl.Kernel
    global_size: tuple[int]
    local_size: tuple[int]


class Queue:
    def __init__(self, context: cl.Context, profiling: bool) -> None:
        self._context = context
        properties = cl.command_queue_properties.PROFILING_ENABLE if profiling else 0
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
        with driver_call("copy to the device"), self._lock:
            while self._copies and (
                self._bytes_in_flight > _MOST_BYTES_IN_FLIGHT or _is_over(self._copies[0][0])
            ):
                event, nbytes = self._copies.popleft()
                self._bytes_in_flight -= nbytes
                event.wait()
            self._copies.append(
                (cl.enqueue_copy(self._queue, buffer, snapshot, is_blocking=False), snapshot.nbytes)
            )
            self._bytes_in_flight += snapshot.nbytes

    def download(self, buffer: cl.Buffer, into: Array) -> None:
        with driver_call("copy from the device"):
            cl.enqueue_copy(self._queue, into.reshape(-1), buffer)

    def launch(self, kernels: Sequence[BoundKernel]) -> list[cl.Event]:
        queue, enqueue = self._queue, cl.enqueue_nd_range_kernel
        with driver_call("launch a kernel"):
            events = [enqueue(queue, *bound) for bound in kernels]
            queue.flush()
        return events

    def finish(self) -> None:
        with driver_call("finish its work"):
            self._queue.finish()


def _is_over(event: cl.Event) -> bool:
    return event.command_execution_status <= cl.command_execution_status.COMPLETE
