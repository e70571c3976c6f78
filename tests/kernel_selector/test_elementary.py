"""The functions of `elementary.h`, value by value."""

import numpy as np
import pytest
import torch

from cldnn import Layout
from cldnn.primitives.core.formulas import Formula
from cldnn.primitives.expr.expression import Read, call
from support import run

SIZES = np.concatenate([np.geomspace(1e-30, 1, 2000), np.linspace(0, 10, 8000), np.linspace(10, 120, 2000)])
SIZES = np.concatenate([SIZES, np.arange(6000) * np.pi / 2, np.geomspace(1e3, 1e9, 1000)])
X = np.concatenate([SIZES, -SIZES, [np.inf, -np.inf, np.nan, 3e38, -3e38, 88.72, 88.73]]).astype(np.float32)


@pytest.mark.parametrize("function", ["exp", "erf", "erfc", "tanh", "sqrt", "rsqrt", "abs", "sin", "cos"])
def test_the_relative_error(engine, function):
    formula = Formula("y", ("x",), call(function, Read("x")), Layout("f32", "bfyx", X.shape), False)
    expected = getattr(torch, function)(torch.from_numpy(X).double()).float().numpy()
    tolerance = 1e-6 + (2e-7 * np.nan_to_num(X).clip(0, 10) ** 2 if function == "erfc" else 0)
    is_close = np.isclose(run(engine, [formula], {"x": X}), expected, tolerance, 2e-38, equal_nan=True)
    assert list(X[~is_close]) == []
