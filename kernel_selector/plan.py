"""How a problem is solved, as plain data."""

from dataclasses import dataclass

from cldnn.kernel_selector.ir.elements import Tensor
from cldnn.kernel_selector.ir.problems import Map
from cldnn.kernel_selector.kernel import Kernel


@dataclass(frozen=True)
class Launch:
    """One run of a kernel. A tensor that is not the node's own is scratch."""

    kernel: Kernel
    tensors: tuple[Tensor, ...]
    groups: int
    group_size: int
    registers: int = 0
    """What a work item needs, where that may be unusually many."""


@dataclass(frozen=True)
class Plan:
    launches: tuple[Launch, ...] = ()
    packings: tuple[Map, ...] = ()
    """Copies of constants in the layouts that the launches need. They are made once, on loading."""

    @property
    def packed(self) -> dict[str, tuple[Tensor | None, tuple[Map, ...]]]:
        """For each copy, the node's constant that it comes from, and the maps that lead there."""
        chains: dict[str, tuple[Tensor | None, tuple[Map, ...]]] = {}
        for packing in self.packings:
            copy, source = (*packing.tensors, None)[:2]
            assert copy
            origin, earlier = chains.get(source.name, (source, ())) if source else (None, ())
            chains[copy.name] = origin, (*earlier, packing)
        return chains

    def __add__(self, other: "Plan") -> "Plan":
        return Plan(self.launches + other.launches, self.packings + other.packings)
