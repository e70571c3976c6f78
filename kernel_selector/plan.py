"""How a problem is solved, as plain data."""

from dataclasses import dataclass

from cldnn.kernel_selector.indexing import Tensor
from cldnn.kernel_selector.problems import Map


@dataclass(frozen=True)
class Launch:
    """One run of the single kernel in `source`. A tensor that is not the node's own is scratch."""

    source: str
    tensors: tuple[Tensor, ...]
    groups: int
    group_size: int


@dataclass(frozen=True)
class Plan:
    launches: tuple[Launch, ...] = ()
    packings: tuple[Map, ...] = ()
    """Copies of constants in the layouts that the launches need. They are made once, on loading."""

    def __add__(self, other: "Plan") -> "Plan":
        return Plan(self.launches + other.launches, self.packings + other.packings)
