from .composites.attention import Attention
from .composites.boxes import DetectionOutput, PriorBox, Proposal
from .composites.cast import Cast
from .composites.choosing import Condition, Select
from .composites.deconvolution import Deconvolution
from .composites.gathering import Gather, GatherElements, OneHot
from .composites.norms import GroupNorm, LayerNorm, Lrn, Normalize, RmsNorm
from .composites.ranking import TopK
from .composites.recurrent import Lstm
from .composites.reducing import Contract, Cumulative
from .composites.regions import PyramidRoiAlign, RoiAlign, RoiPooling
from .composites.resize import Resize
from .composites.rotary import RotaryEmbedding
from .composites.scatter import Scatter
from .composites.slicing import Border, Broadcast, Crop, Tile
from .composites.suppression import NonMaxSuppression
from .composites.yolo import RegionYolo, ReorgYolo
from .core.sources import Data, InputLayout, MutableData
from .ops.activation import Activation, ActivationFunction, ActivationGrad
from .ops.adam import ApplyAdam
from .ops.batch_norm import BatchNorm, BatchNormGrad
from .ops.block_data import BlockQuantizedData
from .ops.cache_update import CacheUpdate
from .ops.columns import AccumulateBiases, WeightsReshape
from .ops.convolution import Convolution, ConvolutionGradInput, ConvolutionGradWeights
from .ops.custom import CustomKernel
from .ops.dropout import Dropout
from .ops.eltwise import Eltwise, EltwiseMode
from .ops.matrices import (
    FullyConnected,
    FullyConnectedGradInput,
    FullyConnectedGradWeights,
    Gemm,
)
from .ops.movement import Concatenation, Permute, Reorder, Reshape
from .ops.mvn import Mvn
from .ops.pooling import AverageUnpooling, MaxUnpooling, Pooling, PoolingArgmax, PoolingMode
from .ops.sampling import Sample
from .ops.scaling import Scale, ScaleGradInput, ScaleGradWeights
from .ops.softmax import Softmax, SoftmaxLossGrad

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
    "BlockQuantizedData",
    "Border",
    "Broadcast",
    "CacheUpdate",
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
    "RotaryEmbedding",
    "Sample",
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
