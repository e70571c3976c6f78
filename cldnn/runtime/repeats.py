"""Launches an executable that has loops. The device counts their turns, so no argument changes."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain, islice, pairwise, repeat
from typing import Any, TypeVar

from cldnn.primitives.core.dtypes import Array
from cldnn.runtime.backend import Argument, Backend, BoundKernel, Chain, Event, Queue
from cldnn.runtime.executable import Executable, Repeat

T = TypeVar("T")

_MOST_PENDING = 2**15
"""A driver keeps each launch in memory until it has run, so the host must not get further ahead."""


def in_run_order(steps: range, loops: Sequence[Repeat], take: Callable[[slice], list[T]]) -> Iterator[T]:
    """What `take` gives for those steps, as often as they run. `loops` has outer ones before inner ones."""

    @cache
    def between(start: int, stop: int) -> list[T]:
        return take(slice(start, stop))

    def pieces(start: int, stop: int, loops: Sequence[Repeat]) -> Iterator[list[T]]:
        for number, loop in enumerate(loops):
            if start <= loop.start and loop.stop <= stop:
                yield between(start, loop.start)
                if inner := [other for other in loops[number + 1 :] if other.start < loop.stop]:
                    for _ in range(loop.count):
                        yield from pieces(loop.start, loop.stop, inner)
                else:
                    yield from repeat(between(loop.start, loop.stop), loop.count)
                start = loop.stop
        yield between(start, stop)

    return chain.from_iterable(pieces(steps.start, steps.stop, loops))


def launch_all(queue: Queue, kernels: Iterator[BoundKernel]) -> list[Event]:
    events = queue.launch([*islice(kernels, _MOST_PENDING)])
    while batch := [*islice(kernels, _MOST_PENDING)]:
        queue.finish()
        events += queue.launch(batch)
    return events


def chains_of(
    backend: Backend,
    executable: Executable[Any],
    arguments: Sequence[Sequence[Argument]],
    items: Array | None,
) -> list[Chain]:
    """None of them crosses the start or the end of a loop."""
    steps, found = executable.steps, []
    cuts = {0, len(steps), *(at for loop in executable.loops for at in (loop.start, loop.stop))}
    for start, stop in pairwise(sorted(cuts)):
        own = slice(start, stop)
        for each in backend.chains(steps[own], arguments[own], None if items is None else items[own]):
            found.append(each._replace(steps=range(start + each.steps.start, start + each.steps.stop)))
    return found
