"""What compiling a region gives, and the cases that it is right for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic

from cldnn.compiler.report import CompiledNode
from cldnn.frontend.control import Continuation, HostResult
from cldnn.primitives.core.size_evaluation import Evaluator, evaluator
from cldnn.primitives.core.sizes import LARGEST_SIZE, Dim
from cldnn.runtime.executable import Executable, K


@dataclass(frozen=True, eq=False)
class Domain:
    """The numbers of the cases that an executable serves."""

    pattern: tuple[Dim, ...] = ()
    """What each number has to be."""
    symbols: dict[str, int] = field(default_factory=dict)
    """The position among the numbers of each named size."""
    guards: tuple[Dim, ...] = ()
    """None may be negative. The likeliest to fail come first."""

    def values_for(self, numbers: Sequence[int]) -> list[int] | None:
        """Those of the named sizes, or None if the numbers lie outside."""
        values = [numbers[position] for position in self.symbols.values()]
        return values if self._evaluate(values) == numbers and max(values, default=0) < LARGEST_SIZE else None

    @cached_property
    def _evaluate(self) -> Evaluator:
        return evaluator(list(self.symbols), self.pattern, self.guards)


@dataclass(frozen=True, eq=False)
class Compiled(Generic[K]):
    executable: Executable[K] | None
    """None if the region leaves nothing for the device to do."""
    nodes: tuple[CompiledNode, ...] = ()
    warnings: tuple[str, ...] = ()
    """They hold each time that it is loaded."""
    domain: Domain = field(default_factory=Domain)
    specialised: tuple[str, ...] = ()
    """Which sizes that were to be named are fixed instead, and why."""
    results: dict[str, HostResult] = field(default_factory=dict)
    then: Continuation | None = None
    outputs: tuple[str, ...] = ()
    """The model's, if this is its last region."""

    @property
    def is_static(self) -> bool:
        """Whether this executable alone gives every output, whatever the inputs hold."""
        return not (self.then or self.results)
