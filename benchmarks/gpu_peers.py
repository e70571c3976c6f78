"""PyTorch on a GPU, eager and compiled, with the input already on the device."""

import copy
from collections.abc import Callable

import torch
import torch._inductor.config

from harness import Array, Contender

DTYPES = {"f32": torch.float32, "f16": torch.float16}
MEMORY_FORMATS = {"channels first": torch.contiguous_format, "channels last": torch.channels_last}

Forward = Callable[[], torch.Tensor]


def describe() -> str:
    return (
        f"torch {torch.__version__}, cuDNN {torch.backends.cudnn.version()} on {torch.cuda.get_device_name()}"
    )


def configure() -> None:
    torch.backends.cudnn.benchmark = True
    # TF32 rounds operands to 10 bits, so it is not the same computation as f32.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False


def contenders(model: torch.nn.Module, images: Array, precision: str, compiled: bool) -> list[Contender]:
    configure()
    # After a few recompilations torch.compile falls back to eager, so each batch size starts afresh.
    torch.compiler.reset()

    modes = {"eager": eager, "compiled": frozen_graph} if compiled else {"eager": eager}
    peers = []
    for mode, prepare in modes.items():
        for order, memory_format in MEMORY_FORMATS.items():
            placement = {"device": "cuda", "dtype": DTYPES[precision], "memory_format": memory_format}
            forward = prepare(copy.deepcopy(model).to(**placement), torch.from_numpy(images).to(**placement))
            peers.append(synchronous(f"PyTorch {mode} {precision}, {order}", forward))
    return peers


def eager(model: torch.nn.Module, images: torch.Tensor) -> Forward:
    @torch.inference_mode()
    def forward() -> torch.Tensor:
        return model(images)

    return forward


@torch.no_grad()
def frozen_graph(model: torch.nn.Module, images: torch.Tensor) -> Forward:
    """Compiles with the weights as constants, and records the launches as one CUDA graph."""
    torch._inductor.config.freezing = True
    compiled = torch.compile(model, dynamic=False)

    # Compiling and autotuning must be over before the capture, and happen off the default stream.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            compiled(images)
    torch.cuda.synchronize()

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = compiled(images)

    # The graph holds only addresses; the default argument keeps their owners alive.
    def forward(_owners: object = (compiled, images)) -> torch.Tensor:
        graph.replay()
        return logits

    return forward


def synchronous(name: str, forward: Forward) -> Contender:
    def run() -> None:
        forward()
        torch.cuda.synchronize()

    return Contender(name, run, output=lambda: forward().float().cpu().numpy())
