"""The device that programs are built for."""

import os
import sys
from functools import cached_property

from cldnn import distributed
from cldnn.frontend.template import Template
from cldnn.kernel_selector.device import EngineType
from cldnn.options import BuildOptions
from cldnn.primitives.core.arguments import count
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.errors import Error
from cldnn.primitives.ops.custom import CustomKernel
from cldnn.runtime.backend import Backend
from cldnn.runtime.gles import discovery as gles


class Engine:
    """`device` is "gpu", "cpu", part of a device's name, "gles" for OpenGL ES, or "reference" for NumPy.

    By default it is $CLDNN_DEVICE or else the best device present: an OpenCL GPU, an OpenGL ES one, or a CPU.
    If nobody named it, it moves from OpenGL ES to OpenCL when it is given work that only OpenCL can do.
    On a CPU, kernels run on at most `threads` threads; by default, on one for each core that the process has.
    """

    def __init__(self, device: str | None = None, threads: int | None = None) -> None:
        if not isinstance(device, str | None):
            raise Error(
                f"device takes 'gpu', 'cpu', 'gles', 'reference' or part of a device's name, not {device!r}"
            )
        self._wanted = (device or os.environ.get("CLDNN_DEVICE", "")).strip().casefold()
        self._threads = None if threads is None else count(threads, "threads")
        self._may_take_gles = self._wanted in ("", "gpu")
        self._turn: int | None = None
        self._used: set[Backend] = set()
        # A rank learns from its trainer which device is its own, and a context on another would waste memory.
        if not (distributed.is_one_of_several() and _is_present(self._wanted)):
            self._open()

    @cached_property
    def _backend(self) -> Backend:
        return self._open()

    @property
    def name(self) -> str:
        return self._backend.name

    @property
    def driver(self) -> str:
        return self._backend.driver

    def finish(self) -> None:
        """Waits for everything that has been enqueued."""
        for backend in [*self._used]:
            backend.finish()

    def _open(self, turn: int | None = None) -> Backend:
        """Processes that share a machine take its devices of one model in turn."""
        self._backend = backend = _backend_for(self._wanted, turn, self._threads, self._may_take_gles)
        self._turn = turn
        self._used.add(backend)
        return backend

    def _prepare_for(self, template: Template, options: BuildOptions) -> None:
        if not self._wanted and _needs_opencl(template, options):
            self._prefer_opencl()

    def _prefer_opencl(self) -> None:
        """What was built on OpenGL ES stays there."""
        if not self._wanted and self._may_take_gles and _is_present(""):
            self._may_take_gles = False
            if any(_names_gles(backend.name) for backend in self._used):
                self._open(self._turn)

    def __repr__(self) -> str:
        return f"Engine({self.name!r})"


def engine_of(device: Engine | str | None) -> Engine:
    return device if isinstance(device, Engine) else Engine(device)


def _needs_opencl(template: Template, options: BuildOptions) -> bool:
    return bool(
        options.tuning
        or options.kernels
        or any(isinstance(primitive, CustomKernel) for primitive in template.added)
        or any(input.dtype == DType.f64 for input in template.inputs.values())
        or _has_registered_kernels()
    )


def _has_registered_kernels() -> bool:
    if "cldnn.extension" not in sys.modules:  # A cached program starts without the selector.
        return False
    from cldnn.kernel_selector.candidates import CANDIDATES

    return any(not type(kernel).__module__.startswith("cldnn.") for kernel in CANDIDATES)


def _is_present(wanted: str) -> bool:
    if wanted == EngineType.reference:
        return True
    from cldnn.runtime.opencl.discovery import is_present

    return not _names_gles(wanted) and is_present(wanted)


def _names_gles(wanted: str) -> bool:
    """As "gles", or as "gles:" and part of a name."""
    return wanted.partition(":")[0] == EngineType.gles


def _backend_for(wanted: str, turn: int | None, threads: int | None, may_take_gles: bool) -> Backend:
    """A backend's libraries are imported only if it is used."""
    if wanted == EngineType.reference:
        from cldnn.runtime.reference.backend import ReferenceBackend

        return ReferenceBackend()
    if _names_gles(wanted):
        return gles.choose_device(wanted.partition(":")[2].strip())
    from cldnn.runtime.opencl.discovery import choose_device, is_present

    takes_gles = may_take_gles and not is_present("gpu")
    return (takes_gles and gles.hardware_device()) or choose_device(wanted, turn, threads)
