"""The problems that are functions of whole tensors, and not loop nests."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from cldnn.kernel_selector.ir.elements import Tensor
from cldnn.kernel_selector.ir.indexing import Axes, ceil_div
from cldnn.kernel_selector.ir.problems import Problem, Store
from cldnn.primitives.core.sizes import maximum


@dataclass(frozen=True, kw_only=True)
class Opaque(Problem):
    """A problem that is not a loop nest, but a function from entire input tensors to an output tensor."""

    kept: Axes = ()
    stores: tuple[Store, ...] = ()
    inputs: tuple[Tensor, ...]
    output: Tensor

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return *self.inputs, self.output

    @property
    def read(self) -> tuple[Tensor, ...]:
        return self.inputs

    @property
    def written(self) -> tuple[Tensor, ...]:
        return (self.output,)


@dataclass(frozen=True, kw_only=True)
class Sort(Opaque):
    """Argsort or top-k: the positions of each row's best values. The output's last axis gives k."""

    largest: bool
    threshold: float | None = None

    depends_on_data = True


@dataclass(frozen=True, kw_only=True)
class GroupByKey(Opaque):
    """The positions in the input that hold each key, as the primitive `Segments` lists them."""

    depends_on_data = True

    @property
    def keys(self) -> int:
        return self.inputs[0].shape[0]

    @property
    def segments(self) -> int:
        return self.output.shape[0] - self.keys - 1


class Carry(NamedTuple):
    """A copy of all of `source`: to `target` or, with a direction of 1 or -1, to this step's row of it."""

    target: Tensor
    source: Tensor
    direction: int


@dataclass(frozen=True, kw_only=True)
class EndOfStep(Opaque):
    """The copies that end a step of a loop. It counts in its output, and by group in its first input."""

    carries: tuple[Carry, ...]

    depends_on_data = True
    least_chunk: ClassVar[int] = 1024
    """There is a counter for each so many values of the largest source."""

    @staticmethod
    def groups(counts: Iterable[int], chunk: int) -> int:
        return maximum(1, *(ceil_div(count, chunk) for count in counts))

    @property
    def read(self) -> tuple[Tensor, ...]:
        return tuple(carry.source for carry in self.carries)

    @property
    def written(self) -> tuple[Tensor, ...]:
        return tuple(replace(carry.source, name=carry.target.name) for carry in self.carries)


@dataclass(frozen=True, kw_only=True)
class Handwritten(Opaque):
    """A problem that brings its own kernel: OpenCL C `source`, to be launched on `items` work items."""

    source: str
    items: int
    parameters: tuple[str, ...] = ()
    """If given, `source` names a template, and these its tensors. Each item is then a work group."""
    constants: tuple[tuple[str, object], ...] = ()
    """Those of the template. It is also told its `GROUP_SIZE` and `LOCAL_BYTES`."""

    @property
    def is_by_groups(self) -> bool:
        return bool(self.parameters)

    def __repr__(self) -> str:
        """Tuning files are keyed by this text, so the fields keep the order of the first release."""
        names = "kept", "stores", "folded", "folds", "source", "inputs", "output", "items"
        return f"Handwritten({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"
