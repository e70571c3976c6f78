"""An executable with its memory allocated and its arguments bound, so that a run is only launches."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from cldnn.primitives.core.arrays import Interval
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.layout import Layout, in_memory_order, logical_view
from cldnn.primitives.core.size_evaluation import Evaluator, evaluator
from cldnn.primitives.core.sizes import Size, substituted
from cldnn.runtime.backend import (
    Arrived,
    Backend,
    Buffer,
    Event,
    Pending,
)
from cldnn.runtime.executable import Executable, Input, OverflowFlags, Step, Tensor
from cldnn.runtime.forks import refuse_forked
from cldnn.runtime.launches import Launches
from cldnn.runtime.memory import DeviceTensor, Memory, capacity_for
from cldnn.runtime.size_table import SizeTable

_SPARE_MEMORIES = 2
"""For each output. A loop that feeds one back in takes turns between two."""


class Executor:
    """If the executable has named sizes, `resize` comes before anything else."""

    def __init__(
        self,
        executable: Executable[Any],
        backend: Backend,
        given: Mapping[int, Buffer],
        profiling: bool = False,
    ) -> None:
        """`given` holds, by number, the buffers that outlive it, such as constants and variables."""
        self.executable, self._backend = executable, backend
        self._queue = queue = backend.queue(profiling)
        self._memories = [
            Memory(
                queue, self._capacity(0) if isinstance(spec.nbytes, Size) else spec.nbytes, given.get(number)
            )
            for number, spec in enumerate(executable.buffers)
        ]
        self._buffers = [memory.buffer for memory in self._memories]
        """Those that the kernels are bound to. An input's may be another executor's."""
        self._spares = defaultdict[int, list[Memory]](list)
        self._written = [
            *{executable.tensors[id].buffer for id in executable.outputs.values()} - given.keys()
        ]
        self._table = SizeTable(executable) if executable.symbols else None
        self._values: Sequence[int] | None = None
        self._known: dict[int, int] = {}
        self._layouts: dict[str, Layout] = {}

        self.launches = Launches(executable, backend, profiling, self._buffers, self._table)
        self._events: list[Event] | None = None
        self._has_unseen_flags = False
        self._overflows: list[str] = []
        if flags := executable.overflow_flags:
            self._flags_layout = Layout("i32", "bfyx", (executable.buffers[flags.buffer].nbytes // 4,))
            self._flags_view = self._memories[flags.buffer].view(self._flags_layout)
            queue.upload(self._buffers[flags.buffer], np.zeros(self._flags_layout.shape, np.int32))

    @property
    def buffers(self) -> Sequence[Buffer]:
        return self._buffers

    @property
    def inputs(self) -> Mapping[str, Input]:
        """At the current sizes."""
        return {id: self.input(id) for id in self.executable.inputs}

    def input(self, id: str) -> Input:
        input = self.executable.inputs[id]
        if self._table is None:
            return input
        allowed = input.allowed and Interval(*map(self.value_of, input.allowed))
        return Input(self.layout(id), allowed, input.is_read)

    def layout(self, id: str) -> Layout:
        """At the current sizes."""
        if (id := self._first_alike[id]) not in self._layouts:
            layout = (self.executable.tensors.get(id) or self.executable.inputs[id]).layout
            self._layouts[id] = (
                layout.resized(tuple(map(self.value_of, layout.shape))) if self._table else layout
            )
        return self._layouts[id]

    def value_of(self, size: int) -> int:
        if not isinstance(size, Size):
            return size
        if size not in self._known:
            self._known[size] = substituted(
                size, dict(zip(self.executable.symbols, self._values or (), strict=True))
            )
        return self._known[size]

    def resize(self, values: Sequence[int]) -> None:
        """Sets the named sizes for later runs. If they change, the inputs have to be set again."""
        if self._table is None or values == self._values:
            return
        self._values = None  # If anything fails, all is done again.
        needed = self._table.update(values)
        for number in np.flatnonzero(needed > self._capacities).tolist():
            self._use(number, Memory(self._queue, self._capacity(int(needed[number]))))
            self._capacities[number] = self._memories[number].nbytes
            self._spares.pop(number, None)
        sizes, evaluate = self._interface_sizes
        self._known, self._layouts = dict(zip(sizes, evaluate(values), strict=True)), {}
        self.launches.resize(self.value_of)
        self._values = values

    def set_input(self, id: str, array: Array) -> None:
        tensor = self.executable.tensors[id]
        memory = self._writable(tensor.buffer)
        if not array.size:
            return
        if self._queue.is_idle and (view := memory.view(self.layout(id))) is not None:
            refuse_forked()
            np.copyto(view, array)
        else:
            self._queue.upload(memory.buffer, in_memory_order(array, tensor.layout))

    def borrow_input(self, id: str, tensor: DeviceTensor) -> None:
        """Reads an input where it lies already. The caller keeps `tensor` until the run is enqueued."""
        self._bind(self.executable.tensors[id].buffer, tensor.memory.buffer)

    def lend(self, id: str) -> DeviceTensor:
        """An output, or an input that was set, which later runs leave as it is."""
        return DeviceTensor(self._memories[self.executable.tensors[id].buffer], self.layout(id))

    def kept(self, id: str) -> DeviceTensor:
        """As `lend`, for any output. One that lies in a variable, or beside the overflow flags, is copied."""
        number, flags = self.executable.tensors[id].buffer, self.executable.overflow_flags
        if number in self._written and not (flags and flags.buffer == number):
            return self.lend(id)
        layout = self.layout(id)
        copy = Memory(self._queue, self._capacity(layout.nbytes))
        if layout.size:
            self._queue.copy(copy.buffer, 0, self._buffers[number], layout.nbytes)
        return DeviceTensor(copy, layout)

    def execute(self, repeats: int = 1) -> None:
        for number in self._written:
            if self._memories[number].tensors:
                self._writable(number)
        self._has_unseen_flags = True
        self._events = self.launches.launch(repeats)

    def execute_into(self, targets: Mapping[str, Array]) -> dict[str, Pending]:
        """A run that copies outputs, each as early as it can, into arrays that lie in their formats."""
        tensors, downloads, launched = self.executable.tensors, {}, 0
        self._events = []
        for due, id in sorted((self._last_uses.get(tensors[id].buffer, 0), id) for id in targets):
            self._events += self.launches.launch_singly(slice(launched, due))
            downloads[id], launched = self.fetch(id, targets[id]), due
        self._events += self.launches.launch_singly(slice(launched, None))
        return downloads

    def node_by_node(self) -> Iterator[str]:
        """A run that pauses after each node, while its output can still be fetched. A loop counts as one."""
        nodes = [step.node for step in self.executable.steps]
        for loop in reversed(self.executable.loops):
            nodes[loop.start : loop.stop] = [nodes[loop.stop - 1]] * (loop.stop - loop.start)
        for id, own in groupby(enumerate(nodes), key=lambda pair: pair[1]):
            numbers = [number for number, _ in own]
            self.launches.launch_singly(slice(numbers[0], numbers[-1] + 1))
            yield id

    def finish(self) -> None:
        self._queue.finish()

    def fetch(self, id: str, into: Array | None = None) -> Pending:
        if not (layout := self.layout(id)).size:
            return Arrived(np.empty(layout.shape, layout.dtype.numpy))
        return self._queue.download(self._buffers[self.executable.tensors[id].buffer], layout, into)

    def read(self, id: str) -> Array:
        flags, number, layout = (
            self.executable.overflow_flags,
            self.executable.tensors[id].buffer,
            self.layout(id),
        )
        memory = self._memories[number]
        view = memory.view(layout) if memory.buffer is self._buffers[number] else None
        if view is not None:
            self.finish()
        if flags and self._has_unseen_flags:
            words = self._collect_overflows(flags)
            if number == flags.buffer:
                stored = words.view(np.uint8)[: layout.nbytes].view(layout.dtype.numpy)
                is_copy = words is not self._flags_view
                return np.array(logical_view(stored, layout), order="C", copy=None if is_copy else True)
        if not layout.size:
            return np.empty(layout.shape, layout.dtype.numpy)
        return self._queue.read(self._buffers[number], layout) if view is None else np.array(view, order="C")

    def overflows(self) -> list[str]:
        """Waits, and gives the nodes that have overflowed f16 since it was last asked, in order."""
        if self._has_unseen_flags and (flags := self.executable.overflow_flags):
            self._collect_overflows(flags)
        found, self._overflows = self._overflows, []
        return found

    @property
    def launched(self) -> list[Step[Any]]:
        """The steps that a run launches, at the current sizes."""
        return list(self.launches.in_run_order(self.executable.steps))

    def spans(self) -> list[tuple[float, float]]:
        """When each launch of the last run began and ended."""
        return self._queue.spans(self._events)

    def timings(self) -> dict[str, float]:
        """The seconds that each node took in the last run."""
        seconds = dict.fromkeys((step.node for step in self.executable.steps), 0.0)
        for (start, end), step in zip(self.spans(), self.launched, strict=True):
            seconds[step.node] += end - start
        return seconds

    @cached_property
    def _first_alike(self) -> dict[str, str]:
        """For each tensor, the first with its layout. A decoder's hundred caches are then resized as one."""
        first: dict[Layout, str] = {}
        tensors: dict[str, Input | Tensor] = {**self.executable.inputs, **self.executable.tensors}
        return {id: first.setdefault(x.layout, id) if self._table else id for id, x in tensors.items()}

    @cached_property
    def _capacities(self) -> Array:
        return np.array([memory.nbytes for memory in self._memories], np.int64)

    @cached_property
    def _interface_sizes(self) -> tuple[Sequence[int], Evaluator]:
        """The symbolic sizes of the inputs, outputs and loops, and a function that gives their values."""
        executable = self.executable
        ends: list[Input | Tensor] = [
            *executable.inputs.values(),
            *(executable.tensors[id] for id in executable.outputs.values()),
        ]
        bounds = [bound for input in executable.inputs.values() for bound in input.allowed or ()]
        bounds += (loop.count for loop in executable.loops)
        sizes = [
            *{
                x
                for x in (*(size for end in ends for size in end.layout.shape), *bounds)
                if isinstance(x, Size)
            }
        ]
        return sizes, evaluator(executable.symbols, sizes)

    @cached_property
    def _last_uses(self) -> dict[object, int]:
        """How many steps have run when each buffer has been used for the last time."""
        steps = enumerate(self.executable.steps, 1)
        return {argument: count for count, step in steps for argument in step.arguments}

    def _capacity(self, nbytes: int) -> int:
        return capacity_for(nbytes, self._backend.description.max_allocation)

    def _writable(self, number: int) -> Memory:
        """A buffer's own memory, or a spare one if a tensor that was lent is still in that."""
        memory = self._memories[number]
        if memory.tensors:
            spares = self._spares[number]
            free = next((spare for spare in spares if not spare.tensors), None)
            spares[:] = [memory, *(spare for spare in spares if spare is not free)][:_SPARE_MEMORIES]
            memory = free or Memory(self._queue, memory.nbytes)
        self._use(number, memory)
        return memory

    def _use(self, number: int, memory: Memory) -> None:
        self._bind(number, memory.buffer)
        self._memories[number] = memory

    def _bind(self, number: int, buffer: Buffer) -> None:
        if buffer is not self._buffers[number]:
            self._buffers[number] = None  # If this is interrupted, it is done again.
            self.launches.rebind(number, buffer)
            self._buffers[number] = buffer

    def _collect_overflows(self, flags: OverflowFlags) -> Array:
        """Notes the flags that are raised, and lowers them. Returns their whole buffer."""
        buffer, words = self._buffers[flags.buffer], self._flags_view
        if words is None:
            words = self._queue.read(buffer, self._flags_layout)
        else:
            self.finish()
        self._has_unseen_flags, own = False, words[-len(flags.slots) :]
        if own.any():
            self._overflows += [id for id, slot in flags.slots.items() if words[slot]]
            own.fill(0)
            if words is not self._flags_view:
                self._queue.upload(buffer, words)
        return words
