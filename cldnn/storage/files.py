"""Takes paths from users, and writes a file whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from cldnn.primitives.core.errors import Error

Chunk: TypeAlias = bytes | memoryview

_DRAFT_PREFIX = ".cldnn-"


def checked_path(path: object, name: str) -> Path:
    """Absolute, so that it still holds when a later shape is compiled in another working folder."""
    text = os.fsdecode(path) if isinstance(path, str | os.PathLike) else ""
    if not text or "\0" in text:
        raise Error(f"{name} takes a path, not {path!r}")
    return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 - pathlib's refuses a name like "~old".


@contextmanager
def writing(path: Path, what: str) -> Iterator[None]:
    try:
        yield
    except OSError as cause:
        raise Error(f"{str(path)!r}: cannot write {what} ({cause.strerror}); choose another path") from cause


def save(path: Path, what: str, contents: bytes, durable: bool = False) -> None:
    with writing(path, what):
        write_atomically(path, contents, durable)


def write_atomically(path: Path, contents: bytes | Iterable[Chunk], durable: bool) -> None:
    """`durable` also survives a power cut, at the price of waiting for the disk. A link stays a link."""
    path = Path(os.path.realpath(path))
    for lock in path.parent.glob(f"{_DRAFT_PREFIX}*.lock"):
        # A writer's lock ends with its process, so a draft that can be claimed is stale.
        with suppress(OSError), _claimed_draft(lock, timeout=0):
            pass
    handle, name = tempfile.mkstemp(".lock", _DRAFT_PREFIX, path.parent)
    os.close(handle)
    with _claimed_draft(Path(name), timeout=-1) as draft:
        with draft.open("wb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.writelines([contents] if isinstance(contents, bytes) else contents)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        draft.replace(path)


@contextmanager
def _claimed_draft(lock: Path, timeout: float) -> Iterator[Path]:
    """The draft that `lock` guards. Afterwards both are gone."""
    from filelock import FileLock

    draft = lock.with_suffix(".draft")
    with FileLock(lock, timeout=timeout):
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)
            with suppress(OSError):  # On Windows the lock removes its own file.
                lock.unlink()
