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
    """The buffer of each tensor that the steps use, and the size of each buffer."""
    last_use = {tensor: number for number, tensors in enumerate(steps) for tensor in tensors}
    last_use |= dict.fromkeys([*inputs, *outputs], len(steps))
    buffers = {tensor: number for number, tensor in enumerate(inputs)}
    sizes = [tensor.nbytes for tensor in inputs]
    free: list[int] = []

    def take(nbytes: int) -> int:
        """The tightest free buffer or, if none is large enough, the largest, grown."""
        if not free:
            sizes.append(nbytes)
            return len(sizes) - 1
        chosen = min(free, key=lambda buffer: (sizes[buffer] < nbytes, abs(sizes[buffer] - nbytes)))
        free.remove(chosen)
        sizes[chosen] = max(sizes[chosen], nbytes)
        return chosen

    for number, tensors in enumerate(steps):
        for tensor in tensors:
            if tensor not in buffers:
                buffers[tensor] = take(tensor.nbytes)
        free += (buffers[tensor] for tensor in dict.fromkeys(tensors) if last_use[tensor] == number)
    return buffers, tuple(sizes)
