"""Limits an executable for a GPU to sizes for which its kernels are a good choice.

A small tensor fills a GPU only with small tiles and split sums, and a large one is fastest without them. A
CPU's few cores are filled by almost anything, so one executable serves it at all sizes.
"""

from collections.abc import Sequence

from cldnn.compiler.report import CompiledNode
from cldnn.kernel_selector.device import DeviceDescription

_CLASS_ENDS = 2**11, 2**13, 2**15, 2**17
"""In values of the average tensor for each compute unit. A large tile has 2^14."""


def guard_size_class(nodes: Sequence[CompiledNode], device: DeviceDescription) -> int:
    """The class of the run at hand. Comparing with its ends makes the guards."""
    sizes = [node.layout.size for node in nodes if node.kernel]
    if device.is_cpu:
        return 0
    return sum(sum(sizes) >= end * device.compute_units * len(sizes) for end in _CLASS_ENDS)
