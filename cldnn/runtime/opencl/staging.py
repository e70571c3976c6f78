"""The host memory that copies pass through, and the copies that are under way."""

import threading
from collections import deque
from functools import cache
from typing import NamedTuple, cast

import numpy as np
import pyopencl as cl

from cldnn.primitives.core.dtypes import Array
from cldnn.runtime.cores import usable_cores
from cldnn.runtime.memory import capacity_for
from cldnn.runtime.thread_pool import ThreadPool

_LEAST_PINNED_BYTES = 2**18
_LEAST_OVERLAPPED_BYTES = 2**22
_PIECE_BYTES = 2**22
_MOST_BYTES_IN_FLIGHT = 2**28
_MOST_COPIES_IN_FLIGHT = 1024
_MOST_SPARE_BLOCKS = 4
_MOST_COPIERS = 4


class _Block(NamedTuple):
    pinned: Array
    landing: cl.Buffer | None
    """On the device, where the contents wait for their turn."""


class _Copy(NamedTuple):
    event: cl.Event
    nbytes: int
    block: _Block | None


class Staging:
    """Large uploads reuse pinned blocks: a device reads those faster, and they fault no new pages."""

    def __init__(self, queue: cl.CommandQueue, side_queue: cl.CommandQueue, overlaps: bool) -> None:
        """With `overlaps`, a large upload crosses to the device while that is busy with earlier runs."""
        self._queue, self._side_queue, self._overlaps = queue, side_queue, overlaps
        self._spare: deque[_Block] = deque(maxlen=_MOST_SPARE_BLOCKS)
        # Dropping the event of an unfinished copy would wait for it.
        self._copies: deque[_Copy] = deque()
        self._bytes_in_flight = 0
        self._lock = threading.Lock()

    def upload(self, buffer: cl.Buffer, array: Array) -> None:
        """Copies from a snapshot of `array`. It waits only if the device has fallen far behind."""
        with self._lock:
            self._retire()
            block = self._block(array.nbytes) if array.nbytes >= _LEAST_PINNED_BYTES else None
            room = np.empty(array.nbytes, np.uint8) if block is None else block.pinned[: array.nbytes]
            snapshot = room.view(array.dtype).reshape(array.shape)
            if block is None or block.landing is None or array.nbytes < _LEAST_OVERLAPPED_BYTES:
                np.copyto(snapshot, array)
                event = cl.enqueue_copy(self._queue, buffer, room, is_blocking=False)
            else:
                arrivals = self._send(block.landing, snapshot, array)
                event = cl.enqueue_copy(
                    self._queue, buffer, block.landing, byte_count=array.nbytes, wait_for=arrivals
                )
                self._copies.extend(_Copy(arrival, 0, None) for arrival in arrivals)
            self._start(event, array.nbytes, block)

    def _send(self, landing: cl.Buffer, snapshot: Array, array: Array) -> list[cl.Event]:
        """In pieces, so that threads share the snapshot, and the first pieces travel while it is taken."""
        if array.flags.c_contiguous:
            snapshot, array = snapshot.reshape(-1), array.reshape(-1)
        count = min(len(array), -(-array.nbytes // _PIECE_BYTES))
        pieces, arrivals, offset = np.array_split(snapshot, count), [], 0
        taken = _copiers().map(np.copyto, pieces, np.array_split(array, count))
        for piece, _ in zip(pieces, taken, strict=True):
            arrivals.append(
                cl.enqueue_copy(self._side_queue, landing, piece, dst_offset=offset, is_blocking=False)
            )
            self._side_queue.flush()
            offset += piece.nbytes
        return arrivals

    def download(self, buffer: cl.Buffer, into: Array) -> cl.Event:
        with self._lock:
            self._retire()
            event = cl.enqueue_copy(self._queue, into, buffer, is_blocking=False)
            self._start(event, into.nbytes, None)
            self._queue.flush()
            return event

    def _start(self, event: cl.Event, nbytes: int, block: _Block | None) -> None:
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

    def _block(self, nbytes: int) -> _Block:
        if fitting := [at for at, block in enumerate(self._spare) if nbytes <= block.pinned.nbytes]:
            block = self._spare[position := min(fitting, key=lambda at: self._spare[at].pinned.nbytes)]
            del self._spare[position]
            return block
        nbytes = capacity_for(nbytes, self._queue.device.max_mem_alloc_size)
        pinned = cl.Buffer(self._queue.context, cl.mem_flags.READ_ONLY | cl.mem_flags.ALLOC_HOST_PTR, nbytes)
        mapped, _ = cl.enqueue_map_buffer(
            self._side_queue, pinned, cl.map_flags.WRITE, 0, (nbytes,), np.dtype(np.uint8)
        )
        may_land = self._overlaps and _LEAST_OVERLAPPED_BYTES <= nbytes <= _MOST_BYTES_IN_FLIGHT
        landing = cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, nbytes) if may_land else None
        return _Block(cast(Array, mapped), landing)


@cache
def _copiers() -> ThreadPool:
    return ThreadPool(min(usable_cores(), _MOST_COPIERS))


def is_over(event: cl.Event) -> bool:
    return event.command_execution_status <= cl.command_execution_status.COMPLETE
