"""Primitives that choose between values, or between two subgraphs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from cldnn.primitives.composites.composite import Composite
from cldnn.primitives.core.arguments import sequence
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.errors import blaming
from cldnn.primitives.core.limits import require_few_nodes, require_shallow
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.sources import InputLayout, Variable
from cldnn.primitives.expr.expression import Read, select
from cldnn.primitives.ops.eltwise import broadcast
from cldnn.primitives.ops.movement import Reshape


@dataclass(frozen=True)
class Select(Composite):
    """Takes `if_true` where `condition` is not zero, and `if_false` elsewhere, like `numpy.where`."""

    condition: NodeId
    if_true: NodeId
    if_false: NodeId

    input_fields = ("condition", "if_true", "if_false")

    def build(self, g: Builder) -> NodeId:
        dtype, other = g[self.if_true].dtype, g[self.if_false].dtype
        self.require(dtype == other, f"the choices are {dtype} and {other}; convert them to one dtype")
        shape = broadcast(*(g[id].shape for id in self.dependencies))
        return g.compute(select(Read(self.condition), Read(self.if_true), Read(self.if_false)), shape, dtype)


@dataclass(frozen=True)
class Condition(Composite):
    """The value of one of two branches, by whether the single value of `condition` is zero.

    A branch is a topology or a list of primitives, in order, that read outer nodes by id. Its value is that
    of its last primitive. Both are computed, so the host never waits to learn the condition.
    """

    condition: NodeId
    if_true: Iterable[Primitive]
    if_false: Iterable[Primitive]
    inputs: Sequence[NodeId] = field(init=False, default=())
    _outer: Sequence[NodeId] = field(init=False, default=(), repr=False)
    """What the branches call `inputs`, which the compiler may rename."""
    _depth: int = field(init=False, default=0, repr=False)
    _nodes: int = field(init=False, default=0, repr=False)

    input_fields = ("condition", "inputs")

    def normalise(self) -> None:
        outer: dict[NodeId, None] = {}
        for name in ("if_true", "if_false"):
            self._coerce(name, sequence)
            self.require(getattr(self, name), f"{name} is empty; give it at least one primitive")
            inner = set()
            for primitive in getattr(self, name):
                self.require(
                    isinstance(primitive, Primitive)
                    and not (isinstance(primitive, InputLayout | Variable) or primitive.updates()),
                    f"{name} holds {primitive!r}; keep inputs, variables and updates outside the branches",
                )
                outer |= dict.fromkeys(id for id in primitive.dependencies if id not in inner)
                inner.add(primitive.id)
        for name in ("inputs", "_outer"):
            object.__setattr__(self, name, tuple(outer))
        parts = (*self.if_true, *self.if_false)
        nested = [part for part in parts if isinstance(part, Condition)]
        object.__setattr__(self, "_depth", 1 + max((part._depth for part in nested), default=0))
        object.__setattr__(self, "_nodes", len(parts) + sum(part._nodes for part in nested))
        require_shallow(self._depth)
        require_few_nodes(self._nodes)

    def build(self, g: Builder) -> NodeId:
        shape = g[self.condition].shape
        self.require(g[self.condition].size == 1, f"the condition has shape {shape}; give a single value")
        chosen, otherwise = self._inlined(g, self.if_true), self._inlined(g, self.if_false)
        self.require(
            g[chosen].shape == g[otherwise].shape,
            f"the branches give the shapes {g[chosen].shape} and {g[otherwise].shape}; make them equal",
        )
        return g.add(Select, g.add(Reshape, self.condition, ()), chosen, otherwise)

    def _inlined(self, g: Builder, branch: Iterable[Primitive]) -> NodeId:
        ids = dict(zip(self._outer, self.inputs, strict=True))
        for primitive in branch:
            with blaming(primitive.id):
                ids[primitive.id] = g.add(primitive.reading(ids).named)
        return ids[primitive.id]
