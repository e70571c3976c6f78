"""Starts processes that build kernels into the cache, for drivers that compile one at a time in each."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

import msgspec

from cldnn.kernel_selector.kernel import Kernel

_KERNELS_PER_WORKER = 10
"""Starting one costs as much as building about four kernels."""

_MOST_WORKERS = 7


@contextmanager
def building_ahead(device: Sequence[str], kernels: Sequence[Kernel], most: int) -> Iterator[None]:
    """Workers go from the last kernel back, to meet the caller, who builds whatever they have not."""
    count = min(most, len(kernels) // _KERNELS_PER_WORKER, _MOST_WORKERS)
    # A frozen program's executable is the program itself.
    if getattr(sys, "frozen", False) or not sys.executable:
        count = 0
    with ExitStack() as running:
        for index in range(count):
            with suppress(OSError):
                worker = running.enter_context(_start(device, kernels[::-1][index::count]))
                running.callback(worker.kill)
        yield


def _start(device: Sequence[str], kernels: Sequence[Kernel]) -> subprocess.Popen[bytes]:
    # Not multiprocessing: it would run the user's script again. Not a pipe: filling it would wait.
    with tempfile.TemporaryFile() as orders:
        orders.write(msgspec.json.encode(kernels))
        orders.seek(0)
        return start_module("cldnn.runtime.opencl.build_worker", device, orders, subprocess.DEVNULL)


def start_module(
    module: str, arguments: Sequence[str], stdin: IO[bytes] | int, stdout: int
) -> subprocess.Popen[bytes]:
    """In a session of its own, so that Ctrl-C reaches only the parent."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        # NumPy's idle threads would spin for a while, on cores that are needed.
        env={"OPENBLAS_NUM_THREADS": "1", **os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        stdin=stdin,
        stdout=stdout,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
