"""Times networks with named sizes beside the same ones compiled for one shape, and what a new shape adds."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers

import cldnn
import harness
import turns
from workloads import first, images, resnet, tokens

Inputs = dict[str, np.ndarray]
Sizes = tuple[int, int]
NEW_SHAPES = 50


def bert(path: Path) -> None:
    torch.manual_seed(0)
    model = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False).eval()
    inputs = {name: torch.from_numpy(array) for name, array in tokens(2, 16).items()}
    sizes = {name: {0: "batch", 1: "length"} for name in inputs}
    torch.onnx.export(model, (), path, kwargs=inputs, dynamic_shapes=sizes, verbose=False)


def squares(batch: int, side: int) -> Inputs:
    return images(batch, side, side)


MODELS = {
    "bert_base": (bert, tokens, [(1, 128), (8, 128), (32, 128)]),
    "resnet50": (resnet, squares, [(1, 224), (64, 224)]),
}


def contender(name: str, network: cldnn.Network, engine: cldnn.Engine, inputs: Inputs) -> harness.Contender:
    """The data stays on the device."""
    return harness.Contender(
        name, lambda: (network.execute(), engine.finish()), lambda: first(network.run(inputs))
    )


def added_by_a_new_shape(
    network: cldnn.Network, inputs_for: Callable[[int, int], Inputs], sizes: Sizes
) -> float:
    """The median of a shape's first run less its second. The shapes are a little smaller than `sizes`.

    Each run gets arrays of its own, or the second would find a large one in the host's caches.
    """
    added = []
    for fewer in range(1, NEW_SHAPES + 1):
        runs = (partial(network.run, inputs_for(sizes[0], sizes[1] - fewer)) for _ in range(2))
        new, again = map(harness.seconds_for, runs)
        added.append(new - again)
    return float(np.median(added))


def rows(path: Path, name: str, engine: cldnn.Engine, precision: str, rounds: int) -> Sequence[list[str]]:
    """The network meets other shapes first, so that no kernel is chosen for the one that is timed."""
    _, inputs_for, timed = MODELS[name]
    named, found = cldnn.compile(path, engine, precision=precision), []
    for batch, size in (2, 64), *((batch, size - 13) for batch, size in timed):
        named.run(inputs_for(batch, size))
    races = []
    for sizes in timed:
        inputs = inputs_for(*sizes)
        shapes = {id: array.shape for id, array in inputs.items()}
        fixed = cldnn.compile(path, engine, shapes, precision=precision)
        contenders = [contender(*pair, engine, inputs) for pair in (("named", named), ("fixed", fixed))]
        races.append((sizes, contenders, expected(path, inputs)))
    with turns.alone():
        timings = [
            (
                sizes,
                harness.race(contenders, right, rounds),
                added_by_a_new_shape(named, inputs_for, sizes) * 1e3,
            )
            for sizes, contenders, right in races
        ]
    for sizes, results, added in timings:
        if not all(result.agrees(harness.TOLERANCES[precision]) for result in results):
            sys.exit(f"error: the outputs of {name} disagree with ONNX Runtime's")
        ours, theirs = (result.median * 1e3 for result in results)
        found.append(
            [name, "{} x {}".format(*sizes), *(f"{x:.2f}" for x in (ours, theirs, ours / theirs, added))]
        )
    return found


def expected(path: Path, inputs: Inputs) -> np.ndarray:
    import onnxruntime

    output = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, inputs)[0]
    time.sleep(harness.PAUSE_SECONDS)
    return output


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--device", default="gpu", help="cpu, gpu or part of a device's name")
    add("--model", choices=MODELS, nargs="+", default=list(MODELS))
    add("--precision", choices=harness.TOLERANCES, default="f16")
    add("--rounds", type=harness.positive_integer, default=5, metavar="N", help="turns for each contender")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    engine = cldnn.Engine(arguments.device)
    harness.print_hardware(engine)
    table = harness.new_table(
        "Milliseconds", ["model", "sizes"], ["named", "fixed", "ratio", "a new shape adds"]
    )
    for name in arguments.model:
        with tempfile.TemporaryDirectory() as folder:
            MODELS[name][0](path := Path(folder, "model.onnx"))
            for row in rows(path, name, engine, arguments.precision, arguments.rounds):
                table.add_row(*row)
    harness.console.print(table)


if __name__ == "__main__":
    try:
        main()
    except cldnn.Error as error:
        sys.exit(f"error: {error}")
