"""A primitive that runs a user's OpenCL kernel."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial

from numpy.typing import ArrayLike

from cldnn.primitives.core.arguments import integer
from cldnn.primitives.core.arrays import as_array
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import node_error
from cldnn.primitives.core.layout import Format, Layout
from cldnn.primitives.core.primitive import NodeId, Primitive


@dataclass(frozen=True)
class CustomKernel(Primitive):
    """Runs the one kernel in `source`, on a pointer for each input and then one for the output.

    All are row-major. Float and quantised inputs arrive as `float`, and the others as they are stored.
    """

    inputs: Sequence[NodeId]
    source: str
    layout: Layout
    _: KW_ONLY
    work_items: int | None = None
    """Along dimension 0. By default, one for each value of the output."""
    meaning: Callable[..., ArrayLike] | None = None
    """The reference implementation in NumPy, which the reference engine runs."""

    input_fields = ("inputs",)
    takes_epilogue = False

    @property
    def fixes_dtype(self) -> bool:
        return True

    def terms(self, layouts: Mapping[NodeId, Layout]) -> int:
        return sys.maxsize  # It is never folded on the host.

    def normalise(self) -> None:
        self.require(isinstance(self.source, str), "source takes OpenCL C as a string")
        self.require(
            isinstance(self.layout, Layout)
            and self.layout.format == Format.bfyx
            and not self.layout.is_quantized_per_feature,
            f"layout takes the output's Layout, in bfyx and with at most one scale; not {self.layout!r}",
        )
        if self.work_items is not None:
            self._coerce("work_items", partial(integer, least=1))

    def output_layout(self, *inputs: Layout) -> Layout:
        return self.layout

    def output_format(self, input_format: Format) -> Format:
        return Format.bfyx

    def compute(self, *inputs: Array) -> Array:
        if self.meaning is None:
            raise node_error(self.id, "the reference engine cannot run OpenCL C; give the kernel a meaning")
        return as_array(self.meaning(*inputs))
