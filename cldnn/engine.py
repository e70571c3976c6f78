"""The device that programs are built for."""

import os

from cldnn.impls import EngineType
from cldnn.primitives.core.errors import Error
from cldnn.runtime.opencl.backend import Device
from cldnn.runtime.opencl.discovery import choose_device, sibling


class Engine:
    """`device` is "gpu", "cpu", part of a device's name, or "reference" for the NumPy meaning.

    By default it is $CLDNN_DEVICE or else the best device present, a GPU before a CPU.
    """

    def __init__(self, device: str | None = None) -> None:
        if not isinstance(device, str | None):
            raise Error(f"device takes 'gpu', 'cpu', 'reference' or part of a device's name, not {device!r}")
        wanted = (device or os.environ.get("CLDNN_DEVICE", "")).strip().casefold()
        self._device: Device | None = None if wanted == EngineType.reference else choose_device(wanted)
        self._used = list(filter(None, [self._device]))

    @property
    def name(self) -> str:
        return "reference" if self._device is None else self._device.description.name

    @property
    def driver(self) -> str:
        return "NumPy" if self._device is None else self._device.description.driver

    def finish(self) -> None:
        """Waits for everything that has been enqueued."""
        for device in self._used:
            device.finish()

    def _move_to_sibling(self, number: int) -> None:
        """Processes that share a machine take turns over its devices of this model."""
        if self._device is not None:
            self._device = sibling(self._device, number)
            self._used = list({*self._used, self._device})

    def __repr__(self) -> str:
        return f"Engine({self.name!r})"
