"""Measures what no driver reports: a device's bandwidth, its peak arithmetic rate, and a launch's cost."""

import math
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from cldnn import cl_kernels
from cldnn.kernel_selector.device import DeviceDescription, EngineType
from cldnn.kernel_selector.kernel import Kernel, Need
from cldnn.runtime.backend import Backend, BoundKernel, Queue
from cldnn.runtime.executable import Step
from cldnn.storage import cache

_VECTOR_BYTES = 16
_CPU_BYTES, _GPU_BYTES = 2**25, 2**28
"""Of each of the two buffers: more than the last cache holds."""
_GPU_GROUP_SIZE = 256
_LAUNCHES, _TRIES = 64, 7
_CHAINS, _UNROLLED = 12, 8
"""Enough sums to hide a multiply-add's latency, and few enough for the 16 registers of AVX2."""
_GPU_ITEMS_PER_UNIT = 8192
_LEAST_SECONDS = 2e-3
"""Beside this, the cost of a launch is negligible."""
_SLOWER = 1.4
_FASTEST_CLOCK_HZ = 3.5e9


def with_measurements(backend: Backend, device: DeviceDescription) -> DeviceDescription:
    bandwidth, launch_seconds = _kept(
        "speeds", device, lambda: map(_rounded, copying_speeds(backend, device))
    )
    return replace(device, measured_bandwidth=bandwidth, measured_launch_seconds=launch_seconds)


def with_measured_size(backend: Backend, device: DeviceDescription) -> DeviceDescription:
    """For a GPU whose driver reports neither its compute units nor their clock."""
    units, clock_hz = _kept("size", device, lambda: _units_and_clock(backend, device))
    return replace(device, compute_units=int(units), clock_hz=clock_hz)


def copying_speeds(backend: Backend, device: DeviceDescription) -> tuple[float, float]:
    """The bytes that a large copy reads and writes in a second, and the seconds that a launch costs."""
    queue = backend.queue(profiling=False)
    nbytes = min(
        _CPU_BYTES if device.is_cpu else _GPU_BYTES, device.max_allocation, device.global_memory // 16
    )
    buffers, vectors = [queue.allocate(nbytes) for _ in range(2)], nbytes // _VECTOR_BYTES
    group_size = 1 if device.is_cpu else min(_GPU_GROUP_SIZE, device.max_work_group)
    groups = 8 * device.compute_units if device.is_cpu else vectors // group_size
    kernel = _kernel("copy", {}, group_size, device)

    def copying(groups: int, count: int, order: int) -> BoundKernel:
        step = Step("a test of speed", kernel, (), groups, group_size)
        return backend.bind(step, [*buffers[::order], np.int32(count)])

    there_and_back = [copying(groups, vectors // (groups * group_size), order) for order in (1, -1)]
    bandwidth = 4 * nbytes / _least_seconds(queue, there_and_back)
    launch_seconds = _least_seconds(queue, [copying(device.compute_units, 1, 1)] * _LAUNCHES) / _LAUNCHES
    return bandwidth, launch_seconds


def peak_f32_rate(backend: Backend, device: DeviceDescription) -> float:
    """Operations per second, in a loop of nothing but multiply-adds. Each counts as two."""
    loop = _MultiplyAdds(backend, device)
    groups = device.compute_units * (8 if device.is_cpu else _GPU_ITEMS_PER_UNIT // loop.group_size)
    turns = loop.enough_turns(groups)
    return groups * turns * loop.operations / loop.seconds(groups, turns)


class _MultiplyAdds:
    """A loop of which one work group keeps a compute unit busy."""

    def __init__(self, backend: Backend, device: DeviceDescription) -> None:
        self._backend, self._width = backend, device.vector_width if device.is_cpu else 1
        self.group_size = 1 if device.is_cpu else min(_GPU_GROUP_SIZE, device.max_work_group)
        self.operations = 2 * self.group_size * self._width * _CHAINS * _UNROLLED
        """Of a work group, in one turn."""
        constants = {"WIDTH": self._width, "CHAINS": _CHAINS, "UNROLLED": _UNROLLED}
        self._kernel = _kernel("multiply_add", constants, self.group_size, device)

    def seconds(self, groups: int, turns: int) -> float:
        queue = self._backend.queue(profiling=False)
        step = Step("a test of speed", self._kernel, (), groups, self.group_size)
        sums = queue.allocate(groups * self.group_size * self._width * 4)
        return _least_seconds(queue, [self._backend.bind(step, [sums, np.int32(turns)])])

    def enough_turns(self, groups: int) -> int:
        turns = 4
        while self.seconds(groups, turns) < _LEAST_SECONDS:
            turns *= 4
        return turns


def _units_and_clock(backend: Backend, device: DeviceDescription) -> tuple[int, float]:
    """Work groups take no longer than a single one, until some unit gets a second."""
    loop = _MultiplyAdds(backend, device)
    most_turns = loop.enough_turns(1)
    turns_per_second = most_turns / loop.seconds(1, most_turns)
    turns = math.ceil(turns_per_second * _LEAST_SECONDS / 2)

    def is_too_many(groups: int) -> bool:
        """Both are timed afresh, since the clock may change."""
        return loop.seconds(groups, turns) > _SLOWER * loop.seconds(1, turns)

    beyond = next((2**power for power in range(1, 10) if is_too_many(2**power)), 2**10)
    units = bisect_left(range(beyond), True, beyond // 2 + 1, key=is_too_many) - 1
    clock_hz = turns_per_second * loop.operations / (2 * device.lanes)
    parts = math.ceil(clock_hz / _FASTEST_CLOCK_HZ)  # Some GPUs spread a group over several units.
    return units * parts, float(f"{clock_hz / parts:.2g}")


def _kept(name: str, device: DeviceDescription, measure: Callable[[], Iterable[float]]) -> list[float]:
    """The figures are kept on disk, so that every process chooses the same kernels."""
    key = cache.key_of(name, device.name, device.driver, device.compute_units)
    if (stored := cache.load(cache.Kind.devices, key)) is None:
        stored = np.array([*measure()], float).tobytes()
        cache.save(cache.Kind.devices, key, [stored])
    return list(np.frombuffer(stored).tolist())


def _kernel(name: str, constants: Mapping[str, int], group_size: int, device: DeviceDescription) -> Kernel:
    head = cl_kernels.defining({"GROUP_SIZE": group_size, **constants})
    if device.engine == EngineType.gles:
        return Kernel(cl_kernels.shader(head, cl_kernels.read(f"glsl/{name}.comp")))
    source = f"{head}\n{cl_kernels.read(f'generic/{name}.cl')}"
    return Kernel(source, frozenset({Need.declared_builtins}), may_chain=True)


def _least_seconds(queue: Queue, kernels: Sequence[BoundKernel]) -> float:
    """Other work on the machine only ever adds time."""
    tries = []
    for _ in range(_TRIES):
        start = time.perf_counter()
        queue.launch(kernels)
        queue.finish()
        tries.append(time.perf_counter() - start)
    return min(tries)


def _rounded(figure: float) -> float:
    """To a power of the square root of two, so that noise seldom changes it."""
    return float(2 ** (round(2 * math.log2(figure)) / 2))
