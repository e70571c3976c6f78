"""What each primitive means, against oracles that share no code with the engine."""

import math

import numpy as np
import onnxruntime
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, mutually_broadcastable_shapes
from onnx import TensorProto, helper

import cldnn
from cldnn import primitives as p
from support import assert_close, normal, run, topology_of

sizes = st.integers(1, 4)


def shapes(least_rank=1):
    return array_shapes(min_dims=least_rank, max_dims=5, max_side=4)


def draw_per_axis(data, axes, least, most):
    return [data.draw(st.integers(least, most)) for _ in range(axes)]


def arrays(**shape_by_id):
    rng = np.random.default_rng(0)
    return {id: normal(rng, *shape) for id, shape in shape_by_id.items()}


def onnx_runtime(operator, inputs, **attributes):
    declared = [
        helper.make_tensor_value_info(id, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for id, array in inputs.items()
    ]
    node = helper.make_node(operator, list(inputs), ["y"], **attributes)
    graph = helper.make_graph(
        [node], "one", declared, [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)[0]


def assert_means(primitive, inputs, expected):
    assert_close(run("reference", [primitive], inputs), expected)


@given(st.data(), st.integers(1, 3), sizes, st.booleans())
def test_convolution(data, axes, groups, has_bias):
    size, stride, dilation = (draw_per_axis(data, axes, 1, 3) for _ in range(3))
    before, after = (draw_per_axis(data, axes, 0, 3) for _ in range(2))
    space = [
        max(1, (size[axis] - 1) * dilation[axis] + 1 - before[axis] - after[axis]) + spare
        for axis, spare in enumerate(draw_per_axis(data, axes, 0, 5))
    ]
    depth, filters = data.draw(sizes), groups * data.draw(sizes)
    inputs = arrays(x=(2, groups * depth, *space), w=(filters, depth, *size))
    inputs |= arrays(b=(filters,)) if has_bias else {}
    expected = onnx_runtime(
        "Conv", inputs, strides=stride, dilations=dilation, pads=before + after, group=groups
    )
    padding = list(zip(before, after, strict=True))
    convolution = p.Convolution("y", "x", "w", "b" if has_bias else None, stride, padding, dilation, groups)
    assert_means(convolution, inputs, expected)


@pytest.mark.parametrize(
    ("mode", "operator", "attributes"),
    [
        ("max", "MaxPool", {}),
        ("average", "AveragePool", {"count_include_pad": 1}),
        ("average_no_padding", "AveragePool", {"count_include_pad": 0}),
    ],
)
@given(data=st.data(), axes=st.integers(1, 3), ceil_mode=st.booleans())
def test_pooling(mode, operator, attributes, data, axes, ceil_mode):
    size, stride = (draw_per_axis(data, axes, 1, 4) for _ in range(2))
    before, after = ([data.draw(st.integers(0, cells - 1)) for cells in size] for _ in range(2))
    inputs = arrays(x=(2, 3, *(cells + data.draw(st.integers(0, 5)) for cells in size)))
    expected = onnx_runtime(
        operator,
        inputs,
        kernel_shape=size,
        strides=stride,
        pads=before + after,
        ceil_mode=ceil_mode,
        **attributes,
    )
    padding = list(zip(before, after, strict=True))
    assert_means(p.Pooling("y", "x", mode, size, stride, padding, ceil_mode), inputs, expected)


@pytest.mark.parametrize(("mode", "operator"), [("max", "GlobalMaxPool"), ("average", "GlobalAveragePool")])
@given(shape=shapes(3))
def test_pooling_without_a_size_is_global(mode, operator, shape):
    inputs = arrays(x=shape)
    assert_means(p.Pooling("y", "x", mode), inputs, onnx_runtime(operator, inputs))


def test_pooling_strides_by_its_size():
    inputs = arrays(x=(1, 2, 7, 10))
    expected = onnx_runtime("MaxPool", inputs, kernel_shape=(2, 3), strides=(2, 3))
    assert_means(p.Pooling("y", "x", "max", (2, 3)), inputs, expected)


@given(sizes, sizes, sizes, st.booleans(), st.booleans())
def test_gemm_transposes(m, n, k, transpose_a, transpose_b):
    inputs = arrays(a=(k, m) if transpose_a else (m, k), b=(n, k) if transpose_b else (k, n))
    expected = onnx_runtime("Gemm", inputs, transA=transpose_a, transB=transpose_b)
    assert_means(p.Gemm("y", "a", "b", transpose_a, transpose_b), inputs, expected)


@given(mutually_broadcastable_shapes(num_shapes=2, max_dims=3, base_shape=(2, 3)), sizes, sizes)
def test_gemm_broadcasts(batches, m, n):
    inputs = arrays(a=(*batches.input_shapes[0], m, 5), b=(*batches.input_shapes[1], 5, n))
    assert_means(p.Gemm("y", "a", "b"), inputs, onnx_runtime("MatMul", inputs))


@given(shapes(2), sizes)
def test_fully_connected(shape, units):
    inputs = arrays(x=shape, w=(units, math.prod(shape[1:])), b=(units,))
    expected = onnx_runtime("Gemm", inputs | {"x": inputs["x"].reshape(shape[0], -1)}, transB=1)
    assert_means(p.FullyConnected("y", "x", "w", "b"), inputs, expected)


@given(shapes(2), st.sampled_from([1e-5, 0.5]))
def test_batch_norm(shape, epsilon):
    vectors = normal(np.random.default_rng(1), 4, shape[1])
    inputs = arrays(x=shape) | dict(zip(("scale", "shift", "mean", "variance"), vectors, strict=True))
    inputs["variance"] = np.abs(inputs["variance"])
    expected = onnx_runtime("BatchNormalization", inputs, epsilon=epsilon)
    assert_means(p.BatchNorm("y", "x", "mean", "variance", "scale", "shift", epsilon), inputs, expected)


@given(shapes(2))
def test_scale_and_slopes_run_along_the_features(shape):
    inputs = arrays(x=shape, a=shape[1:2], b=shape[1:2])
    a, b = (inputs[id].reshape(-1, *[1] * (len(shape) - 2)) for id in "ab")
    assert_means(p.Scale("y", "x", "a", "b"), inputs, inputs["x"].astype(np.float64) * a + b)
    expected = onnx_runtime("PRelu", {"x": inputs["x"], "a": a})
    assert_means(p.Activation("y", "x", "leaky_relu", "a"), inputs, expected)


@given(shapes(), st.integers(-5, 4), st.sampled_from([1, 1000]))
def test_softmax(shape, axis, gain):
    assume(-len(shape) <= axis < len(shape))
    inputs = {"x": arrays(x=shape)["x"] * gain}
    assert_means(p.Softmax("y", "x", axis), inputs, onnx_runtime("Softmax", inputs, axis=axis))


@given(st.data(), shapes(), st.lists(sizes, min_size=1, max_size=4))
def test_concatenation(data, shape, lengths):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    before, after = shape[:axis], shape[axis:][1:]
    inputs = arrays(**{f"x{number}": (*before, length, *after) for number, length in enumerate(lengths)})
    assert_means(p.Concatenation("y", list(inputs), axis), inputs, onnx_runtime("Concat", inputs, axis=axis))


@given(st.data(), shapes())
def test_permute_and_reshape(data, shape):
    inputs, order = arrays(x=shape), data.draw(st.permutations(range(len(shape))))
    assert_means(p.Permute("y", "x", order), inputs, onnx_runtime("Transpose", inputs, perm=order))
    target = [-1, *(shape[axis] for axis in order[1:])]
    expected = onnx_runtime("Reshape", inputs | {"shape": np.array(target, np.int64)})
    assert_means(p.Reshape("y", "x", target), inputs, expected)


@pytest.mark.parametrize("format", cldnn.Format)
def test_reorder_changes_only_the_dtype_of_what_users_see(format):
    inputs = arrays(x=(2, 3, 4, 5))
    actual = run("reference", [p.Reorder("y", "x", format, "f16")], inputs)
    np.testing.assert_array_equal(actual, inputs["x"].astype(np.float16), strict=True)


@pytest.mark.parametrize(("mode", "operator"), [("sum", "Sum"), ("max", "Max"), ("min", "Min")])
@given(broadcast=mutually_broadcastable_shapes(num_shapes=3, max_dims=4, max_side=3))
def test_eltwise_broadcasts(mode, operator, broadcast):
    inputs = arrays(**dict(zip("abc", broadcast.input_shapes, strict=True)))
    assert_means(p.Eltwise("y", list(inputs), mode), inputs, onnx_runtime(operator, inputs))


def test_eltwise_coefficients(engine):
    inputs = arrays(a=(3, 5), b=(5,))
    actual = run(engine, [p.Eltwise("y", ["a", "b"], "sum", coefficients=[0.5, -3])], inputs)
    assert_close(actual, 0.5 * inputs["a"].astype(np.float64) - 3.0 * inputs["b"])


MAGNITUDES = [0, 1e-20, 1e-4, 0.3, 0.5, 1, 1.5, 2, 3, 5.5, 9, 20, 80, 100, 1e4, 1e30, np.inf]
POINTS = np.array([*MAGNITUDES, *(-float(value) for value in MAGNITUDES), np.nan], np.float32)

erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)


def softplus(x):
    return np.where(x > 40, x, np.log1p(np.exp(x)))


def gelu_tanh(x):
    # tanh(u) + 1, written so that it does not cancel.
    u = math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)
    return 0.5 * x * np.where(u < 0, 2 * np.exp(2 * u) / (np.exp(2 * u) + 1), np.tanh(u) + 1)


