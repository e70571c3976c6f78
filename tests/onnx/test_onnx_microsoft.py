"""ONNX Runtime's own operators, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from test_onnx_types import outputs_of

import cldnn
from support import assert_close, assert_within_one_step, normal, refused
from support.onnx_models import assert_agrees, by_onnx_runtime, model_of

RNG = np.random.default_rng(0)


def floats(*shape):
    return normal(RNG, *shape)


def codes(*shape, dtype=np.uint8, top=256):
    return RNG.integers(0, top, shape).astype(dtype)


def scales(*shape):
    return np.float32(RNG.uniform(0.01, 0.02, shape))


def ids(*values):
    return np.int32(values)


def check(device, call, inputs, weights, tolerance=None):
    outputs, _, call = call.rpartition(" := ")
    actual, model = outputs_of(device, f"{outputs or 'y'} = com.microsoft.{call}", inputs, **weights)
    for name, expected in by_onnx_runtime(model, inputs).items():
        assert actual[name].dtype == expected.dtype
        if expected.itemsize == 1:
            assert_within_one_step(actual[name], expected)
        else:
            assert_close(actual[name], expected, tolerance)


X = {"x": floats(2, 5, 32)}
V = {"v": floats(32), "u": floats(32), "b": floats(32), "w": floats(32, 96) / 6, "c": floats(96)}
QKV = {"q": floats(2, 5, 32), "k": floats(2, 7, 32), "v": floats(2, 7, 32)}
PAST = {"pk": floats(2, 4, 3, 8), "pv": floats(2, 4, 3, 8)}
ANGLES = {"cos": np.cos(angles := floats(20, 8)), "sin": np.sin(angles)}
HALF_ANGLES = {name: table[:, :4] for name, table in ANGLES.items()}
IMAGE = {"x": floats(1, 4, 6, 6)}
FILTERS = {"w": floats(4, 4, 3, 3), "b": floats(4)}
BYTES = {"x": codes(2, 4, 6, 6)}
STEPS = {"s": np.float32(0.02), "z": np.uint8(120), "t": np.float32(0.01), "o": np.uint8(100)}
TABLES = {"words": floats(9, 32), "places": floats(8, 32), "kinds": floats(2, 32), **V}
TOKENS = {"i": codes(2, 5, dtype=np.int32, top=9), "s": codes(2, 5, dtype=np.int32, top=2)}
MASK = np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
# ONNX Runtime's products of 8 bits saturate on some CPUs, but not with weights of 7.
SMALL = {
    "w": codes(32, 96, dtype=np.int8, top=64) - 32,
    "s": scales(96),
    "c": V["c"],
    "t": scales(),
    "z": np.uint8(9),
}
CASES = [
    ("Gelu (x)", X, {}),
    ("BiasGelu (x, b)", X, V),
    ("FastGelu (x, b)", X, V),
    ("QuickGelu <alpha = 1.3> (x)", X, {}),
    ("FusedMatMul <alpha = 0.5, transA = 1> (x, x)", X, {}),
    ("FusedMatMul <transB = 1, transBatchA = 1, transBatchB = 1> (x, x)", X, {}),
    ('FusedGemm <activation = "LeakyRelu", activation_alpha = 0.2> (x, w, c)', {"x": floats(3, 32)}, V),
    ('FusedConv <activation = "Relu", pads = [1, 1, 1, 1]> (x, w, b, x)', IMAGE, FILTERS),
    ('FusedConv <activation = "Clip", activation_params = [0.0, 6.0]> (x, w)', IMAGE, FILTERS),
    ('FusedConv <activation = "HardSigmoid", activation_params = [0.1, 0.4]> (x, w, b)', IMAGE, FILTERS),
    ("y, , , y2 := SkipLayerNormalization <epsilon = 0.1> (x, x, v, u, b)", X, V),
    ("SkipLayerNormalization (x, s, v)", X | {"s": floats(5, 32)}, V),
    ("y, , , y2 := SkipSimplifiedLayerNormalization (x, x, v, b)", X, V),
    (
        "y, y2, y3 := EmbedLayerNormalization (i, s, words, places, kinds, v, u, m)",
        TOKENS | {"m": MASK},
        TABLES,
    ),
    ("y, y2 := EmbedLayerNormalization (i, , words, places, , v, u, , s)", TOKENS, TABLES),
    ("Attention <num_heads = 4> (x, w, c, m)", X | {"m": ids(3, 5)}, V),
    ("Attention <num_heads = 4> (x, w, c, m)", X | {"m": ids(4, 5, 1, 2)}, V),
    (
        "Attention <num_heads = 4, mask_filter_value = -2.0> (x, w, c, m, , a)",
        X | {"m": MASK, "a": floats(1, 4, 5, 5)},
        V,
    ),
    (
        "Attention <num_heads = 2, scale = 0.3> (x, w, c, m)",
        X | {"m": codes(2, 5, 5, dtype=np.int32, top=2) | np.eye(5, dtype="i4")},
        V,
    ),
    ("Attention <num_heads = 4, qkv_hidden_sizes = [24, 24, 48]> (x, w, c)", X, V),
    (
        "y, y2 := Attention <num_heads = 4, unidirectional = 1> (x, w, c, , p)",
        X | {"p": floats(2, 2, 4, 3, 8)},
        V,
    ),
    ("MultiHeadAttention <num_heads = 4> (q, k, v, c, m)", QKV | {"m": ids(7, 2)}, {"c": V["c"]}),
    ("MultiHeadAttention <num_heads = 4> (q, pk, pv)", {"q": QKV["q"]} | PAST, {}),
    (
        "y, y2, y3 := MultiHeadAttention <num_heads = 4, unidirectional = 1> (x, x, x, , , a, pk, pv)",
        X | PAST | {"a": floats(2, 1, 5, 8)},
        {},
    ),
    ("RotaryEmbedding (x, i, cos, sin)", X | {"i": codes(2, 5, dtype=np.int64, top=20)}, ANGLES),
    (
        "RotaryEmbedding <interleaved = 1, num_heads = 2, rotary_embedding_dim = 8> (x, i, cos, sin)",
        X | {"i": np.int64([3])},
        HALF_ANGLES,
    ),
    (
        "RotaryEmbedding (x, i, cos, sin)",
        {"x": floats(2, 3, 5, 16), "i": codes(2, 5, dtype=np.int64, top=20)},
        ANGLES,
    ),
    (
        "MatMulBnb4 <K = 32, N = 6, block_size = 16, quant_type = 0> (x, w, s)",
        X,
        {"w": codes(96), "s": scales(12)},
    ),
    (
        "MatMulBnb4 <K = 32, N = 6, block_size = 64, quant_type = 1> (x, w, s)",
        X,
        {"w": codes(96), "s": scales(3)},
    ),
    ("GatherBlockQuantized <block_size = 16> (w, i, t)", TOKENS, {"w": codes(9, 24), "t": scales(9, 3)}),
    (
        "GatherBlockQuantized <block_size = 32, bits = 8> (w, i, t, z)",
        TOKENS,
        {"w": codes(9, 64), "t": scales(9, 2), "z": codes(9, 2)},
    ),
    (
        "GatherBlockQuantized <block_size = 16> (w, i, t, z)",
        TOKENS,
        {"w": codes(9, 40, dtype=ml_dtypes.int4), "t": scales(9, 3), "z": codes(9, 3, dtype=ml_dtypes.int4)},
    ),
    ("DynamicQuantizeMatMul (x, w, s, , c)", X, SMALL),
    ("MatMulIntegerToFloat (x, w, t, s, z)", {"x": codes(2, 5, 32)}, SMALL),
    ("QAttention <num_heads = 4> (x, w, c, t, s, m, z)", {"x": codes(2, 5, 32, top=20), "m": MASK}, SMALL),
    ("QLinearAveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x, s, z, t, o)", BYTES, STEPS),
    (
        "QLinearAveragePool <kernel_shape = [2, 3], strides = [2, 1], channels_last = 1> (x, s, z, s, o)",
        BYTES,
        STEPS,
    ),
    ("QLinearGlobalAveragePool <channels_last = 1> (x, s, z, t, o)", BYTES, STEPS),
    ("QLinearSoftmax <opset = 13, axis = 1> (x, s, z, t, o)", BYTES, STEPS),
    ("QLinearSoftmax <opset = 11, axis = 2> (x, s, z, t, o)", BYTES, STEPS),
    ("QLinearWhere (m, x, s, z, x, t, o, s, o)", BYTES | {"m": floats(6) > 0}, STEPS),
    ("NhwcMaxPool <kernel_shape = [2, 2]> (x)", BYTES, {}),
    (
        "QLinearConv <channels_last = 1> (x, s, z, w, t, n, s, o)",
        BYTES,
        STEPS | {"w": codes(5, 6, 2, 2, dtype=np.int8, top=9) - 4, "n": np.int8(0)},
    ),
    ("QuantizeLinear (x, t, n)", X, STEPS | {"n": np.uint16(30000)}),
]


@pytest.mark.parametrize(("call", "inputs", "weights"), CASES, ids=[case[0] for case in CASES])
def test_on_the_reference_engine(call, inputs, weights):
    check("reference", call, inputs, weights)


@pytest.mark.parametrize("number", range(len(CASES)))
def test_on_the_device(engine, request, number):
    if number % 7 != 1:
        request.getfixturevalue("only_thorough")
    check(engine, *CASES[number])


def test_the_norms_that_it_writes_into_the_standard_domain():
    nodes = "y = LayerNormalization <epsilon = 0.1> (x, v, u) y2 = SimplifiedLayerNormalization (x, v)"
    actual, model = outputs_of("reference", nodes, X, 11, **V)
    for name, expected in by_onnx_runtime(model, X).items():
        assert_close(actual[name], expected)


@pytest.mark.parametrize(
    ("bits", "block", "points"),
    [(4, 32, None), (4, 16, "packed"), (4, 128, "floats"), (8, 64, "packed"), (2, 32, None)],
)
def test_products_with_few_bits(each_engine, bits, block, points):
    depth, width = 200, 37
    blocks = -(-depth // block)
    weights = {"w": codes(width, blocks, block * bits // 8), "s": scales(width * blocks), "b": floats(width)}
    weights["z"] = floats(width * blocks) + 8 if points == "floats" else codes(width * -(-blocks * bits // 8))
    sizes = f"K = {depth}, N = {width}, bits = {bits}, block_size = {block}"
    call = f"MatMulNBits <{sizes}> (x, w, s, {'z' if points else ''}, , b)"
    check(each_engine, call, {"x": floats(2, 1 if bits == 4 else 9, depth)}, weights)


def test_a_product_that_may_round_its_inputs(engine):
    call = "MatMulNBits <K = 64, N = 40, block_size = 32, accuracy_level = 4> (x, w, s)"
    check(engine, call, {"x": floats(7, 64)}, {"w": codes(40, 2, 16), "s": scales(40, 2)}, 0.01)


@pytest.mark.parametrize(
    ("attributes", "more"),
    [
        ("do_rotary = 1", "cos, sin"),
        ("do_rotary = 1, rotary_interleaved = 1, local_window_size = 3, softcap = 2.0", "cos, sin"),
        ("smooth_softmax = 1, scale = 0.1", ""),
        ("scale = 0.2", ", , , , sinks"),
    ],
)
def test_grouped_query_attention_token_by_token(each_engine, engine, request, attributes, more):
    if each_engine is engine and "softcap" not in attributes:
        request.getfixturevalue("only_thorough")
    model = model_of(
        f"""(float[b, n, 128] x, float[b, 2, p, size] pk, float[b, 2, p, size] pv,
            int32[b] last, int32[b, t] mask) => (float[] y, float[] k, float[] v) {{
            s = Shape (mask) t = Gather (s, one) total = Cast <to = 6> (t)
            y, k, v = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2, {attributes}>
                (x, , , pk, pv, last, total{", " * bool(more)}{more}) }}""",
        one=1,
        sinks=floats(4),
        **ANGLES,
    )
    network = cldnn.compile(model, each_engine)
    keys = values = floats(1, 2, 0, 16)
    for count in 5, 1, 1, 3, 1:
        total = keys.shape[2] + count
        inputs = {"x": floats(1, count, 128), "pk": keys, "pv": values, "last": ids(total - 1)}
        assert_agrees(network, model, inputs := inputs | {"mask": np.ones((1, total), np.int32)})
        _, keys, values = by_onnx_runtime(model, inputs).values()


def test_grouped_query_attention_on_a_padded_batch_with_room_to_spare(each_engine):
    inputs = {"q": floats(2, 1, 64), "k": floats(2, 1, 32), "v": floats(2, 1, 32), "last": ids(2, 5)}
    is_used = np.arange(9)[:, None] < inputs["last"][:, None, None, None]
    inputs |= {name: floats(2, 2, 9, 16) * is_used for name in ("pk", "pv")}
    call = "GroupQueryAttention <num_heads = 4, kv_num_heads = 2, do_rotary = 1>"
    call += " (q, k, v, pk, pv, last, total, cos, sin)"
    check(each_engine, f"y, y2, y3 := {call}", inputs, ANGLES | {"total": np.int32(6)})
    with refused("k_scale is not supported"):
        check(each_engine, call.replace("sin)", "sin, , , , cos)"), inputs, ANGLES | {"total": np.int32(6)})


def test_a_quantised_lstm(each_engine):
    weights = {
        "w": codes(2, 32, 24, dtype=np.int8, top=64) - 32,
        "r": codes(2, 6, 24, dtype=np.int8, top=64) - 32,
    }
    weights |= {"s": scales(2) / 2, "z": np.int8([0, 0]), "t": scales(2, 24), "o": np.zeros((2, 24), np.int8)}
    call = (
        'DynamicQuantizeLSTM <hidden_size = 6, direction = "bidirectional"> (x, w, r, , , , , , s, z, t, o)'
    )
    check(each_engine, call, X, weights, 0.03)  # ONNX Runtime rounds the states to 8 bits.


@pytest.mark.parametrize(
    ("x_type", "w_type"), [(np.uint8, np.int8), (np.uint8, np.uint8), (np.int8, np.int8)]
)
def test_products_with_zero_points_from_a_run_are_exact(each_engine, x_type, w_type):
    inputs = {"x": codes(2, 8, 5, 70, dtype=x_type), "z": codes(dtype=x_type)}
    weights = {"m": codes(70, 19, dtype=w_type), "mz": codes(19, dtype=w_type) * (w_type == np.uint8)}
    weights |= {"w": codes(6, 4, 3, 3, dtype=w_type), "wz": codes(6, dtype=w_type)}
    nodes = "y = MatMulInteger (x, m, z, mz) y2 = ConvInteger <group = 2, pads = [1, 0, 2, 1]> (x, w, z, wz)"
    actual, _ = outputs_of(each_engine, nodes, inputs, **weights)
    x, w = (
        inputs["x"] - inputs["z"].astype(int),
        weights["w"] - weights["wz"].astype(int)[:, None, None, None],
    )
    assert np.array_equal(actual["y"], x @ (weights["m"] - weights["mz"].astype(int)))
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(0, 0), (0, 0), (1, 2), (0, 1)]), (3, 3), (2, 3)
    )
    expected = np.einsum(
        "bgcyxij,gfcij->bgfyx", windows.reshape(2, 2, 4, 6, 69, 3, 3), w.reshape(2, 3, 4, 3, 3)
    )
    assert np.array_equal(actual["y2"], expected.reshape(2, 6, 6, 69))


def test_a_dynamically_quantised_layer_is_one_8_bit_kernel(engine):
    model = model_of(
        """(float[2, 24, 256] x) => (float[] y) {
            q, scale, zero = DynamicQuantizeLinear (x) sums = MatMulInteger (q, w, zero)
            f = Cast <to = 1> (sums) both = Mul (scale, s)
            scaled = Mul (f, both) biased = Add (scaled, c) y = Relu (biased) }""",
        **SMALL | {"w": codes(256, 96, dtype=np.int8, top=64) - 32},
    )
    network = cldnn.compile(model, engine)
    assert_agrees(network, model, {"x": floats(2, 24, 256)})
    assert_agrees(network, model, {"x": np.zeros((2, 24, 256), np.float32)})
    assert network.program.nodes["y"].kernel.startswith(("int8", "tensor"))
