"""Runs and trains neural networks on any OpenCL device."""

from cldnn import primitives
from cldnn.engine import Engine
from cldnn.network import Network, compile
from cldnn.options import BuildOptions
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.layout import Format, Layout
from cldnn.primitives.core.precision import Precision
from cldnn.primitives.core.quantization import Quantization
from cldnn.program import Program
from cldnn.quantization.calibration import quantize
from cldnn.topology import Topology, from_onnx, validate
from cldnn.training.losses import CrossEntropy, MeanSquaredError
from cldnn.training.optimizers import SGD, Adam, AdamW
from cldnn.training.trainer import Trainer
from cldnn.tuning.entry import tune

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "BuildOptions",
    "CrossEntropy",
    "DType",
    "Engine",
    "Error",
    "Format",
    "Layout",
    "MeanSquaredError",
    "Network",
    "Precision",
    "Program",
    "Quantization",
    "Topology",
    "Trainer",
    "compile",
    "from_onnx",
    "primitives",
    "quantize",
    "tune",
    "validate",
]
