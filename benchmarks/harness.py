"""Times contenders side by side, checks that they agree, and prints the comparison."""

import platform
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from rich import box
from rich.console import Console
from rich.table import Column, Table

import cldnn
from cldnn.kernel_selector.device import TensorCores
from turns import alone

Array = NDArray[np.float32]

# The largest difference allowed, as a fraction of the largest expected value.
TOLERANCES = {"f32": 1e-4, "tf32": 2e-2, "f16": 2e-2, "bf16": 1e-1}

# Idle thread pools spin for a while before they sleep, and would take cores from the next contender.
PAUSE_SECONDS = 0.2
WARM_UP_RUNS_PER_TURN = 2
TIMED_RUNS_PER_TURN = 5
PROFILED_RUNS = 10

console = Console(markup=False, emoji=False, highlight=False)


@dataclass(frozen=True)
class Contender:
    """`run` does the timed work and returns once it is finished. `output` gives the values to check."""

    name: str
    run: Callable[[], object]
    output: Callable[[], Array]


@dataclass(frozen=True)
class Result:
    name: str
    seconds: Sequence[float]
    error: float | None

    @property
    def median(self) -> float:
        return float(np.median(self.seconds))

    @property
    def spread(self) -> float:
        """The interquartile range, as a fraction of the median."""
        low, high = np.percentile(self.seconds, [25, 75])
        return float(high - low) / self.median

    def agrees(self, tolerance: float) -> bool:
        return self.error is None or self.error <= tolerance


def relative_error(actual: Array, expected: Array) -> float:
    if actual.shape != expected.shape:
        raise ValueError(f"expected an output of shape {expected.shape}, got {actual.shape}")
    return float(np.abs(actual - expected).max() / np.abs(expected).max())


def race(contenders: Sequence[Contender], expected: Array | None, rounds: int) -> list[Result]:
    """Contenders take turns, so that a change in the machine's load or clock affects them all alike.

    Without `expected`, the caller checks the outputs.
    """
    errors = [None if expected is None else relative_error(x.output(), expected) for x in contenders]
    with alone():
        turns = [[take_turn(contender) for contender in contenders] for _ in range(rounds)]
    return [
        Result(contender.name, np.concatenate(own_turns).tolist(), error)
        for contender, own_turns, error in zip(contenders, zip(*turns, strict=True), errors, strict=True)
    ]


def fastest(contenders: Sequence[Contender], count: int) -> list[Contender]:
    """By a trial run. It is for a GPU, so it needs no pauses."""
    return sorted(contenders, key=lambda contender: min(take_turn(contender, pause=0)))[:count]


def take_turn(contender: Contender, pause: float = PAUSE_SECONDS) -> list[float]:
    time.sleep(pause)
    for _ in range(WARM_UP_RUNS_PER_TURN):
        contender.run()
    return [seconds_for(contender.run) for _ in range(TIMED_RUNS_PER_TURN)]


def seconds_for(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@contextmanager
def without_tensor_cores(engine: cldnn.Engine) -> Iterator[None]:
    """The selector then has the kernels that other vendors' GPUs get."""
    device, description = engine._backend, engine._backend.description
    device.description = replace(description, tensor_cores=TensorCores.none)
    try:
        yield
    finally:
        device.description = description


def print_hardware(engine: cldnn.Engine) -> None:
    console.print(f"Device: {engine.name}, driver {engine.driver}", soft_wrap=True)
    console.print(f"Host: {platform.system()} {platform.machine()}, Python {platform.python_version()}")


def print_results(title: str, results: Sequence[Result], tolerance: float) -> None:
    """Ratios are the first contender's time over each row's: below 1, the first is the faster."""
    first = results[0]
    table = new_table(title, ["contender"], ["median ms", "spread", "ratio", "error"])
    table.caption = f"spread: interquartile range; ratio: {first.name} / this row"
    for result in results:
        table.add_row(
            result.name,
            f"{result.median * 1e3:.3f}",
            f"{result.spread:.1%}",
            f"{first.median / result.median:.2f}",
            "" if result.error is None else f"{result.error:.1e}",
            style=None if result.agrees(tolerance) else "bold red",
        )
    console.print(table)


def print_profile(
    program: cldnn.Program, run: Callable[[], object], timings: Callable[[], dict[str, float]]
) -> None:
    runs = []
    for _ in range(PROFILED_RUNS):
        run()
        runs.append(timings())

    medians = {node: float(np.median([run[node] for run in runs])) for node in runs[0]}
    total = sum(medians.values())
    table = new_table(f"cldnn by node, {total * 1e3:.2f} ms in all", ["node", "kernel"], ["ms", "share"])
    for node, seconds in medians.items():
        table.add_row(node, program.nodes[node].kernel, f"{seconds * 1e3:.3f}", f"{seconds / total:.1%}")
    console.print(table)


def new_table(title: str, text_columns: Sequence[str], number_columns: Sequence[str]) -> Table:
    return Table(
        *(Column(header, overflow="fold") for header in text_columns),
        *(Column(header, justify="right", no_wrap=True) for header in number_columns),
        title=title,
        box=box.SIMPLE_HEAD,
    )


def positive_integer(text: str) -> int:
    """An argparse type."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)
