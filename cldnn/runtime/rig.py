"""Bare launches over bare buffers, which is all that a measuring process is given."""

import time
from collections.abc import Iterable, Sequence

import pyopencl as cl

from cldnn.kernel_selector.plan import Launch
from cldnn.runtime.opencl.backend import Device
from cldnn.runtime.opencl.launching import Argument
from cldnn.runtime.opencl.nvidia.chaining import Chained
from cldnn.runtime.opencl.queue import Queue

Buffer = cl.Buffer


class Rig:
    def __init__(
        self, device: Device, steps: Iterable[tuple[Launch, Sequence[Argument]]], wants_chains: bool = False
    ) -> None:
        self._device = device
        self._steps = list(steps)  # Kernels do not keep their arguments alive.
        self._kernels = [device.bind(launch, buffers) for launch, buffers in self._steps]
        self._chained = Chained(device, self._steps, self._kernels) if wants_chains else None

    def seconds(self, repeats: int = 1) -> float:
        """Of one run, by the wall clock: some drivers' event times are wrong."""
        queue, start = self._device.queue(profiling=False), time.perf_counter()
        queue.launch((self._chained.kernels if self._chained else self._kernels) * repeats)
        queue.finish()
        return (time.perf_counter() - start) / repeats

    def seconds_by_launch(self) -> list[float]:
        queue: Queue = self._device.queue(profiling=True)
        return [end - start for start, end in queue.spans(queue.launch(self._kernels))]
