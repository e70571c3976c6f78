"""Turns the ways in which a driver can fail into errors that say what to do."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyopencl as cl

from cldnn.runtime.backend import DriverError, out_of_memory
from cldnn.runtime.forks import refuse_forked

OUT_OF_MEMORY = cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY


@contextmanager
def driver_call(purpose: str) -> Iterator[None]:
    refuse_forked()
    try:
        yield
    except cl.Error as cause:
        if isinstance(cause, cl.MemoryError) or cause.code in OUT_OF_MEMORY:
            raise out_of_memory(purpose) from cause
        raise DriverError(f"the OpenCL driver failed to {purpose}: {cause}") from cause
