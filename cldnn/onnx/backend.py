"""ONNX's standard backend interface. The module itself serves as the backend."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from numpy.typing import ArrayLike
from onnx import helper
from onnx.backend import base

from cldnn.engine import Engine
from cldnn.network import Network, compile
from cldnn.onnx.rule import newest_opset
from cldnn.primitives.core.arrays import as_array
from cldnn.primitives.core.dtypes import Array, exact_dtype_of
from cldnn.primitives.core.errors import Error
from cldnn.topology import from_onnx

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(base.BackendRep):
    def __init__(self, network: Network, inputs: list[str], outputs: list[str]) -> None:
        self.network, self._inputs, self._outputs = network, inputs, outputs

    def run(self, inputs: Any, **unused: Any) -> tuple[Array, ...]:
        """Takes a dict, a list in the order of the model's inputs, or the only input."""
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(arrays) != len(self._inputs):
                raise Error(f"there are {len(arrays)} arrays; give one for each of {self._inputs}")
            inputs = dict(zip(self._inputs, arrays, strict=True))
        results = self.network.run(inputs)
        return base.namedtupledict("Outputs", self._outputs)(*(results[id] for id in self._outputs))


def prepare(model: onnx.ModelProto, device: str | None = None, **build_options: Any) -> _Prepared:
    """`device` is ONNX's "CPU" or "CUDA", which stands for any GPU, or whatever `Engine` takes."""
    # ONNX's test runner passes its tolerances along.
    options = {name: value for name, value in build_options.items() if name not in ("rtol", "atol")}
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value.name for value in model.graph.input if value.name not in weights]
    outputs = [*options.get("outputs", (value.name for value in model.graph.output))]
    return _Prepared(compile(model, _engine(device), **options), inputs, outputs)


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str | None = None, **options: Any
) -> tuple[Array, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[ArrayLike],
    device: str | None = None,
    outputs_info: object = None,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Array, ...]:
    arrays = dict(zip(filter(None, node.input), map(as_array, inputs), strict=False))
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(exact_dtype_of(array).numpy), array.shape
        )
        for name, array in arrays.items()
    ]
    graph = helper.make_graph(
        [node], "node", declared, [onnx.ValueInfoProto(name=name) for name in node.output if name]
    )
    opset = helper.make_opsetid(node.domain, opset_version or newest_opset())
    return run_model(helper.make_model(graph, opset_imports=[opset]), arrays, device, **options)


def is_compatible(model: onnx.ModelProto, device: str | None = None, **unused: Any) -> bool:
    try:
        from_onnx(model)
    except Error:
        return False
    return supports_device(device)


def supports_device(device: str | None) -> bool:
    try:
        _engine(device)
    except Error:
        return False
    return True


def _engine(device: str | None) -> Engine:
    return Engine({"CUDA": "gpu", "CUDA:0": "gpu", "CPU:0": "cpu"}.get(device or "", device))
