"""Converts a model's doubles to floats, for devices that have none."""

from collections.abc import Iterable

import numpy as np
import onnx

from cldnn.onnx.graphs import all_nodes, bodies_of, subgraphs
from cldnn.onnx.tensors import array_of
from cldnn.primitives.core.dtypes import Array

_DOUBLE, _FLOAT = onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT
_NAMING_TYPES = "to", "dtype", "output_dtype", "output_datatype", "stash_type", "softmax_precision"


def narrowed(array: Array) -> Array:
    with np.errstate(over="ignore"):
        return array.astype(np.float32) if array.dtype == np.float64 else array


def narrow_doubles(model: onnx.ModelProto) -> None:
    nodes = [node for body in bodies_of(model) for node in all_nodes(body)]
    for graph in model.graph, *(graph for node in nodes for graph in subgraphs(node)):
        _narrow_tensors(graph.initializer)
        for value in *graph.input, *graph.output:
            if value.type.tensor_type.elem_type == _DOUBLE:
                value.type.tensor_type.elem_type = _FLOAT
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        _narrow_tensors([attribute.t])
        if attribute.name in _NAMING_TYPES and attribute.i == _DOUBLE:
            attribute.i = _FLOAT


def _narrow_tensors(tensors: Iterable[onnx.TensorProto]) -> None:
    for tensor in tensors:
        if tensor.data_type == _DOUBLE:
            tensor.CopyFrom(onnx.numpy_helper.from_array(narrowed(array_of(tensor)), tensor.name))
