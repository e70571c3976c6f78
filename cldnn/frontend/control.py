"""What the host does between the regions of a model. It is plain data, so that it can be cached.

A *region* is a run of nodes that is compiled as one executable. It ends where the next node cannot be
imported without a value from the device: a size, the condition of a branch, or that of a loop.
A loop whose turns are counted and all alike ends no region: the device repeats it.
"""

from typing import TypeAlias

from msgspec import Struct

from cldnn.primitives.core.sizes import Dim

Place: TypeAlias = tuple[int, ...]
"""Where a region starts: for each enclosing node its position and its subgraph's, then its own position."""


class Entry(Struct, frozen=True):
    """A region, with the names of the earlier values that it or those after it read."""

    place: Place
    reads: tuple[str, ...]


class Body(Struct, frozen=True):
    """A subgraph. It also sees the values around it."""

    entry: Entry
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class Resume(Struct, frozen=True, tag=True):
    """Reads `wanted` back, so that the next region is given its values."""

    wanted: str
    entry: Entry
    varying: tuple[bool, ...] | None = None
    """Which of its values depend on the run, if not all do."""


class Branch(Struct, frozen=True, tag=True):
    node: str
    condition: str
    if_true: Body
    if_false: Body
    outputs: tuple[str, ...]
    entry: Entry


class Loop(Struct, frozen=True, tag=True):
    """As ONNX's: the body takes the turn, the condition and the carried values. The rest is stacked."""

    node: str
    count: str
    condition: str
    """Either may be empty."""
    carried: tuple[str, ...]
    body: Body
    outputs: tuple[str, ...]
    entry: Entry
    without_turns: Entry
    """The loop's own place, where it is imported if it does not run at all."""


class Walk(Struct, frozen=True):
    """A tensor that a `Scan` takes apart or puts together, a slice in each turn."""

    name: str
    axis: int
    is_reversed: bool


class Scan(Struct, frozen=True, tag=True):
    """As ONNX's, with at least one turn: the body takes the carried values, and then the slices."""

    node: str
    carried: tuple[str, ...]
    scanned: tuple[Walk, ...]
    body: Body
    outputs: tuple[str, ...]
    """For the carried values."""
    stacked: tuple[Walk, ...]
    entry: Entry


Continuation: TypeAlias = Resume | Branch | Loop | Scan


class HostValue(Struct, frozen=True, tag=True):
    """A result that needs no device: an empty tensor, or a few numbers that follow from the sizes."""

    dtype: str
    shape: tuple[Dim, ...]
    values: tuple[Dim | float, ...] = ()


class Alias(Struct, frozen=True, tag=True):
    """A result that is an earlier value under a new name."""

    name: str


class Parts(Struct, frozen=True, tag=True):
    """A result that is a sequence: the named tensors, and the items of the named sequences."""

    names: tuple[str, ...]


class Slices(Struct, frozen=True, tag=True):
    """A result that is a sequence: the slices of the named tensor along its first axis."""

    name: str


HostResult: TypeAlias = HostValue | Alias | Parts | Slices


def item_name(sequence: str, position: int) -> str:
    return f"{sequence}[{position}]"


def rows_name(sequence: str) -> str:
    """For the tensor that holds all its items."""
    return f"{sequence}[:]"
