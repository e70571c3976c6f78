"""Imports the nodes of a traced graph, each by its rule."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.fx.node import map_aggregate, map_arg

from cldnn.compiler.validation import find_errors
from cldnn.onnx.value import Value, empty
from cldnn.primitives import InputLayout
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.layout import Format, Layout
from cldnn.primitives.core.primitive import Primitive
from cldnn.primitives.core.sizes import same_shape
from cldnn.primitives.core.sources import SETTINGS
from cldnn.torch import rules  # noqa: F401  Importing them registers them.
from cldnn.torch.context import AtenContext, require, rule_for
from cldnn.torch.symbols import SYMBOLIC, Symbols, Values, evaluated
from cldnn.torch.tensors import DTYPES, array_of

Node: TypeAlias = Any
_MISFITS = ValueError, TypeError, LookupError, ArithmeticError, AttributeError
"""How a rule may fail on arguments that it does not foresee."""


def example_of(node: Node) -> Any:
    """What it gave when it was traced: a tensor without values, a symbolic number, or several of those."""
    if node.op == "get_attr":
        return operator.attrgetter(node.target)(node.graph.owning_module)
    return node.meta.get("val")


def is_number(node: Node) -> bool:
    return isinstance(example_of(node), (*SYMBOLIC, int, float))


class Importer:
    def __init__(self, names: Sequence[str], values: Values, source: Callable[[Node], Value | None]) -> None:
        """`source` gives the value of each node that is not to be imported by its rule."""
        self.g, self._values, self._source = AtenContext(names), values, source
        self._imported: dict[Node, Any] = {}
        self._made: dict[object, Any] = {}

    @property
    def primitives(self) -> list[Primitive]:
        return [x for x in self.g.builder.primitives.values() if x.id not in SETTINGS]

    def __getitem__(self, node: Node) -> Any:
        if node not in self._imported:
            self._imported[node] = (
                evaluated(example_of(node), self._values)
                if is_number(node)
                else self._source(node) or self._import(node)
            )
        return self._imported[node]

    def input(self, node: Node, format: Format = Format.bfyx) -> Value:
        like = self._described(example_of(node))
        assert like
        if not like.size:
            return like
        return self.g.value(
            self.g.builder.insert(InputLayout(node.name, Layout(like.dtype, format, like.shape)))
        )

    def constant(self, node: Node, tensor: object) -> Value:
        self.g.builder.scope = node.name
        return self.g.tensor(np.array(array_of(tensor), order="C"))

    def _import(self, node: Node) -> Any:
        arguments = map_arg(tuple(_arguments(node)), self.__getitem__)
        if node.target is operator.getitem:
            return arguments[0][arguments[1]]
        # Equal views of one tensor become one node, so that passes see which layers share an input.
        key = (node.target, repr(arguments)) if node.target.is_view else node
        if key not in self._made:
            self._made[key] = self._applied(node, arguments)
        return self._made[key]

    def _applied(self, node: Node, arguments: Sequence[object]) -> Any:
        g, example, function = self.g, example_of(node), rule_for(node.target)
        assert function
        is_several = isinstance(example, tuple | list)
        results = g.results = [*map(self._described, example if is_several else [example])]
        g.node, g.builder.scope = node, node.name
        made = function(g, *arguments) if any(x and x.size for x in results) else results
        made = made if isinstance(made, list) else [made]
        for ours, theirs in zip(made, results, strict=True):
            is_right = not (ours and theirs) or (
                ours.dtype == theirs.dtype and same_shape(ours.shape, theirs.shape)
            )
            require(is_right, "for these arguments")
        made = [
            theirs if theirs and not theirs.size else ours for ours, theirs in zip(made, results, strict=True)
        ]
        return made if is_several else made[0]

    def _described(self, example: Any) -> Value | None:
        if example is None:
            return None
        return empty((evaluated(size, self._values) for size in example.shape), DTYPES[example.dtype])


class Support:
    """Finds out whether cldnn has an operator for its arguments, by importing it alone."""

    def __init__(self, symbols: Symbols, values: Values) -> None:
        self._symbols, self._values = symbols, values
        self._known: dict[str, str | None] = {}

    def refusal(self, node: Node) -> str | None:
        if not rule_for(node.target):
            return "cldnn lacks it"
        arguments = map_arg((node, node.args, node.kwargs), lambda x: map_aggregate(example_of(x), _summary))
        key = f"{node.target} {arguments} {[x.target for x in node.all_input_nodes]} {_used(node)}"
        if key not in self._known:
            self._known[key] = self._tried(node)
        return self._known[key]

    def _tried(self, node: Node) -> str | None:
        importer: Importer = Importer(
            [x.name for x in node.all_input_nodes],
            self._values,
            lambda x: None if x is node else importer.input(x),
        )
        try:
            for each in node, *node.all_input_nodes:
                map_aggregate(example_of(each), self._require_plain)
            made = importer[node]
            require(not isinstance(made, list) or all(made[at] for at in _used(node)), "with this result")
            errors = find_errors(importer.primitives) if importer.primitives else []
        except Error as cause:
            return str(cause)
        except _MISFITS as cause:
            return f"cldnn lacks it for these arguments ({cause})"
        return str(errors[0]) if errors else None

    def _require_plain(self, example: Any) -> None:
        require(self._symbols.knows(example), "for sizes that the data decides")
        if isinstance(example, torch.Tensor):
            require(example.dtype in DTYPES, f"for {example.dtype}")
            require(example.layout == torch.strided, f"for {example.layout}")
            require(example.device.type == "cpu", f"for tensors on {example.device}")


def _used(node: Node) -> list[int]:
    """Which of its several results are read."""
    return [user.args[1] for user in node.users if user.target is operator.getitem]


def _summary(example: Any) -> object:
    is_tensor = isinstance(example, torch.Tensor) and example.layout == torch.strided
    return (example.dtype, example.device, example.shape, example.stride()) if is_tensor else example


def _arguments(node: Node) -> Iterator[object]:
    """With the defaults, and all by position."""
    yield from node.args
    if node.target is not operator.getitem:
        for parameter in node.target._schema.arguments[len(node.args) :]:
            yield node.kwargs.get(parameter.name, parameter.default_value)
