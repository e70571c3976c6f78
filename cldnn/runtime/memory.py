"""Buffers that grow, and tensors that one executable hands to the next without a copy."""

from dataclasses import dataclass
from functools import cached_property
from weakref import WeakSet

import numpy as np

from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.layout import Format, Layout, logical_view
from cldnn.runtime.backend import Buffer, Queue

_LEAST_BYTES = 256
"""Room for any vector: a kernel may read a tensor's start in place of padding, even if it is empty."""
_SMALL_BYTES = 2**18
"""Up to here, a buffer that grows is doubled."""


def capacity_for(nbytes: int, limit: int) -> int:
    """Rounds up, so that a growing tensor needs few new buffers. A large one gains at most a quarter."""
    step = max(1 << max(nbytes.bit_length() - 3, 0), min(1 << max(nbytes - 1, 0).bit_length(), _SMALL_BYTES))
    return max(min(nbytes + -nbytes % step, limit), nbytes, _LEAST_BYTES)


class Memory:
    """One buffer."""

    def __init__(self, queue: Queue, nbytes: int, buffer: Buffer | None = None) -> None:
        self.queue, self.nbytes = queue, nbytes
        self.buffer = queue.allocate(nbytes) if buffer is None else buffer
        self.tensors = WeakSet["DeviceTensor"]()
        """Those that are still in use, and so must not be overwritten."""
        self._is_own = buffer is None
        self._last_view: tuple[Layout | None, Array | None] = None, None

    def view(self, layout: Layout) -> Array | None:
        """The tensor at its start, in logical order, if the host can reach that."""
        if self._bytes is None:
            return None
        last_layout, view = self._last_view
        if layout is not last_layout:
            flat = self._bytes[: layout.nbytes].view(layout.dtype.numpy)
            view = flat.reshape(layout.shape) if layout.format == Format.bfyx else logical_view(flat, layout)
            self._last_view = layout, view
        return view

    @cached_property
    def _bytes(self) -> Array | None:
        return (
            self.queue.view(self.buffer, Layout("u8", Format.bfyx, (self.nbytes,))) if self._is_own else None
        )


@dataclass(frozen=True, eq=False)
class DeviceTensor:
    """While it lives, nothing else is written to its memory."""

    memory: Memory
    layout: Layout

    def __post_init__(self) -> None:
        self.memory.tensors.add(self)

    def numpy(self, into: Array | None = None) -> Array:
        """Waits for it, and returns a new array, or copies it `into` one."""
        memory, layout = self.memory, self.layout
        if not layout.size:
            return np.empty(layout.shape, layout.dtype.numpy)
        view = memory.view(layout)
        values = memory.queue.read(memory.buffer, layout) if view is None else view
        if view is not None:
            memory.queue.finish()
        if into is None:
            return values if view is None else np.array(view, order="C")
        np.copyto(into, values)
        return into
