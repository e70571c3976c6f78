"""ONNX Runtime, OpenVINO and eager PyTorch on the CPU: f32, NumPy in and out, the same number of threads."""

import copy
import os
from importlib.metadata import version
from importlib.util import find_spec

import torch

import models
from harness import Array, Contender

# Both libraries report usage over the network unless told otherwise before they are imported.
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

# One for each physical core that this process may use.
THREADS = torch.get_num_threads()


def use_threads(count: int) -> None:
    global THREADS
    torch.set_num_threads(THREADS := count)


def has_openvino() -> bool:
    return find_spec("openvino") is not None


def describe() -> str:
    libraries = ", ".join(f"{name} {version(name)}" for name in ("onnxruntime", "openvino", "torch"))
    return f"{libraries}; {THREADS} threads each"


def contenders(model: torch.nn.Module, images: Array) -> list[Contender]:
    exported = models.exported(model, len(images)).SerializeToString()
    inputs = {"image": images}
    return [on_onnx_runtime(exported, inputs), on_openvino(exported, inputs), on_pytorch(model, images)]


def onnx_runtime_session(model: bytes | os.PathLike) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def on_onnx_runtime(exported: bytes | os.PathLike, inputs: dict[str, Array]) -> Contender:
    session = onnx_runtime_session(exported)

    def run() -> Array:
        return session.run(None, inputs)[0]

    return Contender("ONNX Runtime", run, output=run)


def on_openvino(exported: bytes | os.PathLike, inputs: dict[str, Array]) -> Contender:
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # The default is bf16 where the CPU has it.
        "INFERENCE_NUM_THREADS": THREADS,
        "PERFORMANCE_HINT": "LATENCY",
    }
    core = openvino.Core()
    request = core.compile_model(core.read_model(exported), "CPU", settings).create_infer_request()

    def run() -> Array:
        return request.infer(inputs, share_inputs=True)[0]

    return Contender("OpenVINO f32", run, output=run)


def on_pytorch(model: torch.nn.Module, images: Array) -> Contender:
    model = copy.deepcopy(model).to(memory_format=torch.channels_last)

    @torch.inference_mode()
    def run() -> Array:
        return model(torch.from_numpy(images).to(memory_format=torch.channels_last)).numpy()

    return Contender("PyTorch eager f32, channels last", run, output=run)
