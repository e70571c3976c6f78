"""Generates index arithmetic as source text.

A kernel template has a few flat loop variables, each of which counts through a group of the problem's axes.
Arithmetic on them is unsigned, so a negative index wraps, and one comparison checks both ends of a bound.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from cldnn.kernel_selector.codegen.dialect import Dialect
from cldnn.kernel_selector.codegen.size_arguments import SizeArguments
from cldnn.kernel_selector.ir.elements import Bound, DynamicOffset, Element
from cldnn.kernel_selector.ir.indexing import Axes, Index, extent
from cldnn.primitives.core.sizes import typical


@dataclass(frozen=True)
class Addressing:
    """The axes behind each of a kernel's flat variables, and the kernel's vector width."""

    variables: Mapping[str, Axes]
    width: int
    dialect: Dialect

    @property
    def sizes(self) -> SizeArguments:
        return self.dialect.sizes

    def lane_stride(self, indexed: Element | Index, along: str) -> int | None:
        return 0 if self.width == 1 else indexed.lane_stride(self.variables[along], self.width)

    def only_ends_leave(self, element: Element, along: str) -> bool:
        """Whether a vector is contiguous, so that checking its first and last lanes checks all of them."""
        return self.width > 4 and element.is_contiguous(self.variables[along], self.width)

    def is_aligned(self, address: Index, along: str) -> bool:
        return address.is_aligned(self.variables[along], self.width)

    def checks(self, bounds: tuple[Bound, ...], lane: str | None = None) -> list[str]:
        return [f"({self.index(bound.index, lane)} < {self.sizes.unsigned(bound.limit)})" for bound in bounds]

    def index(self, index: Index, lane: str | None = None) -> str:
        """`index` in the flat variables. The one that `lane` names is offset by the lane's number."""
        terms = []
        for name, axes in self.variables.items():
            below = 1
            for length, stride in index.runs(axes):
                text = f"({name} + lane)" if name == lane else name
                above = below * length
                if stride:
                    text = self.sizes.quotient(text, below) if below != 1 else text
                    text = self.sizes.remainder(text, length) if above != extent(axes) else text
                    sign, factor = self._signed(stride)
                    terms.append(f"{sign} {text}" + (f" * {factor}" if stride not in (1, -1) else ""))
                below = above
        for offset, stride in index.terms:
            if isinstance(offset, DynamicOffset):
                terms.append(f"+ {self.dialect.first_word(offset.source)} * {self.sizes.unsigned(stride)}")
        if index.constant or not terms:
            terms.append(" ".join(self._signed(index.constant)))
        # A leading minus would bind tighter than a division.
        return " ".join(["0u", *terms]).removeprefix("0u + ")

    def _signed(self, number: int) -> tuple[str, str]:
        return (
            ("-", self.sizes.unsigned(-number)) if typical(number) < 0 else ("+", self.sizes.unsigned(number))
        )
