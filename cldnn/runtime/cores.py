"""How many of the host's cores this process may use, by its affinity mask and its container's quota."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_QUOTA_FILES = ("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
"""For versions 2 and 1 of control groups. Together, each set holds a quota and its period."""


def usable_cores() -> int:
    return min([len(os.sched_getaffinity(0)), *_quotas()]) if sys.platform == "linux" else os.cpu_count() or 1


def _quotas() -> Iterator[int]:
    """A container's, in cores. Without one, its files are missing or hold "max" or -1."""
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in names for word in (_CGROUP / name).read_text().split())
            yield from [math.ceil(quota / period)] * (quota > 0)
