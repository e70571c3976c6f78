from . import llm, primitives
from .engine import Engine
from .network import Network, compile
from .options import BuildOptions
from .primitives.core.dtypes import DType
from .primitives.core.errors import Error
from .primitives.core.layout import Format, Layout
from .primitives.core.precision import Precision
from .primitives.core.quantization import Quantization
from .program import Program
from .quantization.calibration import quantize
from .topology import Topology, from_onnx, validate
from .training.losses import BinaryCrossEntropy, CrossEntropy, Loss, MeanSquaredError
from .training.optimizers import SGD, Adam, AdamW
from .training.trainer import Trainer
from .tuning.entry import tune

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "BinaryCrossEntropy",
    "BuildOptions",
    "CrossEntropy",
    "DType",
    "Engine",
    "Error",
    "Format",
    "Layout",
    "Loss",
    "MeanSquaredError",
    "Network",
    "Precision",
    "Program",
    "Quantization",
    "Topology",
    "Trainer",
    "compile",
    "from_onnx",
    "llm",
    "primitives",
    "quantize",
    "tune",
    "validate",
]
