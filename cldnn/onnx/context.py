"""What rules build with: a builder that speaks in values, and that can evaluate those which decide shapes."""

import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cldnn.compiler.passes.constant_folding import ConstantFolder
from cldnn.onnx.functions import Functions
from cldnn.onnx.value import Rows, Unlisted, Value, empty
from cldnn.primitives import Data, Dropout, Gather, Reshape
from cldnn.primitives.composites.loops import LoopResult
from cldnn.primitives.core.arrays import convert
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import Array, DType, dtype_of, exact_dtype_of
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.formulas import Combine, identity
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.sizes import LARGEST_SIZE, is_symbolic, same
from cldnn.primitives.core.sources import DRAW, UNSEEDED_DRAW, Source
from cldnn.primitives.expr.expression import (
    Expr,
    Noise,
    Operand,
    Read,
    call,
    coordinates,
    number,
    row_major,
    select,
)
from cldnn.primitives.expr.size_arithmetic import NotASizeError, holds_reals, settled
from cldnn.primitives.ops.eltwise import broadcast

_MOST_DECIDING_VALUES = 2**20
MOST_SIZES = 64
"""In a tensor that is followed symbolically, as a shape is."""


class UndecidedError(Exception):
    """The import cannot go on until a run has computed `value`, or has counted a sequence's items."""

    def __init__(self, value: Value | Unlisted | None, key: str = "") -> None:
        """None asks the host to run the node's subgraphs. `key` is a name for a value that has none."""
        self.value, self.key = value, key


