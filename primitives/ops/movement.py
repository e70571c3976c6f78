"""Primitives that move values without computing new ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from cldnn.primitives.core.arguments import integer, integers, sequence, sizes
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import SMALL_INTEGERS, Array, DType
from cldnn.primitives.core.kinds import Requantizing
from cldnn.primitives.core.layout import Format, Layout
from cldnn.primitives.core.primitive import Gradients, NodeId, Primitive
from cldnn.primitives.core.sizes import same, same_shape
from cldnn.primitives.expr.expression import Expr, Read, at, coordinates


@dataclass(frozen=True)
class Concatenation(Primitive):
    """Joins tensors along an axis."""

    inputs: Sequence[NodeId]
    axis: int = 1

    input_fields = ("inputs",)
    only_moves = True

    def normalise(self) -> None:
        self._coerce("axis", integer)
        self._coerce("inputs", sequence)
        self.require(len(self.inputs) > 0, "there is nothing to join; name at least one input")

    def infer(self, *inputs: Layout) -> Layout:
        first = inputs[0]
        self.require_axis(self.axis, first)
        self.require_same_dtype(*inputs)
        axis = self.axis % first.rank
        before, after = first.shape[:axis], first.shape[axis + 1 :]
        for id, input in zip(self.inputs, inputs, strict=True):
            self.require(
                input.rank == first.rank
                and same_shape((*input.shape[:axis], *input.shape[axis + 1 :]), (*before, *after)),
                f"{id!r} has shape {input.shape} and {self.inputs[0]!r} has {first.shape}; "
                f"make them equal on every axis but {axis}",
            )
        return replace(first, shape=(*before, sum(input.shape[axis] for input in inputs), *after))

    def compute(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)

    def gradient(self, g: Builder, grad: NodeId) -> Gradients:
        start = 0
        for id in self.inputs:
            indices = coordinates(g[id].rank)
            indices[self.axis] += start
            yield id, g.formula(at(grad, indices), like=id)
            start += g[id].shape[self.axis]


@dataclass(frozen=True)
class Reshape(Primitive):
    """Gives the values, in logical order, another shape. A size may be a name, or once -1: what remains."""

    input: NodeId
    shape: Sequence[Any]

    takes_epilogue = False
    only_moves = True

    def normalise(self) -> None:
        self._coerce("shape", partial(sizes, least=-1))
        self.require(
            0 not in self.shape and self.shape.count(-1) <= 1,
            f"the shape {self.shape} is ambiguous; use positive sizes and at most one -1",
        )

    def infer(self, input: Layout) -> Layout:
        rest = input.size // math.prod(size for size in self.shape if size != -1)
        shape = tuple(rest if size == -1 else size for size in self.shape)
        self.require(
            same(math.prod(shape), input.size),
            f"the input {input.shape} has {input.size} values, which do not fill {self.shape}; "
            "give a shape with the same count",
        )
        return replace(input, shape=shape)

    def compute(self, input: Array) -> Array:
        return input.reshape(self.shape)

    def gradient(self, g: Builder, grad: NodeId) -> Gradients:
        yield self.input, g.add(Reshape, grad, g[self.input].shape)

    def output_format(self, input_format: Format) -> Format:
        return Format.bfyx


@dataclass(frozen=True)
class Permute(Primitive):
    """Output axis `i` is input axis `order[i]`, as in `numpy.transpose`."""

    input: NodeId
    order: Sequence[int]

    only_moves = True

    def normalise(self) -> None:
        self._coerce("order", integers)

    def infer(self, input: Layout) -> Layout:
        self.require(
            sorted(axis + input.rank if axis < 0 else axis for axis in self.order) == [*range(input.rank)],
            f"the order {self.order} does not fit the shape {input.shape}; name each axis once",
        )
        return replace(input, shape=tuple(input.shape[axis] for axis in self.order))

    def compute(self, input: Array) -> Array:
        return input.transpose(self.order)

    def gradient(self, g: Builder, grad: NodeId) -> Gradients:
        order = [axis % len(self.order) for axis in self.order]
        yield self.input, g.add(Permute, grad, [order.index(axis) for axis in range(len(order))])


@dataclass(frozen=True)
class Reorder(Requantizing):
    """Stores the same values in another format, dtype or quantisation. A float dtype dequantises."""

    input: NodeId
    format: Format | str | None = None
    dtype: DType | str | None = None

    # What it stores is the point of it.
    takes_epilogue = False
    only_moves = True

    @property
    def is_epilogue(self) -> bool:
        return self.output_quantization is not None and self.format is None

    @property
    def fixes_dtype(self) -> bool:
        return self.dtype is not None

    def normalise(self) -> None:
        self._coerce("format", lambda format, _: None if format is None else Format(format))
        self._coerce("dtype", lambda dtype, _: None if dtype is None else DType(dtype))

    def output_layout(self, input: Layout) -> Layout:
        dtype = self.dtype or input.dtype
        self.require(
            dtype == input.dtype or DType.u64 not in (dtype, input.dtype), "use a Cast to convert u64"
        )
        inherited = input.quantization if dtype in (*SMALL_INTEGERS, DType.i32) else None
        quantization = inherited if self.output_quantization is None else self.output_quantization
        return Layout(dtype, self.format or input.format, input.shape, quantization)

    def expression(self) -> Expr:
        return Read(self.input)

    def gradient(self, g: Builder, grad: NodeId) -> Gradients:
        return g.gather_gradients({Read(self.input): Read(grad)}, g[grad].shape)

    def output_format(self, input_format: Format) -> Format:
        return Format(self.format or input_format)
