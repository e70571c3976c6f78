"""The vocabulary of a topology: each primitive with its checks, its shape rule and its NumPy meaning."""

from cldnn.primitives.composites.attention import Attention
from cldnn.primitives.composites.boxes import DetectionOutput, PriorBox, Proposal
from cldnn.primitives.composites.cast import Cast
from cldnn.primitives.composites.choosing import Condition, Select
from cldnn.primitives.composites.deconvolution import Deconvolution
from cldnn.primitives.composites.gathering import Gather, GatherElements, OneHot
from cldnn.primitives.composites.norms import GroupNorm, LayerNorm, Lrn, Normalize, RmsNorm
from cldnn.primitives.composites.ranking import TopK
from cldnn.primitives.composites.recurrent import Lstm
from cldnn.primitives.composites.reducing import Contract, Cumulative
from cldnn.primitives.composites.regions import PyramidRoiAlign, RoiAlign, RoiPooling
from cldnn.primitives.composites.resize import Resize
from cldnn.primitives.composites.scatter import Scatter
from cldnn.primitives.composites.slicing import Border, Broadcast, Crop, Tile
from cldnn.primitives.composites.suppression import NonMaxSuppression
from cldnn.primitives.composites.yolo import RegionYolo, ReorgYolo
from cldnn.primitives.core.sources import Data, InputLayout, MutableData
from cldnn.primitives.ops.activation import Activation, ActivationFunction, ActivationGrad
from cldnn.primitives.ops.adam import ApplyAdam
from cldnn.primitives.ops.batch_norm import BatchNorm, BatchNormGrad
from cldnn.primitives.ops.columns import AccumulateBiases, WeightsReshape
from cldnn.primitives.ops.convolution import Convolution, ConvolutionGradInput, ConvolutionGradWeights
from cldnn.primitives.ops.custom import CustomKernel
from cldnn.primitives.ops.dropout import Dropout
from cldnn.primitives.ops.eltwise import Eltwise, EltwiseMode
from cldnn.primitives.ops.matrices import (
    FullyConnected,
    FullyConnectedGradInput,
    FullyConnectedGradWeights,
    Gemm,
)
from cldnn.primitives.ops.movement import Concatenation, Permute, Reorder, Reshape
from cldnn.primitives.ops.mvn import Mvn
from cldnn.primitives.ops.pooling import AverageUnpooling, MaxUnpooling, Pooling, PoolingArgmax, PoolingMode
from cldnn.primitives.ops.scaling import Scale, ScaleGradInput, ScaleGradWeights
from cldnn.primitives.ops.softmax import Softmax, SoftmaxLossGrad

__all__ = [
    "AccumulateBiases",
    "Activation",
    "ActivationFunction",
    "ActivationGrad",
    "ApplyAdam",
    "Attention",
    "AverageUnpooling",
    "BatchNorm",
    "BatchNormGrad",
    "Border",
    "Broadcast",
    "Cast",
    "Concatenation",
    "Condition",
    "Contract",
    "Convolution",
    "ConvolutionGradInput",
    "ConvolutionGradWeights",
    "Crop",
    "Cumulative",
    "CustomKernel",
    "Data",
    "Deconvolution",
    "DetectionOutput",
    "Dropout",
    "Eltwise",
    "EltwiseMode",
    "FullyConnected",
    "FullyConnectedGradInput",
    "FullyConnectedGradWeights",
    "Gather",
    "GatherElements",
    "Gemm",
    "GroupNorm",
    "InputLayout",
    "LayerNorm",
    "Lrn",
    "Lstm",
    "MaxUnpooling",
    "MutableData",
    "Mvn",
    "NonMaxSuppression",
    "Normalize",
    "OneHot",
    "Permute",
    "Pooling",
    "PoolingArgmax",
    "PoolingMode",
    "PriorBox",
    "Proposal",
    "PyramidRoiAlign",
    "RegionYolo",
    "Reorder",
    "ReorgYolo",
    "Reshape",
    "Resize",
    "RmsNorm",
    "RoiAlign",
    "RoiPooling",
    "Scale",
    "ScaleGradInput",
    "ScaleGradWeights",
    "Scatter",
    "Select",
    "Softmax",
    "SoftmaxLossGrad",
    "Tile",
    "TopK",
    "WeightsReshape",
]
