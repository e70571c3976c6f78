"""Lets benchmarks prepare side by side, in processes of their own, and then be timed one at a time."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

_VARIABLE = "CLDNN_BENCHMARK_LOCKS"
_is_timing = False

if _folder := os.environ.get(_VARIABLE):
    from fcntl import LOCK_EX, LOCK_SH, LOCK_UN, flock

    # Those that prepare share the first lock. Those that want it for themselves share the second.
    _machine, _waiting = (os.open(Path(_folder, name), os.O_CREAT) for name in ("machine", "waiting"))
    flock(_machine, LOCK_SH)


def side_by_side(rows: Sequence[str]) -> int:
    """Runs this script again for each of the rows, in place of them all. It gives the worst exit status."""
    command = [sys.executable, *(argument for argument in sys.argv if argument not in rows)]
    with tempfile.TemporaryDirectory() as folder:
        processes = [subprocess.Popen([*command, row], env=os.environ | {_VARIABLE: folder}) for row in rows]
        return max([abs(process.wait()) for process in processes])


@contextmanager
def alone() -> Iterator[None]:
    """Waits until the others are waiting too. None goes on before all have had their turn."""
    global _is_timing
    if _is_timing or not _folder:
        yield
        return
    flock(_waiting, LOCK_SH)
    flock(_machine, LOCK_EX)
    _is_timing = True
    try:
        yield
    finally:
        _is_timing = False
        flock(_machine, LOCK_UN)
        flock(_waiting, LOCK_EX)
        flock(_machine, LOCK_SH)
        flock(_waiting, LOCK_UN)
