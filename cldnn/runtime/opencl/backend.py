"""An open OpenCL device: its description, its compiler and its queues."""

import linecache
import os
import threading
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import pyopencl as cl

from cldnn import cl_kernels
from cldnn.kernel_selector.plan import Launch
from cldnn.primitives.core.errors import Error, node_error
from cldnn.primitives.core.layout import Layout
from cldnn.runtime.opencl.description import describe, require_arithmetic
from cldnn.runtime.opencl.guards import DriverError, RefusedKernelsError, driver_call, refuse_forked
from cldnn.runtime.opencl.launching import Argument, BoundKernel
from cldnn.runtime.opencl.parallel_build import building_ahead
from cldnn.runtime.opencl.pocl import driver
from cldnn.runtime.opencl.programs import Programs
from cldnn.runtime.opencl.queue import Queue
from cldnn.runtime.progress import on_build

_PROBE = cl_kernels.read("generic/probe.cl")
_PROBED_TURNS = 2**16 + 1

_NAMING_INVOKERS = threading.Lock()
_BUILDING = threading.Lock()


class Device:
    def __init__(self, device: cl.Device) -> None:
        self.handle = device
        self.description = describe(device)
        require_arithmetic(device)
        target = ""
        if driver.is_bundled(device):
            driver.require_linker()
            target = driver.correct_target(device)
        with driver_call(f"build a kernel for {self.description.name}"), _without_build_logs():
            context = cl.Context([device])
            self._programs = Programs(context, self.description, target)
            self._last_built = [self._programs[_PROBE]]  # Held until they are bound, however many they are.
            self._queues = {profiling: Queue(context, profiling) for profiling in (False, True)}
        self._probe()

    def queue(self, profiling: bool) -> Queue:
        return self._queues[profiling]

    def finish(self) -> None:
        for queue in self._queues.values():
            queue.finish()

    def build(self, launches: Iterable[tuple[str, Launch]]) -> int | None:
        """Builds each node's launches. Returns the lowest work-group limit that any of them exceeds."""

        built: list[cl.Program] = []
        refusals: dict[str, DriverError] = {}

        def exceeded_limit(node: str, launch: Launch) -> int | None:
            try:
                with driver_call(f"build the kernel of node {node!r}"):
                    built.append(self._programs[launch.source])
                    limit = self._work_group_limit(node, launch)
                    return limit if limit < launch.group_size else None
            except DriverError as refusal:
                refusals[launch.source] = refusal
                return None

        distinct = {launch.source: (node, launch) for node, launch in launches}
        limits = []
        # Oclgrind, which has one unit, crashes on two builds at once.
        threads = min(os.cpu_count() or 1, self.handle.max_compute_units)
        with _without_build_logs(), self._helped_with(distinct), ThreadPoolExecutor(threads) as pool:
            for limit in pool.map(lambda pair: exceeded_limit(*pair), distinct.values()):
                limits.append(limit)
                if watcher := on_build.get():
                    watcher(len(limits), len(distinct))
        self._last_built = built
        if first := next(filter(None, map(refusals.get, distinct)), None):
            refused = RefusedKernelsError(str(first))
            refused.by_source = refusals
            raise refused from first.__cause__
        return min(filter(None, limits), default=None)

    def _work_group_limit(self, node: str, launch: Launch) -> int:
        program, pointers = self._programs[launch.source], len(launch.tensors)
        if program.num_kernels != 1 or (kernel := self.kernel(launch.source)).num_args != pointers:
            raise node_error(node, f"its source must hold one kernel, with {pointers} pointers as arguments")
        info = cl.kernel_work_group_info
        # Some drivers build such a kernel, and fail only to launch it.
        needed = kernel.get_work_group_info(info.LOCAL_MEM_SIZE, self.handle)
        if needed > (allowed := self.description.launchable_local_memory):
            raise DriverError(
                f"node {node!r}: its kernel takes {needed:,} bytes of local memory, "
                f"where {self.description.name} allows {allowed:,}; use a kernel that takes less"
            )
        return kernel.get_work_group_info(info.WORK_GROUP_SIZE, self.handle)

    def kernel(self, source: str) -> cl.Kernel:
        """A new kernel object, which has its own arguments."""
        program = self._programs[source]
        # pyopencl files generated code in linecache for each kernel object. It finds a free name by
        # counting up, which races between threads, and gets slower with each one that is left there.
        with _NAMING_INVOKERS:
            [kernel] = program.all_kernels()
            for name in list(linecache.cache):
                if name.startswith("<generated: 'pyopencl invoker"):
                    linecache.cache.pop(name, None)
        return kernel

    def bind(self, launch: Launch, buffers: Iterable[Argument]) -> BoundKernel:
        with driver_call("bind a kernel"):
            program, kernel = self._programs[launch.source], self.kernel(launch.source)
            for position, buffer in enumerate(buffers):
                kernel.set_arg(position, buffer)
        return BoundKernel(program, kernel, launch.groups, launch.group_size)

    def build_and_bind(self, launch: Launch, buffers: Iterable[Argument]) -> BoundKernel:
        with _without_build_logs():
            return self.bind(launch, buffers)

    def binary(self, source: str) -> bytes:
        with driver_call("give a kernel's binary"):
            return self._programs[source].binaries[0]

    def _probe(self) -> None:
        """Mesa's llvmpipe silently ends a work item's loops after 65,535 turns in all."""
        queue = self.queue(profiling=False)
        values = queue.buffer_of(np.array([_PROBED_TURNS, 1, 0.75, 2**23], np.float32))
        probe = self.bind(Launch(_PROBE, (), 1, 1), [values])
        queue.launch([probe])
        _, turns, rounded, _ = queue.download(values, Layout("f32", "bfyx", (4,))).result()
        if turns != _PROBED_TURNS:
            raise Error(
                f"{self.description.name} ends loops after {turns:,.0f} turns, which would give wrong answers"
            )
        if rounded != 2**23 + 1:
            raise Error(f"{self.description.name} does not round to nearest, which would give wrong answers")

    def _helped_with(self, sources: Iterable[str]) -> AbstractContextManager[None]:
        # Without the probe in it, the cache is unwritable, and helpers could hand nothing over.
        if not (driver.is_on_cpu(self.handle) and _PROBE in self._programs.cache):
            return nullcontext()
        missing = [source for source in sources if source not in self._programs]
        return building_ahead(self.description.name, missing, self.description.compute_units - 1)


@contextmanager
def _without_build_logs() -> Iterator[None]:
    """NVIDIA's compiler writes a log for every kernel, which pyopencl turns into a warning.

    All threads share the filters, so they take turns. One build uses every core anyway.
    """
    refuse_forked()
    with _BUILDING, warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        yield
