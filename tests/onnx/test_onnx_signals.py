"""Fourier transforms against NumPy's, and the rarer operators against PyTorch and ONNX Runtime."""

import numpy as np
import pytest
import torch
from onnx import helper, numpy_helper
from test_onnx_types import outputs_of

import cldnn
from support import assert_close, normal, refused
from support.blocks import random_blocks
from support.onnx_models import assert_agrees, by_onnx_runtime, check_model, model_of


def as_pairs(values):
    return np.stack([values.real, values.imag], -1)


def agrees(device, nodes, inputs, opset=21, **weights):
    actual, model = outputs_of(device, nodes, inputs, opset, **weights)
    for name, expected in by_onnx_runtime(model, inputs).items():
        assert actual[name].dtype == expected.dtype
        assert_close(actual[name], expected)


@pytest.mark.parametrize("length", [1, 2, 63, 400, 509, 1024, 1031, 2 * 521, 8192, 67 * 71])
@pytest.mark.parametrize("parts", [1, 2])
def test_transforms_of_any_length(rng, length, parts):
    x = normal(rng, 2, length, 3, parts)
    signal = x[..., 0] + 1j * x[..., 1:].sum(-1, np.float64)
    nodes = "y = DFT (x, , one) y2 = DFT <inverse = 1> (x, longer, one)"
    actual, _ = outputs_of("reference", nodes, {"x": x}, one=1, longer=length + 3)
    assert_close(actual["y"], as_pairs(np.fft.fft(signal, axis=1)))
    assert_close(actual["y2"], as_pairs(np.fft.ifft(signal, length + 3, axis=1)))


@pytest.mark.parametrize("length", [400, 1031])
def test_a_real_signal_there_and_back(engine, rng, length):
    x = normal(rng, 3, length, 1)
    nodes = "y = DFT <onesided = 1> (x) y2 = DFT <onesided = 1, inverse = 1> (y, length)"
    actual, _ = outputs_of(engine, nodes, {"x": x}, length=length)
    assert_close(actual["y"], as_pairs(np.fft.rfft(x[..., 0].astype(float))))
    assert_close(actual["y2"], x)


