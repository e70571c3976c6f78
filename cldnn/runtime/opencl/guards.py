"""Turns the ways in which a driver can fail into errors that say what to do."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache

import pyopencl as cl

from cldnn.primitives.core.errors import Error

OUT_OF_MEMORY = cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY


class DriverError(Error):
    """A failure that is not for want of memory."""


class RefusedKernelsError(DriverError):
    """It reads as the first of them."""

    by_source: Mapping[str, DriverError]


@cache
def _first_user() -> int:
    return os.getpid()


def refuse_forked() -> None:
    """A driver's threads do not survive a fork, so a child would wait for them for ever."""
    if os.getpid() != _first_user():
        raise forked("OpenCL cannot be used in a process forked after its first use")


def forked(problem: str) -> Error:
    return Error(f"{problem}; start workers with multiprocessing.get_context('spawn')")


def out_of_memory(purpose: str) -> Error:
    return Error(f"the device has no memory to {purpose}; free other networks, or use a smaller batch")


@contextmanager
def driver_call(purpose: str) -> Iterator[None]:
    refuse_forked()
    try:
        yield
    except cl.Error as cause:
        if isinstance(cause, cl.MemoryError) or cause.code in OUT_OF_MEMORY:
            raise out_of_memory(purpose) from cause
        raise DriverError(f"the OpenCL driver failed to {purpose}: {cause}") from cause
