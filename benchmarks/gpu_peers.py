"""PyTorch on a GPU, eager and compiled, with or without a CUDA graph, with inputs on the device."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
import torch._inductor.config
from torch.nn.attention import SDPBackend, sdpa_kernel

import harness
import turns
from harness import Array, Contender

DTYPES = {"f32": torch.float32, "tf32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
MEMORY_FORMATS = {"channels first": torch.contiguous_format, "channels last": torch.channels_last}
ATTENTION_KERNELS = SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION

Forward = Callable[[], torch.Tensor]


def describe() -> str:
    return (
        f"torch {torch.__version__}, cuDNN {torch.backends.cudnn.version()} on {torch.cuda.get_device_name()}"
    )


def configure(precision: str) -> None:
    torch.backends.cudnn.benchmark = True
    # TF32 rounds operands to 10 bits, so it is not the same computation as f32.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"


def in_format(x: torch.Tensor, memory_format: torch.memory_format) -> torch.Tensor:
    return x.contiguous(memory_format=memory_format) if x.ndim == 4 else x


def memory_formats(model: torch.nn.Module) -> dict[str, torch.memory_format]:
    has_filters = any(x.ndim == 4 for x in model.parameters())
    return MEMORY_FORMATS if has_filters else {"plain": torch.contiguous_format}


def placed(
    model: torch.nn.Module,
    inputs: Sequence[np.ndarray],
    precision: str,
    memory_format: torch.memory_format = torch.contiguous_format,
) -> tuple[torch.nn.Module, list[torch.Tensor]]:
    dtype, tensors = DTYPES[precision], (in_format(torch.from_numpy(x).cuda(), memory_format) for x in inputs)
    own = copy.deepcopy(model).to("cuda", dtype, memory_format=memory_format)
    return own, [x.to(dtype) if x.is_floating_point() else x for x in tensors]


@torch.no_grad()
def in_f32(model: torch.nn.Module, inputs: Sequence[np.ndarray]) -> Array:
    configure("f32")
    torch.backends.cudnn.benchmark = False
    own, tensors = placed(model, inputs, "f32")
    return own(*tensors).cpu().numpy()


def contenders(
    model: torch.nn.Module, inputs: Sequence[np.ndarray], precision: str, compiled: bool
) -> Iterator[Contender]:
    configure(precision)
    # After a few recompilations torch.compile falls back to eager, so each batch size starts afresh.
    torch.compiler.reset()
    torch._inductor.config.freezing = True
    forms = {order: placed(model, inputs, precision, x) for order, x in memory_formats(model).items()}
    with turns.alone(), torch.no_grad():  # cuDNN chooses its algorithms by timing them.
        for own, tensors in forms.values():
            own(*tensors)
    for order, (own, tensors) in forms.items():
        modes = {"eager": own, **({"compiled": torch.compile(own, dynamic=False)} if compiled else {})}
        for mode, module in modes.items():
            forward = torch.no_grad()(partial(module, *tensors))
            yield synchronous(f"PyTorch {mode}, {order}", forward)
            forward()
            try:
                yield synchronous(f"PyTorch {mode}, {order}, CUDA graph", graphed(forward))
            except RuntimeError as cause:  # As where a model reads a value on the host.
                harness.console.print(f"PyTorch {mode} cannot be recorded as a CUDA graph: {cause}")


def attention_contenders(
    model: torch.nn.Module, inputs: Sequence[np.ndarray], precision: str
) -> Iterator[Contender]:
    """Each of PyTorch's kernels for attention."""
    own, tensors = placed(model, inputs, precision)
    for kernel in ATTENTION_KERNELS:
        with sdpa_kernel(kernel):
            replay = graphed(partial(own, *tensors))
        yield synchronous(f"PyTorch, {kernel.name}", replay)


def graphed(work: Forward) -> Forward:
    """Records the launches as one CUDA graph."""
    # Compiling and autotuning must be over before the capture, and happen off the default stream.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            work()
    torch.cuda.synchronize()

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = work()

    # The graph holds only addresses; the default argument keeps their owners alive.
    def replay(_owners: object = work) -> torch.Tensor:
        graph.replay()
        return result

    return replay


def synchronous(name: str, forward: Forward) -> Contender:
    def run() -> None:
        forward()
        torch.cuda.synchronize()

    return Contender(name, run, output=lambda: forward().float().cpu().numpy())
