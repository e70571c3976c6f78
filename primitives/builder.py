"""Adds nodes to a list of primitives, inferring each one's layout as it goes."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

from cldnn.primitives.dtypes import FLOATS, DType
from cldnn.primitives.errors import node_error
from cldnn.primitives.expression import Expr, Read, nodes_read
from cldnn.primitives.formulas import Assign, Formula, Reduce
from cldnn.primitives.layout import Format, Layout, Shape
from cldnn.primitives.primitive import NodeId, Primitive
from cldnn.primitives.sources import SETTINGS


class Builder:
    def __init__(self, reserved: Iterable[NodeId] = ()) -> None:
        self.primitives: dict[NodeId, Primitive] = {}
        self.scope = ""
        """New ids start with this, so that a profile shows which layer they serve."""
        self._layouts: dict[NodeId, Layout] = {}
        self._reserved = set(reserved)
        self._counts = Counter[str]()
        for setting in SETTINGS.values():
            self.insert(setting)

    def __getitem__(self, id: NodeId) -> Layout:
        return self._layouts[id]

    def insert(self, primitive: Primitive) -> NodeId:
        if primitive.id in self.primitives:
            raise node_error(primitive.id, "the engine keeps this id for itself; choose another")
        inputs = (None if id is None else self[id] for id in primitive.input_ids)
        self._layouts[primitive.id] = primitive.infer(*inputs)
        self.primitives[primitive.id] = primitive
        return primitive.id

    def add(self, kind: Callable[..., Primitive], *arguments: Any, **keywords: Any) -> NodeId:
        """Inserts `kind(id, ...)` under a new id."""
        while True:
            self._counts[self.scope] += 1
            id = f"{self.scope}#{self._counts[self.scope]}"
            if id not in self._reserved and id not in self.primitives:
                return self.insert(kind(id, *arguments, **keywords))

    def formula(self, term: Expr, like: NodeId) -> NodeId:
        """`term` with the shape and dtype of another node. A variable's dtype is kept at any precision."""
        keeps_dtype = self.primitives[like].fixes_dtype
        return self.add(
            Formula, self._inputs(term), term, replace(self[like], format=Format.bfyx), keeps_dtype
        )

    def f32(self, term: Expr, shape: Shape = ()) -> NodeId:
        """`term` in f32 at any precision."""
        return self.add(Formula, self._inputs(term), term, Layout(DType.f32, Format.bfyx, shape), True)

    def total(self, term: Expr, space: Shape) -> NodeId:
        return self.add(Reduce, self._inputs(term), term, space, (), (), "add")

    def sum_per_feature(self, term: Expr, space: Shape) -> NodeId:
        return self.add(Reduce, self._inputs(term), term, space, (1,), space[1:2], "add")

    def fold_axis(self, combine: Literal["add", "max"], term: Expr, space: Shape, axis: int) -> NodeId:
        """Keeps the axis, with a size of 1."""
        shape = tuple(1 if other == axis % len(space) else size for other, size in enumerate(space))
        return self.add(Reduce, self._inputs(term), term, space, tuple(range(len(space))), shape, combine)

    def gather_gradient(self, read: Read, term: Expr, space: Shape) -> NodeId:
        """Sums `term` over the axes along which `read` was broadcast."""
        layout = self[read.node]
        if layout.shape != space:
            axes = read.axes(layout.rank, len(space))
            term = Read(self.add(Reduce, self._inputs(term), term, space, axes, layout.shape, "add"))
        if type(term) is Read and self[term.node].dtype == layout.dtype:
            could_narrow = (
                self.primitives[read.node].fixes_dtype and not self.primitives[term.node].fixes_dtype
            )
            if not could_narrow:
                return term.node
        return self.formula(term, like=read.node)

    def assign(self, values: Mapping[NodeId, Expr]) -> NodeId:
        others = (id for id in self._inputs(*values.values()) if id not in values)
        return self.add(Assign, (*others, *values), dict(values))

    def _inputs(self, *terms: Expr) -> tuple[NodeId, ...]:
        """The first one gives the node its map key, so it must not be labels or a counter."""
        return tuple(
            sorted(nodes_read(*terms), key=lambda id: (self[id].dtype not in FLOATS, -self[id].size))
        )
