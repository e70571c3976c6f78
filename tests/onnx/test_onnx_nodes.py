"""ONNX's own node tests, through the backend interface.

All run on the reference engine, and a part on the device. With --thorough, all run there too.
"""

import warnings
from functools import cache, partial

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from torch.nn import functional

import cldnn
from cldnn.onnx import backend
from cldnn.onnx.rule import NEWEST_OPSET, RULES
from cldnn.onnx.tensors import DTYPES

ONE_IN = 24
BF16_RTOL = 2**-6
"""What ONNX's own runner allows: its expected values are rounded at each step."""

# Those of operators that have a rule. Any other refusal of such an operator is a failure.
REFUSED = {"test_dequantizepacked": "", "test_scan_sum": "opset 8"}
RANDOM = "test_bernoulli", "test_training_dropout", "test_training_dropout_default"
RANDOM += "test_bernoulli_double", "test_bernoulli_seed"
RANDOM += "test_training_dropout_mask", "test_training_dropout_default_mask"
"""They expect NumPy's draws. `test_onnx_random.py` tests the distributions instead."""


def dilated_average(x):
    """Cells past the input's end are not padding, and do not count."""
    windows = functional.pad(x, [0, 1] * 3, value=np.nan).unfold(2, 9, 3).unfold(3, 9, 3).unfold(4, 9, 3)
    return windows[..., ::2, ::2, ::2].nanmean((5, 6, 7))


def inverse_dft(x, axis=1):
    return torch.view_as_real(torch.fft.ifft(torch.view_as_complex(x), dim=int(axis)))


# Where the stated values miss the float64 result by more than their tolerance, it stands in for them.
MISSTATED = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": dilated_average,
    "test_dft_inverse": inverse_dft,
    "test_dft_inverse_opset19": inverse_dft,
}
# These were computed in f16, and miss float64 by nearly all of their tolerance. It always stands in for them.
STATED_IN_F16 = {
    "test_attention_4d_fp16": functional.scaled_dot_product_attention,
    "test_attention_4d_causal_fp16": partial(functional.scaled_dot_product_attention, is_causal=True),
}
# 0.5 / (5 / 255) is a tie in f32, which kernels compute in, but not in the reference engine's float64.
ONLY_IN_F32 = {"test_dynamicquantizelinear"}


@cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        found = load_model_tests(kind="node")
    return {
        case.name: case
        for case in found
        if case.model
        and "_expanded" not in case.name
        and all(node.domain in ("", "ai.onnx") for node in case.model.graph.node)
        and all(
            v.type.tensor_type.elem_type in DTYPES
            for v in (*case.model.graph.input, *case.model.graph.output)
        )
    }


def pytest_generate_tests(metafunc):
    names = list(cases())
    on_device = names if metafunc.config.getoption("thorough") else sorted({*names[::ONE_IN], *ONLY_IN_F32})
    on_host = [name for name in names if name not in ONLY_IN_F32]
    metafunc.parametrize("name", on_device if "engine" in metafunc.fixturenames else on_host)


def as_arrays(values):
    return [numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else np.asarray(v) for v in values]


def check_case(case, device):
    for inputs, outputs in case.data_sets:
        inputs, outputs = as_arrays(inputs), as_arrays(outputs)
        if oracle := (MISSTATED | STATED_IN_F16).get(case.name):
            exact = oracle(*(torch.tensor(x, dtype=torch.float64) for x in inputs)).numpy()
            if case.name in STATED_IN_F16 or misses(outputs[0], exact, case):
                outputs = [exact.astype(outputs[0].dtype)]
        try:
            actual = backend.run_model(case.model, inputs, device)
        except cldnn.Error as error:
            if not is_refusal_expected(case, str(error)):
                raise
            pytest.xfail(f"refused: {error}")
        for ours, theirs in zip(actual, outputs, strict=True):
            if case.name in RANDOM:
                assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
                continue
            if theirs.dtype.name.endswith("int4"):
                assert ours.dtype == theirs.dtype
                ours, theirs = ours.astype(int), theirs.astype(int)
            rtol = max(case.rtol, BF16_RTOL) if theirs.dtype.name == "bfloat16" else case.rtol
            np.testing.assert_allclose(ours, theirs, rtol, case.atol, strict=True)


def misses(stated, exact, case):
    return not np.allclose(exact.astype(stated.dtype), stated, case.rtol, case.atol)


def is_refusal_expected(case, message):
    lacks_rule = any(("", node.op_type) not in RULES for node in case.model.graph.node)
    is_newer = any(opset.version > NEWEST_OPSET for opset in case.model.opset_import)
    return (
        lacks_rule
        or is_newer
        or any(case.name.startswith(n) and cause in message for n, cause in REFUSED.items())
    )


def test_on_the_reference_engine(name):
    check_case(cases()[name], "reference")


def test_on_the_device(engine, name):
    check_case(cases()[name], engine.name)
