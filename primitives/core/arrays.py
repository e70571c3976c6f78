"""Converts users' values to arrays of a known dtype, and refuses conversions that would lose data."""

from typing import Any, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from cldnn.primitives.core import dlpack
from cldnn.primitives.core.dtypes import ALL_FLOATS, Array, DType, holds_floats, holds_numbers
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.sizes import Dim


def is_plain(values: object) -> TypeGuard[Array]:
    """Whether it needs no check and no conversion, which would show in a short run."""
    return type(values) is np.ndarray and values.dtype.kind in "biuf"


def as_array(values: ArrayLike) -> Array:
    if is_plain(values):
        return values
    if np.ma.is_masked(values):
        raise Error("the array has masked values; replace them with .filled(value)")
    try:
        # A layer's parameter in PyTorch gives up its values only once it is detached.
        array = _from_any(getattr(values, "detach", lambda: values)())
    except (TypeError, ValueError, RuntimeError, BufferError) as cause:
        raise Error(f"the values do not form an array ({cause}); pass a NumPy array") from cause
    if not holds_numbers(array):
        raise Error(f"the array holds {array.dtype} values; pass real numbers")
    return array


def _from_any(values: Any) -> Array:
    # PyTorch hands NumPy no bf16.
    is_readable = hasattr(values, "__array__") and str(getattr(values, "dtype", "")) != "torch.bfloat16"
    if not isinstance(values, np.ndarray) and not is_readable and hasattr(values, "__dlpack__"):
        return dlpack.imported(values)
    return np.asarray(values)


def convert(array: Array, dtype: DType) -> Array:
    """`array` as `dtype`. Floats may be rounded; any other change of a value is refused."""
    if array.dtype == dtype.numpy:
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype.numpy)
    lost = np.isinf(converted) & np.isfinite(array) if dtype in ALL_FLOATS else converted != array
    if lost.any():
        raise Error(f"{dtype} cannot hold the value {array[lost][0]}; rescale the data or use another dtype")
    return converted


class Interval(NamedTuple):
    """The whole numbers from `start` up to `stop`. Unlike a `range`, it can hold symbolic sizes."""

    start: Dim
    stop: Dim


def check_indices(indices: Array, allowed: range | Interval) -> None:
    if not indices.size:
        return
    is_whole = not holds_floats(indices) or bool(
        (np.isfinite(indices) & (indices == np.trunc(indices))).all()
    )
    if is_whole and allowed.start <= int(indices.min()) and int(indices.max()) < allowed.stop:
        return
    start, stop = int(allowed.start), int(allowed.stop)
    indices = indices.astype(np.float64) if indices.itemsize == 2 and holds_floats(indices) else indices
    wrong = ~((indices >= start) & (indices < stop) & (indices == np.trunc(indices)))
    raise Error(
        f"the {'index' if start else 'label'} {indices[wrong][0]} is out of range; "
        f"use whole numbers from {start} to {stop - 1}"
    )
