"""Reads the IDX files in which MNIST and Fashion-MNIST are published."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

UNSIGNED_BYTES = b"\0\0\x08"


class IdxError(Exception):
    """Names the file, the cause and the fix."""


def read_idx(folder: Path, name: str, rank: int) -> NDArray[np.uint8]:
    """Reads `name`, or `name.gz` as it is downloaded."""
    path = next((path for path in (folder / name, folder / f"{name}.gz") if path.is_file()), None)
    if path is None:
        raise IdxError(
            f"{folder} has no {name} or {name}.gz; name the data's folder with --data, "
            "or install Debian's dataset-fashion-mnist"
        )
    try:
        contents = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (OSError, EOFError, zlib.error) as cause:
        raise IdxError(f"{path} cannot be read ({cause}); download it again") from cause

    start = 4 + 4 * rank
    shape = [int.from_bytes(contents[at : at + 4]) for at in range(4, start, 4)]
    if contents[:4] != UNSIGNED_BYTES + bytes([rank]) or len(contents) != start + math.prod(shape):
        raise IdxError(f"{path} is truncated, or is no IDX file of bytes with {rank} axes; download it again")
    return np.frombuffer(contents, np.uint8, offset=start).reshape(shape)
