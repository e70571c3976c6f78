"""Composes a read of a tensor with the store that filled it, as CuTe composes layouts.

Both addresses are affine. The answer says which position of the store each position of the read sees.
"""

from collections.abc import Iterable
from typing import NamedTuple

from cldnn.kernel_selector.ir.indexing import Axes, Axis, Index, flat_index
from cldnn.primitives.core.sizes import always_at_most, is_symbolic, typical


class Split(NamedTuple):
    """The read's `axis` crosses from one of the store's axes to the next after `inner` steps."""

    axis: Axis
    inner: int

    @property
    def parts(self) -> Axes:
        name = self.axis.name
        return Axis(f"{name}_outer", self.axis.size // self.inner), Axis(f"{name}_inner", self.inner)

    @property
    def position(self) -> Index:
        return flat_index(self.parts, tuple(part.size for part in self.parts))


def composed(read: Index, stored: Index) -> dict[Axis, Index] | Split | None:
    """The value of each axis of `stored` at which it equals `read`.

    If there is none, it gives a split of the read's axes that may lead to one, or else None.
    """
    if any(typical(stride) <= 0 for _, stride in stored.terms):
        return None
    slowest_first = sorted(
        stored.terms, key=lambda term: (-typical(term[1]), -typical(term[1] * term[0].size))
    )
    values, offset = {}, read.constant - stored.constant
    for axis, stride in slowest_first:
        is_whole = not is_symbolic(offset, stride) or offset % stride == 0
        start = offset // stride if is_whole else 0
        values[axis], offset = Index(constant=start), offset - start * stride
    for own, step in read.terms:
        if (found := _first_dividing(slowest_first, step)) is None:
            return None
        axis, steps = found
        if not always_at_most(steps * (own.size - 1) + 1, axis.size):
            inner = axis.size // steps
            divides = axis.size % steps == 0 and own.size % inner == 0 and inner not in (1, own.size)
            return Split(own, inner) if divides else None
        values[axis] += own * steps
    is_inside = offset == 0 and all(index.stays_below(axis.size) for axis, index in values.items())
    return values if is_inside else None


def _first_dividing(terms: Iterable[tuple[Axis, int]], step: int) -> tuple[Axis, int] | None:
    return next(((axis, step // stride) for axis, stride in terms if step % stride == 0), None)
