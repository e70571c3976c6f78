"""Finds all that a model needs and the rules lack, before anything is imported."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import onnx
from onnx import checker, defs, helper

from cldnn.onnx import rules  # noqa: F401  Importing them registers them.
from cldnn.onnx.functions import Functions
from cldnn.onnx.graphs import name_of, subgraphs
from cldnn.onnx.rule import NEWEST_OPSET, OLDEST_OPSET, Rule, newest_opset, opset_for, rule_of, schema_of
from cldnn.onnx.tensors import DTYPES, type_name
from cldnn.primitives.core.errors import Error

_NAMED_PLACES = 20
_ADVICE = {
    "(?i)string|Regex": "Kernels compute on numbers only: turn text into token ids before the model.",
    "float[468]|int2": "8-bit and smaller floats, and int2, are left out: use a file in float, int8 or int4.",
    r"ai\.onnx\.ml": "Classical machine learning (ai.onnx.ml) is left out: run that model with ONNX Runtime.",
    "nchwc": "The file was optimised for one CPU's layout: use the file that it was made from.",
    "ImageDecoder": "Decode images before the model, for example with Pillow.",
    "": "Use another file of this model, or export it without these. The manual lists the operators.",
}


def require_support(
    graph: onnx.GraphProto,
    initializers: Sequence[onnx.TensorProto],
    opsets: Mapping[str, int],
    functions: Functions,
) -> None:
    places, stored = defaultdict(list), list(initializers)
    for outermost in graph.node:
        for node, own_opsets in functions.operators(outermost, opsets):
            stored += (tensor for subgraph in subgraphs(node) for tensor in subgraph.initializer)
            for gap in gaps_of(node, own_opsets):
                places[gap, "nodes"].append(name_of(node))
    constants = {tensor.name for tensor in initializers}
    for name, gap in _type_gaps(graph, stored, constants):
        places[gap, "tensors"].append(name)
    if places:
        lines = (f"  {gap}, in the {kind} {_listed(names)}" for (gap, kind), names in places.items())
        advice = (
            text for pattern, text in _ADVICE.items() if any(re.search(pattern, gap) for gap, _ in places)
        )
        raise Error("\n".join(["the model needs what cldnn does not support:", *lines, *advice]))


def gaps_of(node: onnx.NodeProto, opsets: Mapping[str, int]) -> Iterator[str]:
    domain, rule = node.domain, rule_of(node)
    opset = opset_for(node, opsets)
    schema = schema_of(node, opset)
    if rule is None:
        yield f"the operator {f'{domain}.{node.op_type}'.removeprefix('.')!r}"
    elif not domain and defs.has(node.op_type) and not (schema and _is_followed(schema, opset)):
        yield f"{node.op_type} at opset {opset} (opsets {OLDEST_OPSET} to {newest_opset()} are supported)"
    elif gaps := list(_attribute_gaps(node, rule, schema)):
        yield from gaps
    elif schema and not any(subgraphs(node)):
        yield from _malformations(node, newest_opset() if schema.deprecated else opset)


def _is_followed(schema: defs.OpSchema, opset: int) -> bool:
    """Outside the rules' range, an opset serves for the operators that mean there what they do inside."""
    nearest = min(max(opset, OLDEST_OPSET), NEWEST_OPSET)
    is_unchanged = defs.has(schema.name, nearest) and (
        defs.get_schema(schema.name, nearest).since_version == schema.since_version
    )
    return opset <= defs.onnx_opset_version() and is_unchanged


def _attribute_gaps(node: onnx.NodeProto, rule: Rule, schema: defs.OpSchema | None) -> Iterator[str]:
    for attribute in node.attribute:
        name, of = attribute.name, f"of {node.op_type}"
        if (schema and name not in schema.attributes) or not (
            name in rule.parameters or rule.follows_definition
        ):
            yield f"the attribute {name!r} {of}"
        elif attribute.HasField("t") and attribute.t.data_type not in DTYPES:
            yield f"the type {type_name(attribute.t.data_type)}"
        elif not rule.follows_definition and (choices := rule.choices(name)):
            value = helper.get_attribute_value(attribute)
            value = value.decode(errors="replace") if isinstance(value, bytes) else value
            if value not in choices:
                is_type = name == "to" or name.endswith("dtype")
                yield f"the attribute {name}={type_name(attribute.i) if is_type else value!r} {of}"


def _malformations(node: onnx.NodeProto, opset: int) -> Iterator[str]:
    """onnx refuses to check a deprecated version, so its successor stands in, if there is one."""
    context = checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {node.domain: opset}
    try:
        checker.check_node(node, context)
    except checker.ValidationError as cause:
        yield f"an invalid {node.op_type} ({str(cause).splitlines()[0]})"


def _type_gaps(
    graph: onnx.GraphProto, stored: Iterable[onnx.TensorProto], constants: Collection[str]
) -> Iterator[tuple[str, str]]:
    wrong = {tensor.name: tensor.data_type for tensor in stored if tensor.data_type not in DTYPES}
    inputs = [value for value in graph.input if value.name not in constants]
    for value in (*inputs, *graph.output):
        kind, type = value.type.WhichOneof("value"), value.type.tensor_type.elem_type
        if kind == "tensor_type" and type not in DTYPES and (type or value in inputs):
            wrong[value.name] = type
        elif kind != "tensor_type" and (kind or value in inputs):
            yield value.name, f"an input or output of {kind or 'no type'}"
    yield from ((name, f"the type {type_name(type)}") for name, type in wrong.items())


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED_PLACES} more" if len(names) > _NAMED_PLACES else ""
    return ", ".join(map(repr, names[:_NAMED_PLACES])) + more
