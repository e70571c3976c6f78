"""Runs a list of kernels in one launch of `cpu/persistent.cl`.

Between two launches PoCL puts its threads to sleep and wakes them, which takes longer than a small layer.
"""

import ctypes
import struct
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, groupby
from operator import attrgetter
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pyopencl as cl

from cldnn import cl_kernels
from cldnn.kernel_selector.kernel import Kernel, Need
from cldnn.primitives.core.dtypes import Array
from cldnn.runtime.backend import Argument, Words
from cldnn.runtime.executable import Step
from cldnn.runtime.opencl import host_views
from cldnn.runtime.opencl.launching import BoundKernel, Launcher, new_kernel

T = TypeVar("T")

_MOST_ARGUMENTS = 256
_COUNTER_BYTES = 128
"""Two cache lines, because CPUs fetch them in pairs."""
_TABLE_COUNTERS, _HEADER_WORDS = 5, 4
"""What comes before a `Table`'s shares, and between a `Call`'s items and its arguments."""
_ONE_ITEM = ctypes.byref(ctypes.c_size_t(1))

PERSISTENT = Kernel(
    cl_kernels.defining({"MOST_ARGUMENTS": _MOST_ARGUMENTS, "COUNTER_BYTES": _COUNTER_BYTES})
    + "\n"
    + cl_kernels.read("cpu/persistent.cl"),
    frozenset({Need.declared_builtins}),
)


class Call:
    """A kernel whose arguments are set, as the pieces of its entry in a table."""

    on_resize, words = None, ()  # A table copies the current sizes.

    def __init__(
        self,
        program: cl.Program,
        function: int,
        arguments: Sequence[Argument],
        items: Array,
        group_size: int,
        address_of: Callable[[cl.Buffer], int],
    ) -> None:
        self._address_of, self.held = address_of, (*arguments, program)
        self._items, self._group_size = items, group_size
        sizes = [x.values.data for x in arguments if isinstance(x, Words)]
        values = [
            int(x.view(np.uint32)) if isinstance(x, np.int32) else address_of(x)
            for x in arguments
            if not isinstance(x, Words)
        ]
        self._fixed = np.array([function, group_size, len(arguments), 0, *values], np.uint64)
        padding = [memoryview(bytes(4)) for x in sizes if x.nbytes % 8]
        self.pieces = items.data, self._fixed.data, *sizes, *padding
        self._fixed[_HEADER_WORDS - 1] = sum(piece.nbytes for piece in self.pieces)

    def has_several_groups(self) -> bool:
        return bool(self._items.item() > self._group_size)

    def set_argument(self, position: int, buffer: cl.Buffer) -> None:
        held = (*self.held[:position], buffer, *self.held[position + 1 :])
        self._fixed[_HEADER_WORDS + position], self.held = self._address_of(buffer), held


class _Table:
    """A launch of some calls as they are now. It keeps alive what they use, which the driver cannot see."""

    def __init__(self, calls: Sequence[Call], kernel: cl.Kernel, workers: int) -> None:
        self._held = [*map(attrgetter("held"), calls)]
        # Waking another core takes longer than a small network's run.
        self.workers = workers if any(map(Call.has_several_groups, calls)) else 1
        counters = bytearray(_COUNTER_BYTES * (_TABLE_COUNTERS + workers))
        struct.pack_into("Q", counters, _COUNTER_BYTES, len(calls))
        struct.pack_into("Q", counters, 2 * _COUNTER_BYTES, workers - self.workers)  # They count as arrived.
        self._bytes = bytearray().join([counters, *chain.from_iterable(map(attrgetter("pieces"), calls))])
        self._exited = ctypes.c_uint64.from_buffer(self._bytes)
        self.address = ctypes.addressof(self._exited)
        offset, items = map(ctypes.byref, map(ctypes.c_size_t, (self.address, self.workers)))
        self.arguments = ctypes.c_void_p(kernel.int_ptr), 1, offset, items, _ONE_ITEM, 0, None, None

    @property
    def is_over(self) -> bool:
        return self._exited.value == self.workers

    def abandon(self) -> None:
        self._exited.value = self.workers


class PersistentLauncher(Launcher):
    """A user's kernel, or one that takes local memory, still gets a launch of its own."""

    def __init__(
        self, program: cl.Program, workers: int, function_of: Callable[[cl.Program], int | None]
    ) -> None:
        self._kernel, self._workers, self._function_of = new_kernel(program), workers, function_of
        self._kernel.set_arg(0, np.uint32(self._workers))
        self._program, self._mapping_queue = program, cl.CommandQueue(program.context)
        self._addresses = WeakKeyDictionary[cl.Buffer, int]()
        self._under_way, self._releasing = deque[_Table](), threading.Lock()

    def bind(
        self, program: cl.Program, step: Step[Kernel], arguments: Sequence[Argument], items: Array
    ) -> Any:
        function = self._function_of(program) if step.kernel.may_chain else None
        if not function or len(arguments) > _MOST_ARGUMENTS:
            return super().bind(program, step, arguments, items)
        return Call(program, function, arguments, items, step.group_size, self._address_of)

    def enqueue(self, queue: cl.CommandQueue, kernels: Sequence[Any]) -> None:
        launches: list[Any] = []
        tables = []
        for kind, alike in groupby(kernels, type):
            if kind is Call:
                tables.append(table := _Table([*alike], self._kernel, self._workers))
                launches.append(table)
            else:
                launches += alike
        self._enqueue_holding(queue, tables, partial(super().enqueue, queue, launches))

    def enqueue_with_event(self, queue: cl.CommandQueue, kernel: Any) -> cl.Event:
        if isinstance(kernel, BoundKernel):
            return super().enqueue_with_event(queue, kernel)
        table = _Table([kernel], self._kernel, self._workers)
        sizes = (table.workers,), (1,), (table.address,)
        return self._enqueue_holding(
            queue, [table], partial(cl.enqueue_nd_range_kernel, queue, self._kernel, *sizes)
        )

    def release_finished(self) -> None:
        # What is released may have a finaliser that comes here again.
        if self._under_way and self._releasing.acquire(blocking=False):
            try:
                while self._under_way and self._under_way[0].is_over:
                    self._under_way.popleft()
            finally:
                self._releasing.release()

    def _enqueue_holding(
        self, queue: cl.CommandQueue, tables: Sequence[_Table], enqueue: Callable[[], T]
    ) -> T:
        self.release_finished()
        try:
            self._under_way.extend(tables)
            return enqueue()
        except BaseException:
            queue.finish()  # There is no telling which of them were enqueued.
            for table in tables:
                table.abandon()
            raise

    def _address_of(self, buffer: cl.Buffer) -> int:
        if (address := self._addresses.get(buffer)) is None:
            address = self._addresses[buffer] = host_views.address_of(self._mapping_queue, buffer)
        return address
