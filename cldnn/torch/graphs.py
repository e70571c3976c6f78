"""Runs a traced graph: its segments on the device, and whatever lies between them in PyTorch."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch.fx.node import map_arg

from cldnn.runtime.forks import ForkSafeLock
from cldnn.runtime.memory import DeviceTensor
from cldnn.torch import tensors
from cldnn.torch.importer import Node, Support, example_of
from cldnn.torch.partition import Partition, Segment
from cldnn.torch.segments import CompiledSegment, Target
from cldnn.torch.symbols import Symbols, Values, evaluated
from cldnn.torch.weights import FrozenWeights


class CompiledGraph:
    def __init__(
        self,
        module: Any,
        target: Target,
        weights: FrozenWeights,
        saved: Collection[int],
        report: Callable[[Mapping[str, str]], None],
    ) -> None:
        """`saved` are the positions of the outputs for the backward pass. `report` hears of fallbacks."""
        self._module, self._target, self._weights, self._saved = module, target, weights, saved
        self._report = report
        self._boxed_call = True  # AOTAutograd then passes one list, which may be emptied.
        self._placeholders = module.graph.find_nodes(op="placeholder")
        self._outputs = module.graph.output_node().args[0]
        self._symbols = Symbols([*map(example_of, self._placeholders)])
        self._partition: Partition | None = None
        self._segments: dict[Segment, CompiledSegment] = {}
        self._order_of = cache(_order_of)
        self._lock = ForkSafeLock()

    def __call__(self, given: list[Any]) -> list[Any]:
        arguments = [*map(tensors.carried_by, given)] if tensors.are_carried() else [*given]
        given.clear()
        values = self._symbols.values(arguments)
        with self._lock:
            partition = self._partition = self._partition or self._partitioned(values)
            if self._weights.have_changed(arguments):
                self._segments.clear()
            constants = {self._placeholders[at]: arguments[at] for at in self._weights.positions}
            call = _Call(
                partition, values, dict(zip(self._placeholders, arguments, strict=True)), self._order_of
            )
            for step in partition.steps:
                if not isinstance(step, Segment):
                    call.on_host(step)
                    continue
                if step not in self._segments:
                    self._segments[step] = CompiledSegment(step, self._symbols, self._target)
                self._segments[step].run(values, constants, call.on_device, call.on_host)
            carried = self._saved if self._saved and tensors.may_carry() else ()
            return [
                tensors.carrier_of(call.on_device[output])
                if at in carried and output in call.on_device
                else map_arg(output, call.on_host)
                for at, output in enumerate(self._outputs)
            ]

    def _partitioned(self, values: Values) -> Partition:
        returned = {x for at, x in enumerate(self._outputs) if at not in self._saved}
        saved = {self._outputs[at] for at in self._saved} - returned
        partition = Partition(self._module.graph, saved, self._symbols, Support(self._symbols, values))
        self._report(partition.refusals)
        return partition


class _Call:
    """The values of one call, each where it has been needed so far."""

    def __init__(
        self,
        partition: Partition,
        values: Values,
        arguments: dict[Node, Any],
        order_of: Callable[[Node], Sequence[int]],
    ) -> None:
        self._partition, self._values, self._order_of = partition, values, order_of
        self.on_device = {node: x for node, x in arguments.items() if type(x) is DeviceTensor}
        self._on_host = {node: x for node, x in arguments.items() if type(x) is not DeviceTensor}

    def on_host(self, node: Node) -> Any:
        if node not in self._on_host:
            self._on_host[node] = self._computed(node)
        return self._on_host[node]

    def _computed(self, node: Node) -> Any:
        example = example_of(node)
        if node.op == "get_attr":
            return example
        if node in self.on_device:
            return tensors.on_host(self.on_device[node], example.dtype, self._order_of(node))
        if self._partition.is_size(node):
            return evaluated(example, self._values)
        if self._partition.is_imported(node):  # The device gives no empty tensor.
            return torch.empty([evaluated(size, self._values) for size in example.shape], dtype=example.dtype)
        return node.target(*map_arg(node.args, self.on_host), **map_arg(node.kwargs, self.on_host))


def _order_of(node: Node) -> Sequence[int]:
    """Its axes from the slowest to the fastest, as eager mode has them."""
    example = example_of(node)
    strides = [x.node.hint or 0 if isinstance(x, torch.SymInt) else x for x in example.stride()]
    return sorted(range(example.ndim), key=lambda axis: -strides[axis])
