"""Times inference on an NVIDIA GPU beside PyTorch's fastest form, and fails if an output is wrong.

A row is MODEL:BATCH:PRECISION. Rows compile side by side, each in its own process, and are timed in turn.
"""

import argparse
import sys

import cldnn
import gpu_peers
import harness
import turns
from cldnn.inspection.profiling import profile
from harness import Contender
from inference import from_host, on_device
from named_models import NAMES, add_folder_argument, exported, work_named

ROWS = [
    *(f"resnet50:{batch}:{precision}" for precision in ("f32", "f16") for batch in (64, 1)),
    "resnet50:64:tf32",
    *(f"{name}:64:f16" for name in ("mobilenet_v2", "efficientnet_b0", "convnext_tiny", "vit_b_16")),
    *("bert:32:f16", "bert:1:f16", "llama:4:f16", "llama:4:bf16", "attention:4:f16"),
]
LEAST_SHARE = 0.03


def print_limits(network: cldnn.Network) -> None:
    totals = profile(network, harness.PROFILED_RUNS).by_kernel()
    seconds = sum(total.seconds for total in totals.values())
    for kernel, total in totals.items():
        if (share := total.seconds / seconds) >= LEAST_SHARE:
            limit = f"{total.share_of_limit:.0%} of its {'estimated ' * total.limit_is_estimated}limit"
            harness.console.print(f"  {kernel}: {share:.0%} of the time, at {limit}")


def agrees(row: str, engine: cldnn.Engine, arguments: argparse.Namespace) -> bool:
    name, batch, precision = row.split(":")
    work = work_named(name, int(batch))
    model, inputs = work.model(), work.inputs()
    path = exported(name, model, inputs, arguments.folder)
    network = cldnn.compile(path, engine, precision=precision)
    profiled = cldnn.compile(path, engine, precision=precision, profiling=True)
    profiled.run(inputs)
    ours: list[Contender] = [on_device("cldnn", engine, network, inputs)]
    ours += [from_host("cldnn, with copies", network, inputs)] * (name != "attention")
    if arguments.portable and precision != "f32":
        with harness.without_tensor_cores(engine):
            portable = cldnn.compile(path, engine, precision=precision)
        ours.append(on_device("cldnn, portable", engine, portable, inputs))

    arrays = list(inputs.values())
    expected = gpu_peers.in_f32(model, arrays)
    if name == "attention":
        peers = [*gpu_peers.attention_contenders(model, arrays, precision)]
    else:
        peers = [*gpu_peers.contenders(model, arrays, precision, compiled=not arguments.eager)]
    with turns.alone():
        results = harness.race([*ours, *harness.fastest(peers, 2)], expected, arguments.rounds)
        harness.print_results(row, results, harness.TOLERANCES[precision])
        print_limits(profiled)
    return all(result.agrees(harness.TOLERANCES[precision]) for result in results[: len(ours)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", default=ROWS, help=f"MODEL is {NAMES}")
    add("--rounds", type=harness.positive_integer, default=3, help="turns for each contender")
    add("--portable", action="store_true", help="also time cldnn without tensor cores")
    add("--eager", action="store_true", help="leave out torch.compile, for a quick look")
    add_folder_argument(parser)
    arguments, engine = parser.parse_args(), cldnn.Engine("gpu")
    if len(arguments.rows) > 1:
        harness.print_hardware(engine)
        harness.console.print(f"Peer: {gpu_peers.describe()}")
        sys.exit(turns.side_by_side(arguments.rows))
    if not agrees(arguments.rows[0], engine, arguments):
        sys.exit(f"error: {arguments.rows[0]} is too far from PyTorch's result in f32")


if __name__ == "__main__":
    main()
