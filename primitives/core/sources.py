"""The primitives that read no other node."""

from dataclasses import dataclass, field, replace
from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike

from cldnn.primitives.core.arrays import as_array, convert
from cldnn.primitives.core.dtypes import Array, DType, dtype_of, exact_dtype_of
from cldnn.primitives.core.encoded_matrix import EncodedMatrix
from cldnn.primitives.core.layout import Format, Layout, Shape
from cldnn.primitives.core.primitive import Primitive
from cldnn.primitives.core.quantization import Quantization


@dataclass(frozen=True)
class Source(Primitive):
    """A primitive with no inputs."""

    input_fields = ()
    takes_epilogue = False


@dataclass(frozen=True)
class InputLayout(Source):
    """A tensor that the user gives for each run."""

    layout: Layout

    def normalise(self) -> None:
        self.require(
            isinstance(self.layout, Layout),
            f"layout takes a Layout(dtype, format, shape), not {self.layout!r}",
        )

    def infer(self) -> Layout:
        return self.layout


@dataclass(frozen=True)
class Stored(Source):
    """A source with its own copy of an array, so that later changes to the caller's have no effect."""

    array: ArrayLike = field(repr=False, compare=False)

    def normalise(self) -> None:
        given = as_array(self.array)
        own = np.array(convert(given, dtype_of(given)), order="C")
        own.flags.writeable = False
        object.__setattr__(self, "array", own)

    @property
    def values(self) -> Array:
        return cast(Array, self.array)

    def infer(self) -> Layout:
        return Layout(exact_dtype_of(self.values), Format.bfyx, self.values.shape)


@dataclass(frozen=True)
class Data(Stored):
    """A constant, such as a layer's weights. With a quantisation, `array` holds the stored integers."""

    quantization: Quantization | None = None

    def normalise(self) -> None:
        super().normalise()
        if self.quantization is not None:
            self.infer()

    @classmethod
    def sharing(cls, id: str, array: Array) -> Self:
        """Without a copy, for an array of a stored type that nothing can change."""
        data = cls(id, np.empty(0, array.dtype))
        object.__setattr__(data, "array", array)
        return data

    def infer(self) -> Layout:
        return replace(super().infer(), quantization=self.quantization)


@dataclass(frozen=True)
class Encoded(Source):
    """A constant matrix that stays packed. No pass computes with its values, and kernels decode them."""

    matrix: EncodedMatrix
    dtype: DType = DType.f32

    @property
    def fixes_dtype(self) -> bool:
        return True

    @property
    def values(self) -> Array:
        return self.matrix.values

    def infer(self) -> Layout:
        return Layout(self.dtype, Format.bfyx, self.matrix.shape)


@dataclass(frozen=True)
class Variable(Source):
    """A tensor that each network keeps between runs."""

    @property
    def fixes_dtype(self) -> bool:
        return True

    @property
    def values(self) -> Array:
        """Its initial values."""
        raise NotImplementedError


@dataclass(frozen=True)
class MutableData(Stored, Variable):
    """A tensor that each network keeps between runs, starting from `array`. Training changes it."""


@dataclass(frozen=True)
class Filled(Variable):
    """A variable of the engine's own, such as an optimiser's state."""

    fill: float = 0
    shape: Shape = ()
    dtype: DType = DType.f32
    like: str | None = None
    """The variable whose format it shares."""

    @property
    def values(self) -> Array:
        return np.broadcast_to(np.array(self.fill, self.dtype.numpy), self.shape)

    def infer(self) -> Layout:
        return Layout(self.dtype, Format.bfyx, self.shape)


# Any expression may read these. They are data on the device, so changing one rebuilds nothing.
LEARNING_RATE, MOMENTUM, WEIGHT_DECAY, RUN = "<learning rate>", "<momentum>", "<weight decay>", "<run>"
DRAW, UNSEEDED_DRAW = "<draw>", "<unseeded draw>"
"""These count the executions that draw random numbers: one from 0, and one from a random start."""
COUNTERS = RUN, DRAW, UNSEEDED_DRAW
SETTINGS = {
    setting.id: setting
    for setting in (
        Filled(LEARNING_RATE, 1e-5),
        Filled(MOMENTUM, 0.9),
        Filled(WEIGHT_DECAY, 0.0005),
        *(Filled(id, 0, dtype=DType.i32) for id in COUNTERS),
    )
}
