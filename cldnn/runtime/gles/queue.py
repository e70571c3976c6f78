"""The context's one stream of commands, as a `Queue`."""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from OpenGL import GLES3 as gl

from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.layout import Layout, logical_view
from cldnn.runtime.backend import Arrived
from cldnn.runtime.gles.buffers import Buffer
from cldnn.runtime.gles.context import Context
from cldnn.runtime.gles.launching import BoundShader, Launcher
from cldnn.storage.mappings import release

T = TypeVar("T")

_ZEROS_BYTES = 2**18
"""So many come from the host, and the device copies those on."""


class GlesQueue:
    def __init__(self, context: Context, launcher: Launcher, profiling: bool) -> None:
        self._context, self._launcher, self._profiling = context, launcher, profiling
        self.is_idle = True

    def allocate(self, nbytes: int) -> Buffer:
        return self._context.call(f"allocate {nbytes:,} bytes", lambda: Buffer(self._context, nbytes))

    def buffer_of(self, array: Array) -> Buffer:
        buffer = self.allocate(array.nbytes)
        self.upload(buffer, array)
        return buffer

    def zeros(self, nbytes: int) -> Buffer:
        buffer = self.allocate(nbytes)
        self.fill(buffer, np.zeros(min(nbytes, _ZEROS_BYTES), np.uint8))
        return buffer

    def constant(self, contents: Array) -> Buffer:
        buffer = self.buffer_of(contents)
        release(contents)
        return buffer

    def fill(self, buffer: Buffer, pattern: Array) -> None:
        def by_doubling() -> None:
            buffer.write(pattern)
            filled = pattern.nbytes
            while count := min(filled, buffer.size - filled):
                buffer.copy_from(buffer, count, filled)
                filled += count

        self._enqueue("fill a buffer", by_doubling)

    def view(self, buffer: Buffer, layout: Layout) -> None:
        return None

    def upload(self, buffer: Buffer, array: Array) -> None:
        self._enqueue("copy to the device", lambda: buffer.write(array))

    def copy(self, target: Buffer, offset: int, source: Buffer, nbytes: int) -> None:
        self._enqueue("copy on the device", lambda: target.copy_from(source, nbytes, offset))

    def read(self, buffer: Buffer, layout: Layout) -> Array:
        stored = np.empty(layout.size, layout.dtype.numpy)
        self._context.call("finish a run", lambda: buffer.read_into(stored))
        return np.asarray(logical_view(stored, layout), order="C")

    def download(self, buffer: Buffer, layout: Layout, into: Array | None = None) -> Arrived:
        """It waits, since a buffer can be read only by mapping it."""
        if into is None:
            return Arrived(self.read(buffer, layout))
        np.copyto(into, self.read(buffer, layout))
        return Arrived(into)

    def launch(self, kernels: Sequence[BoundShader]) -> list[tuple[float, float]]:
        """OpenGL ES 3.1 has no timer, so a profiling queue waits for each launch, and reads the clock."""

        def timed(shader: BoundShader) -> tuple[float, float]:
            gl.glFinish()
            start = time.perf_counter()
            self._launcher.launch([shader])
            gl.glFinish()
            return start, time.perf_counter()

        if self._profiling:
            return self._enqueue("launch a kernel", lambda: [*map(timed, kernels)])
        self._enqueue("launch a kernel", lambda: self._launcher.launch(kernels))
        return []

    def spans(self, events: Sequence[tuple[float, float]] | None) -> list[tuple[float, float]]:
        if events is None or not self._profiling:
            raise Error("there are no timings; build with profiling=True, and run once")
        return [(start - events[0][0], end - events[0][0]) for start, end in events]

    def finish(self) -> None:
        def finishing() -> None:
            gl.glFinish()
            self.is_idle = True

        self._context.call("finish its work", finishing)

    def _enqueue(self, purpose: str, commands: Callable[[], T]) -> T:
        def enqueuing() -> T:
            self.is_idle = False
            return commands()

        return self._context.call(purpose, enqueuing)
