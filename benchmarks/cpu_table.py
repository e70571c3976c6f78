"""Times ONNX models on the CPU beside ONNX Runtime and OpenVINO, and bf16 beside PyTorch's.

Every side gets the same number of threads. It fails if an output is wrong.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch

import cldnn
import cpu_peers
import harness
from harness import Array, Contender
from inference import from_host
from named_models import NAMES, Inputs, add_folder_argument, exported, work_named

TOLERANCES = harness.TOLERANCES | {"int8": 1e-1}
ROWS = [f"{name}:1:f32" for name in ("resnet50", "mobilenet_v2", "bert", "whisper")]
ROWS += ["minilm:8:f32", "bert:16:bf16", "resnet50:1:int8"]


def quantized(path: Path, inputs: Inputs) -> Path:
    from onnxruntime import quantization

    target, batches = path.with_stem(f"{path.stem}_int8"), iter([inputs])
    if not target.exists():
        reader = SimpleNamespace(get_next=lambda: next(batches, None))
        quantization.quantize_static(
            path, target, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
        )
    return target


def in_pytorch_bf16(model: torch.nn.Module, inputs: Inputs) -> list[Contender]:
    model, tensors = model.bfloat16(), [*map(torch.from_numpy, inputs.values())]

    @torch.inference_mode()
    def run(module: Callable[..., torch.Tensor]) -> Array:
        return module(*tensors).float().numpy()

    forms = {"eager": model, "compiled": torch.compile(model, options={"freezing": True})}
    return [Contender(f"PyTorch {name}", *[partial(run, form)] * 2) for name, form in forms.items()]


def race(row: str, engine: cldnn.Engine, folder: Path, rounds: int) -> bool:
    name, batch, precision = row.split(":")
    work = work_named(name, int(batch))
    model, inputs = work.model(), work.inputs()
    path = exported(name, model, inputs, folder)
    path = quantized(path, inputs) if precision == "int8" else path
    network = cldnn.compile(path, engine, precision="f32" if precision == "int8" else precision)

    peers = [cpu_peers.on_onnx_runtime(path, inputs)]
    expected = peers[0].output()
    if precision == "bf16":
        peers = in_pytorch_bf16(model, inputs)
    elif precision == "f32" and cpu_peers.has_openvino():
        peers.append(cpu_peers.on_openvino(path, inputs))
    results = harness.race([from_host("cldnn", network, inputs), *peers], expected, rounds)
    harness.print_results(f"{row}, {cpu_peers.THREADS} threads", results, TOLERANCES[precision])
    return results[0].agrees(TOLERANCES[precision])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", default=ROWS, help=f"MODEL:BATCH:PRECISION, where MODEL is {NAMES}")
    add("--threads", type=harness.positive_integer, default=cpu_peers.THREADS)
    add("--rounds", type=harness.positive_integer, default=7, help="turns for each contender")
    add_folder_argument(parser)
    arguments = parser.parse_args()
    cpu_peers.use_threads(arguments.threads)
    engine = cldnn.Engine("cpu", threads=arguments.threads)
    harness.print_hardware(engine)
    if wrong := [x for x in arguments.rows if not race(x, engine, arguments.folder, arguments.rounds)]:
        sys.exit(f"error: the outputs of {', '.join(wrong)} disagree")


if __name__ == "__main__":
    main()
