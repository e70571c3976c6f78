"""An executable with its memory allocated and its arguments bound, so that a run is only launches."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import blaming
from cldnn.primitives.core.layout import Layout, in_memory_order, logical_view
from cldnn.runtime.backend import Argument, Backend, BoundKernel, Buffer, Chain, Event, Pending
from cldnn.runtime.executable import Executable, OverflowFlags, Scalar, Step
from cldnn.runtime.forks import refuse_forked


class Executor:
    def __init__(
        self,
        executable: Executable[Any],
        backend: Backend,
        given: Mapping[int, Buffer],
        profiling: bool = False,
    ) -> None:
        """`given` holds, by number, the buffers that outlive it, such as constants and variables."""
        self.executable = executable
        self._queue = queue = backend.queue(profiling)
        self.buffers = [
            given[number] if number in given else queue.allocate(spec.nbytes)
            for number, spec in enumerate(executable.buffers)
        ]
        self._kernels = [self._bound(step, backend) for step in executable.steps]
        self._chains = [Chain(range(at, at + 1), kernel) for at, kernel in enumerate(self._kernels)]
        if executable.wants_chains and not profiling:
            for chain in reversed(
                backend.chains(executable.steps, [*map(self._arguments, executable.steps)])
            ):
                self._chains[chain.steps.start : chain.steps.stop] = [chain]
        self._launches = [chain.kernel for chain in self._chains]
        self._events: list[Event] | None = None

        ends = ((id, executable.tensors.get(id)) for id in (*executable.inputs, *executable.outputs.values()))
        self._views = {
            id: queue.view(self.buffers[tensor.buffer], tensor.layout)
            for id, tensor in ends
            if tensor and tensor.buffer not in given
        }
        self._is_idle = True  # No command that uses its buffers is under way.
        self._has_unseen_flags = False
        self._overflows: list[str] = []
        if flags := executable.overflow_flags:
            self._flags_layout = Layout("i32", "bfyx", (executable.buffers[flags.buffer].nbytes // 4,))
            self._flags_view = queue.view(self.buffers[flags.buffer], self._flags_layout)
            queue.upload(self.buffers[flags.buffer], np.zeros(self._flags_layout.shape, np.int32))

    def set_input(self, id: str, array: Array) -> None:
        if self._is_idle and (view := self._views.get(id)) is not None:
            refuse_forked()
            np.copyto(view, array)
        else:
            tensor = self.executable.tensors[id]
            self._queue.upload(self.buffers[tensor.buffer], in_memory_order(array, tensor.layout))

    def execute(self, repeats: int = 1) -> None:
        self._is_idle, self._has_unseen_flags = False, True
        self._events = self._queue.launch(self._launches * repeats)

    def execute_into(self, targets: Mapping[str, Array]) -> dict[str, Pending]:
        """A run that copies outputs, each as early as it can, into arrays that lie in their formats."""
        tensors, downloads, launched = self.executable.tensors, {}, 0
        self._is_idle, self._events = False, []
        for due, id in sorted((self._last_uses.get(tensors[id].buffer, 0), id) for id in targets):
            self._events += self._queue.launch(self._kernels[launched:due])
            downloads[id], launched = self.fetch(id, targets[id]), due
        self._events += self._queue.launch(self._kernels[launched:])
        return downloads

    def node_by_node(self) -> Iterator[str]:
        """A run that pauses after each node, while its output can still be fetched."""
        pairs = zip(self.executable.steps, self._kernels, strict=True)
        for id, own in groupby(pairs, key=lambda pair: pair[0].node):
            self._is_idle = False
            self._queue.launch([kernel for _, kernel in own])
            yield id

    def finish(self) -> None:
        self._queue.finish()
        self._is_idle = True

    def fetch(self, id: str, into: Array | None = None) -> Pending:
        self._is_idle, tensor = False, self.executable.tensors[id]
        return self._queue.download(self.buffers[tensor.buffer], tensor.layout, into)

    def read(self, id: str) -> Array:
        if (view := self._views.get(id)) is not None:
            self.finish()
        flags, tensor = self.executable.overflow_flags, self.executable.tensors[id]
        if flags and self._has_unseen_flags:
            words = self._collect_overflows(flags)
            if tensor.buffer == flags.buffer:
                stored = words.view(np.uint8)[: tensor.layout.nbytes].view(tensor.layout.dtype.numpy)
                is_copy = words is not self._flags_view
                return np.array(
                    logical_view(stored, tensor.layout), order="C", copy=None if is_copy else True
                )
        return self.fetch(id).result() if view is None else np.array(view, order="C")

    def overflows(self) -> list[str]:
        """After a `read`: the nodes that have overflowed f16 since it was last asked, in order."""
        found, self._overflows = self._overflows, []
        return found

    def spans(self) -> list[tuple[float, float]]:
        """When each launch of the last run began and ended."""
        return self._queue.spans(self._events)

    def timings(self) -> dict[str, float]:
        """The seconds that each node took in the last run."""
        seconds: dict[str, float] = {}
        for (start, end), step in zip(self.spans(), self.executable.steps, strict=True):
            seconds[step.node] = seconds.get(step.node, 0) + end - start
        return seconds

    @cached_property
    def _last_uses(self) -> dict[int | Scalar, int]:
        """How many steps have run when each buffer has been used for the last time."""
        steps = enumerate(self.executable.steps, 1)
        return {argument: count for count, step in steps for argument in step.arguments}

    def _collect_overflows(self, flags: OverflowFlags) -> Array:
        """Notes the flags that are raised, and lowers them. Returns their whole buffer."""
        buffer, words = self.buffers[flags.buffer], self._flags_view
        if words is None:
            words = self._queue.download(buffer, self._flags_layout).result()
        else:
            self.finish()
        self._has_unseen_flags, own = False, words[-len(flags.slots) :]
        if own.any():
            self._overflows += [id for id, slot in flags.slots.items() if words[slot]]
            own.fill(0)
            if words is not self._flags_view:
                self._queue.upload(buffer, words)
        return words

    def _arguments(self, step: Step[Any]) -> list[Argument]:
        return [np.int32(x.value) if isinstance(x, Scalar) else self.buffers[x] for x in step.arguments]

    def _bound(self, step: Step[Any], backend: Backend) -> BoundKernel:
        with blaming(step.node):
            return backend.bind(step, self._arguments(step))
