"""An executable's bound kernels, and which of them a run launches, in what order."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import compress
from typing import Any, TypeVar

import numpy as np

from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import blaming
from cldnn.runtime.backend import Argument, Backend, BoundKernel, Buffer, Chain, Event, distinct
from cldnn.runtime.executable import Executable, Repeat, Scalar, Sizes, Step
from cldnn.runtime.repeats import chains_of, in_run_order, launch_all
from cldnn.runtime.size_table import SizeTable

T = TypeVar("T")


class Launches:
    def __init__(
        self,
        executable: Executable[Any],
        backend: Backend,
        profiling: bool,
        buffers: Sequence[Buffer],
        table: SizeTable | None,
    ) -> None:
        """`buffers` and `table` are the executor's, which tells of changes by `rebind` and `resize`."""
        self._executable, self._backend, self._queue = executable, backend, backend.queue(profiling)
        self._buffers, self._table, self._loops = buffers, table, list(executable.loops)
        self.kernels = [self._bound(number) for number in range(len(executable.steps))]
        self.chains = [Chain(range(at, at + 1), kernel) for at, kernel in enumerate(self.kernels)]
        self._is_active: Sequence[int] = [True] * len(self.kernels)
        """A step with no work items is left out."""
        self._listed, self._listed_for, self._has_new_sizes = self.kernels, b"", False
        self._may_join = executable.wants_chains and not profiling
        if self._may_join and not table:
            self._join()

    def resize(self, value_of: Callable[[int], int]) -> None:
        assert self._table
        self._loops = [Repeat(x.start, x.stop, value_of(x.count)) for x in self._executable.loops]
        if self._may_join:
            self._join()
        self._list(self._table.items)
        self._has_new_sizes = True

    def rebind(self, number: int, buffer: Buffer) -> None:
        for kernel, position in self._uses[number]:
            self._backend.rebind(kernel, position, buffer)

    def launch(self, repeats: int) -> list[Event]:
        if self._has_new_sizes:  # Only now, while the inputs are on their way.
            self._backend.resize(self._listed)
            self._has_new_sizes = False
        if not self._executable.loops:
            return self._queue.launch(self._listed * repeats)
        whole = Repeat(0, len(self.kernels), repeats)
        kernels = in_run_order(range(whole.stop), [whole, *self._loops], self._listed_among)
        return launch_all(self._queue, kernels)

    def launch_singly(self, steps: slice) -> list[Event]:
        """One by one, even if they have a chain."""
        self._backend.resize(list(compress(self.kernels[steps], self._is_active[steps])))
        return launch_all(self._queue, self.in_run_order(self.kernels, steps))

    def in_run_order(self, of_steps: Sequence[T], steps: slice = slice(None)) -> Iterator[T]:
        """Out of an item for each step, one for each launch."""
        return in_run_order(
            range(len(of_steps))[steps],
            self._loops,
            lambda part: [*compress(of_steps[part], self._is_active[part])],
        )

    @cached_property
    def _uses(self) -> defaultdict[object, list[tuple[BoundKernel, int]]]:
        """For each buffer, the kernels that take it, and as which argument."""
        uses = defaultdict[object, list[tuple[BoundKernel, int]]](list)
        for step, kernel in zip(self._executable.steps, self.kernels, strict=True):
            for position, argument in enumerate(step.arguments):
                uses[argument].append((kernel, position))
        return uses

    @cached_property
    def _most_items(self) -> Array:
        limits = (chain.most_groups for chain in self.chains for _ in chain.steps)
        steps = zip(limits, self._executable.steps, strict=True)
        return np.array([groups * step.group_size for groups, step in steps], np.uintp)

    def _join(self) -> None:
        """The first sizes decide which steps share a launch."""
        self._may_join, steps = False, self._executable.steps
        arguments, items = [*map(self._arguments, steps)], self._table.items if self._table else None
        for chain in reversed(chains_of(self._backend, self._executable, arguments, items)):
            own = slice(chain.steps.start, chain.steps.stop)
            self.chains[own], taken = [chain], distinct(arguments[own])
            for number in {x for step in steps[own] for x in step.arguments if isinstance(x, int)}:
                self._uses[number].append((chain.kernel, taken.index(self._buffers[number])))
        self._listed = [chain.kernel for chain in self.chains]

    def _list(self, items: Array) -> None:
        is_active, is_outgrown = items > 0, items > self._most_items
        if (key := is_active.tobytes() + is_outgrown.tobytes()) == self._listed_for:
            return
        self._is_active, outgrown, self._listed = is_active.tolist(), is_outgrown.tolist(), []
        if len(self.chains) == len(self.kernels):
            self._listed += compress(self.kernels, self._is_active)
        for steps, kernel, _ in self.chains if len(self.chains) < len(self.kernels) else ():
            own = slice(steps.start, steps.stop)
            kernels = [*compress(self.kernels[own], self._is_active[own])]
            self._listed += kernels if len(kernels) < 2 or any(outgrown[own]) else [kernel]
        self._listed_for = key

    def _listed_among(self, steps: slice) -> list[BoundKernel]:
        chains = (chain.kernel for chain in self.chains if steps.start <= chain.steps.start < steps.stop)
        return [*filter({*self.kernels[steps], *chains}.__contains__, self._listed)]

    def _arguments(self, step: Step[Any]) -> list[Argument]:
        def argument(given: int | Scalar | Sizes) -> Argument:
            if isinstance(given, Sizes):
                assert self._table
                return self._table.words[given]
            return np.int32(given.value) if isinstance(given, Scalar) else self._buffers[given]

        return [*map(argument, step.arguments)]

    def _bound(self, number: int) -> BoundKernel:
        step = self._executable.steps[number]
        with blaming(step.node):
            items = self._table.items[number : number + 1] if self._table else None
            return self._backend.bind(step, self._arguments(step), items)
