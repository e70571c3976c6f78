"""A model that has been checked and prepared, once, for importing at any shapes."""

from collections.abc import Mapping
from copy import deepcopy
from functools import cached_property

import onnx
from onnx import numpy_helper

from cldnn.onnx.blocks import Block
from cldnn.onnx.doubles import narrow_doubles, narrowed
from cldnn.onnx.functions import Functions
from cldnn.onnx.graphs import bodies_of, opsets_of, sort_nodes, unify_domains
from cldnn.onnx.support import require_support
from cldnn.onnx.tensors import DTYPES, array_of, densified
from cldnn.primitives import Data
from cldnn.primitives.core.declared import Declared
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error


class Model:
    def __init__(self, proto: onnx.ModelProto, raw: Mapping[int, Array], narrows: bool) -> None:
        """It takes `proto` apart. `raw` holds, by position, the initializers' bytes that lie outside it.

        With `narrows`, doubles become floats.
        """
        if not (proto.graph.output and proto.opset_import):
            raise Error("it is truncated, or not an ONNX model: it lacks outputs or opsets; export it again")
        initializers = list(proto.graph.initializer)
        initializers += (
            numpy_helper.from_array(densified(x), x.values.name) for x in proto.graph.sparse_initializer
        )
        proto.graph.ClearField("initializer")
        proto.graph.ClearField("sparse_initializer")
        for value in *proto.graph.input, *proto.graph.output:
            if value.type.HasField("optional_type"):  # A run has to give it.
                value.type.CopyFrom(deepcopy(value.type.optional_type.elem_type))
        # A copy lets go of the memory that the weights took.
        self.proto = deepcopy(proto)
        unify_domains(self.proto)
        if narrows:
            narrow_doubles(self.proto)
        self.opsets, self.functions = opsets_of(self.proto), Functions(self.proto)
        for body in bodies_of(self.proto):
            sort_nodes(body)
        require_support(self.proto.graph, initializers, self.opsets, self.functions)
        self.weights: dict[str, Data] = {}
        for position, tensor in enumerate(initializers):
            array = array_of(tensor, raw.get(position))
            self.weights[tensor.name] = Data.sharing(tensor.name, narrowed(array) if narrows else array)
        inputs = (value for value in self.proto.graph.input if value.name not in self.weights)
        self.inputs = {value.name: _declared(value.type.tensor_type) for value in inputs}
        self.outputs = [value.name for value in self.proto.graph.output]
        self.names = {
            *self.inputs,
            *self.weights,
            *(name for node in self.proto.graph.node for name in node.output),
        }

    @cached_property
    def main(self) -> Block:
        return Block(self.proto.graph, list(self.weights), list(self.inputs))


def _declared(tensor: onnx.TypeProto.Tensor) -> Declared:
    sizes = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or Declared.ANY
        for dim in tensor.shape.dim
    )
    return Declared(DTYPES[tensor.elem_type], sizes if tensor.HasField("shape") else None)
