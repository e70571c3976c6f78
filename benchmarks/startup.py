"""Times a new process from an ONNX file to its first result, beside ONNX Runtime on the CPU."""

import argparse
import shutil
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnx
import torch
import transformers

import cldnn
import harness
from cldnn import primitives as p
from models import MODELS, exported, random_images, random_model
from processes import LOADERS, run_model

BERT = "bert_base"


def save_model(name: str, path: Path) -> dict[str, np.ndarray]:
    """With seeded random weights, for one image or 128 tokens. Returns its inputs."""
    if name != BERT:
        onnx.save(exported(random_model(name), batch=1), path)
        return {"image": random_images(1)}
    torch.manual_seed(0)
    model = transformers.BertModel(transformers.BertConfig()).eval()
    inputs = {"input_ids": torch.randint(30000, (1, 128)), "attention_mask": torch.ones(1, 128).long()}
    torch.onnx.export(model, (), path, kwargs=inputs, verbose=False)
    return {name: tensor.numpy() for name, tensor in inputs.items()}


def measure(model: Path, batch: Path, device: str, rounds: int) -> list[str]:
    """Medians. The contenders take turns, and the file is in the system's page cache for all of them."""
    caches = model.parent / "caches"
    expected = [run_model(name, model, [batch], caches, device) for name in LOADERS][-1].last_output
    turns = []
    for _ in range(rounds):
        shutil.rmtree(caches)
        turns.append([run_model(name, model, [batch], caches, device) for name in ("cldnn", *LOADERS)])
    if any(harness.relative_error(it.last_output, expected) > 1e-4 for turn in turns for it in turn):
        sys.exit(f"error: the outputs of {model.stem} disagree")
    empty, warm, peer = np.median([[it.seconds[0] for it in turn] for turn in turns], axis=0)
    _, our_peak, their_peak = (it.peak_bytes[0] / 1e6 for it in turns[-1])
    return [*(f"{x:.2f}" for x in (empty, warm, peer, warm / peer)), f"{our_peak:.0f}", f"{their_peak:.0f}"]


def smallest_run(engine: cldnn.Engine) -> float:
    layout, inputs = cldnn.Layout("f32", "bfyx", (1, 8)), {"x": np.ones((1, 8), np.float32)}
    network = cldnn.compile(
        cldnn.Topology(p.InputLayout("x", layout), p.Activation("y", "x", "relu")), engine
    )
    return float(np.median(timeit.repeat(lambda: network.run(inputs), number=1, repeat=2000)))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--device", default="cpu", help="cpu, gpu or part of a device's name")
    add("--model", choices=[*MODELS, BERT], nargs="+", default=["resnet50", BERT], help="at batch 1")
    add("--rounds", type=harness.positive_integer, default=5, metavar="N", help="starts of each kind")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    engine = cldnn.Engine(arguments.device)
    harness.print_hardware(engine)
    columns = ["empty caches", "warm", "ORT", "ratio", "peak MB", "ORT's"]
    table = harness.new_table("Seconds to the first result", ["model"], columns)
    for name in arguments.model:
        with tempfile.TemporaryDirectory() as folder:
            model, batch = Path(folder, f"{name}.onnx"), Path(folder, "batch.npz")
            np.savez(batch, **save_model(name, model))
            table.add_row(name, *measure(model, batch, arguments.device, arguments.rounds))
    harness.console.print(table)
    harness.console.print(f"A run of a one-node network: {smallest_run(engine) * 1e6:.0f} us")


if __name__ == "__main__":
    try:
        main()
    except cldnn.Error as error:
        sys.exit(f"error: {error}")
