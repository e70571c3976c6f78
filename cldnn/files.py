"""Writes a file whole or not at all."""

import os
import shutil
import tempfile
from pathlib import Path


def write_atomically(path: Path, contents: bytes, durable: bool) -> None:
    """`durable` also survives a power cut, at the price of waiting for the disk."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, "draft")
        with draft.open("wb") as file:
            file.write(contents)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
