"""The shared libraries that PoCL makes of kernels for a CPU, and keeps in a cache of its own."""

import _ctypes
import ctypes
import re
import secrets
import struct
import sys
import weakref
from contextlib import suppress
from pathlib import Path

from cldnn.runtime.opencl.pocl import cache_folder

_FOLDER_IN_HEADER = re.compile(rb"[A-P]{2}/[A-P]{37,38}")
_HEADER_BYTES = 256
_LIBRARIES = "*/0-0-0/*.so"


def own_folder() -> str:
    """A build option that keeps PoCL from using what it has on disk, which nothing could check."""
    return f"-DBUILD_{secrets.token_hex(8)}"


def is_unpacked(binary: bytes) -> bool:
    """Whether its files are there, and sound. The others are removed.

    PoCL unpacks a binary's files only where they are missing, and crashes on those that are cut short.
    """
    sound = 0
    for path in _files(binary, "program.bc", _LIBRARIES):
        with suppress(OSError):
            contents = path.read_bytes()
            if contents and len(contents).to_bytes(4, "little") + contents in binary:
                sound += 1
            else:
                path.unlink()
    return sound == 2


def hold_open(binary: bytes, holder: object) -> int | None:
    """Returns the address of the function that runs one work group, if that needs no local memory.

    PoCL keeps 128 kernels loaded. With more in use, each launch would load one anew, in 100 us or more.
    """
    if sys.platform != "win32":
        for path in _files(binary, _LIBRARIES):
            with suppress(OSError):
                library = ctypes.CDLL(str(path))
                weakref.finalize(holder, _ctypes.dlclose, library._handle).atexit = False
                function = getattr(library, f"_pocl_kernel_{path.stem}_workgroup", None)
                if function and _has_no_locals(binary, path.stem.encode()):
                    return ctypes.cast(function, ctypes.c_void_p).value
    return None


def _has_no_locals(binary: bytes, name: bytes) -> bool:
    """A kernel's name comes before its numbers of arguments and locals. PoCL 5 and 6 misreport the latter."""
    return bool(re.search(re.escape(struct.pack("I", len(name)) + name) + rb".\0{7}", binary, re.DOTALL))


def _files(binary: bytes, *patterns: str) -> list[Path]:
    name = _FOLDER_IN_HEADER.search(binary[:_HEADER_BYTES])
    cache = cache_folder.folder()
    return [path for pattern in patterns for path in (cache / name[0].decode()).glob(pattern)] if name else []
