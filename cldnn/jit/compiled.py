"""What compiling a topology gives for one set of input shapes."""

from dataclasses import dataclass, field
from typing import Generic

from cldnn.compiler.report import CompiledNode
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.layout import Shape
from cldnn.runtime.executable import Executable, K


@dataclass(frozen=True, eq=False)
class Compiled(Generic[K]):
    executable: Executable[K] | None
    """None where the host has the `wanted` value already."""
    nodes: tuple[CompiledNode, ...] = ()
    warnings: tuple[str, ...] = ()
    """They hold each time that it is loaded."""
    empty: dict[str, tuple[DType, Shape]] = field(default_factory=dict)
    """The outputs that hold no values."""
    wanted: str | None = None
    """A node whose value decides a shape. The executable then computes only that."""
    pins: bool = False
    """Whether later executables take that value as an input, and are not specialised for it."""

    @property
    def is_static(self) -> bool:
        """Whether this executable alone gives every output, whatever the inputs hold."""
        return not (self.wanted or self.empty)
