"""An in-order command queue: allocations, copies and launches."""

import atexit
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import cast

import numpy as np
import pyopencl as cl

from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.layout import Layout, in_memory_order, logical_view
from cldnn.runtime.backend import BoundKernel
from cldnn.runtime.opencl import host_views
from cldnn.runtime.opencl.guards import driver_call
from cldnn.runtime.opencl.launching import Launcher
from cldnn.runtime.opencl.staging import Staging, is_over
from cldnn.storage.mappings import ALIGNMENT, lazy_zeros, release

_ZEROS_BYTES = 2**18
"""So many come from the host, and the device copies those on."""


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


class _Commands:
    """A context for enqueuing commands. It tracks them by tokens, which threads can share without a lock."""

    def __init__(self) -> None:
        self.last = self.last_finished = object()

    def __enter__(self) -> None:
        self.last = object()  # In case it is interrupted.

    def __exit__(self, *_: object) -> None:
        self.last = object()


class OpenclQueue:
    def __init__(
        self, context: cl.Context, device: cl.Device, launcher: Launcher, profiling: bool, is_in_place: bool
    ) -> None:
        """`is_in_place` says that the host can reach the buffers' own memory."""
        self.profiling, self._is_in_place = profiling, is_in_place
        self._context, self._launcher = context, launcher
        properties = cast(
            cl.command_queue_properties, cl.command_queue_properties.PROFILING_ENABLE * profiling
        )
        # PoCL's context would give the whole device in the place of a sub-device.
        self._queue = cl.CommandQueue(context, device, properties)
        # A map or an upload on the working queue would wait for everything in that.
        self._side_queue = cl.CommandQueue(context, device)
        self._staging = Staging(self._queue, self._side_queue, overlaps=not device.host_unified_memory)
        self._commands = _Commands()
        if is_in_place:
            atexit.register(self._outlast_runs, launcher)

    @property
    def is_idle(self) -> bool:
        return self._commands.last_finished is self._commands.last

    def allocate(self, nbytes: int) -> cl.Buffer:
        self._launcher.release_finished()
        with driver_call(f"allocate {nbytes:,} bytes"):
            # PoCL would otherwise allocate at the first use, and crash there if it cannot.
            at_once = cl.mem_flags.ALLOC_HOST_PTR * self._is_in_place
            return _WeaklyHeld(self._context, cl.mem_flags.READ_WRITE | at_once, nbytes)

    def fill(self, buffer: cl.Buffer, pattern: Array) -> None:
        """On the device, by doubling."""
        filled = pattern.nbytes
        with driver_call("fill a buffer"), self._commands:
            cl.enqueue_copy(self._queue, buffer, pattern)
            while count := min(filled, buffer.size - filled):
                cl.enqueue_copy(
                    self._queue, buffer, buffer, byte_count=count, src_offset=0, dst_offset=filled
                )
                filled += count

    def buffer_of(self, array: Array) -> cl.Buffer:
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        with driver_call(f"store {array.nbytes:,} bytes"):
            return _WeaklyHeld(self._context, flags, hostbuf=np.ascontiguousarray(array))

    def zeros(self, nbytes: int) -> cl.Buffer:
        if self._is_in_place:
            return self._sharing(lazy_zeros(nbytes), cl.mem_flags.READ_WRITE)
        buffer = self.allocate(nbytes)
        self.fill(buffer, np.zeros(min(nbytes, _ZEROS_BYTES), np.uint8))
        return buffer

    def constant(self, contents: Array) -> cl.Buffer:
        if self._is_in_place and not contents.ctypes.data % ALIGNMENT:
            return self._sharing(contents, cl.mem_flags.READ_ONLY)
        buffer = self.buffer_of(contents)
        release(contents)
        return buffer

    def _sharing(self, contents: Array, access: cl.mem_flags) -> cl.Buffer:
        with driver_call("share an array"):
            buffer = _WeaklyHeld(self._context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=contents)
        weakref.finalize(buffer, self._outlast_runs, contents)
        return buffer

    def _outlast_runs(self, held: object) -> None:
        """The driver keeps a run's buffers alive, but not the host's memory that it uses."""
        with suppress(Error):
            self.finish()

    def view(self, buffer: cl.Buffer, layout: Layout) -> Array | None:
        with driver_call("map a buffer"):
            return host_views.view_of(self._side_queue, buffer, layout) if self._is_in_place else None

    def upload(self, buffer: cl.Buffer, array: Array) -> None:
        with driver_call("copy to the device"), self._commands:
            self._staging.upload(buffer, array)

    def copy(self, target: cl.Buffer, offset: int, source: cl.Buffer, nbytes: int) -> None:
        with driver_call("copy on the device"), self._commands:
            cl.enqueue_copy(self._queue, target, source, byte_count=nbytes, dst_offset=offset)

    def read(self, buffer: cl.Buffer, layout: Layout) -> Array:
        """NVIDIA's driver takes 50 us less over a copy that blocks than over one that is waited for."""
        stored = np.empty(layout.size, layout.dtype.numpy)
        with driver_call("finish a run"):
            cl.enqueue_copy(self._queue, stored, buffer)
        return np.asarray(logical_view(stored, layout), order="C")

    def download(self, buffer: cl.Buffer, layout: Layout, into: Array | None = None) -> Download:
        view = logical_view(np.empty(layout.size, layout.dtype.numpy), layout) if into is None else into
        with driver_call("copy from the device"), self._commands:
            event = self._staging.download(buffer, np.atleast_1d(in_memory_order(view, layout)))
        return Download(event, lambda: np.asarray(view, order="C" if into is None else "K"))

    def launch(self, kernels: Sequence[BoundKernel]) -> list[cl.Event]:
        with driver_call("launch a kernel"), self._commands:
            events = []
            if self.profiling:
                events = [self._launcher.enqueue_with_event(self._queue, kernel) for kernel in kernels]
            else:
                self._launcher.enqueue(self._queue, kernels)
            self._queue.flush()
        return events

    def spans(self, events: Sequence[cl.Event] | None) -> list[tuple[float, float]]:
        if events is None or not self.profiling:
            raise Error("there are no timings; build with profiling=True, and run once")
        self.finish()
        first = events[0].profile.start if events else 0
        return [((e.profile.start - first) * 1e-9, (e.profile.end - first) * 1e-9) for e in events]

    def finish(self) -> None:
        with driver_call("finish its work"):
            if (last := self._commands.last) is not self._commands.last_finished:
                self._queue.finish()
                self._commands.last_finished = last
                self._launcher.release_finished()
