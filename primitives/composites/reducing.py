"""Reductions and cumulative scans along axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import auto

from cldnn.primitives.composites.axes import along, axes_of, axis_of, with_item
from cldnn.primitives.composites.composite import Composite
from cldnn.primitives.core.arguments import flag, integer, optional_integers
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import WIDE_INTEGERS, DType
from cldnn.primitives.core.enums import Choice
from cldnn.primitives.core.formulas import Combine, identity
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sizes import is_symbolic
from cldnn.primitives.expr.derivatives import root_of_sum
from cldnn.primitives.expr.expression import Coordinate, Expr, Read, at, call, coordinates, select, to_integer

_SCAN_RADIX = 16
_SCAN_LEVELS, _MOST_SCANNED_DIRECTLY = 2, 4096
"""The last level takes quadratic time. With these, one program serves lengths up to a million."""


class ContractMode(Choice):
    sum = auto()
    mean = auto()
    prod = auto()
    max = auto()
    min = auto()
    l1 = auto()
    l2 = auto()
    sum_square = auto()
    log_sum = auto()
    log_sum_exp = auto()


@dataclass(frozen=True)
class Contract(Composite):
    """Reduces `axes`, by default all. On booleans, `max` is any and `min` is all."""

    input: NodeId
    mode: ContractMode | str
    axes: Sequence[int] | None = None
    keep_axes: bool = False

    def normalise(self) -> None:
        self._choose("mode", ContractMode)
        self._coerce("axes", optional_integers)
        self._coerce("keep_axes", flag)

    def build(self, g: Builder) -> NodeId:
        input = g[self.input]
        axes = axes_of(self.axes, input.shape)
        value = self._value(g, axes)
        if input.dtype in WIDE_INTEGERS:
            value = to_integer(value)
        sizes = (1 if axis in axes else size for axis, size in enumerate(input.shape))
        shape = [size for axis, size in enumerate(sizes) if self.keep_axes or axis not in axes]
        return g.compute(value, shape, input.dtype)

    def _value(self, g: Builder, axes: Sequence[int]) -> Expr:
        input, x = g[self.input], Read(self.input)
        count = math.prod(input.shape[axis] for axis in axes)

        def folded(combine: Combine, term: Expr, dtype: DType | None = None) -> Read:
            return Read(
                g.fold(combine, term, input.shape, axes, self.keep_axes, dtype or total_dtype(input.dtype))
            )

        if self.mode == ContractMode.log_sum_exp:
            peak = folded("max", x, DType.f32)
            kept = [
                0 if axis in axes else i
                for axis, i in enumerate(coordinates(input.rank))
                if self.keep_axes or axis not in axes
            ]
            total = folded("add", call("exp", x - _or_zero(at(peak.node, kept))), DType.f32)
            return call("log", total) + _or_zero(peak)
        if self.mode == ContractMode.mean and input.dtype in WIDE_INTEGERS:
            return call("quotient", folded("add", x), count)
        combines: dict[str, Combine] = {"prod": "mul", "max": "max", "min": "min"}
        term = {"l1": call("abs", x), "l2": x * x, "sum_square": x * x}.get(self.mode, x)
        total = folded(combines.get(self.mode, "add"), term)
        return {"mean": total / count, "l2": root_of_sum(total), "log_sum": call("log", total)}.get(
            self.mode, total
        )


@dataclass(frozen=True)
class Cumulative(Composite):
    """The running `sum` or `prod` along an axis. With `exclusive`, a value does not count towards its own."""

    input: NodeId
    mode: ContractMode | str = ContractMode.sum
    axis: int = -1
    exclusive: bool = False
    reverse: bool = False

    def normalise(self) -> None:
        self._choose("mode", ContractMode)
        self.require(self.mode in ("sum", "prod"), f"there is no running {self.mode}; use sum or prod")
        self._coerce("axis", integer)
        self._coerce("exclusive", flag)
        self._coerce("reverse", flag)

    def build(self, g: Builder) -> NodeId:
        input = g[self.input]
        axis, rank, dtype = axis_of(self.axis, input.shape), input.rank, total_dtype(input.dtype)
        combine: Combine = "add" if self.mode == ContractMode.sum else "mul"
        length, back = input.shape[axis], 1 if self.reverse else -1
        if is_symbolic(length):
            total = _scanned_in_blocks(g, self.input, axis, combine, self.exclusive, self.reverse)
            return g.compute(total, input.shape, input.dtype)
        # Each pass combines the totals of neighbouring spans, so the spans grow geometrically.
        totals, span, skipped = self.input, 1, int(self.exclusive)
        while span < length or totals == self.input:
            steps = min(_SCAN_RADIX, -(-length // span))
            index = Coordinate(axis) + (Coordinate(rank) * span + skipped) * back
            term = at(totals, along(rank, axis, index), identity(combine, dtype))
            totals = g.fold(combine, term, (*input.shape, steps), [rank], dtype=dtype)
            span, skipped = span * steps, 0
        return g.compute(Read(totals), input.shape, input.dtype)


def _scanned_in_blocks(
    g: Builder, input: NodeId, axis: int, combine: Combine, exclusive: bool, reverse: bool, level: int = 0
) -> Expr:
    """A scan whose passes do not depend on the length: one within each block, and one of their totals."""
    shape, dtype = g[input].shape, total_dtype(g[input].dtype)
    here, step, nothing = Coordinate(axis), Coordinate(len(shape)), identity(combine, dtype)

    def value_at(index: Expr) -> Expr:
        return at(input, along(len(shape), axis, index), nothing)

    def folded(term: Expr, length: int, steps: int) -> NodeId:
        return g.fold(combine, term, (*with_item(shape, axis, length), steps), [len(shape)], dtype=dtype)

    length, distance = shape[axis], step + int(exclusive)
    earlier = value_at(here + distance if reverse else here - distance)
    if level >= _SCAN_LEVELS and length <= _MOST_SCANNED_DIRECTLY:
        return Read(folded(earlier, length, length))
    room = _SCAN_RADIX - 1 - here % _SCAN_RADIX if reverse else here % _SCAN_RADIX
    within = folded(select(call("le", distance, room), earlier, nothing), length, _SCAN_RADIX)
    blocks = -(-length // _SCAN_RADIX)
    totals = folded(value_at(here * _SCAN_RADIX + step), blocks, _SCAN_RADIX)
    carry = _scanned_in_blocks(g, totals, axis, combine, True, reverse, level + 1)
    carries = g.compute(carry, g[totals].shape, dtype, keeps_dtype=True)
    return call(combine, Read(within), at(carries, along(len(shape), axis, here // _SCAN_RADIX)))


def total_dtype(dtype: DType) -> DType:
    """The accumulator's dtype for a reduction of `dtype`."""
    return dtype if dtype in (*WIDE_INTEGERS, DType.f64) else DType.f32


def _or_zero(peak: Expr) -> Expr:
    """The maximum to subtract for a stable log-sum-exp: `peak`, or 0 if that is infinite."""
    return select(call("lt", call("abs", peak), math.inf), peak, 0)
