"""PoCL's own cache folder. Where PoCL cannot write there, it hides its devices or aborts the process."""

import atexit
import os
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from cldnn.primitives.core.errors import Error

BUILD_BYTES, BUILD_BYTES_WITHOUT_HEADER = 2**22, 2**20
"""Several times what one kernel's files take while it is compiled."""


class CacheError(Error):
    """Nothing is wrong with the device or its driver."""


def folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path(os.environ.get("HOME", "/tmp"), ".cache")
    return Path(os.environ.get("POCL_CACHE_DIR") or Path(home, "pocl", "kcache"))


@cache
def provide_folder() -> None:
    """Before PoCL starts. Where there is no temporary folder either, the first build says so."""
    try:
        require_room(BUILD_BYTES)
    except CacheError:
        with suppress(OSError):
            os.environ["POCL_CACHE_DIR"] = temporary = tempfile.mkdtemp(prefix="cldnn-pocl-")
            atexit.register(_remove, temporary, os.getpid())


def require_room(nbytes: int) -> None:
    """Only writing tells of quotas, and of a lack of inodes."""
    place = folder()
    try:
        place.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=place) as trial:
            Path(trial, "room").write_bytes(bytes(nbytes))
    except OSError as cause:
        raise CacheError(
            f"PoCL cannot write its kernels to {str(place)!r} ({cause.strerror}); "
            "free space on that disk, or set POCL_CACHE_DIR to a folder on another"
        ) from cause


def _remove(temporary: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child inherits what is to run at exit.
        shutil.rmtree(temporary, ignore_errors=True)
