"""An open OpenCL device, as a `Backend`."""

import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, cached_property

import numpy as np
import pyopencl as cl

from cldnn import cl_kernels
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.kernel import Kernel, Need
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error, node_error
from cldnn.primitives.core.layout import Layout
from cldnn.runtime.backend import Argument, BoundKernel, Chain, DriverError, RefusedKernelsError
from cldnn.runtime.cores import usable_cores
from cldnn.runtime.executable import Step
from cldnn.runtime.forks import refuse_forked
from cldnn.runtime.measurement import with_measurements
from cldnn.runtime.opencl.description import describe, require_arithmetic
from cldnn.runtime.opencl.driver import Driver
from cldnn.runtime.opencl.guards import driver_call
from cldnn.runtime.opencl.host_views import maps_in_place
from cldnn.runtime.opencl.launching import Launcher, new_kernel, pass_words
from cldnn.runtime.opencl.nvidia.driver import NvidiaDriver, is_nvidia
from cldnn.runtime.opencl.parallel_build import building_ahead
from cldnn.runtime.opencl.pocl.driver import PoclDriver
from cldnn.runtime.opencl.pocl.setup import is_pocl
from cldnn.runtime.opencl.programs import Programs
from cldnn.runtime.opencl.queue import OpenclQueue
from cldnn.runtime.progress import on_build
from cldnn.runtime.thread_pool import ThreadPool
from cldnn.storage import cache as disk

_PROBE = Kernel(cl_kernels.read("generic/probe.cl"), frozenset({Need.declared_builtins}), may_chain=True)
_PROBED_TURNS = 2**17
_MEMORY_PER_WORKER = 2**32
"""Of a GPU. Each worker's context takes about a tenth of that."""
_BUILDING = threading.Lock()


@cache
def opened(device: cl.Device) -> "OpenclBackend":
    return OpenclBackend(device)


def driver_for(device: cl.Device) -> Driver:
    return (NvidiaDriver if is_nvidia(device) else PoclDriver if is_pocl(device) else Driver)(device)


def of_same_model(device: cl.Device) -> list[cl.Device]:
    return [other for other in device.platform.get_devices() if other.name == device.name]


