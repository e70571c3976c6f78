"""Times a ResNet training step on cldnn beside eager PyTorch, and compares their tensor memory."""

import argparse
import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

import cldnn
import gpu_peers
import harness
from cldnn.training.graphs import LOSS
from cldnn.training.losses import LABELS
from harness import Array, Contender, console
from models import HAND_BUILT, random_images, random_model, topology_of
from torch_steps import TorchTrainer, peak_bytes

SGD = {"lr": 0.01, "momentum": 0.9, "weight_decay": 1e-4}
CHECKED_STEPS = 2
"""The second step's loss depends on every gradient of the first."""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--device", choices=["cpu", "gpu"], default="cpu", help="where everything runs")
    add("--model", choices=HAND_BUILT, default="resnet18", help="with seeded random weights")
    add("--batch", type=harness.positive_integer, default=16, metavar="N", help="the batch size")
    add("--precision", choices=harness.TOLERANCES, default="f32", help="f16 and bf16 are mixed precision")
    add("--rounds", type=harness.positive_integer, default=3, metavar="N", help="turns for each contender")
    add("--profile", action="store_true", help="also print cldnn's time and kernel for each node")
    return parser.parse_args()


def contender(name: str, step: Callable[[], float]) -> Contender:
    return Contender(name, step, output=lambda: np.array([step() for _ in range(CHECKED_STEPS)]))


def new_trainer(engine: cldnn.Engine, model: torch.nn.Module, batch: int, **options: object) -> cldnn.Trainer:
    topology = topology_of(model, batch, training=True)
    return cldnn.Trainer(engine, topology, cldnn.CrossEntropy("logits"), cldnn.SGD(**SGD), **options)


def on_device(trainer: cldnn.Trainer, images: Array, labels: Array) -> Callable[[], float]:
    """Steps on a batch that is copied to the device only once, as the peer's is."""
    loaded = trainer._steppers.loaded_for(trainer._last_case)
    loaded.set_inputs({"image": images, LABELS: labels})

    def step() -> float:
        loaded.executor.execute()
        return float(loaded.output(LOSS))

    return step


def batch_of(size: int) -> tuple[Array, Array]:
    return random_images(size), np.random.default_rng(0).integers(0, 1000, size)


def compare(engine: cldnn.Engine, name: str, precision: str, batch: int, rounds: int) -> list[harness.Result]:
    device = "cpu" if engine._backend.description.is_cpu else "cuda"
    gpu_peers.configure(precision)
    model, (images, labels) = random_model(name), batch_of(batch)
    resident, copying = (new_trainer(engine, model, batch, precision=precision) for _ in range(2))
    contenders = [
        contender("cldnn", on_device(resident, images, labels)),
        contender("cldnn, with copies", lambda: float(copying.step({"image": images}, labels))),
    ]
    new_peer = partial(TorchTrainer, model, partial(torch.optim.SGD, **SGD))
    tensors = [*map(torch.from_numpy, (images, labels))]
    for order, memory_format in gpu_peers.MEMORY_FORMATS.items():
        peer = new_peer(device, precision, memory_format)
        contenders.append(contender(f"PyTorch eager, {order}", partial(peer.step, peer.placed(tensors))))
    oracle = contender("oracle", partial(new_peer("cpu").step, tensors))
    results = harness.race(contenders, oracle.output(), rounds)

    title = f"{name} training step, {precision}, batch {batch}"
    harness.print_results(title, results, harness.TOLERANCES[precision])
    if precision == "f32":
        ours, theirs = resident.program.device_bytes, peak_bytes(partial(new_peer, device), tensors, device)
        console.print(
            f"Tensor MB: cldnn {ours / 1e6:.0f}, PyTorch {theirs / 1e6:.0f}, ratio {ours / theirs:.2f}"
        )
    return results


def main() -> None:
    arguments = parse_arguments()
    engine, precision = cldnn.Engine(arguments.device), arguments.precision
    harness.print_hardware(engine)
    console.print(gpu_peers.describe() if arguments.device == "gpu" else f"torch {torch.__version__}")
    results = compare(engine, arguments.model, precision, arguments.batch, arguments.rounds)
    if arguments.profile:
        model, (images, labels) = random_model(arguments.model), batch_of(arguments.batch)
        profiled = new_trainer(engine, model, arguments.batch, precision=precision, profiling=True)
        harness.print_profile(
            profiled.program, lambda: profiled.step({"image": images}, labels), profiled.timings
        )
    tolerance = harness.TOLERANCES[precision]
    if wrong := [result.name for result in results if not result.agrees(tolerance)]:
        sys.exit(f"error: losses further than {tolerance:g} from PyTorch's on the CPU: {'; '.join(wrong)}")


if __name__ == "__main__":
    try:
        main()
    except cldnn.Error as error:
        sys.exit(f"error: {error}")
