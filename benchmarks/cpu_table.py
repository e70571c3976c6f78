"""Times ONNX models on the CPU beside ONNX Runtime and OpenVINO, and bf16 beside PyTorch's.

Every side gets the same number of threads. It fails if an output is wrong.
"""

import argparse
import logging
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import torch
from platformdirs import user_cache_path

import cldnn
import cpu_peers
import harness
from harness import Array, Contender
from models import random_images, random_model

TOLERANCES = {"f32": 1e-4, "bf16": 1e-1, "int8": 1e-1}


class Work(NamedTuple):
    model: Callable[[], torch.nn.Module]
    inputs: Callable[[], dict[str, np.ndarray]]
    precision: str = "f32"


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(*inputs)[0]


def transformer(kind: str, **settings: object) -> torch.nn.Module:
    import transformers

    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **settings))
    model.config.use_cache = False
    return FirstOutput(model.get_encoder() if model.config.is_encoder_decoder else model).eval()


def tokens(batch: int, length: int) -> dict[str, np.ndarray]:
    mask = np.arange(length) < length - 3 * np.arange(batch)[:, None]
    return {"ids": np.random.default_rng(0).integers(5, 1000, (batch, length)), "mask": mask.astype(np.int64)}


def sound() -> dict[str, np.ndarray]:
    return {"features": np.random.default_rng(0).uniform(-1, 1, (1, 80, 3000)).astype(np.float32)}


def image() -> dict[str, np.ndarray]:
    return {"image": random_images(1)}


MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
WORK = {
    "resnet50": Work(partial(random_model, "resnet50"), image),
    "mobilenet_v2": Work(partial(random_model, "mobilenet_v2"), image),
    "bert": Work(partial(transformer, "bert"), partial(tokens, 1, 128)),
    "minilm": Work(partial(transformer, "bert", **MINILM), partial(tokens, 8, 128)),
    "whisper": Work(partial(transformer, "whisper"), sound),
    "bert_bf16": Work(partial(transformer, "bert"), partial(tokens, 16, 128), "bf16"),
    "resnet50_int8": Work(partial(random_model, "resnet50"), image, "int8"),
}


def work_named(name: str) -> Work:
    kind, _, model = name.partition(":")
    if kind == "torchvision":
        return Work(partial(random_model, model), image)
    return (
        Work(partial(transformer, model), partial(tokens, 1, 128)) if kind == "transformers" else WORK[name]
    )


def exported(name: str, work: Work, folder: Path) -> Path:
    """Exporting takes longer than timing, so the files are kept."""
    path, inputs = folder / f"{name.replace(':', '_')}.onnx", work.inputs()
    if path.exists():
        return path
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    examples = tuple(map(torch.from_numpy, inputs.values()))
    torch.onnx.export(work.model(), examples, path, input_names=[*inputs], external_data=False, verbose=False)
    if work.precision == "int8":
        from onnxruntime import quantization

        batches = iter([inputs])
        reader = SimpleNamespace(get_next=lambda: next(batches, None))
        quantization.quantize_static(
            path, path, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
        )
    return path


def in_pytorch_bf16(work: Work) -> list[Contender]:
    model, inputs = work.model().bfloat16(), [*map(torch.from_numpy, work.inputs().values())]

    @torch.inference_mode()
    def run(module: Callable[..., torch.Tensor]) -> Array:
        return module(*inputs).float().numpy()

    forms = {"eager": model, "compiled": torch.compile(model, options={"freezing": True})}
    return [Contender(f"PyTorch {name}", *[partial(run, form)] * 2) for name, form in forms.items()]


def race(name: str, engine: cldnn.Engine, folder: Path, rounds: int) -> bool:
    work = work_named(name)
    path, inputs = exported(name, work, folder), work.inputs()
    network = cldnn.compile(path, engine, precision="bf16" if work.precision == "bf16" else "f32")

    def run() -> Array:
        return next(iter(network.run(inputs).values()))

    peers = [cpu_peers.on_onnx_runtime(path, inputs)]
    expected = peers[0].output()
    if work.precision == "bf16":
        peers = in_pytorch_bf16(work)
    elif work.precision == "f32" and cpu_peers.has_openvino():
        peers.append(cpu_peers.on_openvino(path, inputs))
    results = harness.race([Contender("cldnn", run, run), *peers], expected, rounds)
    harness.print_results(f"{name}, {cpu_peers.THREADS} threads", results, TOLERANCES[work.precision])
    return results[0].agrees(TOLERANCES[work.precision])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("work", nargs="*", default=WORK, help=f"of {[*WORK]}, or torchvision:NAME or transformers:MODEL_TYPE")
    add("--threads", type=harness.positive_integer, default=cpu_peers.THREADS)
    add("--rounds", type=harness.positive_integer, default=7, help="turns for each contender")
    add("--folder", type=Path, default=user_cache_path("cldnn-benchmarks"), help="for the exported models")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    cpu_peers.use_threads(arguments.threads)
    engine = cldnn.Engine("cpu", threads=arguments.threads)
    harness.print_hardware(engine)
    if wrong := [x for x in arguments.work if not race(x, engine, arguments.folder, arguments.rounds)]:
        sys.exit(f"error: the outputs of {', '.join(wrong)} disagree")


if __name__ == "__main__":
    main()
