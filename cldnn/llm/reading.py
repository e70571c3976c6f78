"""Reads a model's files, and names them in errors."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.storage.mappings import map_file
from cldnn.storage.snapshots import Snapshot

_LFS_POINTER = b"version https://git-lfs"


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Prefixes the path to any `Error` that is raised inside the block."""
    try:
        yield
    except Error as cause:
        raise Error(f"{str(path)!r}: {cause}") from cause.__cause__
    except OSError as cause:
        raise Error(f"{str(path)!r}: cannot read it ({cause.strerror or cause}); check the path") from cause


def damaged(cause: object) -> Error:
    return Error(f"it is truncated or damaged ({cause}); download or copy it again")


def first_bytes(path: Path, count: int = -1) -> bytes:
    """By default, all of them."""
    if path.exists() and not path.is_file():  # Opening a pipe would wait for ever.
        raise Error("it is not a file")
    with path.open("rb") as file:
        contents = file.read(count)
    if contents.startswith(_LFS_POINTER):
        raise Error("it is a Git LFS pointer, and not the file itself; run `git lfs pull` in its folder")
    return contents


def read_text(path: Path) -> str:
    with naming(path):
        contents = first_bytes(path)
        try:
            # Editors on Windows add a byte order mark, and its shell writes UTF-16.
            return contents.decode(json.detect_encoding(contents))
        except UnicodeError as cause:
            raise Error(f"it is not text in UTF-8 ({cause}); save it as that") from cause


def read_json(path: Path) -> dict[str, Any]:
    text = read_text(path)
    with naming(path):
        try:
            document = json.loads(text)
        except (ValueError, RecursionError) as cause:
            raise Error(f"it is not valid JSON ({cause}); correct it, or download it again") from cause
        if not isinstance(document, dict):
            raise Error("it holds no JSON object; correct it, or download it again")
    return document


def read_optional_json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


class TensorFile:
    """It is hashed at once, and mapped only if its tensors are read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with naming(path):
            self.head = first_bytes(path, 64)
            self._state = self._current_state()
            self.digest = Snapshot(path).digest

    def rows(self, offset: int, nbytes: int, count: int) -> Array:
        return self._contents[offset : offset + nbytes].reshape(count, -1)

    def require_unchanged(self) -> None:
        if self._current_state() != self._state:
            raise Error("it has changed since it was opened; load the model again")

    @cached_property
    def _contents(self) -> Array:
        with naming(self.path):
            self.require_unchanged()
            return map_file(self.path)

    def _current_state(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns
