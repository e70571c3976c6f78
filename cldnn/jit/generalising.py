"""Decides which numbers of a case become named sizes, and which values to optimise them for."""

from collections.abc import Sequence
from typing import NamedTuple

from cldnn.jit.case import Case
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.primitives.core.declared import Declared
from cldnn.primitives.core.sizes import LARGEST_SIZE

_LEAST_TYPICAL = 32
"""On a CPU, the kernels that are best for a few dozen rows are hardly slower for one."""


class Origin(NamedTuple):
    """Where a number comes from, if it can change from run to run."""

    name: str
    is_computed: bool
    """Whether the data or an earlier region's named sizes decide it. Then even its first value is a name."""


class Symbols(NamedTuple):
    """For each number of a case, its name or None; and the typical value of each name."""

    names: tuple[str | None, ...] = ()
    typical: tuple[tuple[str, int], ...] = ()


class History:
    """The numbers that cases with the same ports have had, when they needed a compile."""

    def __init__(self) -> None:
        self._lowest: Sequence[int] = ()
        self._highest: Sequence[int] = ()

    def symbols_for(self, case: Case, origins: Sequence[Origin | None], device: DeviceDescription) -> Symbols:
        """The first shape is compiled as it is. After it, only sizes that have always been 1 stay fixed."""
        numbers = case.numbers
        # An empty input, such as a decoder's first cache, is about to grow.
        is_first = not self._highest and all(x for x, origin in zip(numbers, origins, strict=True) if origin)
        lowest, highest = (
            [*map(min, self._lowest or numbers, numbers)],
            [*map(max, self._highest or numbers, numbers)],
        )
        names: list[str | None] = []
        values: dict[str, int] = {}
        typical: dict[str, int] = {}
        for number, low, high, origin, label in zip(
            numbers, lowest, highest, origins, case.labels, strict=True
        ):
            may_change = origin and (origin.is_computed or not (is_first or number == 1))
            if not (low != high or may_change) or number >= LARGEST_SIZE:
                names.append(None)
                continue
            name = origin.name if origin and origin.name != Declared.ANY else label
            while values.setdefault(name, number) != number:
                name += "'"
            names.append(name)
            typical[name] = _typical(number, high, device)
        return Symbols(tuple(names), tuple(typical.items()))

    def note(self, case: Case) -> None:
        self._lowest = [*map(min, self._lowest or case.numbers, case.numbers)]
        self._highest = [*map(max, self._highest or case.numbers, case.numbers)]


def _typical(number: int, highest: int, device: DeviceDescription) -> int:
    """A CPU has one executable for all sizes, and a GPU one for each class of `compiler/size_classes.py`."""
    if not device.is_cpu:
        return max(number, 1)
    # Rounded, so that other processes find the executable in the cache.
    return 1 << (max(highest if highest < LARGEST_SIZE else number, _LEAST_TYPICAL) - 1).bit_length()