# By function and its arguments a and b.
ACTIVATIONS = {
    ("none",): lambda x: x,
    ("relu",): lambda x: np.clip(x, 0, None),
    ("leaky_relu",): lambda x: np.where(x < 0, x / 100, x),
    ("leaky_relu", 2): lambda x: np.where(x < 0, 2 * x, x),
    ("bounded_relu", 6): lambda x: np.clip(x, 0, 6),
    ("lu_bounded_relu", 6, -1): lambda x: np.clip(x, -1, 6),
    ("clamp", -1, 6): lambda x: np.clip(x, -1, 6),
    ("elu",): lambda x: np.where(x < 0, np.expm1(x), x),
    ("elu", 3): lambda x: np.where(x < 0, 3 * np.expm1(x), x),
    ("softrelu",): softplus,
    ("logistic",): lambda x: np.exp(-softplus(-x)),
    ("tanh",): np.tanh,
    ("tanh", 3, 0.5): lambda x: 3 * np.tanh(x / 2),
    ("gelu",): lambda x: x * erfc(-x / math.sqrt(2)) / 2,
    ("gelu_tanh",): gelu_tanh,
    ("silu",): lambda x: x / (1 + np.exp(-x)),
    ("mish",): lambda x: x * np.tanh(softplus(x)),
    ("hard_sigmoid",): lambda x: np.clip(x / 5 + 0.5, 0, 1),
    ("hard_swish",): lambda x: x * np.clip(x + 3, 0, 6) / 6,
    ("linear", 2, 0.25): lambda x: 2 * x + 0.25,
    ("abs",): np.abs,
    ("negative",): np.negative,
    ("square",): np.square,
    ("sqrt",): np.sqrt,
    ("rsqrt",): lambda x: 1 / np.sqrt(x),
    ("exp",): np.exp,
    ("log",): np.log,
    ("log2",): np.log2,
    ("sin",): np.sin,
    ("cos",): np.cos,
    ("tan",): np.tan,
    ("asin",): np.arcsin,
    ("acos",): np.arccos,
    ("atan",): np.arctan,
    ("sinh",): np.sinh,
    ("cosh",): np.cosh,
    ("asinh",): np.arcsinh,
    ("acosh",): np.arccosh,
    ("atanh",): np.arctanh,
    ("sign",): np.sign,
    ("round",): np.rint,
    ("erf",): erf,
    ("floor",): np.floor,
    ("ceil",): np.ceil,
    ("not",): lambda x: x == 0,
}

