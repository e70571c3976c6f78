"""Memory planning: tensors whose live ranges do not overlap share a buffer.

There are several buffers rather than one arena, because drivers limit the size of an allocation.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sizes import maximum, typical
from cldnn.runtime.executable import Repeat


@dataclass(frozen=True, eq=False)
class Temporary:
    """A tensor that lives for one run only: an input, a node's output or a kernel's scratch."""

    node: NodeId
    nbytes: int


def kept_through(loops: Sequence[Repeat], steps: list[list[Temporary]]) -> list[list[Temporary]]:
    """The tensors that each step uses. What a loop takes from earlier steps has to last until its end."""
    for loop in loops:
        earlier = {tensor for step in steps[: loop.start] for tensor in step}
        steps[loop.stop - 1] += [x for step in steps[loop.start : loop.stop] for x in step if x in earlier]
    return steps


def share_buffers(
    steps: Sequence[Sequence[Temporary]], inputs: Sequence[Temporary], outputs: Sequence[Temporary]
) -> tuple[dict[Temporary, int], tuple[int, ...]]:
    """Assigns a buffer number to each tensor, and returns those with the size of each buffer.

    The largest are placed first, so that a small, long-lived tensor cannot keep them out of a buffer.
    """
    first_use: dict[Temporary, int] = {}
    last_use: dict[Temporary, int] = {}
    for number, tensors in enumerate([inputs, *steps, [*inputs, *outputs]]):
        for tensor in tensors:
            first_use.setdefault(tensor, number)
            last_use[tensor] = number

    buffers: dict[Temporary, int] = {}
    sizes: list[list[int]] = []
    occupancy = _Occupancy(len(steps) + 2)
    for tensor in sorted(first_use, key=lambda tensor: -typical(tensor.nbytes)):
        life = first_use[tensor], last_use[tensor]
        free = ((1 << len(sizes)) - 1) & ~occupancy.busy(*life)
        buffers[tensor] = free.bit_length() - 1 if free else len(sizes)  # The last is the smallest.
        if not free:
            sizes.append([])
        sizes[buffers[tensor]].append(tensor.nbytes)
        occupancy.book(buffers[tensor], *life)
    return buffers, tuple(maximum(*own) for own in sizes)


class _Occupancy:
    """A segment tree over the steps, with a bit for each buffer that is in use.

    Two live ranges overlap if either begins during the other.
    """

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self._lasting, self._beginning = [0] * 2 * steps, [0] * 2 * steps

    def busy(self, first: int, last: int) -> int:
        earlier = (self._lasting[span] for span in self._spans_around(first))
        return reduce(or_, (*earlier, *(self._beginning[span] for span in self._spans_of(first, last))))

    def book(self, buffer: int, first: int, last: int) -> None:
        for span in self._spans_of(first, last):
            self._lasting[span] |= 1 << buffer
        for span in self._spans_around(first):
            self._beginning[span] |= 1 << buffer

    def _spans_around(self, step: int) -> Iterator[int]:
        leaf = self._steps + step
        return (leaf >> level for level in range(leaf.bit_length()))

    def _spans_of(self, first: int, last: int) -> Iterator[int]:
        low, high = self._steps + first, self._steps + last + 1
        while low < high:
            if low % 2:
                yield low
            if high % 2:
                yield high - 1
            low, high = (low + 1) // 2, high // 2
