"""The vocabulary of a topology: each primitive with its checks, its shape rule and its NumPy meaning."""

from cldnn.primitives.activation import Activation, ActivationFunction, ActivationGrad
from cldnn.primitives.adam import ApplyAdam
from cldnn.primitives.batch_norm import BatchNorm, BatchNormGrad
from cldnn.primitives.columns import AccumulateBiases, WeightsReshape
from cldnn.primitives.convolution import Convolution, ConvolutionGradInput, ConvolutionGradWeights
from cldnn.primitives.dropout import Dropout
from cldnn.primitives.eltwise import Eltwise, EltwiseMode
from cldnn.primitives.matrices import FullyConnected, FullyConnectedGradInput, FullyConnectedGradWeights, Gemm
from cldnn.primitives.movement import Concatenation, Permute, Reorder, Reshape
from cldnn.primitives.pooling import AverageUnpooling, MaxUnpooling, Pooling, PoolingArgmax, PoolingMode
from cldnn.primitives.scaling import Scale, ScaleGradInput, ScaleGradWeights
from cldnn.primitives.softmax import Softmax, SoftmaxLossGrad
from cldnn.primitives.sources import Data, InputLayout, MutableData

__all__ = [
    "AccumulateBiases",
    "Activation",
    "ActivationFunction",
    "ActivationGrad",
    "ApplyAdam",
    "AverageUnpooling",
    "BatchNorm",
    "BatchNormGrad",
    "Concatenation",
    "Convolution",
    "ConvolutionGradInput",
    "ConvolutionGradWeights",
    "Data",
    "Dropout",
    "Eltwise",
    "EltwiseMode",
    "FullyConnected",
    "FullyConnectedGradInput",
    "FullyConnectedGradWeights",
    "Gemm",
    "InputLayout",
    "MaxUnpooling",
    "MutableData",
    "Permute",
    "Pooling",
    "PoolingArgmax",
    "PoolingMode",
    "Reorder",
    "Reshape",
    "Scale",
    "ScaleGradInput",
    "ScaleGradWeights",
    "Softmax",
    "SoftmaxLossGrad",
    "WeightsReshape",
]