ELTWISE = {
    "sum": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "prod": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "max": lambda a, b: np.where(np.isnan(a) | (a > b), a, b),
    "min": lambda a, b: np.where(np.isnan(a) | (a < b), a, b),
    "pow": lambda a, b: a**b,
    "mod": np.fmod,
    "eq": lambda a, b: a == b,
    "ne": lambda a, b: a != b,
    "lt": lambda a, b: a < b,
    "le": lambda a, b: a <= b,
    "gt": lambda a, b: a > b,
    "ge": lambda a, b: a >= b,
    "and": lambda a, b: (a != 0) & (b != 0),
    "or": lambda a, b: (a != 0) | (b != 0),
}
PAIRS = dict(zip("ab", np.meshgrid(POINTS, POINTS), strict=True))


@pytest.fixture(scope="module", params=["reference", "map_vector"])
def run_all(request, engine):
    """Runs many primitives in one network, whose kernels are built side by side."""

    def outputs(primitives, inputs):
        topology = topology_of(primitives, inputs)
        if request.param == "reference":
            return cldnn.compile(topology, "reference").run(inputs)
        kernels = {primitive.id: request.param for primitive in primitives}
        return cldnn.compile(topology, engine, kernels=kernels).run(inputs)

    return outputs


@pytest.fixture(scope="module")
def activations(run_all):
    return run_all([p.Activation(str(case), "x", *case) for case in ACTIVATIONS], {"x": POINTS})


@pytest.fixture(scope="module")
def combinations(run_all):
    return run_all([p.Eltwise(mode, ["a", "b"], mode) for mode in ELTWISE], PAIRS)


def assert_each_value_follows(formula, actual, *arguments):
    with np.errstate(all="ignore"):
        expected = formula(*(argument.astype(np.float64) for argument in arguments)).astype(np.float32)
    # Devices may flush what is below the least normal f32, even on the way to a result.
    np.testing.assert_allclose(actual.astype(np.float32), expected, rtol=1e-5, atol=1e-35)


def test_every_function_and_mode_has_a_formula():
    assert {case[0] for case in ACTIVATIONS} == set(p.ActivationFunction)
    assert set(ELTWISE) == set(p.EltwiseMode)


@pytest.mark.parametrize("case", ACTIVATIONS, ids=lambda case: "-".join(map(str, case)))
def test_activation(activations, case):
    assert_each_value_follows(ACTIVATIONS[case], activations[str(case)], POINTS)


@pytest.mark.parametrize("mode", ELTWISE)
def test_eltwise(combinations, mode):
    is_logical = ELTWISE[mode](np.ones(1), np.ones(1)).dtype == bool
    assert combinations[mode].dtype == (bool if is_logical else np.float32)
    assert_each_value_follows(ELTWISE[mode], combinations[mode], *PAIRS.values())
