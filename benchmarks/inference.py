"""Times image models' inference on cldnn beside its peers, and fails if their outputs disagree."""

import argparse
import sys

import torch

import cldnn
import harness
from harness import Array, Contender, console
from models import MODELS, random_images, random_model, topology_of


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--device", choices=["cpu", "gpu"], default="cpu", help="where everything runs")
    add("--model", choices=MODELS, default="resnet50", help="with seeded random weights")
    add("--batch", type=harness.positive_integer, nargs="+", default=[1], metavar="N", help="batch sizes")
    add("--precision", choices=harness.TOLERANCES, default="f32", help="CPU peers always run in f32")
    add("--rounds", type=harness.positive_integer, default=7, metavar="N", help="turns for each contender")
    add("--compiled", action="store_true", help="on the GPU, add torch.compile, with frozen weights")
    add("--profile", action="store_true", help="also print cldnn's time and kernel for each node")
    arguments = parser.parse_args()
    if arguments.compiled and arguments.device != "gpu":
        parser.error("--compiled needs --device gpu")
    return arguments


def from_host(name: str, network: cldnn.Network, inputs: dict[str, Array]) -> Contender:
    def run() -> Array:
        return next(iter(network.run(inputs).values()))

    return Contender(name, run, output=run)


def on_device(name: str, engine: cldnn.Engine, network: cldnn.Network, inputs: dict[str, Array]) -> Contender:
    for id, array in inputs.items():
        network.set_input_data(id, array)

    def run() -> None:
        network.execute()
        engine.finish()

    return Contender(name, run, output=lambda: next(iter(network.execute().values())).numpy())


def line_up(
    engine: cldnn.Engine, model: torch.nn.Module, images: Array, arguments: argparse.Namespace
) -> list[Contender]:
    """cldnn, then its peers. Only the chosen device's peers are imported, so only they need installing."""
    name = f"cldnn {arguments.precision}"
    options = cldnn.BuildOptions(precision=arguments.precision)
    network = cldnn.Network(cldnn.Program(engine, topology_of(model, len(images)), options))

    if arguments.device == "cpu":
        import cpu_peers

        console.print(f"Peers: {cpu_peers.describe()}", soft_wrap=True)
        return [from_host(name, network, {"image": images}), *cpu_peers.contenders(model, images)]

    import gpu_peers

    console.print(f"Peers: {gpu_peers.describe()}", soft_wrap=True)
    peers = gpu_peers.contenders(model, [images], arguments.precision, arguments.compiled)
    return [on_device(name, engine, network, {"image": images}), *peers]


def print_profile(engine: cldnn.Engine, topology: cldnn.Topology, images: Array, precision: str) -> None:
    """Builds a network of its own, because recording events would slow the timed one."""
    program = cldnn.Program(engine, topology, cldnn.BuildOptions(precision=precision, profiling=True))
    network = cldnn.Network(program)
    harness.print_profile(program, lambda: network.run({"image": images}), network.timings)


def main() -> None:
    arguments = parse_arguments()
    tolerance = harness.TOLERANCES[arguments.precision]
    engine = cldnn.Engine(arguments.device)
    harness.print_hardware(engine)
    model = random_model(arguments.model)

    wrong = []
    for batch in arguments.batch:
        images = random_images(batch)
        expected = model(torch.from_numpy(images)).numpy()
        results = harness.race(line_up(engine, model, images, arguments), expected, arguments.rounds)
        harness.print_results(f"{arguments.model}, batch {batch}", results, tolerance)
        wrong += [f"{result.name} at batch {batch}" for result in results if not result.agrees(tolerance)]
        if arguments.profile:
            print_profile(engine, topology_of(model, batch), images, arguments.precision)

    if wrong:
        sys.exit(
            f"error: further than {tolerance:g} from PyTorch's f32 result on the CPU: {'; '.join(wrong)}"
        )


if __name__ == "__main__":
    try:
        main()
    except cldnn.Error as error:
        sys.exit(f"error: {error}")
