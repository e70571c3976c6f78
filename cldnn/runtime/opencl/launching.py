"""Enqueues bound kernels with as little as possible between them.

pyopencl asks the driver for an event at every launch, which adds a quarter to its cost. So a run
calls the OpenCL library that pyopencl has loaded, with arguments that were converted once.
"""

import ctypes
import sys
from collections.abc import Sequence
from functools import cache, partial
from itertools import starmap
from operator import attrgetter
from typing import Any

import pyopencl as cl

from cldnn.primitives.core.errors import Error
from cldnn.runtime.opencl.guards import OUT_OF_MEMORY, out_of_memory


class BoundKernel:
    """A kernel whose arguments are set. It keeps them alive, which OpenCL does not."""

    def __init__(
        self, program: cl.Program, kernel: cl.Kernel, held: Sequence[object], groups: int, group_size: int
    ) -> None:
        self._program, self._kernel, self._held = program, kernel, held
        self._sizes = (groups * group_size,), (group_size,)
        sizes = (ctypes.byref(ctypes.c_size_t(size)) for (size,) in self._sizes)
        self.arguments = ctypes.c_void_p(kernel.int_ptr), 1, None, *sizes, 0, None, None

    def enqueue_with_event(self, queue: cl.CommandQueue) -> cl.Event:
        return cl.enqueue_nd_range_kernel(queue, self._kernel, *self._sizes)


def enqueue_all(queue: cl.CommandQueue, kernels: Sequence[BoundKernel]) -> None:
    """No Python runs between the launches, so Ctrl-C cannot leave only some of a step's updates applied."""
    enqueue = partial(_enqueue(), ctypes.c_void_p(queue.int_ptr))
    status = next(filter(None, starmap(enqueue, map(attrgetter("arguments"), kernels))), None)
    if status in OUT_OF_MEMORY:
        raise out_of_memory("launch a kernel")
    if status:
        raise Error(f"the OpenCL driver failed to launch a kernel, with status {status}")


@cache
def _enqueue() -> Any:
    # Elsewhere than on Windows, a library's handle finds the symbols of what it links to.
    return ctypes.CDLL(
        "OpenCL" if sys.platform == "win32" else sys.modules["pyopencl._cl"].__file__
    ).clEnqueueNDRangeKernel
