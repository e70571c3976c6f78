"""Dynamic shapes, in which a size may be a name whose value is known only when the input is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from cldnn.primitives.core.arguments import integer, sequence
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.errors import Error, blaming, no_such
from cldnn.primitives.core.layout import Layout, Shape
from cldnn.primitives.core.sizes import Size


@dataclass(frozen=True)
class Declared:
    """An input's declared dtype and shape. A named size is dynamic, and a shape of None allows any rank."""

    dtype: DType
    shape: tuple[int | str, ...] | None

    ANY: ClassVar[str] = "?"
    """The name of a dynamic size that is unrelated to any other."""

    @classmethod
    def of(cls, layout: Layout) -> Self:
        return cls(layout.dtype, tuple(_as_declared(size) for size in layout.shape))

    @property
    def fixed_shape(self) -> Shape | None:
        sizes = tuple(size for size in self.shape or () if isinstance(size, int))
        return sizes if sizes == self.shape else None

    def takes(self, shape: Sequence[int | str]) -> bool:
        if self.shape is None:
            return True
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(
            ours == size or isinstance(ours, str) for ours, size in pairs
        )

    def narrowed(self, shape: object) -> Self:
        sizes = tuple(
            s if isinstance(s, str) else integer(s, "a shape", 0) for s in sequence(shape, "a shape")
        )
        if not self.takes(sizes):
            raise Error(
                f"the shape {sizes} does not fit the model's {self.shape}; only named sizes may differ"
            )
        return replace(self, shape=sizes)


def _as_declared(size: int) -> int | str:
    if isinstance(size, Size) and size.name is None:
        raise Error(f"an input's size is a number or a name, not {size}")
    return str(size.name) if isinstance(size, Size) else size


def narrowed_inputs(inputs: Mapping[str, Declared], shapes: object) -> dict[str, Declared]:
    """The inputs, with the sizes that the user has fixed in `shapes`."""
    if not isinstance(shapes, Mapping | None):
        raise Error(f"shapes takes a dict from input name to shape, not {shapes!r}")
    narrowed = dict(inputs)
    for name, shape in (shapes or {}).items():
        if name not in inputs:
            raise no_such("input", name, inputs)
        with blaming(name):
            narrowed[name] = inputs[name].narrowed(shape)
    return narrowed
