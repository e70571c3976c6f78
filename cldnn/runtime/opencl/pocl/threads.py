"""How many threads PoCL starts. By itself it would start one for every core of the machine."""

import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from cldnn.runtime.cores import usable_cores


@contextmanager
def limiting_threads() -> Iterator[None]:
    """For while PoCL starts."""
    if sys.platform != "linux" or {"POCL_AFFINITY", "POCL_MAX_PTHREAD_COUNT"} & os.environ.keys():
        yield
        return
    count = usable_cores()
    settings = {"POCL_MAX_PTHREAD_COUNT": str(count)}
    if count == os.cpu_count() and platform.machine() != "x86_64":
        settings["POCL_AFFINITY"] = "1"  # With no persistent kernel, unpinned threads wake too slowly.
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            os.environ.pop(name, None)  # A child process may be allowed other cores.
