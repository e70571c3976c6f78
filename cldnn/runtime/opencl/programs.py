"""Turns kernels into a device's programs: from memory, from the cache on disk, or by its compiler."""

import os
from collections import deque
from contextlib import suppress
from weakref import WeakValueDictionary

import pyopencl as cl

from cldnn.kernel_selector.kernel import Kernel
from cldnn.runtime.opencl.driver import Driver
from cldnn.storage import cache

_KEPT_UNUSED = 64


class Programs:
    """A program stays in memory while a kernel needs it, and for a while after it was built."""

    def __init__(self, context: cl.Context, driver: Driver) -> None:
        self._context, self._driver, device = context, driver, driver.device
        self._compiler = (
            device.name,
            device.version,
            device.driver_version,
            device.platform.version,
            os.environ.get("PYOPENCL_BUILD_OPTIONS"),
        )
        self._alive = WeakValueDictionary[Kernel, cl.Program]()
        self._newest = deque[cl.Program](maxlen=_KEPT_UNUSED)
        self.has_saved = False
        """Whether the cache has grown since this was last cleared."""

    def __contains__(self, kernel: Kernel) -> bool:
        """Whether it is to be had without compiling."""
        return self.is_loaded(kernel) or self.is_cached(kernel)

    def is_loaded(self, kernel: Kernel) -> bool:
        return kernel in self._alive

    def is_cached(self, kernel: Kernel) -> bool:
        return cache.exists(cache.Kind.kernels, self._key(kernel))

    def __getitem__(self, kernel: Kernel) -> cl.Program:
        if (program := self._alive.get(kernel)) is None:
            program = self._alive[kernel] = self._from_cache(kernel) or self._from_source(kernel)
            self._newest.append(program)
        return program

    def _from_cache(self, kernel: Kernel) -> cl.Program | None:
        # Drivers crash on a damaged binary rather than refuse it, but the cache's checksum has found those.
        if binary := cache.load(cache.Kind.kernels, self._key(kernel)):
            with suppress(cl.Error):
                return self._driver.loaded(kernel, binary, self._context)
        return None

    def _from_source(self, kernel: Kernel) -> cl.Program:
        program, binary = self._driver.compiled(kernel, self._context)
        cache.save(cache.Kind.kernels, self._key(kernel), [binary])
        self.has_saved = True
        return program

    def _key(self, kernel: Kernel) -> str:
        options = self._driver.options(kernel)
        return cache.key_of(
            self._compiler, options, sorted(kernel.needs), kernel.groups_per_unit, kernel.source
        )
