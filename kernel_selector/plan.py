"""Plans: the launches and the packed constants that solve a problem, as plain data."""

from dataclasses import dataclass

from cldnn.kernel_selector.ir.elements import Tensor
from cldnn.kernel_selector.ir.problems import Map
from cldnn.kernel_selector.kernel import Kernel


@dataclass(frozen=True)
class Launch:
    """One kernel launch on a one-dimensional grid. Tensors that are not the node's own are scratch."""

    kernel: Kernel
    tensors: tuple[Tensor, ...]
    groups: int
    group_size: int
    registers: int = 0
    """The registers that a work item needs, if that may be unusually many; otherwise 0."""
    sizes: tuple[int, ...] = ()
    """The symbolic sizes that the kernel takes after its tensors."""
    condition: int = 1
    """A symbolic size that is 0 in the runs that leave it out."""
    written: frozenset[str] | None = None
    """The names of the tensors that it writes, if they are known."""
    weights: frozenset[str] = frozenset()
    """The names of the constants that it reads whole."""


@dataclass(frozen=True)
class Plan:
    """Launches in the order that they run. `a + b` runs `a` and then `b`."""

    launches: tuple[Launch, ...] = ()
    packings: tuple[Map, ...] = ()
    """Copies of constants in the layouts that the launches need. They are made once, on loading."""

    @property
    def packed(self) -> dict[str, tuple[Tensor | None, tuple[Map, ...]]]:
        """For each packed tensor: the constant that it is made from, and the maps that make it."""
        chains: dict[str, tuple[Tensor | None, tuple[Map, ...]]] = {}
        for packing in self.packings:
            copy, source = (*packing.tensors, None)[:2]
            assert copy
            origin, earlier = chains.get(source.name, (source, ())) if source else (None, ())
            chains[copy.name] = origin, (*earlier, packing)
        return chains

    def __add__(self, other: "Plan") -> "Plan":
        return Plan(self.launches + other.launches, self.packings + other.packings)
