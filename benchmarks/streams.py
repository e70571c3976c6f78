"""Times requests of ever-changing sizes on the CPU beside ONNX Runtime, and fails if the two disagree."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

import cldnn
import cpu_peers
import harness
from deployed import DEPLOYED
from workloads import WORKLOADS, Arrays, Run, Workload

ALL = WORKLOADS | DEPLOYED


@dataclass
class Stopwatch:
    """Adds up the time that is spent inside an engine's runs."""

    seconds: float = 0

    def around(self, run: Run) -> Run:
        def timed(inputs: Arrays) -> Arrays:
            start = time.perf_counter()
            outputs = run(inputs)
            self.seconds += time.perf_counter() - start
            return outputs

        return timed


def on_onnx_runtime(path: Path) -> Run:
    session = cpu_peers.onnx_runtime_session(path)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def error_between(ours: np.ndarray, theirs: np.ndarray) -> float:
    return harness.relative_error(ours, theirs) if theirs.size or ours.size else 0


def race(workload: Workload, paths: Sequence[Path], engine: cldnn.Engine) -> tuple[int, list[float], float]:
    """The number of timed requests, each engine's seconds for them, and the largest error."""
    loaders: list[Callable[[Path], Run]] = [lambda path: cldnn.compile(path, engine).run, on_onnx_runtime]
    watches = [Stopwatch() for _ in loaders]
    streams: list[Iterator[np.ndarray]] = [
        workload.requests(*(watch.around(load(path)) for path in paths))
        for watch, load in zip(watches, loaders, strict=True)
    ]

    def take_turns(count: int) -> list[float]:
        answers = []
        for stream in streams:
            time.sleep(harness.PAUSE_SECONDS)
            answers.append([*islice(stream, count)])
        return [error_between(*pair) for pair in zip(*answers, strict=True)]

    errors = take_turns(workload.warm_ups)
    for watch in watches:
        watch.seconds = 0
    while more := take_turns(workload.per_turn):
        errors += more
    return len(errors) - workload.warm_ups, [watch.seconds for watch in watches], max(errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", choices=ALL, nargs="+", default=list(ALL))
    parser.add_argument("--file", type=Path, nargs="+", help="ONNX files to take the place of a work's own")
    arguments, wrong = parser.parse_args(), []
    columns = ["requests", "cldnn", "ONNX Runtime", "ratio", "error"]
    table = harness.new_table("Milliseconds for each request", ["work"], columns)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CLDNN_CACHE_DIR"] = os.environ["POCL_CACHE_DIR"] = folder
        engine = cldnn.Engine("cpu")
        harness.print_hardware(engine)
        for name in arguments.work:
            workload = ALL[name]
            paths = arguments.file or workload.models(Path(folder, f"{name}.onnx"))
            count, (ours, theirs), error = race(workload, paths, engine)
            figures = (f"{x:.2f}" for x in (ours / count * 1e3, theirs / count * 1e3, ours / theirs))
            table.add_row(name, str(count), *figures, f"{error:.1e}")
            wrong += [name] * (not error <= workload.tolerance)
    harness.console.print(table)
    if wrong:
        sys.exit(f"error: the outputs disagree for {', '.join(wrong)}")


if __name__ == "__main__":
    main()