@pytest.mark.parametrize("length", [20, 256])
def test_the_angle_of_a_negative_real_bin_is_positive(engine, length):
    x = np.float32([-3, -1] * (length // 2)).reshape(1, -1, 1)
    real, imaginary = outputs_of(engine, "y = DFT (x)", {"x": x})[0]["y"][0, [0, length // 2]].T
    assert real.tolist() == [-2 * length, -length]
    assert ((imaginary > 0) & (imaginary < 1e-12)).all()


def test_a_long_transform_takes_little_work():
    model = model_of("(float[1, 262144, 2] x) => (float[] y) { y = DFT (x) }")
    weights = [x.values.size for x in cldnn.from_onnx(model) if isinstance(x, cldnn.primitives.Data)]
    assert sum(weights) < 8 * 262144


def test_a_mel_spectrogram_of_signals_of_any_length(each_engine, rng):
    model = model_of(
        """(float[b, n, 1] x) => (float[] y) {
            window = HannWindow (length) s = STFT (x, step, window, length)
            power = ReduceSumSquare <keepdims = 0> (s, last)
            mel = MelWeightMatrix (bands, length, rate, low, high) y = MatMul (power, mel) }""",
        length=400,
        step=160,
        last=[3],
        bands=40,
        rate=16000,
        low=np.float32(20),
        high=np.float32(7600),
    )
    network = cldnn.compile(model, each_engine)
    for shape in (1, 4000, 1), (2, 1777, 1), (1, 400, 1):
        assert_agrees(network, model, {"x": normal(rng, *shape)}, 1e-4)
    with refused("frames of 400 samples"):
        network.run({"x": normal(rng, 1, 399, 1)})


def test_col2im(each_engine, rng):
    x = normal(rng, 2, 3 * 6, 4 * 6)
    nodes = "y = Col2Im <strides = [2, 1], pads = [1, 1, 1, 1], dilations = [1, 2]> (x, image, block)"
    actual, _ = outputs_of(each_engine, nodes, {"x": x}, image=[7, 8], block=[2, 3])
    assert_close(actual["y"], torch.nn.functional.fold(torch.tensor(x), (7, 8), (2, 3), (1, 2), 1, (2, 1)))


def test_a_deformable_convolution(each_engine, rng):
    inputs = {
        "x": normal(rng, 2, 8, 7, 6),
        "offsets": 2 * normal(rng, 2, 48, 4, 4),
        "mask": normal(rng, 2, 24, 4, 4),
    }
    nodes = """y = DeformConv <group = 2, offset_group = 4, strides = [2, 1], pads = [1, 0, 1, 0],
        dilations = [1, 2]> (x, w, offsets, b, mask)"""
    agrees(each_engine, nodes, inputs, 22, w=normal(rng, 6, 4, 3, 2), b=normal(rng, 6))


@pytest.mark.parametrize("size", [1, 3, 20])
def test_determinants(each_engine, rng, size):
    x = normal(rng, 2, 3, size, size)
    x[0, 0], x[0, 1], x[0, 2, :, 0] = np.eye(size)[::-1], np.eye(size)[rng.permutation(size)], 0
    y = outputs_of(each_engine, "y = Det (x)", {"x": x})[0]["y"]
    np.testing.assert_allclose(y, np.linalg.det(x.astype(float)), rtol=1e-4)


@pytest.mark.parametrize("attributes", ["sorted = 0", "axis = 1", "axis = 0, sorted = 0"])
@pytest.mark.cases(2)
def test_unique_at_any_size(each_engine, rng, attributes):
    model = model_of(f"""(float[a, b] x) => (float[] y, int64[] i, int64[] j, int64[] n) {{
        y, i, j, n = Unique <{attributes}> (x) }}""")
    network = cldnn.compile(model, each_engine)
    for shape in (3, 9), (40, 4), (1, 1):
        assert_agrees(
            network, model, {"x": rng.integers(-1, 1 + ("axis" not in attributes) * 9, shape).astype("f4")}
        )


@pytest.mark.parametrize("flag", [True, False])
def test_an_optional_that_the_data_decides(each_engine, flag):
    model = model_of("""(float[2] x, bool flag) => (float[2] y) {
        o = If (flag) <then_branch = a () => (optional(float[2]) s) { n = Neg (x) s = Optional (n) },
            else_branch = b () => (optional(float[2]) e) { e = Optional <type = float[2]> () }>
        has = OptionalHasElement (o)
        y = If (has) <then_branch = c () => (float[2] v) { v = OptionalGetElement (o) },
            else_branch = d () => (float[2] u) { u = Identity (x) }> }""")
    y = cldnn.compile(model, each_engine).run({"x": [1, 2], "flag": flag})["y"]
    assert y.tolist() == ([-1, -2] if flag else [1, 2])


def test_a_map_over_a_sequence(rng):
    nodes = """s = SplitToSequence (x)
        t = SequenceMap (s, x) <body = f (float[] a, float[] b) => (float[] c) { c = Add (a, b) }>
        y = ConcatFromSequence <axis = 0> (t)"""
    agrees("reference", nodes, {"x": normal(rng, 3, 2)})


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_ngrams(each_engine, rng, mode):
    nodes = f"""y = TfIdfVectorizer <mode = "{mode}", min_gram_length = 1, max_gram_length = 3,
        max_skip_count = 2, ngram_counts = [0, 2, 6], ngram_indexes = [4, 0, 1, 3, 2],
        pool_int64s = [1, 5, 0, 1, 2, 2, 1, 0, 2], weights = [1.0, 2.0, 3.0, 4.0, 5.0]> (x)"""
    agrees(each_engine, nodes, {"x": rng.integers(0, 3, (3, 14))})


@pytest.mark.parametrize(
    "functions",
    [
        'activations = ["HardSigmoid", "Softsign", "ScaledTanh"], activation_alpha = [0.3, 2.0], '
        "activation_beta = [0.4, 0.5]",
        'activations = ["Sigmoid", "LeakyRelu", "Affine"], activation_alpha = [0.2, 0.5], '
        "activation_beta = [0.1]",
        'activations = ["Sigmoid", "Elu", "ThresholdedRelu"], activation_alpha = [0.7, 0.05]',
        'activations = ["Sigmoid", "Tanh", "Softplus"]',
    ],
)
def test_a_recurrent_layers_activations(rng, functions):
    weights = {"w": normal(rng, 1, 12, 4), "r": normal(rng, 1, 12, 3)}
    agrees(
        "reference",
        f"y = LSTM <hidden_size = 3, {functions}> (x, w, r)",
        {"x": normal(rng, 4, 2, 4)},
        **weights,
    )


def test_weights_in_a_gguf_type(engine, rng):
    (stored, values), x = random_blocks(rng, "Q5_1", 20, 64), normal(rng, 3, 64)
    nodes = (
        'w = DequantizePacked <format = "gguf:q5_1", shape = [20, 64]> (packed) y = Gemm <transB = 1> (x, w)'
    )
    assert_close(outputs_of(engine, nodes, {"x": x}, 29, packed=stored.ravel())[0]["y"], x @ values.T)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weights(indices):
    model = model_of("(float[2, 3] x) => (float[2, 3] y) { y = Add (x, w) }")
    values = numpy_helper.from_array(np.float32([7, 8]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])
    model.graph.sparse_initializer.append(sparse)
    check_model("reference", model, {"x": np.ones((2, 3), np.float32)})
