"""Turns sources into a device's programs: from memory, from the cache on disk, or by its compiler."""

import os
from collections import deque
from contextlib import suppress
from weakref import WeakValueDictionary

import pyopencl as cl

from cldnn import cl_kernels
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.runtime.opencl.binary_cache import BinaryCache
from cldnn.runtime.opencl.nvidia import ptx, ptx_chain
from cldnn.runtime.opencl.pocl import cache_folder, driver, libraries

_KEPT_UNUSED = 64
_USES_KHR_DOT_PRODUCT = cl_kernels.defining({"DOT_PRODUCT": "DOT_BY_KHR"})


class Programs:
    """A program stays in memory while a kernel needs it, and for a while after it was built."""

    def __init__(self, context: cl.Context, description: DeviceDescription, target: str) -> None:
        self._context, [device] = context, context.devices
        self._device, self._takes_ptx = device, bool(description.tensor_cores)
        self._is_pocl, self._is_pocl_cpu = driver.is_pocl(device), driver.is_on_cpu(device)
        # Naming the target keeps the cache from mixing up the CPUs that PoCL calls "generic".
        self._options = ["-w", f"-DCOMPILED_FOR={target}"] if target else ["-w"]
        self._corrections = "" if _offers_rounded_division(device) else cl_kernels.read("include/division.h")
        if not self._corrections:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        if self._takes_ptx:
            self._options.append("-DHAS_PTX")
        if self._is_pocl_cpu:
            self._options.append("-DON_POCL_CPU")
        identity = device.name, device.version, description.driver, device.platform.version, *self._options
        self.cache = BinaryCache(
            repr((*identity, os.environ.get("PYOPENCL_BUILD_OPTIONS"))) + self._corrections
        )
        self._alive = WeakValueDictionary[str, cl.Program]()
        self._newest = deque[cl.Program](maxlen=_KEPT_UNUSED)

    def __contains__(self, source: str) -> bool:
        """Whether it is to be had without compiling."""
        return source in self._alive or source in self.cache

    def __getitem__(self, source: str) -> cl.Program:
        if (program := self._alive.get(source)) is None:
            if source.startswith(ptx_chain.HEADING):
                program = self._from_binary(source.encode())
            else:
                program = self._from_cache(source) or self._from_source(source)
            self._alive[source] = program
            self._newest.append(program)
        return program

    def _from_cache(self, source: str) -> cl.Program | None:
        if binary := self.cache.load(source):
            with suppress(cl.Error):
                return self._from_binary(binary)
        return None

    def _from_source(self, source: str) -> cl.Program:
        if self._is_pocl:
            cache_folder.require_room(cache_folder.BUILD_BYTES)
        options = [libraries.own_folder()] if self._is_pocl_cpu else []
        if driver.is_bundled(self._device) and cl_kernels.read("include/builtins.h") in source:
            options += driver.WITHOUT_ITS_HEADER
        if _USES_KHR_DOT_PRODUCT in source:
            # A driver's default is OpenCL C 1.2, where the extension's functions may not be declared.
            options.append("-cl-std=CL3.0")
        functions = cl_kernels.read("include/functions.h")
        corrected = source.replace(functions, functions + self._corrections)
        program = self._built(cl.Program(self._context, corrected), *options)
        binary = program.binaries[0]
        if self._takes_ptx and (amended := ptx.amended(binary)) != binary:
            binary, program = amended, self._from_binary(amended)
        elif self._is_pocl_cpu:
            libraries.hold_open(binary, program)
        self.cache.save(source, binary)
        return program

    def _from_binary(self, binary: bytes) -> cl.Program:
        if self._is_pocl:
            cache_folder.require_room(2 * len(binary))  # It unpacks the binary's files.
        if self._is_pocl_cpu:
            libraries.remove_damaged(binary)
        program = self._built(cl.Program(self._context, [self._device], [binary]))
        if self._is_pocl_cpu:
            libraries.hold_open(binary, program)
        return program

    def _built(self, program: cl.Program, *options: str) -> cl.Program:
        program.build([*self._options, *options], cache_dir=False)  # type: ignore[arg-type]
        return program


def _offers_rounded_division(device: cl.Device) -> bool:
    return bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT)
