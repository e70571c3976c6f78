"""Limits an executable for a GPU to sizes for which its kernels are a good choice.

A small tensor fills a GPU only with small tiles and split sums, and a large one is fastest without them. A
CPU's few cores are filled by almost anything, so one executable serves it at all sizes.
"""

from cldnn.compiler.graph import Graph
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.dispatch import Span
from cldnn.primitives.core.sizes import is_symbolic, typical

_CLASS_ENDS = 2**11, 2**13, 2**15, 2**17
"""In values of the average tensor for each compute unit. A large tile has 2^14."""
_OPEN_END = 8
"""How far beyond the run at hand the first and the last class are planned for."""


def guard_size_class(graph: Graph, device: DeviceDescription) -> Span:
    """Guards that a run is in the class of the one at hand. Returns how far that reaches on either side."""
    sizes = [node.layout.size for node in graph if not node.is_source]
    total = 0 if device.is_cpu else sum(sizes)
    if not is_symbolic(total):
        return Span(1, 1)
    ends = [end * device.compute_units * len(sizes) for end in _CLASS_ENDS]
    passed = sum(total >= end for end in ends)
    factors = 1 / _OPEN_END, *(end / max(typical(total), 1) for end in ends), _OPEN_END
    return Span(max(min(factors[passed], 1), factors[0]), min(max(factors[passed + 1], 1), _OPEN_END))
