"""How many threads PoCL starts. By itself it would start one for every core of the machine."""

import math
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_QUOTA_FILES = ("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
"""For versions 2 and 1 of control groups. Together, each set holds a quota and its period."""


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


def usable_cores() -> int:
    return min([len(os.sched_getaffinity(0)), *_quotas()]) if sys.platform == "linux" else os.cpu_count() or 1


def _quotas() -> Iterator[int]:
    """A container's, in cores. Without one, its files are missing or hold "max" or -1."""
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in names for word in (_CGROUP / name).read_text().split())
            yield from [math.ceil(quota / period)] * (quota > 0)
