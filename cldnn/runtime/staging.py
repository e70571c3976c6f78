"""The host memory that copies pass through, and the copies that are under way."""

import threading
from collections import deque
from typing import NamedTuple, cast

import numpy as np
import pyopencl as cl

from cldnn.primitives.dtypes import Array

_LEAST_PINNED_BYTES = 2**18
_MOST_BYTES_IN_FLIGHT = 2**28
_MOST_COPIES_IN_FLIGHT = 1024
_MOST_SPARE_BLOCKS = 4


class _Copy(NamedTuple):
    event: cl.Event
    nbytes: int
    block: Array | None


class Staging:
    """Large uploads reuse pinned blocks: a device reads those faster, and they fault no new pages."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue = queue
        # Mapping on the working queue would wait for everything in it.
        self._mapping_queue = cl.CommandQueue(queue.context)
        self._spare: deque[Array] = deque(maxlen=_MOST_SPARE_BLOCKS)
        # Dropping the event of an unfinished copy would wait for it.
        self._copies: deque[_Copy] = deque()
        self._bytes_in_flight = 0
        self._lock = threading.Lock()

    def upload(self, buffer: cl.Buffer, array: Array) -> None:
        """Copies from a snapshot of `array`. It waits only if the device has fallen far behind."""
        with self._lock:
            self._retire()
            block = self._block(array.nbytes) if array.nbytes >= _LEAST_PINNED_BYTES else None
            snapshot = (
                np.empty(array.size, array.dtype)
                if block is None
                else block[: array.nbytes].view(array.dtype)
            )
            np.copyto(snapshot.reshape(array.shape), array)
            self._start(
                cl.enqueue_copy(self._queue, buffer, snapshot, is_blocking=False), array.nbytes, block
            )

    def download(self, buffer: cl.Buffer, into: Array) -> cl.Event:
        with self._lock:
            self._retire()
            event = cl.enqueue_copy(self._queue, into, buffer, is_blocking=False)
            self._start(event, into.nbytes, None)
            self._queue.flush()
            return event

    def _start(self, event: cl.Event, nbytes: int, block: Array | None) -> None:
        self._copies.append(_Copy(event, nbytes, block))
        self._bytes_in_flight += nbytes

    def _retire(self) -> None:
        while self._copies and (self._is_far_behind() or is_over(self._copies[0].event)):
            copy = self._copies.popleft()
            self._bytes_in_flight -= copy.nbytes
            copy.event.wait()
            if copy.block is not None:
                self._spare.append(copy.block)

    def _is_far_behind(self) -> bool:
        return self._bytes_in_flight > _MOST_BYTES_IN_FLIGHT or len(self._copies) > _MOST_COPIES_IN_FLIGHT

    def _block(self, nbytes: int) -> Array:
        for position, block in enumerate(self._spare):
            if nbytes <= block.nbytes <= 2 * nbytes:
                del self._spare[position]
                return block
        pinned = cl.Buffer(self._queue.context, cl.mem_flags.READ_ONLY | cl.mem_flags.ALLOC_HOST_PTR, nbytes)
        mapped, _ = cl.enqueue_map_buffer(
            self._mapping_queue, pinned, cl.map_flags.WRITE, 0, (nbytes,), np.dtype(np.uint8)
        )
        return cast(Array, mapped)


def is_over(event: cl.Event) -> bool:
    return event.command_execution_status <= cl.command_execution_status.COMPLETE
