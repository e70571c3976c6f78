"""Times a training step in mixed precision on an NVIDIA GPU, beside PyTorch's fastest form.

Both sides copy the batch from the host in each step. It also compares tensor memory, and the time to the
first step, for which the caches should be empty.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import cldnn
import gpu_peers
import harness
import text_training
import training
import turns
from models import random_model
from torch_steps import Batch, Optimizer, TorchTrainer, peak_bytes
from training import contender


class Task(NamedTuple):
    model: torch.nn.Module
    inputs: dict[str, np.ndarray]
    labels: np.ndarray
    optimizer: Optimizer
    new_trainer: Callable[..., cldnn.Trainer]


def resnet50(engine: cldnn.Engine, _: Path, dropout: bool) -> Task:
    model, (images, labels) = random_model("resnet50"), training.batch_of(64)
    optimizer = partial(torch.optim.SGD, **training.SGD, fused=True)
    return Task(model, {"image": images}, labels, optimizer, partial(training.new_trainer, engine, model, 64))


def bert(engine: cldnn.Engine, path: Path, dropout: bool) -> Task:
    task, rate = text_training.TASKS["bert"], text_training.RATE
    model = text_training.model_of(task, argparse.Namespace(dropout=dropout, seeded=True))
    names, (inputs, labels) = (
        text_training.export(model, path),
        next(text_training.batches(task, 32, 128, 128)),
    )

    def new_trainer(**options: object) -> cldnn.Trainer:
        topology = cldnn.from_onnx(path, {id: x.shape for id, x in inputs.items()}, trainable=names)
        return cldnn.Trainer(engine, topology, cldnn.CrossEntropy("logits"), cldnn.AdamW(rate), **options)

    optimizer = partial(torch.optim.AdamW, lr=rate, fused=True, capturable=True)
    return Task(model, inputs, labels, optimizer, new_trainer)


TASKS = {"resnet50": resnet50, "bert": bert}


def peers(
    task: Task, batch: Batch, precision: str, compiled: bool, first_steps: dict[str, float]
) -> Iterator[harness.Contender]:
    # With tensor cores, convolutions are the faster with channels last.
    *_, memory_format = gpu_peers.memory_formats(task.model).values()
    new_peer = partial(TorchTrainer, task.model, task.optimizer, "cuda", precision, memory_format)
    with turns.alone():  # cuDNN chooses its algorithms by timing them.
        new_peer().step(batch)
    for mode in ("eager", "compiled")[: 1 + compiled]:
        start, peer = time.perf_counter(), new_peer(mode == "compiled")
        peer.step(batch)
        first_steps[f"PyTorch {mode}"] = time.perf_counter() - start
        yield contender(f"PyTorch {mode}", partial(peer.step, batch))
        yield contender(
            f"PyTorch {mode}, CUDA graph", partial(new_peer(mode == "compiled").graphed(batch), batch)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", choices=TASKS, help="resnet50 has batch 64 and SGD; bert has 32 x 128 tokens and AdamW")
    add("--precision", choices=["f16", "bf16"], default="bf16")
    add("--dropout", action="store_true", help="keep it; the masks differ, so losses are not compared")
    add("--eager", action="store_true", help="leave out torch.compile, for a quick look")
    add("--rounds", type=harness.positive_integer, default=3, help="turns for each contender")
    add("--profile", action="store_true", help="also print cldnn's time and kernel for each node")
    arguments, engine = parser.parse_args(), cldnn.Engine("gpu")
    precision = arguments.precision
    harness.print_hardware(engine)
    gpu_peers.configure("f32")
    with tempfile.TemporaryDirectory() as folder:
        task = TASKS[arguments.model](engine, Path(folder, "model.onnx"), arguments.dropout)
        start, trainer = time.perf_counter(), task.new_trainer(precision=precision)
        ours = contender("cldnn", lambda: float(trainer.step(task.inputs, task.labels)))
        losses, first_steps = ours.output(), {"cldnn": time.perf_counter() - start}
        profiled = task.new_trainer(precision=precision, profiling=True) if arguments.profile else None

    batch = [*map(torch.from_numpy, (*task.inputs.values(), task.labels))]
    new_eager = partial(TorchTrainer, task.model, task.optimizer, "cuda")
    error = harness.relative_error(losses, contender("oracle", partial(new_eager().step, batch)).output())
    theirs = peak_bytes(partial(new_eager, precision), batch, "cuda")
    others = [*peers(task, batch, precision, not arguments.eager, first_steps)]
    with turns.alone():
        contenders = [ours, *harness.fastest(others, 2)]
        results = harness.race(contenders, None, arguments.rounds)
        harness.print_results(f"{arguments.model} training step, {precision}", results, np.inf)
        if profiled:
            harness.print_profile(
                profiled.program, lambda: profiled.step(task.inputs, task.labels), profiled.timings
            )
    harness.console.print(
        f"Tensor MB: cldnn {trainer.program.device_bytes / 1e6:.0f}, eager {theirs / 1e6:.0f}"
    )
    harness.console.print("First step:", ", ".join(f"{name} {x:.1f} s" for name, x in first_steps.items()))
    if not arguments.dropout:
        harness.console.print(f"The first losses differ from those in f32 by {error:.1e}")
        if not error <= text_training.TOLERANCES[precision]:
            sys.exit("error: the losses disagree")


if __name__ == "__main__":
    main()
