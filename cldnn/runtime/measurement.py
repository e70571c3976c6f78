"""Measures what no driver reports: a device's bandwidth, its peak arithmetic rate, and a launch's cost."""

import math
import time
from collections.abc import Mapping, Sequence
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


def with_measurements(backend: Backend, device: DeviceDescription) -> DeviceDescription:
    """The figures are kept on disk, so that every process chooses the same kernels."""
    key = cache.key_of("speeds", device.name, device.driver, device.compute_units)
    if (stored := cache.load(cache.Kind.devices, key)) is None:
        stored = np.array([*map(_rounded, copying_speeds(backend, device))]).tobytes()
        cache.save(cache.Kind.devices, key, [stored])
    bandwidth, launch_seconds = np.frombuffer(stored).tolist()
    return replace(device, measured_bandwidth=bandwidth, measured_launch_seconds=launch_seconds)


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
    queue, width = backend.queue(profiling=False), device.vector_width if device.is_cpu else 1
    constants = {"WIDTH": width, "CHAINS": _CHAINS, "UNROLLED": _UNROLLED}
    group_size = 1 if device.is_cpu else min(_GPU_GROUP_SIZE, device.max_work_group)
    groups = device.compute_units * (8 if device.is_cpu else _GPU_ITEMS_PER_UNIT // group_size)
    step = Step(
        "a test of speed", _kernel("multiply_add", constants, group_size, device), (), groups, group_size
    )
    sums, turns, seconds = queue.allocate(groups * group_size * width * 4), 1, 0.0
    while seconds < _LEAST_SECONDS:
        turns *= 4
        seconds = _least_seconds(queue, [backend.bind(step, [sums, np.int32(turns)])])
    return 2 * groups * group_size * width * _CHAINS * _UNROLLED * turns / seconds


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
