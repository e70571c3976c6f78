"""Synthetic contents for a problem's tensors, and the tolerance for comparing two kernels' results."""

import math
import zlib
from dataclasses import dataclass

import numpy as np

from cldnn.kernel_selector.candidates.generic.running_softmax import moving_band
from cldnn.kernel_selector.ir.elements import EncodedTensor, Tensor
from cldnn.kernel_selector.ir.indexing import extent
from cldnn.kernel_selector.ir.problems import Attention, ChainedProducts, Contraction, Problem
from cldnn.primitives.core.dtypes import FLOATS, SMALL_INTEGERS, Array, DType
from cldnn.primitives.core.precision import Precision

_PERIOD = 100_003
"""Values repeat after so many, which is quick to make. It is prime, so no stride lines up with it."""

_TOLERANCES = {DType.f32: 1e-4, DType.f16: 4e-3, DType.bf16: 3e-2}


@dataclass(frozen=True)
class Operand:
    """One of a problem's tensors, with the recipe for its synthetic values."""

    tensor: Tensor
    is_written: bool
    spread: float | None
    """The standard deviation of its reals; or None for values near 1, as scales and variances need."""
    tolerance: float

    def pattern(self) -> Array:
        """The values that are repeated to fill the tensor. They are deterministic."""
        dtype, size = self.tensor.dtype, math.prod(self.tensor.shape)
        if isinstance(self.tensor, EncodedTensor):  # Any bytes are codes, so all planes may hold scales.
            dtype = self.tensor.encoding.dtype
            size = self.tensor.nbytes // dtype.itemsize
        random, count = np.random.default_rng(zlib.crc32(self.tensor.name.encode())), min(size, _PERIOD)
        values: Array
        if dtype in FLOATS:
            values = random.normal(0, self.spread, count) if self.spread else random.uniform(0.25, 1, count)
        elif dtype in SMALL_INTEGERS:
            values = random.integers(max(dtype.limits[0], -48), 48, count)
        else:
            values = random.integers(0, 2 if dtype == DType.bool else 4, count)
        return values.astype(dtype.numpy)

    def allows(self, error: float, largest: float) -> bool:
        """Whether `error` is within tolerance. An 8- or 16-bit result may be off by one, from rounding."""
        dtype = self.tensor.dtype
        return error <= (self.tolerance * largest if dtype in FLOATS else dtype in SMALL_INTEGERS)


def operands_of(problem: Problem) -> tuple[Operand, ...]:
    """The problem's operands, scaled so that sums are near 1 and of both signs: no activation hides them."""
    tensors, written = problem.tensors, {tensor.name for tensor in problem.written}
    spreads = {tensor.name: 1.0 for tensor in tensors if math.prod(tensor.shape) >= extent(problem.kept)}
    if isinstance(problem, Contraction) or len(problem.term_elements) == 2:
        first, second = problem.term_elements[0], problem.term_elements[-1]
        spreads |= {first.tensor.name: 1.0, second.tensor.name: extent(problem.folded) ** -0.5}
    for tensor in _encoded(problem):
        spreads[tensor.name] = extent(problem.folded) ** -0.5 / 2**tensor.encoding.bits
    tolerances = {t: max(_TOLERANCES.get(t.dtype, 0), _rounding_of_factors(problem)) for t in tensors}
    return tuple(Operand(t, t.name in written, spreads.get(t.name), tolerances[t]) for t in tensors)


def can_stand_in(problem: Problem) -> bool:
    """Whether synthetic values take the time of real ones.

    A cache's time depends on how full it is, and recomputed weights need the statistics of their own scores.
    """
    return not (
        problem.depends_on_data
        or problem.has_doubles
        or isinstance(problem, ChainedProducts)
        or (isinstance(problem, Attention) and moving_band(problem))
    )


def _encoded(problem: Problem) -> list[EncodedTensor]:
    return [tensor for tensor in problem.tensors if isinstance(tensor, EncodedTensor)]


def _rounding_of_factors(problem: Problem) -> float:
    """The tolerance for what a kernel may round before it multiplies. tf32 has the mantissa of f16."""
    if any(tensor.encoding.rounds_inputs for tensor in _encoded(problem)):
        return _TOLERANCES[DType.bf16]  # It has 8 bits too.
    if isinstance(problem, Contraction | Attention) and problem.precision != Precision.f32:
        return _TOLERANCES[problem.narrow_type or DType.f16]
    # Attention rounds its weights to the type of the values.
    return _TOLERANCES[problem.narrow_type or DType.f32] if isinstance(problem, Attention) else 0
