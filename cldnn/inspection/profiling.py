"""Where a network's time goes, and how hard each kernel works the device."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np

from cldnn.compiler.selection import Choice
from cldnn.kernel_selector.ir.indexing import extent
from cldnn.kernel_selector.ir.problems import Attention, Problem, Separable
from cldnn.network import Network
from cldnn.primitives.core.errors import Error
from cldnn.primitives.expr.expression import Call, Expr
from cldnn.runtime.executor import Replay

_PLOTTED = 30


@dataclass(frozen=True)
class KernelTime:
    node: str
    kernel: str
    seconds: float
    gflops_per_second: float
    """Of the problem as it is stated, whatever arithmetic the kernel saves or wastes."""
    gigabytes_per_second: float
    """If each tensor were moved once."""


@dataclass(frozen=True)
class Profile:
    kernels: list[KernelTime]
    """Medians, in the order of the run."""
    trace: dict[str, Any]
    """The last run, in the Trace Event format that Perfetto opens."""

    def plot(self, format: str) -> bytes:
        from matplotlib.figure import Figure

        slowest = sorted(self.kernels, key=lambda kernel: -kernel.seconds)[:_PLOTTED]
        figure = Figure(figsize=(9, 1.5 + 0.25 * len(slowest)), layout="constrained")
        axes = figure.subplots()
        for name in dict.fromkeys(kernel.kernel for kernel in slowest):
            rows = [row for row, kernel in enumerate(slowest) if kernel.kernel == name]
            axes.barh(rows, [slowest[row].seconds * 1e3 for row in rows], label=name)
        axes.set_yticks(range(len(slowest)), [ascii(k.node)[1:-1][-50:] for k in slowest], parse_math=False)
        axes.invert_yaxis()
        axes.set(xlabel="ms", title=f"The slowest {len(slowest)} of {len(self.kernels)} nodes")
        if slowest:
            axes.legend()
        image = BytesIO()
        figure.savefig(image, format=format)
        return image.getvalue()


def profile(network: Network, runs: int) -> Profile:
    """Of a network that was built with `profiling=True`, and has its inputs."""
    runner, schedule = network._loaded.runner, network.program._schedule
    if schedule is None or not isinstance(runner, Replay):
        raise Error("the reference engine has no kernels to time; choose an OpenCL device")
    samples = defaultdict[str, list[float]](list)
    for _ in range(runs):
        network.execute()
        for id, seconds in network.timings().items():
            samples[id].append(seconds)
    events = [
        {"name": step.node, "cat": schedule.choices[step.node].kernel, "ph": "X", "pid": 1, "tid": 1}
        | {"ts": start * 1e6, "dur": (end - start) * 1e6}
        for step, (start, end) in zip(schedule.steps, runner.spans(), strict=True)
    ]
    kernels = [_rates(id, schedule.choices[id], float(np.median(own))) for id, own in samples.items()]
    return Profile(kernels, {"traceEvents": events, "displayTimeUnit": "ms"})


def _rates(id: str, choice: Choice, seconds: float) -> KernelTime:
    problems, nanoseconds = choice.lowered.problems, max(seconds * 1e9, 1)
    moved = dict(traffic for problem in problems for traffic in _traffic(problem))
    rates = sum(map(operations, problems)) / nanoseconds, sum(moved.values()) / nanoseconds
    return KernelTime(id, str(choice.kernel), seconds, *rates)


def _traffic(problem: Problem) -> Iterator[tuple[tuple[str, bool], int]]:
    """The bytes of each tensor, by its name and whether it is written."""
    yield from (((tensor.name, False), tensor.nbytes) for tensor in problem.read)
    yield from (((tensor.name, True), tensor.nbytes) for tensor in problem.written)


def operations(problem: Problem) -> int:
    """Each function counts as one, so a multiply-add as two."""
    if isinstance(problem, Separable):
        return operations(problem.window) + operations(problem.product)
    steps = extent(problem.folded)
    folding = steps * sum(1 + _calls(fold.term) for fold in problem.folds)
    if isinstance(problem, Attention):
        *_, depth, column = problem.axes
        folding = 2 * steps * (depth.size + column.size) // column.size
    storing = sum(_calls(store.value) for store in problem.stores)
    return extent(problem.kept) * (folding + storing * (steps if problem.stores_every_step else 1))


def _calls(expr: Expr) -> int:
    if not isinstance(expr, Call):
        return 0
    return (expr.function not in ("real", "whole")) + sum(map(_calls, expr.arguments))
