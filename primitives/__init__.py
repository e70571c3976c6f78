"""The vocabulary of a topology: each primitive with its checks, its shape rule and its NumPy meaning."""

from cldnn.primitives.activation import Activation, ActivationFunction
from cldnn.primitives.convolution import Convolution
from cldnn.primitives.eltwise import Eltwise, EltwiseMode
from cldnn.primitives.matrices import FullyConnected, Gemm
from cldnn.primitives.movement import Concatenation, Permute, Reorder, Reshape
from cldnn.primitives.pooling import Pooling, PoolingMode
from cldnn.primitives.scaling import BatchNorm, Scale
from cldnn.primitives.softmax import Softmax
from cldnn.primitives.sources import Data, InputLayout, MutableData

__all__ = [
    "Activation",
    "ActivationFunction",
    "BatchNorm",
    "Concatenation",
    "Convolution",
    "Data",
    "Eltwise",
    "EltwiseMode",
    "FullyConnected",
    "Gemm",
    "InputLayout",
    "MutableData",
    "Permute",
    "Pooling",
    "PoolingMode",
    "Reorder",
    "Reshape",
    "Scale",
    "Softmax",
]
