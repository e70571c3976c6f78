"""The graph IR that compiler passes read and return."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, islice
from typing import Self

import networkx as nx
import numpy as np

from cldnn.kernel_selector.device import EngineType
from cldnn.primitives.core.arrays import Interval
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import Array, DType
from cldnn.primitives.core.layout import Format, Layout
from cldnn.primitives.core.precision import Precision
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.sources import Data, Encoded, Source, Variable
from cldnn.primitives.expr.expression import Expr, nodes_read, renaming


@dataclass(frozen=True, eq=False)
class Constant(Source):
    """A constant that a pass made. `row_factors` are applied on loading, so weights are not held twice."""

    array: Array = field(repr=False)
    row_factors: Array | None = field(default=None, repr=False)

    @property
    def values(self) -> Array:
        if self.row_factors is None:
            return self.array
        return self.array * self.row_factors.astype(np.float32).reshape(-1, *[1] * (self.array.ndim - 1))


@dataclass(frozen=True, eq=False)
class JoinedConstant(Source):
    """Matrices side by side. They are joined on loading, so that they are not held twice."""

    parts: tuple[Array, ...] = field(repr=False)

    @property
    def values(self) -> Array:
        return np.hstack(self.parts)


@dataclass(frozen=True)
class Node:
    """A primitive with its output layout, and everything that has been fused into it."""

    id: NodeId
    primitive: Primitive
    layout: Layout
    """The layout of its output."""
    writes: Mapping[NodeId, Expr]
    """The expression for its own id or, if it is an update, for each variable that it changes."""
    members: tuple[NodeId, ...]
    """The primitives that this node computes, in order."""
    format: Format = Format.bfyx
    """The format that it reads its first input in."""
    takes_any_format: tuple[NodeId, ...] = ()
    """The inputs that it reads in their own format, without a reorder."""
    prologue: "Node | None" = None
    """The producer of its first input, if the two are fused."""
    inlined: "tuple[Node, ...]" = ()
    """The nodes that it computes for itself, in order, in place of reading their tensors."""
    companions: tuple[NodeId, ...] = ()
    """The nodes just before it that have no launch, since its own kernel writes their tensors too."""
    precision: Precision = Precision.f32
    """The precision that its product may round its operands to."""
    is_narrowed: bool = False
    """Whether its output has 16 bits by the compiler's choice, and not by the model's."""

    @classmethod
    def of(cls, primitive: Primitive, layout: Layout) -> Self:
        writes = primitive.updates() or {primitive.id: primitive.expression()}
        return cls(primitive.id, primitive, layout, writes, (primitive.id,), layout.format)

    @cached_property
    def inputs(self) -> tuple[NodeId, ...]:
        own = (*self.primitive.dependencies, *nodes_read(*self.writes.values()), *self.updated)
        if self.inlined:
            inner = {part.id for part in self.inlined}
            own = (
                *(id for id in (*own, *(x for part in self.inlined for x in part.inputs)) if id not in inner),
            )
        return tuple(dict.fromkeys((*self.prologue.inputs, *own[1:]) if self.prologue else own))

    @property
    def updated(self) -> tuple[NodeId, ...]:
        """The variables that it changes, if it is an update."""
        return () if self.id in self.writes else tuple(self.writes)

    @property
    def is_source(self) -> bool:
        return isinstance(self.primitive, Source)

    @property
    def has_own_expression(self) -> bool:
        """Whether it computes just its primitive, with nothing fused into it."""
        return self.writes == {self.id: self.primitive.expression()}

    @property
    def is_constant(self) -> bool:
        return isinstance(self.primitive, Data | Constant | JoinedConstant)

    @property
    def is_variable(self) -> bool:
        return isinstance(self.primitive, Variable)

    @property
    def is_encoded(self) -> bool:
        return isinstance(self.primitive, Encoded)

    @property
    def has_values(self) -> bool:
        return self.is_constant or self.is_variable or self.is_encoded

    @property
    def has_effect(self) -> bool:
        """Whether it changes a variable, and so runs even if nothing reads it."""
        return bool(self.updated or self.primitive.overwritten)

    @property
    def nbytes(self) -> int:
        return self.primitive.matrix.nbytes if isinstance(self.primitive, Encoded) else self.layout.nbytes

    @property
    def values(self) -> Array:
        assert isinstance(self.primitive, Data | Constant | JoinedConstant | Variable | Encoded)
        return self.primitive.values

    @property
    def stored(self) -> Array:
        """An array that a constant's values are made from."""
        if isinstance(self.primitive, JoinedConstant):
            return self.primitive.parts[0]
        return self.primitive.array if isinstance(self.primitive, Constant) else self.values

    @property
    def real_values(self) -> Array:
        quantization = self.layout.quantization
        return self.values if quantization is None else quantization.dequantize(self.values)

    def first_input(self, layouts: Mapping[NodeId, Layout]) -> Layout:
        """The layout that keys its implementation: the first input's, or its own if it has no inputs."""
        return layouts[self.inputs[0]] if self.inputs else self.layout

    def reading(self, renamed: Mapping[NodeId, NodeId]) -> Self:
        """The same node with some inputs replaced."""
        writes = {id: renaming(expr, renamed) for id, expr in self.writes.items()}
        return replace(self, primitive=self.primitive.reading(renamed), writes=writes)