class Context:
    operator: str
    version: int
    """The opset that last changed the operator."""
    outputs: int
    """How many outputs the node lists."""

    def __init__(
        self,
        reserved: Iterable[NodeId],
        given: Callable[[str], Value | None],
        functions: Functions,
        trainable: Collection[NodeId],
    ) -> None:
        """`given` finds a value that an earlier region has computed."""
        self.functions = functions
        self.may_end_region = False
        """Whether the host can run the current node's subgraphs."""
        self.builder = Builder(reserved, expands=False)
        self.batch_change: tuple[int, int] | None = None
        """The batch size that the model was exported for, and the one that a trainer needs."""
        self._given, self._keys = given, Counter[str]()
        self.pinned_values: dict[str, Value] = {}
        """Those of the current node, which the next region is given if this one ends there."""
        self._sized: set[NodeId] = set()
        """The constants that follow from symbolic sizes."""
        self._constants: set[NodeId] = set()
        self._trained = set(trainable)
        """The weights to train, and the constants that follow from them."""
        self.draws = Counter[str]()
        """How many random tensors each node has asked for."""
        self._classified = 0
        self._folder = ConstantFolder()
        self.evaluated: dict[NodeId, Array] = {}
        """The constants whose values the primitives rely on. A weight among them cannot be trained."""

    def value(self, id: NodeId) -> Value:
        return Value(id, self.builder[id].shape, self.builder[id].dtype)

    def primitive(self, value: Value) -> Primitive:
        return self.builder.primitives[value.id]

    def add(self, kind: Callable[..., Primitive], *arguments: Any, **keywords: Any) -> Value:
        """`kind(id, ...)`, where values may stand for ids."""
        return self.value(self.builder.add(kind, *map(_as_ids, arguments), **keywords))

    def constant(self, values: ArrayLike, dtype: DType | None = None) -> Value:
        if (array := settled(np.asarray(values))).dtype == object:
            return self._of_sizes(array, dtype or DType.i64)
        stored = np.array(convert(array, dtype_of(array)) if dtype is None else array, dtype and dtype.numpy)
        return self.tensor(stored)

    def tensor(self, array: Array) -> Value:
        """One of the model's own constants, for which float64 means double."""
        if not array.size:
            return empty(array.shape, exact_dtype_of(array))
        return self.add(Data.sharing, np.asarray(array, order="C"))

    def compute(self, term: Operand, shape: Sequence[int], dtype: DType) -> Value:
        return empty(shape, dtype) if 0 in shape else self.value(self.builder.compute(term, shape, dtype))

    def map(self, term: Expr, dtype: DType) -> Value:
        """`term`, in the shape that its reads broadcast to."""
        shapes = (self.builder[leaf.node].shape for leaf in term.leaves() if type(leaf) is Read)
        return self.compute(term, broadcast(*shapes), dtype)

    def fold(
        self,
        combine: Combine,
        term: Expr,
        space: Sequence[int],
        axes: Iterable[int],
        keep_axes: bool = False,
        dtype: DType = DType.f32,
    ) -> Value:
        if 0 in space:
            folded = set(axes)
            shape = [
                1 if axis in folded else n for axis, n in enumerate(space) if keep_axes or axis not in folded
            ]
            return self.compute(identity(combine, dtype), shape, dtype)
        return self.value(self.builder.fold(combine, term, space, axes, keep_axes, dtype))

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        if x.shape == tuple(shape):
            return x
        return empty(shape, x.dtype) if 0 in shape and same(x.size, 0) else self.add(Reshape, x, shape)

    def noise(self, seed: float | None) -> Expr:
        """Uniform in [0, 1), and independent of every earlier one unless the two nodes share a seed."""
        self.draws[scope := self.builder.scope] += 1
        stream = f"{ascii(scope) if seed is None else seed} {self.draws[scope]}"
        return Noise(UNSEEDED_DRAW if seed is None else DRAW, seed=zlib.crc32(stream.encode()))

    def listed(self, sequence: Iterable[Any]) -> tuple[Any, ...]:
        """With the slices that each `Rows` stands for. The network is specialised for their number."""
        items = []
        for item in sequence:
            if isinstance(item, Rows):
                self.builder.require_room(2 * (count := int(item.whole.shape[0])))
                items += [self.add(Gather, item.whole, self.constant(row), 0) for row in range(count)]
            else:
                items.append(item)
        return tuple(items)

    def evaluate(self, value: Value) -> Array:
        """Its values, as numbers. If they depend on the inputs, the network is specialised for them."""
        array = self.evaluate_sizes(value)
        return array.astype(np.int64) if array.dtype == object else array

    def evaluate_sizes(self, value: Value) -> Array:
        """Its values, of which integers may be symbolic. If the data decides them, the region ends here."""
        return self._decided(value, self.symbolic)

    def evaluate_reals(self, value: Value) -> Array:
        """As `evaluate_sizes`, and reals may be symbolic too: see `real_sizes.py`."""
        return self._decided(value, self.followed)

    def _decided(self, value: Value, values_of: Callable[[Value], Array | None]) -> Array:
        key = self._next_key()
        if int(value.size) > _MOST_DECIDING_VALUES:
            raise Error(f"it takes at most {_MOST_DECIDING_VALUES:,} sizes or settings, not {value.size:,}")
        if (array := values_of(value)) is None and (array := values_of(self._given(key) or value)) is None:
            raise UndecidedError(value, key)
        self.pinned_values[key] = self._given(key) or value
        return array

    def pinned(self, value: Value) -> Value:
        """Has it computed once and handed on, if the region ends later in this rule."""
        key = self._next_key()
        self.pinned_values[key] = value = self._given(key) or value
        return value

    @contextmanager
    def trial(self) -> Iterator[None]:
        """For importing a loop's body, which leaves the builder again. It sees and pins no value."""
        self._classify()
        pins = self._given, self._keys, self.pinned_values
        position = self._classified, self.builder.scope, self.outputs
        self._given, self._keys, self.pinned_values = lambda _: None, Counter(), {}
        try:
            yield
        finally:
            self._given, self._keys, self.pinned_values = pins
            self._classified, self.builder.scope, self.outputs = position

    def simplified(self, value: Value) -> Value:
        """What follows from the sizes is worked out at once: much of it turns out not to depend on them."""
        self._classify()
        if value.node and value.dtype != DType.f64 and self._is_cast_down(value):
            return value if (exact := self.folded(value)) is None else self.tensor(exact)
        is_small = not is_symbolic(value.size) and 0 < value.size <= MOST_SIZES
        is_new = value.node in self._sized and value.node not in self.evaluated
        array = self.symbolic(value) if is_small and is_new else None
        return value if array is None else self.constant(array, value.dtype)

    def is_constant(self, id: NodeId) -> bool:
        """Whether it depends on nothing but constants and sizes."""
        self._classify()
        return id in self._constants

    def known(self, value: Value) -> Array | None:
        """For a rule that can do without: as `folded`, but None where that would freeze a weight."""
        self._classify()
        return (
            None if value.node in self._trained and value.node not in self.evaluated else self.folded(value)
        )

    def folded(self, value: Value) -> Array | None:
        """Its values, if they are the same in every run, and not too much for the host."""
        array = self.symbolic(value)
        return None if array is None or array.dtype == object else array

    def symbolic(self, value: Value) -> Array | None:
        """As `folded`, but an array of objects where they are whole numbers that follow from sizes."""
        array = self.followed(value)
        return None if array is None or holds_reals(array) else array

    def followed(self, value: Value) -> Array | None:
        """As `symbolic`, and with the reals that follow from sizes."""
        if is_symbolic(*value.shape):
            return None
        if not value.size:
            return np.empty(value.shape, value.dtype.numpy)
        self._classify()
        if value.id not in self._constants:
            return None
        pending = [value.id]
        while pending:
            primitive = self.builder.primitives[pending[-1]]
            if missing := [id for id in primitive.dependencies if id not in self.evaluated]:
                pending += missing
            elif pending.pop() not in self.evaluated:
                if (folded := self._computed(primitive)) is None:
                    self._constants.discard(value.id)
                    return None
                self.evaluated[primitive.id] = folded
        return self.evaluated[value.id]

    def _is_cast_down(self, value: Value) -> bool:
        """Exporters write Python's numbers as doubles. Folded at once, those need no f64 device."""
        return any(self.builder[id].dtype == DType.f64 for id in self.primitive(value).dependencies)

    def _computed(self, primitive: Primitive) -> Array | None:
        if isinstance(primitive, Data):
            self._folder.note_stored(self.builder[primitive.id])
            return primitive.values
        layouts = self.builder.layouts
        if any(is_symbolic(*layouts[id].shape) for id in (primitive.id, *primitive.dependencies)):
            return None
        try:
            folded = self._folder.fold(primitive, self.evaluated, layouts)
        except NotASizeError:
            return None
        if folded is None or folded.dtype != object:
            return folded
        folded = settled(folded)
        return folded if folded.dtype == object else folded.astype(layouts[primitive.id].dtype.numpy)

    def _of_sizes(self, array: Array, dtype: DType) -> Value:
        # Kernels take sizes in 32 bits.
        first, *others = (x if -LARGEST_SIZE <= x <= LARGEST_SIZE else int(x) for x in array.flat)
        position, term = row_major(coordinates(array.ndim), array.shape), number(first)
        for at, size in enumerate(others, 1):
            term = select(call("eq", position, at), size, term)
        value = self.compute(term, array.shape, dtype)
        self.evaluated[value.id] = array
        self._sized.add(value.id)
        return value

    def _next_key(self) -> str:
        """The same in each import of a node, whatever its sizes."""
        self._keys[self.builder.scope] += 1
        return f"{self.builder.scope}@{self._keys[self.builder.scope]}"

    def _classify(self) -> None:
        primitives = self.builder.primitives
        # Taken from the end, so that the earlier ones are not walked again.
        newest = list(islice(reversed(primitives.values()), len(primitives) - self._classified))
        for primitive in reversed(newest):
            varies = isinstance(primitive, Source | Dropout | LoopResult) and not isinstance(primitive, Data)
            if not varies and self._constants.issuperset(primitive.dependencies):
                self._constants.add(primitive.id)
                if not self._sized.isdisjoint(primitive.dependencies):
                    self._sized.add(primitive.id)
                if not self._trained.isdisjoint(primitive.dependencies):
                    self._trained.add(primitive.id)
        self._classified = len(primitives)


def _as_ids(argument: Any) -> Any:
    if isinstance(argument, list | tuple):
        return [*map(_as_ids, argument)]
    return argument.id if isinstance(argument, Value) else argument