class OpenclBackend:
    def __init__(self, device: cl.Device) -> None:
        self.handle, self._driver = device, driver_for(device)
        self._reported = self._driver.refined(describe(device))
        self.name, self.driver = self._reported.name, self._reported.driver
        require_arithmetic(device)
        self._driver.prepare()
        with driver_call(f"build a trivial kernel on {self.name}"), _without_build_logs():
            context = cl.Context([device])
            self._programs = Programs(context, self._driver)
            self._last_built = [self._programs[_PROBE]]  # Held until they are bound, however many they are.
            is_in_place = self._driver.buffers_are_host_memory and maps_in_place(cl.CommandQueue(context))
            self._launcher = self._driver.launcher(self._programs.__getitem__) if is_in_place else Launcher()
            self._queues = {
                profiling: OpenclQueue(context, device, self._launcher, profiling, is_in_place)
                for profiling in (False, True)
            }
        self._probe()

    @cached_property
    def description(self) -> DeviceDescription:
        return with_measurements(self, self._reported)

    def queue(self, profiling: bool) -> OpenclQueue:
        return self._queues[profiling]

    def finish(self) -> None:
        for queue in self._queues.values():
            queue.finish()

    def build(self, steps: Iterable[Step[Kernel]]) -> int | None:
        built: list[cl.Program] = []
        refusals: dict[Kernel, DriverError] = {}

        def exceeded_limit(step: Step[Kernel]) -> int | None:
            try:
                with driver_call(f"build the kernel of node {step.node!r}"):
                    built.append(self._programs[step.kernel])
                    limit = self._work_group_limit(step)
                    return limit if limit < step.group_size else None
            except DriverError as refusal:
                refusals[step.kernel] = refusal
                return None

        distinct = {step.kernel: step for step in steps}
        limits = []
        # Oclgrind, which has one unit, crashes on two builds at once.
        threads = min(usable_cores(), self.handle.max_compute_units)
        with _without_build_logs(), self._helped_with(distinct), ThreadPool(threads) as pool:
            is_serial = self._driver.compiles_one_at_a_time
            for limit in (map if is_serial else pool.map)(exceeded_limit, distinct.values()):
                limits.append(limit)
                if watcher := on_build.get():
                    watcher(len(limits), len(distinct))
        self._last_built = built
        if self._programs.has_saved:
            self._programs.has_saved = False
            disk.trim()
        if refusals:
            raise RefusedKernelsError.of(
                {kernel: refusals[kernel] for kernel in distinct if kernel in refusals}
            )
        return min(filter(None, limits), default=None)

    def bind(
        self, step: Step[Kernel], arguments: Sequence[Argument], items: Array | None = None
    ) -> BoundKernel:
        building = nullcontext() if self._programs.is_loaded(step.kernel) else _without_build_logs()
        with driver_call("bind a kernel"), building:
            items = np.array([step.groups * step.group_size], np.uintp) if items is None else items
            return self._launcher.bind(self._programs[step.kernel], step, arguments, items)

    def rebind(self, kernel: BoundKernel, position: int, buffer: cl.Buffer) -> None:
        kernel.set_argument(position, buffer)

    def resize(self, kernels: Sequence[BoundKernel]) -> None:
        refuse_forked()
        pass_words(kernels)

    def chains(
        self, steps: Sequence[Step[Kernel]], arguments: Sequence[Sequence[Argument]], items: Array | None
    ) -> list[Chain]:
        return self._driver.chains(self, self._binary, steps, arguments, items)

    def _work_group_limit(self, step: Step[Kernel]) -> int:
        node, program, pointers = step.node, self._programs[step.kernel], len(step.arguments)
        if program.num_kernels != 1 or (kernel := self.new_kernel(step.kernel)).num_args != pointers:
            raise node_error(node, f"its source must hold one kernel, with {pointers} pointers as arguments")
        info = cl.kernel_work_group_info
        # Some drivers build such a kernel, and fail only to launch it.
        needed = kernel.get_work_group_info(info.LOCAL_MEM_SIZE, self.handle)
        if needed > (allowed := self.description.launchable_local_memory):
            raise DriverError(
                f"node {node!r}: its kernel takes {needed:,} bytes of local memory, "
                f"where {self.name} allows {allowed:,}; use a kernel that takes less"
            )
        return self._driver.work_group_limit(kernel)

    def new_kernel(self, kernel: Kernel) -> cl.Kernel:
        return new_kernel(self._programs[kernel])

    def _binary(self, kernel: Kernel) -> bytes:
        with driver_call("give a kernel's binary"), _without_build_logs():
            return self._programs[kernel].binaries[0]

    def _probe(self) -> None:
        """Mesa's llvmpipe silently ends a work item's loops after 65,535 turns in all."""
        queue = self.queue(profiling=False)
        values = queue.buffer_of(np.array([_PROBED_TURNS, 1, 0.75, 2**23], np.float32))
        probe = self.bind(Step("the probe", _PROBE), [values])
        queue.launch([probe])
        _, turns, rounded, _ = queue.read(values, Layout("f32", "bfyx", (4,)))
        if turns != _PROBED_TURNS:
            raise Error(f"{self.name} ends loops after {turns:,.0f} turns, which would give wrong answers")
        if rounded != 2**23 + 1:
            raise Error(f"{self.name} does not round to nearest, which would give wrong answers")

    def _helped_with(self, kernels: Iterable[Kernel]) -> AbstractContextManager[None]:
        # Without the probe in it, the cache is unwritable, and workers could hand nothing over.
        if not (self._driver.compiles_one_at_a_time and self._programs.is_cached(_PROBE)):
            return nullcontext()
        missing, device = [kernel for kernel in kernels if kernel not in self._programs], self._reported
        if device.is_cpu:
            return building_ahead([self.name], missing, device.compute_units - 1)
        turn = of_same_model(self.handle).index(self.handle)
        workers = min(usable_cores() - 1, device.global_memory // _MEMORY_PER_WORKER)
        return building_ahead([self.name, str(turn)], missing, workers)


@contextmanager
def _without_build_logs() -> Iterator[None]:
    """NVIDIA's compiler writes a log for every kernel, which pyopencl turns into a warning.

    All threads share the filters, so they take turns. One build uses every core anyway.
    """
    refuse_forked()
    with _BUILDING, warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        yield
