"""Checkpoints: one safetensors file, whose format `docs/training.md` describes."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from cldnn.primitives.core.arguments import integer, non_negative
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.layout import Layout, Shape
from cldnn.primitives.core.sources import SETTINGS
from cldnn.storage.files import checked_path, write_atomically
from cldnn.training import accumulation

FORMAT, VERSION = "cldnn.checkpoint", 2
_PREFIX = "variables/"  # safetensors keeps one bare name for itself.


@dataclass(frozen=True)
class Checkpoint:
    variables: Mapping[str, Array]
    optimizer: str
    learning_rate: float
    steps: int
    histories: Sequence[Sequence[Mapping[str, Shape]]] = ()
    """For each rank, the shapes that decided its kernels."""
    accumulated: int = 0
    """The steps since the last update. Only if there are any do the variables include the gradients' sums."""

    def save(self, path: str | PathLike[str]) -> None:
        metadata = {
            "format": FORMAT,
            "version": str(VERSION),
            "optimizer": self.optimizer,
            "learning_rate": repr(self.learning_rate),
            "steps": str(self.steps),
            "shapes": json.dumps(self.histories),
            "accumulated": str(self.accumulated),
        }
        tensors = {_PREFIX + id: array for id, array in self.variables.items()}
        contents = safetensors.numpy.save(tensors, metadata | {"checksum": _checksum(metadata, tensors)})
        try:
            write_atomically(checked_path(path, "save"), contents, durable=True)
        except OSError as cause:
            raise Error(
                f"{str(path)!r} cannot be saved ({cause.strerror}), and any earlier file is as it was; "
                "choose a file in a folder that exists, is writable and has room"
            ) from cause

    @classmethod
    def load(cls, path: str | PathLike[str], layouts: Mapping[str, Layout], optimizer: str) -> "Checkpoint":
        """The checkpoint at `path`, if it is whole and has exactly these variables and this optimiser."""
        try:
            checkpoint = cls._read(checked_path(path, "load"))
            checkpoint._require_fit(layouts, optimizer)
        except Error as cause:
            raise Error(f"{str(path)!r} cannot be loaded: {cause}") from cause.__cause__
        return checkpoint

    @classmethod
    def _read(cls, path: Path) -> "Checkpoint":
        try:
            with safetensors.safe_open(path, "numpy") as file:
                metadata = file.metadata() or {}
                if metadata.get("format") != FORMAT:
                    raise Error("it is no cldnn checkpoint; use a file that Trainer.save wrote")
                if (version := int(metadata["version"])) > VERSION:
                    raise Error(f"it has format version {version}, not {VERSION}; upgrade cldnn")
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            rate = non_negative(float(metadata["learning_rate"]), "its learning rate")
            steps = integer(int(metadata["steps"]), "its steps", 0)
            stored = metadata.pop("checksum", None)
            if (version != 1 or stored is not None) and stored != _checksum(metadata, tensors):
                raise Error(
                    "it is damaged, since its contents do not match its checksum; use an earlier copy"
                )
            variables = {name.removeprefix(_PREFIX): array for name, array in tensors.items()}
            histories = _histories(metadata.get("shapes", "[]"))
            accumulated = integer(int(metadata.get("accumulated", 0)), "its accumulated steps", 0)
            return cls(variables, metadata["optimizer"], rate, steps, histories, accumulated)
        except OSError as cause:
            raise Error(f"{cause}; name a checkpoint file that exists and is readable") from cause
        except (safetensors.SafetensorError, msgspec.DecodeError, KeyError, TypeError, ValueError) as cause:
            raise Error(
                f"it is truncated, damaged or no safetensors file ({cause}); use an earlier copy"
            ) from cause

    def _require_fit(self, layouts: Mapping[str, Layout], optimizer: str) -> None:
        if self.optimizer != optimizer:
            raise Error(
                f"it was saved with {self.optimizer!r}, not {optimizer}; give the trainer that optimiser"
            )
        if self.accumulated and not any(id.startswith(accumulation.PREFIX) for id in layouts):
            raise Error(
                f"it was saved {self.accumulated} steps into an accumulation; give the trainer accumulate="
            )
        have = {id: f"{array.dtype} {array.shape}" for id, array in self.variables.items()}
        ids = stored_ids(layouts, self.accumulated)
        want = {id: f"{layouts[id].dtype.numpy} {layouts[id].shape}" for id in ids}
        differing = [id for id in want | have if have.get(id) != want.get(id)]
        if differing:
            first = differing[0]
            raise Error(
                f"it is from another model or optimiser setting: {first!r} is {have.get(first, 'absent')} "
                f"there and {want.get(first, 'absent')} here ({len(differing)} tensors differ); "
                "build the trainer as it was when the file was saved"
            )


def stored_ids(variables: Iterable[str], accumulated: int) -> list[str]:
    return [
        id
        for id in variables
        if id not in SETTINGS and (accumulated or not id.startswith(accumulation.PREFIX))
    ]


def _histories(text: str) -> list[list[dict[str, Shape]]]:
    return msgspec.json.decode(text, type=list[list[dict[str, tuple[int, ...]]]])


def _checksum(metadata: Mapping[str, str], tensors: Mapping[str, Array]) -> str:
    layouts = {name: [array.dtype.name, array.shape] for name, array in tensors.items()}
    digest = hashlib.sha256(json.dumps([metadata, layouts], sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(np.ascontiguousarray(tensors[name]).view(np.uint8).data)
    return digest.hexdigest()
