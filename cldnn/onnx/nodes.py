"""Imports nodes one after another, each by its rule."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper, shape_inference

from cldnn.onnx.context import Context, UndecidedError
from cldnn.onnx.functions import body_of
from cldnn.onnx.graphs import name_of, opsets_of, subgraphs
from cldnn.onnx.rule import Rule, opset_for, rule_of, schema_of
from cldnn.onnx.support import gaps_of
from cldnn.onnx.tensors import DTYPES, array_of, densified
from cldnn.onnx.value import Items, ItemsOrRows, RealInput, SizeInput, Unlisted, Value, empty
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error, node_error
from cldnn.primitives.core.sizes import is_symbolic

Scope: TypeAlias = MutableMapping[str, Any]
"""The `Value`, `Items` or None behind each name."""


_FROM_ARRAY: dict[object, Callable[[Array], Any]] = {
    Array: lambda array: array,
    list[int]: lambda array: array.astype(np.int64).ravel().tolist(),
    list[float]: lambda array: array.astype(np.float64).ravel().tolist(),
    int: lambda array: int(array.item()),
    float: lambda array: float(array.item()),
    bool: lambda array: bool(array.item() > 0 if array.dtype == object else array.item()),
    SizeInput: lambda array: _as_sizes(array).item(),
    list[SizeInput]: lambda array: _as_sizes(array).ravel().tolist(),
    list[RealInput]: lambda array: array.ravel().tolist(),
}
_TAKING_EMPTY_TENSORS = {"Concat", "Shape", "Size", "Identity", "Reshape"}
EVALUATORS: dict[object, Callable[[Context, Value], Array]] = {
    **dict.fromkeys((bool, SizeInput, list[SizeInput]), Context.evaluate_sizes),
    list[RealInput]: Context.evaluate_reals,
}
"""For the kinds of input that may be symbolic."""


def import_nodes(
    g: Context, nodes: Iterable[onnx.NodeProto], scope: Scope, opsets: Mapping[str, int]
) -> None:
    for node in nodes:
        inputs = [looked_up(name, scope) if name else None for name in node.input]
        try:
            outputs = _import_node(g, node, inputs, scope, opsets)
        except Error as cause:
            raise node_error(name_of(node), f"{node.op_type}: {cause}") from None
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as cause:
            # Rules do not check all that ONNX forbids; such a node fails in its shape arithmetic.
            shapes = [input.shape for input in inputs if isinstance(input, Value)]
            problem = f"its attributes and its inputs {shapes} do not fit ({cause}); check them"
            raise node_error(name_of(node), f"{node.op_type}: {problem}") from cause
        if any(node.output[len(outputs) :]):
            raise node_error(
                name_of(node), f"{node.op_type} gives {len(outputs)} output(s) here; ask for no more"
            )
        scope.update(zip(node.output, outputs, strict=False))


def looked_up(name: str, scope: Scope) -> Any:
    if name not in scope:
        raise Error(f"nothing gives the tensor {name!r}; the model is incomplete, so export it again")
    return scope[name]


def _import_node(
    g: Context, node: onnx.NodeProto, inputs: list[Any], scope: Scope, opsets: Mapping[str, int]
) -> list[Any]:
    if function := g.functions.called_by(node):
        return _import_call(g, function, body_of(function, node), inputs, scope, opsets)
    rule, opset = rule_of(node), opset_for(node, opsets)
    assert rule is not None
    schema = schema_of(node, opset)
    g.builder.scope = next(filter(None, node.output), node.op_type)
    inputs = _as_listed(g, node, rule, inputs)
    kinds = [_FROM_ARRAY.get(rule.input_kind(position)) for position in range(len(inputs))]
    arrays = {
        at: EVALUATORS.get(rule.input_kind(at), Context.evaluate)(g, input)
        for at, input in enumerate(inputs)
        if kinds[at] and input is not None
    }
    if schema and (outputs := _empty_outputs(node, schema, inputs, arrays)):
        return outputs

    arguments = [kind(arrays[at]) if kind and at in arrays else inputs[at] for at, kind in enumerate(kinds)]
    while arguments and arguments[-1] is None:
        arguments.pop()
    keywords = _keywords(g, node, rule, schema, scope, opsets)
    g.operator, g.version, g.outputs = node.op_type, schema.since_version if schema else 1, len(node.output)
    made = rule.function(g, *arguments, **keywords)
    return [g.simplified(x) if type(x) is Value else x for x in (made if isinstance(made, list) else [made])]


def _as_sizes(array: Array) -> Array:
    return array if array.dtype == object else array.astype(np.int64)


def _as_listed(g: Context, node: onnx.NodeProto, rule: Rule, inputs: list[Any]) -> list[Any]:
    """The inputs, with as much of each sequence spelt out as the rule needs."""
    only_appends = node.op_type == "SequenceInsert" and not any(inputs[2:])
    if only_appends or node.op_type in ("Identity", "Loop"):
        return inputs
    for item in (item for input in inputs if isinstance(input, tuple) for item in input):
        if isinstance(item, Unlisted):
            raise UndecidedError(item)
    return [
        g.listed(input) if isinstance(input, tuple) and rule.input_kind(at) != ItemsOrRows else input
        for at, input in enumerate(inputs)
    ]


def _keywords(
    g: Context,
    node: onnx.NodeProto,
    rule: Rule,
    schema: defs.OpSchema | None,
    scope: Scope,
    opsets: Mapping[str, int],
) -> dict[str, Any]:
    defaults = (attribute.default_value for attribute in schema.attributes.values()) if schema else ()
    attributes = {attribute.name: attribute for attribute in (*defaults, *node.attribute) if attribute.name}
    if rule.follows_definition:
        assert schema is not None
        return {"definition": partial(_import_definition, g, node, schema, attributes, opsets[""])}

    def plain(value: Any) -> Any:
        match value:
            case bytes():
                return value.decode(errors="replace")
            case list():
                return [*map(plain, value)]
            case onnx.TensorProto():
                return array_of(value)
            case onnx.SparseTensorProto():
                return densified(value)
            case onnx.GraphProto():
                return partial(_import_subgraph, g, value, scope, opsets)
        return value

    return {name: plain(helper.get_attribute_value(attribute)) for name, attribute in attributes.items()}


def _import_subgraph(
    g: Context, graph: onnx.GraphProto, outer: Scope, opsets: Mapping[str, int], inputs: Sequence[Any]
) -> list[Any]:
    own = {tensor.name: g.tensor(array_of(tensor)) for tensor in graph.initializer}
    names = [value.name for value in graph.input]
    if len(names) > len(inputs):  # Until IR version 4, each initializer was listed as an input too.
        names = [name for name in names if name not in own]
    scope = ChainMap(own | dict(zip(names, inputs, strict=True)), outer)
    import_nodes(g, graph.node, scope, opsets)
    return [looked_up(value.name, scope) for value in graph.output]


def _import_definition(
    g: Context,
    node: onnx.NodeProto,
    schema: Any,
    attributes: Mapping[str, onnx.AttributeProto],
    opset: int,
    inputs: Sequence[Value | None],
) -> list[Any]:
    function = schema.function_body
    if schema.has_context_dependent_function:
        node = _numbered(node, inputs)
        types = [
            (onnx.TypeProto() if input is None else _type_of(input)).SerializeToString() for input in inputs
        ]
        function = onnx.FunctionProto.FromString(
            schema.get_context_dependent_function(node.SerializeToString(), types)
        )
    if not function or not function.node:
        raise Error(f"ONNX does not define it for these inputs at opset {opset}; export at a newer one")
    opsets, nodes = opsets_of(function), body_of(function, onnx.NodeProto(attribute=attributes.values()))
    if gaps := [gap for inner in nodes for gap in gaps_of(inner, opsets)]:
        raise Error(f"its definition needs {gaps[0]}; export the model without it")
    return _import_call(g, function, nodes, inputs, {}, opsets)


def _import_call(
    g: Context,
    function: onnx.FunctionProto,
    body: Sequence[onnx.NodeProto],
    inputs: Sequence[Any],
    outer: Scope,
    opsets: Mapping[str, int],
) -> list[Any]:
    """The body follows the function's own opsets. A graph that the call passes may read `outer`."""
    if len(inputs) > len(function.input):
        raise Error(f"it takes {len(function.input)} input(s), not {len(inputs)}; export the model again")
    own = dict.fromkeys((*function.output, *function.input)) | dict(zip(function.input, inputs, strict=False))
    import_nodes(g, body, ChainMap(own, outer), {**opsets, **opsets_of(function)})
    return [own[name] for name in function.output]


