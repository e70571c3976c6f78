"""The statistics that calibration gathers for a tensor, and the scale and zero point chosen from them."""

import numpy as np

from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.quantization import Quantization

_STEPS = 255
_SHRINKINGS = np.geomspace(1, 1 / 32, 81)
_LEAST_SCALE = 2.0**-60

# A bin is the upper half of an f32's bits, so no range has to be known beforehand.
_BINS = np.arange(2**16, dtype=np.uint32)
_CENTRES = (_BINS << 16 | 0x8000).view(np.float32)


class Statistics:
    """A histogram of one tensor's values over all batches, and each feature's peak and mean."""

    def __init__(self) -> None:
        self._counts = np.zeros(len(_BINS), np.int64)
        self._low = self._high = 0.0
        self._peaks: list[Array] = []
        self._means: list[Array] = []
        self._sizes: list[int] = []

    @property
    def peaks(self) -> Array:
        """Each feature's largest magnitude."""
        return np.asarray(np.max(self._peaks, axis=0), np.float64)

    @property
    def means(self) -> Array:
        return np.asarray(np.average(self._means, axis=0, weights=self._sizes))

    def add(self, values: Array) -> None:
        if not values.size:
            raise Error("it is empty in a calibration batch; leave that batch out")
        if not np.isfinite(values).all():
            raise Error("it holds NaN or infinity in a calibration batch; check the batches and the weights")
        self._low, self._high = min(self._low, float(values.min())), max(self._high, float(values.max()))
        others = tuple(axis for axis in range(values.ndim) if axis != 1)
        self._peaks.append(np.abs(values).max(others))
        self._means.append(values.mean(others, np.float64))
        self._sizes.append(values.size)
        inexact = values[values != 0].astype(np.float32)
        self._counts += np.bincount(inexact.view(np.uint32) >> 16, minlength=len(_BINS))

    def quantization(self) -> Quantization:
        """The u8 quantisation with the least squared error. It may clip outliers to get finer steps."""
        seen = self._counts > 0
        values, counts = _CENTRES[seen].astype(np.float64).clip(self._low, self._high), self._counts[seen]
        lows, highs = self._low * _SHRINKINGS, self._high * _SHRINKINGS
        below = (lows[:, None] - values).clip(0) ** 2 @ counts
        above = (values - highs[:, None]).clip(0) ** 2 @ counts
        scales = (highs - lows[:, None]) / _STEPS
        errors = below[:, None] + above + counts.sum() * scales**2 / 12
        low, high = np.unravel_index(errors.argmin(), errors.shape)
        scale = max(float(scales[low, high]), _LEAST_SCALE)
        return Quantization(scale, np.rint(-lows[low] / scale))
