"""The device that programs are built for."""

import os

from cldnn.kernel_selector.device import EngineType
from cldnn.primitives.core.errors import Error
from cldnn.runtime.backend import Backend


class Engine:
    """`device` is "gpu", "cpu", part of a device's name, or "reference" for the NumPy meaning.

    By default it is $CLDNN_DEVICE or else the best device present, a GPU before a CPU.
    """

    def __init__(self, device: str | None = None) -> None:
        if not isinstance(device, str | None):
            raise Error(f"device takes 'gpu', 'cpu', 'reference' or part of a device's name, not {device!r}")
        wanted = (device or os.environ.get("CLDNN_DEVICE", "")).strip().casefold()
        self._backend = _backend_for(wanted)
        self._used = [self._backend]

    @property
    def name(self) -> str:
        return self._backend.name

    @property
    def driver(self) -> str:
        return self._backend.driver

    def finish(self) -> None:
        """Waits for everything that has been enqueued."""
        for backend in self._used:
            backend.finish()

    def _move_to_sibling(self, number: int) -> None:
        """Processes that share a machine take turns over its devices of this model."""
        self._backend = self._backend.sibling(number)
        self._used = list({*self._used, self._backend})

    def __repr__(self) -> str:
        return f"Engine({self.name!r})"


def engine_of(device: Engine | str | None) -> Engine:
    return device if isinstance(device, Engine) else Engine(device)


def _backend_for(wanted: str) -> Backend:
    """A backend's libraries are imported only if it is used."""
    if wanted == EngineType.reference:
        from cldnn.runtime.reference.backend import ReferenceBackend

        return ReferenceBackend()
    from cldnn.runtime.opencl.discovery import choose_device

    return choose_device(wanted)
