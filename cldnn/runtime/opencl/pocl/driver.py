"""How kernels are built and loaded under PoCL."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from weakref import WeakKeyDictionary

import pyopencl as cl

from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.kernel import Kernel, Need
from cldnn.runtime.opencl.description import as_cache_bytes
from cldnn.runtime.opencl.driver import Driver, built
from cldnn.runtime.opencl.launching import Launcher
from cldnn.runtime.opencl.pocl import cache_folder, libraries, setup
from cldnn.runtime.opencl.pocl.persistent import PERSISTENT, PersistentLauncher


class PoclDriver(Driver):
    compiles_one_at_a_time = True

    def __init__(self, device: cl.Device) -> None:
        super().__init__(device)
        self._is_cpu = self.buffers_are_host_memory = bool(device.type & cl.device_type.CPU)
        self._is_bundled, self._target = setup.is_bundled(device), ""
        self._functions = WeakKeyDictionary[cl.Program, int | None]()

    def refined(self, description: DeviceDescription) -> DeviceDescription:
        """PoCL gives a core's own cache as its local memory, and the shared one as its cache."""
        dot_product = (description.is_cpu and setup.dot_product()) or description.dot_product
        cache_bytes = as_cache_bytes(self.device.local_mem_size)
        has_avx512 = description.is_cpu and description.vector_width == 16
        return replace(
            description,
            dot_product=dot_product,
            cache_bytes=cache_bytes,
            multiplies_bfloats=has_avx512 and setup.multiplies_bfloats(),
            has_amx=has_avx512 and setup.enable_amx(),
        )

    def prepare(self) -> None:
        if self._is_bundled:
            setup.require_linker()
            self._target = setup.correct_target(self.device)

    def options(self, kernel: Kernel) -> list[str]:
        options = super().options(kernel) + ["-DON_POCL_CPU"] * self._is_cpu
        options += ["-DCRASHES_ON_ASSEMBLY"] * setup.crashes_on_assembly(self.device)
        if self._skips_header(kernel):
            options += setup.WITHOUT_ITS_HEADER
        # Naming the target keeps the cache from mixing up the CPUs that PoCL calls "generic".
        return options + [f"-DCOMPILED_FOR={self._target}"] * bool(self._target)

    def compiled(self, kernel: Kernel, context: cl.Context) -> tuple[cl.Program, bytes]:
        skips_header = self._skips_header(kernel)
        cache_folder.require_room(
            cache_folder.BUILD_BYTES_WITHOUT_HEADER if skips_header else cache_folder.BUILD_BYTES
        )
        options = self.options(kernel) + [libraries.own_folder()] * self._is_cpu
        program = built(cl.Program(context, kernel.source), options)
        binary = program.binaries[0]
        if self._is_cpu:
            self._functions[program] = libraries.hold_open(binary, program)
        return program, binary

    def loaded(self, kernel: Kernel, binary: bytes, context: cl.Context) -> cl.Program:
        if not (self._is_cpu and libraries.is_unpacked(binary)):
            cache_folder.require_room(2 * len(binary))
        program = super().loaded(kernel, binary, context)
        if self._is_cpu:
            self._functions[program] = libraries.hold_open(binary, program)
        return program

    def launcher(self, program_of: Callable[[Kernel], cl.Program]) -> Launcher:
        if setup.has_known_calling_convention(self.device):
            with suppress(cl.Error):
                return PersistentLauncher(
                    program_of(PERSISTENT), self.device.max_compute_units, self._functions.get
                )
        return Launcher()

    def _skips_header(self, kernel: Kernel) -> bool:
        return self._is_bundled and Need.declared_builtins in kernel.needs
