"""The report and the progress messages of a tuning run."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass

on_progress: ContextVar[Callable[[str], None] | None] = ContextVar("on_progress", default=None)
"""A callback that receives a line of text for each activity of the tuner."""


@dataclass(frozen=True)
class Layer:
    """One node before and after tuning. Times are in seconds, or None where none was measured."""

    id: str
    kernel_before: str | None
    kernel_after: str
    is_tuned: bool
    before: float | None
    after: float | None


@dataclass(frozen=True)
class TuningReport:
    before: float | None
    """The seconds of one run without the tuning file; None if a faulty kernel stopped it."""
    after: float | None
    format: str | None
    """The format that beat the compiler's mix of them, if one did."""
    layers: tuple[Layer, ...]
    trials: int
    """The measurements that this run added."""
    failures: tuple[str, ...]
    is_complete: bool
    """Whether nothing is left to try."""


def joined(reports: Sequence[TuningReport]) -> TuningReport:
    """Of a program's regions, each of which counts once. It names a format only if they all took it."""

    def total(seconds: Sequence[float | None]) -> float | None:
        return None if None in seconds else sum(filter(None, seconds))

    formats = {report.format for report in reports}
    return TuningReport(
        total([report.before for report in reports]),
        total([report.after for report in reports]),
        formats.pop() if len(formats) == 1 else None,
        tuple(layer for report in reports for layer in report.layers),
        sum(report.trials for report in reports),
        tuple(failure for report in reports for failure in report.failures),
        all(report.is_complete for report in reports),
    )


def announce(activity: str) -> None:
    if watcher := on_progress.get():
        watcher(activity)
