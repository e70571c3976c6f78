"""The choices that a user can make about a build."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from os import PathLike
from typing import Any

from cldnn.primitives.core.arguments import flag, sequence
from cldnn.primitives.core.errors import Error, no_such
from cldnn.primitives.core.layout import Format
from cldnn.primitives.core.precision import Precision
from cldnn.storage.files import checked_path


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    outputs: Sequence[str] | None = None
    """The ids to return. By default, the nodes that nothing reads."""
    precision: Precision | str = Precision.f32
    optimize: bool = True
    """Whether to fold, fuse and choose formats."""
    format: Format | str | None = None
    """One format for every node that does not state its own."""
    kernels: Mapping[str, str] | None = None
    """Kernel names to force, by node id."""
    tuning: str | PathLike[str] | None = None
    """A file that `tune` wrote."""
    profiling: bool = False
    dump_dir: str | PathLike[str] | None = None
    """A folder for the graph after each pass, and the kernels' sources."""

    def __post_init__(self) -> None:
        kernels = self.kernels or {}
        if not (isinstance(kernels, Mapping) and all(isinstance(name, str) for name in kernels.values())):
            raise Error(f"kernels takes a dict from node id to kernel name, not {self.kernels!r}")
        outputs = [self.outputs] if isinstance(self.outputs, str) else self.outputs
        normalised = {
            "outputs": None if outputs is None else sequence(outputs, "outputs"),
            "precision": Precision(self.precision),
            "optimize": flag(self.optimize, "optimize"),
            "format": None if self.format is None else Format(self.format),
            "kernels": dict(kernels),
            "tuning": None if self.tuning is None else checked_path(self.tuning, "tuning"),
            "profiling": flag(self.profiling, "profiling"),
            "dump_dir": None if self.dump_dir is None else checked_path(self.dump_dir, "dump_dir"),
        }
        for name, value in normalised.items():
            object.__setattr__(self, name, value)
        if self.outputs is not None and not (
            self.outputs and all(isinstance(id, str) for id in self.outputs)
        ):
            raise Error(f"outputs takes one or more node ids, not {self.outputs!r}")


def options_from(keywords: Mapping[str, Any]) -> BuildOptions:
    known = [field.name for field in fields(BuildOptions)]
    for name in keywords.keys() - known:
        raise no_such("build option", name, known)
    return BuildOptions(**keywords)
