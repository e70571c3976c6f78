"""Launches the steps of an executable that has loops. The device counts their turns, so no argument changes."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, repeat
from typing import TypeVar

from cldnn.runtime.backend import BoundKernel, Event, Queue
from cldnn.runtime.executable import Repeat

T = TypeVar("T")

_MOST_PENDING = 2**15
"""A driver keeps each launch in memory until it has run, so the host must not get further ahead."""


def in_run_order(steps: range, loops: Sequence[Repeat], take: Callable[[slice], list[T]]) -> Iterator[T]:
    """What `take` gives for those steps, as often as they run. An outer loop is listed before its inner ones."""

    def pieces(start: int, stop: int, loops: Sequence[Repeat]) -> Iterator[list[T]]:
        for number, loop in enumerate(loops):
            if start <= loop.start and loop.stop <= stop:
                yield take(slice(start, loop.start))
                if inner := [other for other in loops[number + 1 :] if other.start < loop.stop]:
                    for _ in range(loop.count):
                        yield from pieces(loop.start, loop.stop, inner)
                else:
                    yield from repeat(take(slice(loop.start, loop.stop)), loop.count)
                start = loop.stop
        yield take(slice(start, stop))

    return chain.from_iterable(pieces(steps.start, steps.stop, loops))


def launch_all(queue: Queue, kernels: Iterator[BoundKernel]) -> list[Event]:
    events = queue.launch([*islice(kernels, _MOST_PENDING)])
    while batch := [*islice(kernels, _MOST_PENDING)]:
        queue.finish()
        events += queue.launch(batch)
    return events
