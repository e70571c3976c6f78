"""What the runtime needs from a kind of device. `opencl/`, `gles/` and `reference/` implement it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.kernel import Kernel
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.sizes import LARGEST_SIZE
from cldnn.runtime.executable import Step

Buffer: TypeAlias = Any
BoundKernel: TypeAlias = Any
Event: TypeAlias = Any
"""These three are the backend's own. The runtime only hands them back."""


@dataclass(frozen=True, eq=False)
class Words:
    """A struct that a kernel takes by value. Its owner changes the array, and then calls `Backend.resize`."""

    values: Array


Argument: TypeAlias = Buffer | np.int32 | Words


class DriverError(Error):
    """A failure that is not for want of memory."""


class RefusedKernelsError(DriverError):
    """It reads as the first of them."""

    by_kernel: Mapping[Kernel, DriverError]

    @classmethod
    def of(cls, refusals: Mapping[Kernel, DriverError]) -> Self:
        first = next(iter(refusals.values()))
        refused = cls(str(first))
        refused.by_kernel, refused.__cause__ = refusals, first.__cause__
        return refused


def out_of_memory(purpose: str) -> Error:
    return Error(f"the device has no memory to {purpose}; free other networks, or use a smaller batch")


class Pending(Protocol):
    """An array on its way to the host."""

    def is_ready(self) -> bool: ...
    def result(self) -> Array: ...


class Arrived(NamedTuple):
    """A `Pending` array that is on the host already."""

    array: Array

    def is_ready(self) -> bool:
        return True

    def result(self) -> Array:
        return self.array


class Chain(NamedTuple):
    """One launch that does a range of steps. Its first arguments are the `distinct` ones of those."""

    steps: range
    kernel: BoundKernel
    most_groups: int = LARGEST_SIZE
    """If one of its steps has more, they are faster one by one."""


def distinct(arguments: Iterable[Sequence[Argument]]) -> list[Argument]:
    return list(dict.fromkeys(argument for own in arguments for argument in own))


class Queue(Protocol):
    """Commands run in the order in which they are given. Only `finish`, and a download's result, wait."""

    @property
    def is_idle(self) -> bool:
        """Whether `finish` has waited for every command so far."""

    def allocate(self, nbytes: int) -> Buffer: ...
    def buffer_of(self, array: Array) -> Buffer: ...
    def zeros(self, nbytes: int) -> Buffer:
        """On a CPU, it takes memory only as it is written."""

    def constant(self, contents: Array) -> Buffer:
        """A buffer that is only read. It may be the array's own memory."""

    def fill(self, buffer: Buffer, pattern: Array) -> None:
        """Repeats the pattern through the whole buffer."""

    def view(self, buffer: Buffer, layout: Layout) -> Array | None:
        """The buffer's own memory, if the host can reach it."""

    def upload(self, buffer: Buffer, array: Array) -> None: ...
    def copy(self, target: Buffer, offset: int, source: Buffer, nbytes: int) -> None:
        """The start of `source`, to so many bytes into `target`."""

    def read(self, buffer: Buffer, layout: Layout) -> Array:
        """Waits for the tensor, and returns a new row-major array."""

    def download(self, buffer: Buffer, layout: Layout, into: Array | None = None) -> Pending:
        """As `read`, but it need not wait, and may copy `into` an array that lies in the layout's format."""

    def launch(self, kernels: Sequence[BoundKernel]) -> list[Event]:
        """Only a profiling queue has events to return."""

    def spans(self, events: Sequence[Event] | None) -> list[tuple[float, float]]:
        """The start and the end of each, in seconds since the first start."""

    def finish(self) -> None: ...


class Backend(Protocol):
    """One device."""

    @property
    def name(self) -> str: ...
    @property
    def driver(self) -> str: ...
    @property
    def description(self) -> DeviceDescription:
        """All that the compiler may know of it."""

    def queue(self, profiling: bool) -> Queue: ...
    def build(self, steps: Iterable[Step[Any]]) -> int | None:
        """Readies their kernels. Returns the lowest work-group limit that any of them exceeds."""

    def bind(self, step: Step[Any], arguments: Sequence[Argument], items: Array | None = None) -> BoundKernel:
        """If the step's groups are symbolic, each launch reads its number of work items from `items`."""

    def rebind(self, kernel: BoundKernel, position: int, buffer: Buffer) -> None:
        """Replaces one argument for later launches."""

    def resize(self, kernels: Sequence[BoundKernel]) -> None:
        """Gives later launches the current values of their `Words`."""

    def chains(
        self, steps: Sequence[Step[Any]], arguments: Sequence[Sequence[Argument]], items: Array | None
    ) -> list[Chain]:
        """Launches that each do several neighbouring steps, where the device can join them.

        If there are `items`, they hold the work items of each step, which may change before a `resize`.
        """

    def finish(self) -> None: ...
