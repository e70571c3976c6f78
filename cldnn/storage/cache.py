"""The cache on disk. Each entry is a file that is named by its key, and ends with a checksum.

Any entry may be missing or damaged at any time: it then reads as absent, and its maker runs again.
"""

import os
import re
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import StrEnum, auto
from functools import cache
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path
from xxhash import xxh3_128

from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.storage import mappings
from cldnn.storage.files import Chunk, checked_path, write_atomically

DEFAULT_MEGABYTES = 10_000
_CHECKSUM_BYTES = 16
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}|[0-9a-f]{64}")
_SOURCE_SUFFIXES = ".py", ".cl", ".h", ".comp", ".glsl", ".json"


class Kind(StrEnum):
    """Each has a folder."""

    kernels = auto()
    executables = auto()
    weights = auto()
    models = auto()
    devices = auto()


class Entry(NamedTuple):
    last_use: float
    nbytes: int
    kind: Kind
    path: Path


def folder() -> Path:
    return checked_path(os.environ.get("CLDNN_CACHE_DIR") or user_cache_path("cldnn"), "the cache")


def limit() -> int:
    """In bytes."""
    text = os.environ.get("CLDNN_CACHE_MB", "").strip() or str(DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise Error(f"CLDNN_CACHE_MB is {text!r}; give a whole number of megabytes")
    return int(text) * 10**6


def key_of(*parts: object) -> str:
    """Of values whose `repr` is the same in every process."""
    return xxh3_128(ascii(parts).encode()).hexdigest()


@cache
def package_digest() -> str:
    """Of this package's own code, so that nothing compiled outlives a change to it."""
    digest = xxh3_128()
    for parent, folders, names in os.walk(Path(__file__).parents[1], followlinks=True):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith(_SOURCE_SUFFIXES)):
            digest.update(name.encode() + Path(parent, name).read_bytes())
    return digest.hexdigest()


def load(kind: Kind, key: str) -> bytes | None:
    contents = mapped(kind, key)
    return None if contents is None else contents.tobytes()


def mapped(kind: Kind, key: str) -> Array | None:
    """Its bytes, which stay valid even if the entry is evicted. They are paged in only as they are read."""
    path = folder() / kind / key
    try:
        stored = mappings.map_file(path)
    except OSError:
        return None
    contents, checksum = stored[:-_CHECKSUM_BYTES], xxh3_128(key.encode())
    for piece in mappings.streamed(contents):
        checksum.update(piece.data)
    if checksum.digest() != stored[-_CHECKSUM_BYTES:].tobytes():
        return None
    with suppress(OSError):
        os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))  # Many disks do not note a read.
    return contents


def save(kind: Kind, key: str, chunks: Iterable[Chunk]) -> None:
    def with_checksum() -> Iterator[Chunk]:
        checksum = xxh3_128(key.encode())
        for chunk in chunks:
            checksum.update(chunk)
            yield chunk
        yield checksum.digest()

    path = folder() / kind / key
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, with_checksum(), durable=False)
    except OSError as cause:
        _warn_once(folder(), cause.strerror)


def exists(kind: Kind, key: str) -> bool:
    return os.path.exists(folder() / kind / key)  # noqa: PTH110 - pathlib's raises in a folder that is locked.


def remove(kind: Kind, key: str) -> None:
    with suppress(OSError):
        (folder() / kind / key).unlink()


def entries() -> list[Entry]:
    """Those that were used longest ago first. Any other file in the folder is left alone."""
    found = []
    for kind in Kind:
        with suppress(OSError), os.scandir(folder() / kind) as listing:
            for file in listing:
                with suppress(OSError):
                    if _ENTRY_NAME.fullmatch(file.name):
                        status = file.stat()
                        found.append(
                            Entry(
                                max(status.st_atime, status.st_mtime), status.st_size, kind, Path(file.path)
                            )
                        )
    return sorted(found)


def trim(nbytes: int | None = None) -> None:
    """Evicts until at most `nbytes` are left; by default, the limit."""
    stored, allowed = entries(), limit() if nbytes is None else nbytes
    total = sum(entry.nbytes for entry in stored)
    # One that could never fit must not push out all the others.
    for entry in sorted(stored, key=lambda entry: entry.nbytes <= allowed):
        if total > allowed or not allowed:
            remove(entry.kind, entry.path.name)
            total -= entry.nbytes


_unwritable: set[Path] = set()


def _warn_once(place: Path, cause: str | None) -> None:
    if place not in _unwritable:
        _unwritable.add(place)
        warnings.warn(f"nothing can be cached in {str(place)!r} ({cause}); set CLDNN_CACHE_DIR", stacklevel=3)
