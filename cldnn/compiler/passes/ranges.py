"""Range analysis for mixed precision: where each tensor comes from, and how large its values may be.

It looks only at the graph's structure and its constants.
"""

import math
from collections.abc import Iterator, Mapping
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from cldnn.compiler.graph import Graph, Node
from cldnn.primitives import MaxUnpooling, Mvn, Reorder, Softmax
from cldnn.primitives.core.dtypes import REALS, SMALLEST_NORMAL_F16, Array
from cldnn.primitives.core.formulas import Folding, Reduce
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sizes import typical
from cldnn.primitives.expr.expression import (
    RESULT,
    At,
    Call,
    Coordinate,
    Expr,
    Noise,
    Number,
    Read,
    SizeValue,
)
from cldnn.primitives.expr.functions import TESTS
from cldnn.primitives.expr.linear import linear_form
from cldnn.primitives.ops.fused_attention import FusedAttention
from cldnn.primitives.ops.recomputed_attention import RecomputedAttention

_LARGE = 2.0**13
"""From here on f16 moves in steps of 8, so what is added to a mask of -10,000 would be lost."""
_BOUNDED = {*TESTS, "sign", "logistic", "tanh", "erf", "erfc", "sin", "cos", "asin", "acos", "atan"}
_BOUNDED |= {"log", "log1p", "log2"}
_STEEP = {"exp", "sinh", "cosh", "tan", "pow", "rsqrt"}
_LINEAR = {"add", "sub", "negative", "real", "max", "min", "relu"}
_NEED_EVERY_DIGIT = {"sin", "cos", "tan", "floor", "ceil", "whole", "mod", "floor_mod", "floor_div"}


class Origin(IntEnum):
    """What a tensor derives from. A node takes its inputs' highest origin, unless it starts a higher one."""

    constant = auto()
    position = auto()
    """Indices, positions and masks."""
    data = auto()
    """Real inputs, variables, and rows of an embedding."""
    activation = auto()
    """What a rounded product gives."""


class Range(IntEnum):
    """A class of magnitudes. Only a moderate tensor is narrowed just to save memory traffic."""

    tiny = auto()
    """Scaled down by a constant that f16 cannot hold."""
    moderate = auto()
    sum = auto()
    power = auto()
    """Squares, exponentials and reciprocals."""
    unknown = auto()
    """Inputs, positions, and whatever a large constant enters."""


class Traits(NamedTuple):
    """What the analysis knows about one tensor. `size` is its number of values."""

    origin: Origin
    range: Range
    size: int


def factors_of(node: Node, graph: Graph) -> tuple[NodeId, ...]:
    """The inputs that a convolution, a matrix product or attention multiplies."""
    match node.primitive:
        case FusedAttention(inputs=inputs):
            return inputs[:3]
        case RecomputedAttention(operands=own):
            return own.query, own.key, own.value, *filter(None, [own.grad])
        case Reduce(combine="add", term=Call("mul", (Read() as a, Read() as b)), space=space):
            are_reused = all(
                typical(graph[read.node].layout.size) < typical(math.prod(space)) for read in (a, b)
            )
            return (a.node, b.node) if are_reused else ()
    return node.primitive.dependencies[:2] if node.primitive.weight_ids else ()


def largest_magnitude(values: Array) -> float:
    return float(np.fmax(np.fmax.reduce(values, None), -float(np.fmin.reduce(values, None))))


def traits_of_source(node: Node) -> Traits:
    layout = node.layout
    if node.is_constant:
        is_real = layout.dtype in REALS and not layout.quantization
        return Traits(
            Origin.constant, _of_constant(largest_magnitude(node.values) if is_real else 1), layout.size
        )
    # A scalar variable may be any scale, as the loss scale is.
    is_weight = node.has_values and layout.size > 1
    return _stored(node, Origin.data, Range.moderate if is_weight else Range.unknown)


def traits_of(node: Node, known: Mapping[NodeId, Traits], of_product: Traits | None) -> Traits:
    """A node's traits, from its inputs' traits. For a product, `of_product` describes its sums."""
    primitive, size = node.primitive, typical(node.layout.size)
    origin = max((known[id].origin for id in node.inputs), default=Origin.constant)
    result = max((known[id].range for id in primitive.dependencies), default=Range.moderate)
    if of_product:
        origin, result = max(origin, of_product.origin), of_product.range
    elif isinstance(primitive, Softmax | Mvn):
        result = Range.moderate
    elif isinstance(primitive, MaxUnpooling):
        result = known[primitive.input].range
    elif isinstance(primitive, Folding):
        least = {"add": Range.sum, "mul": Range.power}.get(primitive.combine, Range.tiny)
        result = max(_of_expression(primitive.term, known, Range.moderate, size).range, least)
    value = node.writes[node.id]
    if origin == Origin.position and any(_is_embedding(leaf, known) for leaf in value.leaves()):
        origin = Origin.data
    is_cast = isinstance(primitive, Reorder) and primitive.fixes_dtype
    return _stored(
        node, origin, Range.unknown if is_cast else _of_expression(value, known, result, size).range
    )


