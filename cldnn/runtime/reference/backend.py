"""The reference engine. A buffer is a NumPy array of bytes, and a kernel is a primitive's own NumPy code."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NoReturn, Self

import numpy as np

from cldnn.kernel_selector.device import DeviceDescription, EngineType
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.layout import Layout, logical_view
from cldnn.primitives.core.primitive import Primitive
from cldnn.runtime.backend import Arrived, Buffer, Chain, Event
from cldnn.runtime.executable import Step


@dataclass(frozen=True)
class ReferenceKernel:
    primitive: Primitive
    layouts: Mapping[str, Layout]
    """Of each node that it reads or writes, in the order of the step's arguments."""

    def run(self, buffers: Sequence[Array]) -> None:
        values = {
            id: _view(buffer, self.layouts[id]) for id, buffer in zip(self.layouts, buffers, strict=True)
        }
        for id, outcome in self.primitive.reference(values, self.layouts).items():
            np.copyto(values[id], outcome)


class ReferenceBackend:
    """It is its own queue: every command is done at once."""

    name, driver, is_idle = "reference", "NumPy", True
    description = DeviceDescription(
        name=name,
        vendor="",
        is_cpu=True,
        compute_units=1,
        clock_hz=1,
        vector_width=1,
        vector_registers=0,
        max_work_group=1,
        local_memory=0,
        max_allocation=sys.maxsize,
        global_memory=sys.maxsize,
        driver=driver,
        engine=EngineType.reference,
    )

    def queue(self, profiling: bool) -> Self:
        return self

    def build(self, steps: Iterable[Step[ReferenceKernel]]) -> None:
        return None

    def bind(
        self, step: Step[ReferenceKernel], arguments: Sequence[Buffer], items: Array | None = None
    ) -> partial[None]:
        return partial(step.kernel.run, list(arguments))

    def rebind(self, kernel: partial[None], position: int, buffer: Array) -> None:
        kernel.args[0][position] = buffer

    def resize(self, kernels: object) -> None:
        """Its executables have fixed sizes."""

    def chains(self, steps: object, arguments: object, items: object) -> list[Chain]:
        return []

    def allocate(self, nbytes: int) -> Array:
        return np.empty(nbytes, np.uint8)

    def buffer_of(self, array: Array) -> Array:
        return _bytes(np.array(array, order="C"))

    def zeros(self, nbytes: int) -> Array:
        return np.zeros(nbytes, np.uint8)

    def constant(self, contents: Array) -> Array:
        return contents

    def fill(self, buffer: Array, pattern: Array) -> None:
        buffer[:] = np.resize(_bytes(pattern), len(buffer))

    def view(self, buffer: Array, layout: Layout) -> None:
        return None

    def upload(self, buffer: Array, array: Array) -> None:
        buffer[: array.nbytes] = _bytes(np.ascontiguousarray(array))

    def copy(self, target: Array, offset: int, source: Array, nbytes: int) -> None:
        target[offset : offset + nbytes] = source[:nbytes]

    def read(self, buffer: Array, layout: Layout) -> Array:
        return self.download(buffer, layout).result()

    def download(self, buffer: Array, layout: Layout, into: Array | None = None) -> Arrived:
        into = np.empty(layout.shape, layout.dtype.numpy) if into is None else into
        np.copyto(into, _view(buffer, layout))
        return Arrived(into)

    def launch(self, kernels: Sequence[Callable[[], None]]) -> list[Event]:
        for kernel in kernels:
            kernel()
        return []

    def spans(self, events: object) -> NoReturn:
        raise Error("the reference engine has no timings; profile on an OpenCL device")

    def finish(self) -> None:
        return None


def _view(buffer: Array, layout: Layout) -> Array:
    return logical_view(buffer[: layout.nbytes].view(layout.dtype.numpy), layout)


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