@dataclass(frozen=True)
class Graph:
    """Nodes in execution order, with the network's inputs and outputs. Passes return changed copies."""

    nodes: Mapping[NodeId, Node]
    """In the order of execution."""
    outputs: Mapping[str, NodeId]
    """The node that holds each result, by the id that the user asked for."""
    inputs: Mapping[NodeId, Layout]
    """Every input that the topology declares, needed or not."""
    index_ranges: Mapping[NodeId, Interval]
    """The values allowed in each source of labels or indices."""
    taken_ids: set[NodeId] = field(repr=False)
    precision: Precision = Precision.f32
    engine: EngineType = EngineType.ocl
    trains: bool = False
    """Whether it is a training step, or a part of one."""
    is_region: bool = False
    """Whether it is a part of a model, whose inputs and outputs change buffers from run to run."""

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes.values())

    def __getitem__(self, id: NodeId) -> Node:
        return self.nodes[id]

    def __contains__(self, id: NodeId) -> bool:
        return id in self.nodes

    @cached_property
    def dag(self) -> "nx.DiGraph[NodeId]":
        dag: nx.DiGraph[NodeId] = nx.DiGraph()
        dag.add_nodes_from(self.nodes)
        dag.add_edges_from((input, node.id) for node in self for input in node.inputs)
        return dag

    @cached_property
    def layouts(self) -> dict[NodeId, Layout]:
        return {node.id: node.layout for node in self}

    @cached_property
    def output_nodes(self) -> frozenset[NodeId]:
        return frozenset(self.outputs.values())

    @cached_property
    def updated(self) -> frozenset[NodeId]:
        return frozenset(id for node in self for id in node.updated)

    @cached_property
    def companions(self) -> frozenset[NodeId]:
        """The nodes whose tensors another node's kernel writes."""
        return frozenset(id for node in self for id in node.companions)

    @property
    def checks_overflow(self) -> bool:
        """Whether kernels report what overflows as they narrow it. A training step has its loss scale."""
        return not self.trains

    def is_read(self, id: NodeId) -> bool:
        return bool(self.dag.succ[id])

    def has_doubles(self, node: Node) -> bool:
        """Such a node is never merged with another: one of the two would compute in the wrong type."""
        return any(self[id].layout.dtype == DType.f64 for id in (node.id, *node.inputs) if id in self)

    def is_private(self, id: NodeId) -> bool:
        """Whether the node has exactly one consumer, and is not an output."""
        return len(self.dag.succ[id]) == 1 and id not in self.output_nodes

    def forked(self) -> Self:
        """A copy with its own set of taken ids, so that compiling twice generates the same ids."""
        return replace(self, taken_ids=set(self.taken_ids))

    def with_nodes(self, nodes: Iterable[Node]) -> Self:
        return replace(self, nodes={node.id: node for node in nodes})

    def rewritten(self, rule: Callable[[Node, Builder], Node]) -> Self:
        """Replaces each node by what `rule` returns. Nodes that `rule` adds to the builder go before it."""
        g, nodes = Builder(reserved=self.taken_ids), []
        for node in self:
            g.scope, known = node.id, len(g.primitives)
            node = rule(node, g)
            added = [*islice(reversed(g.primitives), len(g.primitives) - known)][::-1]
            nodes += [*(Node.of(g.primitives[id], g[id]) for id in added), node]
            g.primitives[node.id], g.layouts[node.id] = node.primitive, node.layout
        self.taken_ids.update(g.primitives)
        return self.with_nodes(nodes)

    def fresh_id(self, wanted: str) -> NodeId:
        """An id that neither the user nor any pass has used."""
        numbered = (f"{wanted}#{number}" if number > 1 else wanted for number in count(1))
        id = next(id for id in numbered if id not in self.taken_ids)
        self.taken_ids.add(id)
        return id
