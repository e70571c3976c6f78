"""Enqueues bound kernels with as little as possible between them.

pyopencl asks the driver for an event at every launch, which adds a quarter to its cost. So a run
calls the OpenCL library that pyopencl has loaded, with arguments that were converted once.
"""

import ctypes
import linecache
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import chain, starmap
from operator import attrgetter
from typing import Any

import pyopencl as cl

from cldnn.kernel_selector.kernel import Kernel
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.runtime.backend import Argument, Words, out_of_memory
from cldnn.runtime.executable import Step
from cldnn.runtime.opencl.guards import OUT_OF_MEMORY

_NAMING_INVOKERS = threading.Lock()


class BoundKernel:
    """A kernel whose arguments are set. It keeps them alive, which OpenCL does not."""

    def __init__(
        self,
        program: cl.Program,
        kernel: cl.Kernel,
        arguments: Sequence[Argument],
        items: Array,
        group_size: int,
    ) -> None:
        """The driver reads `items` at each launch."""
        self._program, self._kernel, self._held = program, kernel, list(arguments)
        self._items, self._group_size = items, group_size
        handle, local = ctypes.c_void_p(kernel.int_ptr), ctypes.byref(ctypes.c_size_t(group_size))
        self.arguments = handle, 1, None, _address(items), local, 0, None, None
        self.words: list[tuple[object, ...]] = []
        for position, argument in enumerate(arguments):
            if isinstance(argument, Words):
                self.words.append(
                    (handle, position, ctypes.c_size_t(argument.values.nbytes), _address(argument.values))
                )
            else:
                kernel.set_arg(position, argument)
        self.on_resize: Callable[[], None] | None = None
        """Brings its own `Words` and `items` up to date, if it derives them from those of others."""
        pass_words([self])

    def set_argument(self, position: int, buffer: cl.Buffer) -> None:
        self._kernel.set_arg(position, buffer)
        self._held[position] = buffer

    def enqueue_with_event(self, queue: cl.CommandQueue) -> cl.Event:
        return cl.enqueue_nd_range_kernel(queue, self._kernel, (self._items.item(),), (self._group_size,))


def pass_words(kernels: Sequence[BoundKernel]) -> None:
    for update in filter(None, map(attrgetter("on_resize"), kernels)):
        update()
    calls = chain.from_iterable(map(attrgetter("words"), kernels))
    if status := next(filter(None, starmap(_library().clSetKernelArg, calls)), None):
        raise Error(f"the OpenCL driver failed to take a kernel's sizes, with status {status}")


class Launcher:
    """Gives each kernel a launch of its own. A driver may have a better way."""

    def bind(
        self, program: cl.Program, step: Step[Kernel], arguments: Sequence[Argument], items: Array
    ) -> Any:
        return BoundKernel(program, new_kernel(program), arguments, items, step.group_size)

    def enqueue(self, queue: cl.CommandQueue, kernels: Sequence[Any]) -> None:
        """No Python runs between the launches, so Ctrl-C cannot leave only some of a step's updates made."""
        enqueue = partial(_library().clEnqueueNDRangeKernel, ctypes.c_void_p(queue.int_ptr))
        status = next(filter(None, starmap(enqueue, map(attrgetter("arguments"), kernels))), None)
        if status in OUT_OF_MEMORY:
            raise out_of_memory("launch a kernel")
        if status:
            raise Error(f"the OpenCL driver failed to launch a kernel, with status {status}")

    def enqueue_with_event(self, queue: cl.CommandQueue, kernel: BoundKernel) -> cl.Event:
        return kernel.enqueue_with_event(queue)

    def release_finished(self) -> None:
        """Lets go of what it has kept alive for launches that are over."""


def new_kernel(program: cl.Program) -> cl.Kernel:
    """A new kernel object, which has its own arguments."""
    # pyopencl files generated code in linecache for each kernel object. It finds a free name by
    # counting up, which races between threads, and gets slower with each one that is left there.
    with _NAMING_INVOKERS:
        [made] = program.all_kernels()
        for name in list(linecache.cache):
            if name.startswith("<generated: 'pyopencl invoker"):
                linecache.cache.pop(name, None)
    return made


def _address(array: Array) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


@cache
def _library() -> Any:
    # Elsewhere than on Windows, a library's handle finds the symbols of what it links to.
    return ctypes.CDLL("OpenCL" if sys.platform == "win32" else sys.modules["pyopencl._cl"].__file__)
