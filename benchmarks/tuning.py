"""Tunes models, then times each with and without the result, and fails if their outputs disagree."""

import argparse
import sys
import time
from pathlib import Path

import torch

import cldnn
import harness
from inference import on_device
from models import MODELS, random_images, random_model, topology_of


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("output", type=Path, help="the tuning file")
    add("--device", choices=["cpu", "gpu"], default="cpu", help="where everything runs")
    add(
        "--model", choices=MODELS, nargs="+", default=["resnet50", "mobilenet_v2"], help="with random weights"
    )
    add("--batch", type=harness.positive_integer, default=1, metavar="N", help="the batch size")
    add("--precision", choices=harness.TOLERANCES, default="f32", help="cldnn's build option")
    add("--budget", type=float, default=300, metavar="SECONDS", help="for each model")
    add("--rounds", type=harness.positive_integer, default=7, metavar="N", help="turns for each contender")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    engine, images = cldnn.Engine(arguments.device), random_images(arguments.batch)
    harness.print_hardware(engine)
    precision, tolerance = arguments.precision, harness.TOLERANCES[arguments.precision]
    for name in arguments.model:
        model = random_model(name)
        topology, began = topology_of(model, arguments.batch), time.monotonic()
        report = cldnn.tune(
            topology, arguments.output, budget=arguments.budget, device=engine, precision=precision
        )
        harness.console.print(
            f"{name}: {report.trials} trials, {len(report.failures)} failed, "
            f"in {time.monotonic() - began:.0f} s; complete: {report.is_complete}"
        )
        networks = {
            label: cldnn.compile(topology, engine, precision=precision, tuning=file)
            for label, file in (("untuned", None), ("tuned", arguments.output))
        }
        contenders = [on_device(label, engine, x, {"image": images}) for label, x in networks.items()]
        results = harness.race(contenders, model(torch.from_numpy(images)).numpy(), arguments.rounds)
        harness.print_results(f"{name}, batch {arguments.batch}, {precision}", results, tolerance)
        if not all(result.agrees(tolerance) for result in results):
            sys.exit(f"error: further than {tolerance:g} from PyTorch's f32 result on the CPU")


if __name__ == "__main__":
    try:
        main()
    except cldnn.Error as error:
        sys.exit(f"error: {error}")
