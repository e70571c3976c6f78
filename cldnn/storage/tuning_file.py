"""The tuning file: JSON that several runs can add to at once."""

import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import msgspec

from cldnn.kernel_selector.records import Record, Section
from cldnn.kernel_selector.scopes import Scope
from cldnn.primitives.core.errors import Error
from cldnn.storage.files import write_atomically, writing

FORMAT, VERSION = "cldnn tuning", 1


class _Header(msgspec.Struct):
    format: str
    version: int


class _Contents(_Header, forbid_unknown_fields=True):
    sections: list[Section]


class TuningFile:
    def __init__(self, path: str | PathLike[str]) -> None:
        self._path = Path(path)

    def read(self) -> list[Section]:
        try:
            document = json.loads(self._path.read_bytes())
            header = msgspec.convert(document, _Header)
            if header.format != FORMAT:
                raise ValueError(f"its format is {header.format!r}")
            if header.version != VERSION:
                raise self._error(f"it has version {header.version}, and this cldnn reads {VERSION}; upgrade")
            return msgspec.convert(document, _Contents).sections
        except OSError as cause:
            raise self._error(f"cannot read it ({cause.strerror}); check the path") from cause
        except (ValueError, RecursionError, msgspec.ValidationError) as cause:
            raise self._error(
                f"it is damaged, or no tuning file ({cause}); restore it, or tune into another file"
            ) from cause

    def add(self, scope: Scope, records: Mapping[str, Record]) -> dict[str, Record]:
        """Merges with what the file holds by now, and returns all of the scope's records."""
        from filelock import FileLock

        with writing(self._path, "the tuning file"):
            self._path.parent.stat()  # The lock would create a mistyped folder.
            with FileLock(f"{self._path.resolve()}.lock"):
                is_new = not self._path.exists() or self._path.stat().st_size == 0
                sections = [] if is_new else self.read()
                own = next((section for section in sections if section.scope == scope), None)
                if own is None:
                    sections.append(own := Section(dict(scope)))
                for key, record in records.items():
                    own.records[key] = record.after(own.records.get(key, Record()))
                text = msgspec.json.format(msgspec.json.encode(_Contents(FORMAT, VERSION, sections)))
                write_atomically(self._path, text + b"\n", durable=True)
        return own.records

    def _error(self, problem: str) -> Error:
        return Error(f"the tuning file {str(self._path)!r}: {problem}")
