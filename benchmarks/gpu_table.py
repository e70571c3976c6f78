"""Runs every GPU comparison of docs/performance.md on an NVIDIA GPU, and fails if any outputs disagree."""

import argparse
import sys

import torch

import cldnn
import gpu_peers
import harness
import training
from cldnn.inspection.profiling import profile
from inference import from_host, on_device
from models import random_images, random_model, topology_of

INFERENCE = [
    ("resnet50", "f32", 64),
    ("resnet50", "f32", 1),
    ("resnet50", "f16", 64),
    ("resnet50", "f16", 1),
    ("mobilenet_v2", "f16", 64),
    ("vit_b_16", "f16", 64),
]
TRAINING = [("resnet18", "f32", 64), ("resnet18", "f16", 64)]
LEAST_SHARE = 0.05


def copy_bandwidth() -> float:
    source = torch.rand(2**28, device="cuda")
    target = torch.empty_like(source)
    copying = gpu_peers.synchronous("copy", lambda: target.copy_(source))
    return 2 * source.nbytes / min(harness.take_turn(copying))


def print_limits(network: cldnn.Network) -> None:
    totals = profile(network, harness.PROFILED_RUNS).by_kernel()
    seconds = sum(total.seconds for total in totals.values())
    for kernel, total in totals.items():
        if (share := total.seconds / seconds) >= LEAST_SHARE:
            limit = f"{total.share_of_limit:.0%} of its {'estimated ' * total.limit_is_estimated}limit"
            harness.console.print(f"  {kernel}: {share:.0%} of the time, at {limit}")


def inference(
    engine: cldnn.Engine, name: str, precision: str, batch: int, rounds: int
) -> list[harness.Result]:
    model, images = random_model(name), random_images(batch)
    topology = topology_of(model, batch)
    network = cldnn.compile(topology, engine, precision=precision)
    ours = [on_device("cldnn", engine, network, images), from_host("cldnn, with copies", network, images)]
    if precision != "f32":
        with harness.without_tensor_cores(engine):
            ours.append(
                on_device(
                    "cldnn, portable", engine, cldnn.compile(topology, engine, precision=precision), images
                )
            )
    peers = gpu_peers.contenders(model, images, precision, compiled=True)
    results = harness.race([*ours, *peers], model(torch.from_numpy(images)).numpy(), rounds)
    harness.print_results(f"{name}, {precision}, batch {batch}", results, harness.TOLERANCES[precision])
    if batch > 1:
        profiled = cldnn.compile(topology, engine, precision=precision, profiling=True)
        profiled.set_input_data("image", images)
        print_limits(profiled)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=harness.positive_integer, default=3, help="turns for each contender")
    rounds, engine = parser.parse_args().rounds, cldnn.Engine("gpu")
    harness.print_hardware(engine)
    harness.console.print(f"Peer: {gpu_peers.describe()}; a copy moves {copy_bandwidth() / 1e12:.2f} TB/s")
    wrong = []
    for compare, rows in ((training.compare, TRAINING), (inference, INFERENCE)):
        for name, precision, batch in rows:
            results = compare(engine, name, precision, batch, rounds)
            wrong += [f"{r.name} on {name}" for r in results if not r.agrees(harness.TOLERANCES[precision])]
    if wrong:
        sys.exit(f"error: too far from PyTorch's f32 result on the CPU: {'; '.join(wrong)}")


if __name__ == "__main__":
    main()
