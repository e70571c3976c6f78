"""Adds nodes to a list of primitives, inferring each one's layout as it goes."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from cldnn.primitives.core.arrays import Interval
from cldnn.primitives.core.dtypes import ALL_FLOATS, DType
from cldnn.primitives.core.errors import node_error
from cldnn.primitives.core.formulas import Assign, Combine, Formula, Reduce, Reinterpret
from cldnn.primitives.core.layout import Format, Layout, Shape
from cldnn.primitives.core.limits import require_few_nodes
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.quantization import Quantization
from cldnn.primitives.core.scattering import scattered
from cldnn.primitives.core.sizes import typical
from cldnn.primitives.core.sources import SETTINGS, Data
from cldnn.primitives.expr import unsigned
from cldnn.primitives.expr.expression import At, Expr, Operand, Read, nodes_read, number


class Builder:
    """Builds a list of primitives. Composites, gradients and passes get one as `g`; `g[id]` is a layout."""

    def __init__(self, reserved: Iterable[NodeId] = (), expands: bool = True, unrolls: bool = False) -> None:
        """With `expands`, each inserted primitive is replaced by its expansion; with `unrolls`, loops too."""
        self.unrolls = unrolls
        self.unrolled: dict[object, list[list[NodeId]]] = {}
        """The nodes that hold each loop's results, which share one copy of its steps."""
        self.primitives: dict[NodeId, Primitive] = {}
        self.layouts: dict[NodeId, Layout] = {}
        self.index_ranges: list[tuple[NodeId, range | Interval]] = []
        self.scope = ""
        """New ids start with this, so that a profile shows which layer they serve."""
        self._reserved = set(reserved)
        self._expands = expands
        self._counts = Counter[str]()
        for setting in SETTINGS.values():
            self.insert(setting)

    def __getitem__(self, id: NodeId) -> Layout:
        return self.layouts[id]

    def optional(self, id: NodeId | None) -> Layout | None:
        return None if id is None else self[id]

    def insert(self, primitive: Primitive) -> NodeId:
        """Adds a primitive under its own id, and returns the id."""
        if primitive.id in self.primitives:
            raise node_error(primitive.id, "the engine keeps this id for itself; choose another")
        self.require_room(1)
        inputs = [self.optional(id) for id in primitive.input_ids]
        if not (self._expands and primitive.is_composite):
            self.layouts[primitive.id] = primitive.output_layout(*inputs)
        expansion = primitive.expand(self) if self._expands else primitive
        self.index_ranges += primitive.index_ranges(*inputs).items()
        if expansion is not primitive:
            return self.insert(expansion)
        self.primitives[primitive.id] = primitive
        return primitive.id

    def pop(self, id: NodeId) -> Primitive:
        """Takes a node out. Its layout goes too, as its id is now free for another node."""
        del self.layouts[id]
        return self.primitives.pop(id)

    def replace_nodes(self, primitives: Iterable[Primitive], layouts: Mapping[NodeId, Layout]) -> None:
        """Takes a rewrite of its own graph. The nodes that it had keep the layouts that they had."""
        self.primitives = {primitive.id: primitive for primitive in primitives}
        self.layouts = {id: self.layouts.get(id, layouts[id]) for id in self.primitives}

    @contextmanager
    def expanding(self) -> Iterator[None]:
        """What is inserted inside is replaced by its expansion, as it must be to get a gradient."""
        earlier, self._expands = self._expands, True
        try:
            yield
        finally:
            self._expands = earlier

    def require_room(self, nodes: int) -> None:
        require_few_nodes(len(self.primitives) + nodes)

    def add(self, kind: Callable[..., Primitive], *arguments: Any, **keywords: Any) -> NodeId:
        """Inserts `kind(id, ...)` under a new id."""
        while True:
            self._counts[self.scope] += 1
            id = f"{self.scope}#{self._counts[self.scope]}"
            if id not in self._reserved and id not in self.primitives:
                return self.insert(kind(id, *arguments, **keywords))

    def constant(self, array: ArrayLike) -> NodeId:
        return self.add(Data, array)

    def reinterpret(self, id: NodeId, quantization: Quantization | None) -> NodeId:
        source = self.primitives[id]
        if isinstance(source, Reinterpret):
            id = source.input
        return id if self[id].quantization == quantization else self.add(Reinterpret, id, quantization)

    def compute(self, term: Operand, shape: Sequence[int], dtype: DType, keeps_dtype: bool = False) -> NodeId:
        """Adds a node with `term` at each position. Unless it `keeps_dtype`, a precision may narrow it."""
        term = self.signed(number(term), dtype)
        return self.add(Formula, self.inputs_of(term), term, Layout(dtype, Format.bfyx, shape), keeps_dtype)

    def formula(self, term: Expr, like: NodeId) -> NodeId:
        """Like `compute`, with the shape and dtype of `like`. A variable's dtype is never narrowed."""
        return self.compute(term, self[like].shape, self[like].dtype, self.primitives[like].fixes_dtype)

    def f32(self, term: Expr, shape: Shape = ()) -> NodeId:
        """Like `compute`, in f32 at any precision; or in f64, if `term` reads that."""
        return self.compute(term, shape, self.widest(DType.f32, term), keeps_dtype=True)

    def widest(self, dtype: DType, term: Expr) -> DType:
        """For an intermediate result of `term`: what is made of doubles stays double."""
        return DType.f64 if dtype == DType.f32 and self._reads(term, DType.f64) else dtype

    def signed(self, term: Expr, dtype: DType) -> Expr:
        """`term` as kernels can compute it, for a tensor of `dtype`."""
        is_unsigned = dtype == DType.u64 or self._reads(term, DType.u64)
        return unsigned.in_signed_arithmetic(term, lambda id: self[id].dtype, dtype) if is_unsigned else term

    def fold(
        self,
        combine: Combine,
        term: Expr,
        space: Sequence[int],
        axes: Iterable[int],
        keep_axes: bool = False,
        dtype: DType = DType.f32,
    ) -> NodeId:
        """Adds a reduction of `term` over `axes` of `space`. With `keep_axes` they stay, with size 1."""
        folded = {axis % len(space) for axis in axes}
        kept = tuple(axis for axis in range(len(space)) if keep_axes or axis not in folded)
        shape = tuple(1 if axis in folded else space[axis] for axis in kept)
        term, dtype = self.signed(term, dtype), self.widest(dtype, term)
        if dtype == DType.u64 and combine in ("max", "min"):
            term = unsigned.flipped(term)
            extreme = self.add(
                Reduce, self.inputs_of(term), term, tuple(space), kept, shape, combine, DType.i64
            )
            return self.compute(unsigned.flipped(Read(extreme)), shape, dtype)
        return self.add(Reduce, self.inputs_of(term), term, tuple(space), kept, shape, combine, dtype)

    def total(self, term: Expr, space: Shape) -> NodeId:
        return self.fold("add", term, space, range(len(space)))

    def sum_per_feature(self, term: Expr, space: Shape) -> NodeId:
        return self.fold("add", term, space, (0, *range(2, len(space))))

    def gather_gradients(self, terms: Mapping[Read, Expr], space: Shape) -> Iterator[tuple[NodeId, NodeId]]:
        """Sums each read's gradient term over the positions that read it. It skips integer inputs."""
        for read, term in terms.items():
            if self[read.node].dtype in ALL_FLOATS:
                yield read.node, self._stored_like(self._summed(read, term, space), read.node)

    def assign(self, values: Mapping[NodeId, Expr]) -> NodeId:
        others = (id for id in self.inputs_of(*values.values()) if id not in values)
        return self.add(Assign, (*others, *values), dict(values))

    def inputs_of(self, *terms: Expr) -> tuple[NodeId, ...]:
        """The nodes that `terms` read, largest float tensor first: the first decides the node's format."""
        return tuple(
            sorted(
                nodes_read(*terms), key=lambda id: (self[id].dtype not in ALL_FLOATS, -typical(self[id].size))
            )
        )

    def _reads(self, term: Expr, dtype: DType) -> bool:
        return any(self[id].dtype == dtype for id in nodes_read(term))

    def _summed(self, read: Read, term: Expr, space: Shape) -> Expr:
        layout = self[read.node]
        if isinstance(read, At):
            return scattered(self, "add", term, space, read.indices, layout.shape)
        if layout.shape == space:
            return term
        axes = read.axes(layout.rank, len(space))
        return Read(
            self.add(
                Reduce,
                self.inputs_of(term),
                term,
                space,
                axes,
                layout.shape,
                "add",
                self.widest(DType.f32, term),
            )
        )

    def _stored_like(self, term: Expr, like: NodeId) -> NodeId:
        if type(term) is Read and replace(self[term.node], format=self[like].format) == self[like]:
            could_narrow = self.primitives[like].fixes_dtype and not self.primitives[term.node].fixes_dtype
            if not could_narrow:
                return term.node
        return self.formula(term, like)
