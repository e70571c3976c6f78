"""Runs other people's ONNX models beside ONNX Runtime on the CPU, and fails if they disagree."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

import cldnn
import harness
import zoo

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

MODELS = zoo.PRETRAINED | zoo.RANDOM
LEAST_CORRELATION = 0.995


def compare(name: str, path: Path, engine: cldnn.Engine) -> tuple[bool, list[str]]:
    """Whether they agree, and the cells of the model's row. The times are for its last input."""
    cases = MODELS[name](path)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    # Without VNNI its int8 products saturate by default: that mode is timed, the precise one is believed.
    precise = onnxruntime.SessionOptions()
    precise.add_session_config_entry("session.x64quantprecision", "1")
    oracle = onnxruntime.InferenceSession(path, precise, providers=["CPUExecutionProvider"])
    network = cldnn.compile(path, engine)
    pairs = [
        pair
        for case in cases
        for pair in zip(network.run(case).values(), oracle.run(None, case), strict=True)
    ]
    error = max(harness.relative_error(*pair) for pair in pairs)
    correlation = min(np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] for ours, theirs in pairs)
    agrees = correlation >= LEAST_CORRELATION if name.endswith("int8") else error <= harness.TOLERANCES["f32"]
    runs = lambda: network.run(cases[-1]), lambda: session.run(None, cases[-1])
    times = (np.median(harness.take_turn(harness.Contender("", run, run))) for run in runs)
    return agrees, [f"{error:.1e}", f"{correlation:.4f}", *(f"{seconds * 1e3:.1f}" for seconds in times)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(MODELS)} (default: all)")
    parser.add_argument("--device", help="gpu, cpu or part of a device's name (default: a GPU, else the CPU)")
    parser.add_argument("--random-weights", action="store_true", help="only the models that need no download")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - MODELS.keys():
        parser.error(f"unknown models: {sorted(unknown)}")
    engine = cldnn.Engine(arguments.device)
    harness.print_hardware(engine)

    columns = ["error", "correlation", "cldnn ms", "ONNX Runtime ms"]
    table, wrong = harness.new_table(f"Beside ONNX Runtime {onnxruntime.__version__}", ["model"], columns), []
    for name in arguments.models or (zoo.RANDOM if arguments.random_weights else MODELS):
        with tempfile.TemporaryDirectory() as folder:
            agrees, cells = compare(name, Path(folder, "model.onnx"), engine)
        table.add_row(name, *cells, style=None if agrees else "bold red")
        wrong += [] if agrees else [name]
    harness.console.print(table)
    if wrong:
        sys.exit(f"error: cldnn disagrees with ONNX Runtime on {', '.join(wrong)}")


if __name__ == "__main__":
    try:
        main()
    except cldnn.Error as error:
        sys.exit(f"error: {error}")