def _numbered(node: onnx.NodeProto, inputs: Sequence[object]) -> onnx.NodeProto:
    """With a name for each input that is there: in a function, a named one may have been left out."""
    numbered = deepcopy(node)
    numbered.input[:] = ["" if input is None else f"in{at}" for at, input in enumerate(inputs)]
    numbered.output[:] = [f"out{at}" for at in range(len(node.output))]
    return numbered


def _empty_outputs(
    node: onnx.NodeProto,
    schema: defs.OpSchema,
    inputs: Sequence[Value | Items | None],
    arrays: Mapping[int, Array],
) -> list[Value | None]:
    """Where empty inputs make all outputs empty, ONNX's own shape inference is all there is to do."""
    given = {at: input for at, input in enumerate(inputs) if input is not None}
    tensors = {at: input for at, input in given.items() if type(input) is Value}
    if all(input.size for input in tensors.values()) or len(tensors) < len(given) or any(subgraphs(node)):
        return []
    if any(array.dtype == object for array in arrays.values()) or any(
        is_symbolic(*x.shape) for x in tensors.values()
    ):
        return _empty_outputs_by_rule(node, tensors)
    numbered = _numbered(node, inputs)
    data = {numbered.input[at]: numpy_helper.from_array(array) for at, array in arrays.items()}
    with suppress(shape_inference.InferenceError, onnx.checker.ValidationError, KeyError):
        types = {numbered.input[at]: _type_of(input) for at, input in tensors.items()}
        inferred = shape_inference.infer_node_outputs(schema, numbered, types | {"": onnx.TypeProto()}, data)
        outputs = [
            _inferred_value(inferred[ours].tensor_type) if name else None
            for name, ours in zip(node.output, numbered.output, strict=True)
        ]
        if all(min(output.shape, default=1) == 0 for output in outputs if output):
            return outputs
    return []


def _empty_outputs_by_rule(node: onnx.NodeProto, tensors: Mapping[int, Value]) -> list[Value | None]:
    """ONNX's inference takes numbers, so it is used only where the rule takes no empty tensor itself."""
    if node.op_type not in _TAKING_EMPTY_TENSORS and not next(iter(tensors.values())).size:
        for size in (size for x in tensors.values() for size in x.shape):
            int(size)
    return []


def _inferred_value(type: onnx.TypeProto.Tensor) -> Value:
    """Without a node, and with -1 for a size that is unknown."""
    sizes = (dim.dim_value if dim.HasField("dim_value") else -1 for dim in type.shape.dim)
    return empty(sizes, DTYPES[type.elem_type])


def _type_of(value: Value) -> onnx.TypeProto:
    shape = [str(size) if is_symbolic(size) else size for size in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype.numpy), shape)
