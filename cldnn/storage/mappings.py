"""Files as read-only arrays, whose pages count as memory only while they are wanted."""

import mmap
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cldnn.primitives.core.dtypes import Array

ALIGNMENT = 128
"""Enough for any vector that a kernel loads."""
_LEAST_MAPPED_BYTES = 2**22
"""A mapping holds a file descriptor, which a small file is not worth."""
_PIECE_BYTES = 2**24


class _Mapping(mmap.mmap):
    """One of ours, whose pages can be dropped without loss."""


def aligned_empty(nbytes: int) -> Array:
    room = np.empty(nbytes + ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % ALIGNMENT :][:nbytes]


def lazy_zeros(nbytes: int) -> Array:
    """NumPy's own would ask for huge pages, of which the first write takes a whole one."""
    return np.frombuffer(mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY), np.uint8)


def map_file(path: Path) -> Array:
    """Its bytes. Nothing may change the file in place afterwards."""
    with path.open("rb") as file:
        nbytes = path.stat().st_size
        # Windows cannot delete or replace a file that is mapped.
        if nbytes >= _LEAST_MAPPED_BYTES and sys.platform != "win32":
            return np.frombuffer(_Mapping(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
    return read_file(path)


def read_file(path: Path) -> Array:
    with path.open("rb") as file:
        contents = aligned_empty(path.stat().st_size)
        return contents[: file.readinto(contents.data)]


def release(array: Array) -> None:
    """If `array` is a view of a mapped file, drops all of that file's pages. They come back when read."""
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, _Mapping) and sys.platform != "win32":
        owner.madvise(mmap.MADV_DONTNEED)


def streamed(contents: Array) -> Iterator[Array]:
    """In pieces, of which only one is in memory at a time."""
    for start in range(0, len(contents), _PIECE_BYTES):
        yield contents[start : start + _PIECE_BYTES]
        release(contents)
