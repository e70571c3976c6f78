"""Lets tensors whose lives do not overlap share a buffer.

There are several buffers rather than one arena, because drivers limit the size of an allocation.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from cldnn.primitives.primitive import NodeId


@dataclass(frozen=True, eq=False)
class Transient:
    """A tensor that matters for one run only: an input, a node's output or a kernel's scratch."""

    node: NodeId
    nbytes: int


def share_buffers(
    steps: Sequence[Sequence[Transient]], inputs: Sequence[Transient], outputs: Sequence[Transient]
) -> tuple[dict[Transient, int], tuple[int, ...]]:
    """The buffer of each tensor that the steps use, and the size of each buffer.

    The largest are placed first, so that a small tensor with a long life cannot keep them out of a buffer.
    """
    first_use: dict[Transient, int] = {}
    last_use: dict[Transient, int] = {}
    for number, tensors in enumerate([inputs, *steps, [*inputs, *outputs]]):
        for tensor in tensors:
            first_use.setdefault(tensor, number)
            last_use[tensor] = number

    buffers: dict[Transient, int] = {}
    sizes: list[int] = []
    busy: list[int] = []  # For each buffer, a bit for each step that needs it.
    for tensor in sorted(first_use, key=lambda tensor: -tensor.nbytes):
        life = (2 << last_use[tensor]) - (1 << first_use[tensor])
        smallest_first = reversed(range(len(sizes)))
        buffer = buffers[tensor] = next((at for at in smallest_first if not busy[at] & life), len(sizes))
        if buffer == len(sizes):
            sizes.append(tensor.nbytes)
            busy.append(0)
        busy[buffer] |= life
    return buffers, tuple(sizes)
