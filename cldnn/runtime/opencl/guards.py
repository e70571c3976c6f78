"""Turns the ways in which a driver can fail into errors that say what to do."""

import pyopencl as cl

from cldnn.runtime.backend import DriverError, out_of_memory
from cldnn.runtime.forks import refuse_forked

OUT_OF_MEMORY = cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY


class driver_call:  # noqa: N801 - named as contextlib's are. A generator would slow every run.
    def __init__(self, purpose: str) -> None:
        self._purpose = purpose

    def __enter__(self) -> None:
        refuse_forked()

    def __exit__(self, kind: object, cause: BaseException | None, traceback: object) -> None:
        if isinstance(cause, cl.Error):
            if isinstance(cause, cl.MemoryError) or cause.code in OUT_OF_MEMORY:
                raise out_of_memory(self._purpose) from cause
            raise DriverError(f"the OpenCL driver failed to {self._purpose}: {cause}") from cause
