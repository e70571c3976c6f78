"""The kernel by which the tuner tells a wrong candidate from a right one."""

import numpy as np
import pytest

from cldnn.kernel_selector.ir.elements import Tensor
from cldnn.primitives.core.dtypes import DType, dtype_of
from cldnn.tuning.difference import difference


def on_device(engine, actual, expected):
    queue = engine._backend.queue(profiling=False)
    tensor = Tensor.dense("y", dtype_of(expected), expected.shape)
    return difference(engine._backend, tensor, queue.buffer_of(actual), queue.buffer_of(expected))


@pytest.mark.parametrize("size", [1, 2**16 + 3])
@pytest.mark.parametrize("dtype", [dtype for dtype in DType if dtype != DType.f64])
def test_the_last_value_counts(engine, rng, dtype, size):
    expected = rng.integers(-100, 100, size).astype(dtype.numpy)
    actual = expected.copy()
    actual[-1] = not expected[-1]
    exact = expected.astype(np.float64)
    assert on_device(engine, actual, expected) == [
        np.float32(np.abs(x).max()) for x in (actual - exact, exact)
    ]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        (np.nan, np.nan, 0),
        (np.inf, np.inf, 0),
        (np.nan, 1, np.inf),
        (1, np.nan, np.inf),
        (-np.inf, np.inf, np.inf),
    ],
)
def test_values_that_are_not_finite(engine, dtype, actual, expected, error):
    pair = (np.array([-3, value, 2], dtype) for value in (actual, expected))
    assert on_device(engine, *pair) == [error, 3]
