"""What the compiler gives, and all that the runtime reads. It is plain data, so it can be cached or sent."""

from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from cldnn.primitives.core.arrays import Interval
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.layout import Layout
from cldnn.primitives.core.sizes import Dim

K = TypeVar("K")
"""A kernel, in the form that the backend takes."""


@dataclass(frozen=True)
class BufferSpec:
    """Memory for the tensors of one run, unless it has `contents` or is a `variable`."""

    nbytes: Dim
    contents: Array | None = field(default=None, repr=False)
    """A constant's bytes, packed as its kernels read them."""
    digest: str = ""
    """Of those bytes. Executables share a constant by it."""
    variable: str | None = None


@dataclass(frozen=True)
class Tensor:
    buffer: int
    layout: Layout


@dataclass(frozen=True)
class Input:
    layout: Layout
    allowed: Interval | None = None
    """The values that it may hold, if they are labels or indices."""
    is_read: bool = True


@dataclass(frozen=True)
class Variable:
    layout: Layout
    initial: Array = field(repr=False)
    """One value, if all are the same."""
    allowed: Interval | None = None


@dataclass(frozen=True)
class Scalar:
    """An i32 that a kernel takes by value."""

    value: int


class Sizes(NamedTuple):
    """Symbolic sizes that a kernel takes by value, as one struct of 32-bit words."""

    values: tuple[Dim, ...]


@dataclass(frozen=True)
class Step(Generic[K]):
    """One launch."""

    node: str
    kernel: K
    arguments: tuple[int | Scalar | Sizes, ...] = ()
    """An int is a buffer's number."""
    groups: Dim = 1
    group_size: int = 1
    registers: int = 0
    """What a work item needs, where that may be unusually many."""
    waits: bool = True
    """If not, it may run beside the steps before it, back to the last that waits."""
    weights: tuple[tuple[int, int], ...] = ()
    """For each constant that it reads whole: the position among its arguments, and the bytes."""


@dataclass(frozen=True)
class Repeat:
    """A loop: the steps from `start` up to `stop` run `count` times."""

    start: int
    stop: int
    count: Dim


@dataclass(frozen=True)
class OverflowFlags:
    """An i32 for each node that narrows values. They end their buffer, which an output may begin."""

    buffer: int
    slots: dict[str, int]


@dataclass(frozen=True)
class Executable(Generic[K]):
    buffers: tuple[BufferSpec, ...]
    steps: tuple[Step[K], ...]
    tensors: dict[str, Tensor] = field(default_factory=dict)
    """By node. Only inputs and outputs keep their values for a whole run."""
    inputs: dict[str, Input] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    """The node that holds each result, by the id that the user asked for."""
    variables: dict[str, Variable] = field(default_factory=dict)
    overflow_flags: OverflowFlags | None = None
    draws_noise: bool = False
    """Whether it reads the number of the run."""
    wants_chains: bool = False
    """Whether neighbouring steps are to share a launch."""
    symbols: tuple[str, ...] = ()
    """The named sizes that its layouts, buffers and steps may depend on."""
    loops: tuple[Repeat, ...] = ()
    """In the order in which they begin, an outer one before those in it."""
