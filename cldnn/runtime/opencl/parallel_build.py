"""Starts processes that build kernels into the cache, because PoCL compiles one at a time in each process."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

_KERNELS_PER_HELPER = 10
"""Starting one costs as much as building about four kernels."""

_MOST_HELPERS = 7


@contextmanager
def building_ahead(device: str, sources: Sequence[str], spare_cores: int) -> Iterator[None]:
    """Helpers work from the last source back, to meet the caller, who builds whatever they have not."""
    count = min(spare_cores, len(sources) // _KERNELS_PER_HELPER, _MOST_HELPERS)
    # A frozen program's executable is the program itself.
    if getattr(sys, "frozen", False) or not sys.executable:
        count = 0
    with ExitStack() as running:
        for index in range(count):
            with suppress(OSError):
                helper = running.enter_context(_start(device, sources[::-1][index::count]))
                running.callback(helper.kill)
        yield


def _start(device: str, sources: Sequence[str]) -> subprocess.Popen[bytes]:
    # Not multiprocessing: it would run the user's script again. Not a pipe: filling it would wait.
    with tempfile.TemporaryFile("w+") as orders:
        json.dump(sources, orders)
        orders.seek(0)
        return start_module("cldnn.runtime.opencl.build_worker", device, orders, subprocess.DEVNULL)


def start_module(module: str, device: str, stdin: IO[str] | int, stdout: int) -> subprocess.Popen[bytes]:
    """In a session of its own, so that Ctrl-C reaches only the parent."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, device],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        stdin=stdin,
        stdout=stdout,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
