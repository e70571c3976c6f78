"""An in-order command queue: allocations, copies and launches."""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
import pyopencl as cl

from cldnn.compiler.packing import in_memory_order, logical_view
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.layout import Layout
from cldnn.runtime.opencl import host_views
from cldnn.runtime.opencl.guards import driver_call
from cldnn.runtime.opencl.launching import BoundKernel, enqueue_all
from cldnn.runtime.opencl.pocl import driver
from cldnn.runtime.opencl.staging import Staging, is_over


class _WeaklyHeld(cl.Buffer):
    """Unlike pyopencl's own class, it takes weak references."""


class Download:
    """A tensor on its way to the host."""

    def __init__(self, event: cl.Event, arrived: Callable[[], Array]) -> None:
        self._event = event
        self._arrived = arrived

    def is_ready(self) -> bool:
        with driver_call("finish a run"):
            return is_over(self._event)

    def result(self) -> Array:
        with driver_call("finish a run"):
            self._event.wait()
        return self._arrived()


class Queue:
    def __init__(self, context: cl.Context, profiling: bool) -> None:
        self.profiling = profiling
        self._context = context
        properties = cast(
            cl.command_queue_properties, cl.command_queue_properties.PROFILING_ENABLE * profiling
        )
        self._queue = cl.CommandQueue(context, properties=properties)
        # A map or an upload on the working queue would wait for everything in that.
        self._side_queue = cl.CommandQueue(context)
        self._staging = Staging(
            self._queue, self._side_queue, overlaps=not context.devices[0].host_unified_memory
        )
        self._is_in_place = driver.is_on_cpu(context.devices[0]) and host_views.maps_in_place(
            self._side_queue
        )

    def allocate(self, nbytes: int) -> cl.Buffer:
        with driver_call(f"allocate {nbytes:,} bytes"):
            # PoCL would otherwise allocate at the first use, and crash there if it cannot.
            at_once = cl.mem_flags.ALLOC_HOST_PTR * self._is_in_place
            return cl.Buffer(self._context, cl.mem_flags.READ_WRITE | at_once, nbytes)

    def repeating(self, pattern: Array, nbytes: int) -> cl.Buffer:
        """A buffer that is filled on the device, by doubling."""
        buffer, filled = self.allocate(nbytes), pattern.nbytes
        with driver_call("fill a buffer"):
            cl.enqueue_copy(self._queue, buffer, pattern)
            while count := min(filled, nbytes - filled):
                cl.enqueue_copy(
                    self._queue, buffer, buffer, byte_count=count, src_offset=0, dst_offset=filled
                )
                filled += count
        return buffer

    def buffer_of(self, array: Array) -> cl.Buffer:
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        with driver_call(f"store {array.nbytes:,} bytes"):
            return _WeaklyHeld(self._context, flags, hostbuf=np.ascontiguousarray(array))

    def view(self, buffer: cl.Buffer, layout: Layout) -> Array | None:
        """The buffer's own memory, if the host can reach it."""
        with driver_call("map a buffer"):
            return host_views.view_of(self._side_queue, buffer, layout) if self._is_in_place else None

    def upload(self, buffer: cl.Buffer, array: Array) -> None:
        with driver_call("copy to the device"):
            self._staging.upload(buffer, array)

    def download(self, buffer: cl.Buffer, layout: Layout, into: Array | None = None) -> Download:
        """To a new row-major array, or `into` one that lies in the layout's format."""
        view = logical_view(np.empty(layout.size, layout.dtype.numpy), layout) if into is None else into
        with driver_call("copy from the device"):
            event = self._staging.download(buffer, np.atleast_1d(in_memory_order(view, layout)))
        return Download(event, lambda: np.asarray(view, order="C" if into is None else "K"))

    def launch(self, kernels: Sequence[BoundKernel]) -> list[cl.Event]:
        """Only a profiling queue has events to return."""
        with driver_call("launch a kernel"):
            events = [kernel.enqueue_with_event(self._queue) for kernel in kernels] if self.profiling else []
            if not self.profiling:
                enqueue_all(self._queue, kernels)
            self._queue.flush()
        return events

    def spans(self, events: Sequence[cl.Event]) -> list[tuple[float, float]]:
        """The start and the end of each, in seconds since the first start."""
        self.finish()
        first = events[0].profile.start if events else 0
        return [((e.profile.start - first) * 1e-9, (e.profile.end - first) * 1e-9) for e in events]

    def finish(self) -> None:
        with driver_call("finish its work"):
            self._queue.finish()
