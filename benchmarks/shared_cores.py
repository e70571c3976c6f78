"""Times an ONNX model in one process, and then in two that share the same cores."""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from threading import Barrier

import numpy as np
import onnx

import cldnn
import harness

SECONDS = 5


def mean_seconds(path: Path, start: Barrier) -> float:
    """Of a run, with every input filled with ones."""
    network, inputs = cldnn.compile(path, "cpu"), {}
    for each in onnx.load(path, load_external_data=False).graph.input:
        kind = each.type.tensor_type
        shape = [size.dim_value or 1 for size in kind.shape.dim]
        inputs[each.name] = np.ones(shape, onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))
    network.run(inputs)
    start.wait()
    seconds, end = [], time.perf_counter() + SECONDS
    while time.perf_counter() < end:
        seconds.append(harness.seconds_for(lambda: network.run(inputs)))
    return float(np.mean(seconds))


def slowest_of(processes: int, path: Path) -> float:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(processes, context) as pool:
        return max(pool.map(mean_seconds, [path] * processes, [manager.Barrier(processes)] * processes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="ONNX files, such as those of cpu_table.py")
    table = harness.new_table("Mean ms of a run", ["model"], ["alone", "beside another", "ratio"])
    for path in parser.parse_args().models:
        alone, shared = slowest_of(1, path), slowest_of(2, path)
        table.add_row(path.stem, f"{alone * 1e3:.2f}", f"{shared * 1e3:.2f}", f"{shared / alone:.2f}")
    harness.console.print(table)


if __name__ == "__main__":
    main()