def sensitive_nodes(graph: Graph) -> set[NodeId]:
    """The nodes that need f32: divisors, radicands, angles, indices, and what those are linear in."""
    found: set[NodeId] = set()
    for node in reversed(list(graph)):
        if node.updated:
            continue
        leaves = [*_sensitive_leaves(node.writes[node.id], node.id in found)]
        primitive, passes_on = node.primitive, RESULT in leaves and not factors_of(node, graph)
        if isinstance(primitive, Folding):
            leaves += _sensitive_leaves(primitive.term, passes_on)
        elif passes_on and not isinstance(primitive, Softmax | Mvn):
            found.update(primitive.dependencies)
        found.update(leaf.node for leaf in leaves if isinstance(leaf, Read))
    return found


def _stored(node: Node, origin: Origin, range: Range) -> Traits:
    if node.layout.dtype in REALS or node.layout.quantization:
        return Traits(origin, range, typical(node.layout.size))
    is_flag = node.layout.dtype == "bool"
    return Traits(
        min(origin, Origin.position), Range.moderate if is_flag else Range.unknown, typical(node.layout.size)
    )


def _is_embedding(leaf: Expr, known: Mapping[NodeId, Traits]) -> bool:
    is_table = isinstance(leaf, At) and known[leaf.node].origin == Origin.constant
    return isinstance(leaf, At) and is_table and any(linear_form(i, Coordinate) is None for i in leaf.indices)


def _of_constant(magnitude: float) -> Range:
    return (
        Range.tiny
        if 0 < magnitude < SMALLEST_NORMAL_F16
        else Range.moderate
        if magnitude < _LARGE
        else Range.unknown
    )


def _of_expression(expr: Expr, known: Mapping[NodeId, Traits], result: Range, size: int) -> Traits:
    """`result` is the range of `RESULT`, which has `size` values."""
    match expr:
        case Number():
            return Traits(Origin.constant, _of_constant(abs(expr.value)), 1)
        case SizeValue():
            return Traits(Origin.constant, _of_constant(abs(typical(expr.value))), 1)
        case Noise():
            return Traits(Origin.position, Range.moderate, size)
        case At():
            read = known[expr.node]
            filled = _of_constant(abs(expr.fill)) if expr.fill else read.range
            return Traits(read.origin, max(read.range, filled), min(read.size, size))
        case Read():
            return known[expr.node]
        case Call():
            arguments = [_of_expression(argument, known, result, size) for argument in expr.arguments]
            origin, widest = (max(getattr(x, name) for x in arguments) for name in ("origin", "size"))
            return Traits(origin, _of_call(expr, arguments, widest), widest)
        case Coordinate():
            return Traits(Origin.position, Range.unknown, 1)
    return Traits(Origin.activation, result, size)


def _of_call(call: Call, arguments: list[Traits], size: int) -> Range:
    function = call.function
    if function in _BOUNDED:
        return Range.moderate
    if function in _STEEP or _is_square(call):
        return Range.power
    if function == "select":
        arguments = arguments[1:]
    elif function in ("max", "min"):
        # A constant bound, however large, adds nothing.
        arguments = [x for x in arguments if x.origin != Origin.constant] or arguments
    elif function == "div" and arguments[1].origin != Origin.constant:
        arguments[1] = arguments[1]._replace(range=max(arguments[1].range, Range.power))
    elif function == "div":
        inverse = {Range.tiny: Range.unknown, Range.unknown: Range.tiny}
        arguments[1] = arguments[1]._replace(range=inverse.get(arguments[1].range, arguments[1].range))

    # A statistic that is broadcast over a larger tensor centres or normalises it.
    scales = function in ("mul", "div", "absorbing_mul")
    statistics = (Range.sum, Range.power) if scales else (Range.sum,)
    ranges = [Range.moderate if x.size < size and x.range in statistics else x.range for x in arguments]
    return Range.tiny if scales and sorted(ranges) == [Range.tiny, Range.moderate] else max(ranges)


def _is_square(call: Call) -> bool:
    return call.function == "mul" and call.arguments[0] == call.arguments[1]


def _sensitive_leaves(expr: Expr, is_sensitive: bool) -> Iterator[Expr]:
    if isinstance(expr, At):
        for index in expr.indices:
            yield from _sensitive_leaves(index, True)
    if not isinstance(expr, Call):
        yield from [expr] * is_sensitive
        return
    function = expr.function
    for place, argument in enumerate(expr.arguments):
        starts = function in (*_NEED_EVERY_DIGIT, "sqrt", "rsqrt") or (function, place) == ("div", 1)
        if function == "pow":
            exponent = expr.arguments[1]
            starts = place == 0 and not (isinstance(exponent, Number) and exponent.value >= 1)
        is_linear = function in (*_LINEAR, "div", "mul") or (function == "select" and place > 0)
        yield from _sensitive_leaves(
            argument, starts or (is_sensitive and is_linear and not _is_square(expr))
        )
