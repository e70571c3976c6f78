"""Where a network's time goes, and how hard each kernel works the device."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np

from cldnn.compiler.report import CompiledNode
from cldnn.inspection.limits import Limits, measured_limits
from cldnn.network import Network
from cldnn.primitives.core.errors import Error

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
    share_of_limit: float
    """The longer of its arithmetic at the peak rate and its bytes at the bandwidth, over its time."""
    limited_by: str
    """Which of those is longer: "arithmetic" or "memory"."""
    limit_is_estimated: bool


@dataclass(frozen=True)
class Total:
    """Of several nodes together."""

    seconds: float
    share_of_limit: float
    limit_is_estimated: bool

    @classmethod
    def of(cls, times: Sequence[KernelTime]) -> "Total":
        seconds, least = sum(x.seconds for x in times), sum(x.seconds * x.share_of_limit for x in times)
        return cls(seconds, least / (seconds or 1), any(x.limit_is_estimated for x in times))


@dataclass(frozen=True)
class Profile:
    kernels: list[KernelTime]
    """Medians, in the order of the run."""
    trace: dict[str, Any]
    """The last run, in the Trace Event format that Perfetto opens."""
    limits: Limits

    def by_kernel(self) -> dict[str, Total]:
        """The nodes that have the same kernel, taken together. The slowest comes first."""
        groups = defaultdict[str, list[KernelTime]](list)
        for time in self.kernels:
            groups[time.kernel].append(time)
        totals = {kernel: Total.of(times) for kernel, times in groups.items()}
        return dict(sorted(totals.items(), key=lambda item: -item[1].seconds))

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
    program = network.program
    if not program._has_kernels:
        raise Error("the reference engine has no kernels to time; choose an OpenCL device")
    samples = defaultdict[str, list[float]](list)
    for _ in range(runs):
        network.execute()
        for id, seconds in network.timings().items():
            samples[id].append(seconds)
    events = [
        {"name": id, "cat": program.nodes[id].kernel, "ph": "X", "pid": 1, "tid": 1}
        | {"ts": start * 1e6, "dur": (end - start) * 1e6}
        for id, start, end in _launches(network)
    ]
    limits = measured_limits(program._specialiser.backend)
    kernels = [_rates(program.nodes[id], float(np.median(own)), limits) for id, own in samples.items()]
    return Profile(kernels, {"traceEvents": events, "displayTimeUnit": "ms"}, limits)


def _launches(network: Network) -> Iterator[tuple[str, float, float]]:
    """Each one's node, start and end. The regions follow each other, without the host's time in between."""
    began = 0.0
    for executor in (loaded.executor for loaded in network._executed):
        spans = executor.spans()
        for step, (start, end) in zip(executor.launched, spans, strict=True):
            yield step.node, began + start, began + end
        began += max((end for _, end in spans), default=0)


def _rates(node: CompiledNode, seconds: float, limits: Limits) -> KernelTime:
    details, nanoseconds = node._details, max(seconds * 1e9, 1)
    floor = limits.floor(details)
    return KernelTime(
        node.id,
        str(node.kernel),
        seconds,
        details.operations / nanoseconds,
        details.nbytes / nanoseconds,
        floor.seconds * 1e9 / nanoseconds,
        floor.limited_by,
        floor.is_estimated,
    )
