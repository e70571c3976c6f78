"""What `precision` may narrow, what it must not, and the warning when a narrowed tensor overflows."""

import warnings

import numpy as np
import pytest
import torch

import cldnn
from cldnn import primitives as p
from cldnn.compiler import pipeline
from cldnn.kernel_selector.ir.problems import Contraction
from cldnn.primitives.expr.evaluation import evaluate
from cldnn.primitives.expr.expression import Read
from cldnn.primitives.ops.activation import quick_gelu, quick_gelu_slope
from support import assert_close, normal, run, topology_of
from support.devices import H100
from support.onnx_models import by_onnx_runtime, model_of

F16_TOLERANCE = 5e-3
EYE = np.eye(4, dtype=np.float32)
BOTH_WAYS = pytest.mark.parametrize("optimize", [True, False])


def schedule_of(topology, precision="f16", **keywords):
    options = cldnn.BuildOptions(precision=precision, **keywords)
    return pipeline.compile_graph(pipeline.checked_graph(list(topology), options), options, H100)


def exact_products(schedule):
    """The ids in the nodes whose factors tensor cores may not round."""
    products = ((id, v.problem) for id, v in schedule.variants if isinstance(v.problem, Contraction))
    exact = (schedule.graph[id] for id, problem in products if problem.precision == "f32")
    return {member for node in exact for member in node.members}


def assert_as_in_f32(engine, model, inputs, **options):
    with warnings.catch_warnings(action="error"):
        actual = cldnn.compile(model, engine, precision="f16", **options).run(inputs)
    for name, expected in by_onnx_runtime(model, inputs).items():
        assert_close(actual[name], expected, F16_TOLERANCE)


def f32(**values):
    return {name: np.asarray(value, np.float32) for name, value in values.items()}


NORMS = {
    "rsqrt": "s = Pow(h, two) m = ReduceMean(s, last) r = Sqrt(m) i = Reciprocal(r) n = Mul(h, i)",
    "after a cast": "c = Cast<to=1>(h) s = Mul(c, c) m = ReduceMean(s, last) r = Sqrt(m) n = Div(c, r)",
    "a negative power": "s = Mul(h, h) m = ReduceSum(s, last) i = Pow(m, minus_half) n = Mul(h, i)",
    "summed by a product": "s = Mul(h, h) m = MatMul(s, ones) r = Sqrt(m) n = Div(h, r)",
    "two differences": "u = ReduceMean(h, last) a = Sub(h, u) b = Sub(h, u) s = Mul(a, b) "
    "m = ReduceMean(s, last) r = Sqrt(m) n = Div(a, r)",
    "expanded": "r = ReduceL2(h, last) size = Shape(h) e = Expand(r, size) n = Div(h, e)",
    "a softmax": "t = Div(h, sixteen) e = Exp(t) m = ReduceSum(e, last) n = Div(e, m)",
}


@pytest.mark.parametrize("norm", NORMS)
def test_a_norm_however_it_is_written_out(engine, norm, pytestconfig):
    text = f"(float[2,4] x) => (float[2,4] y) {{ h = MatMul(x, w) {NORMS[norm]} y = MatMul(n, w) }}"
    constants = f32(w=EYE, two=2, minus_half=-0.5, sixteen=16, ones=np.ones((4, 1)))
    model = model_of(text, last=[-1], **constants)
    for optimize in (False, True) if pytestconfig.getoption("thorough") else (False,):
        inputs = f32(x=[[900, 1, 1, 1], [2e-4, 1e-4, -1e-4, 3e-4]])  # Squares overflow, and they vanish.
        assert_as_in_f32(engine, model, inputs, optimize=optimize)


def test_a_norm_of_the_input(engine):
    steps = (
        "s = Mul(x, x) m = ReduceMean(s, last) e = Add(m, eps) r = Sqrt(e) i = Reciprocal(r) y = Mul(x, i)"
    )
    model = model_of(f"(float[1,4] x) => (float[1,4] y) {{ {steps} }}", last=[-1], **f32(eps=1e-6))
    y = cldnn.compile(model, engine, precision="f16").run(f32(x=[[257, 1, 1, 1]]))["y"]
    assert_close(y, np.array([[257, 1, 1, 1]]) / np.sqrt((257**2 + 3) / 4), 1e-5)


def attention_layer(x, y):
    return f"""{y}q = MatMul({x}, w) {y}k = Transpose({x}) {y}s = MatMul({y}q, {y}k) {y}b = Add({y}s, bias)
        {y}p = Softmax({y}b) {y}v = MatMul({y}p, {x}) {y} = Add({x}, {y}v)"""


BIASES = {
    "from reals": ("float[4]", "k = Mul(keep, causal) h = Sub(one, k) bias = Mul(h, lowest)"),
    "from integers": (
        "int64[4]",
        "f = Cast<to=1>(keep) k = Mul(f, causal) c = Cast<to=9>(k) bias = Where(c, zero, lowest)",
    ),
    "given whole": ("float[16]", "bias = Reshape(keep, square)"),
}


@BOTH_WAYS
@pytest.mark.parametrize("bias", BIASES)
def test_a_left_padded_mask_of_the_lowest_float(engine, rng, bias, optimize):
    (kind, steps), causal, keep = BIASES[bias], np.tri(4), np.array([0, 1, 1, 1])
    layers = attention_layer("x", "middle") + " " + attention_layer("middle", "y")
    constants = f32(w=normal(rng, 8, 8) / 8, causal=causal, one=1, zero=0, lowest=-3.4e38)
    model = model_of(
        f"(float[4,8] x, {kind} keep) => (float[4,8] y) {{ {steps} {layers} }}", square=[4, 4], **constants
    )
    keep = ((1 - keep * causal) * -3.4e38).ravel() if bias == "given whole" else keep
    inputs = {"x": normal(rng, 4, 8), "keep": keep if kind.startswith("int") else keep.astype(np.float32)}
    assert_as_in_f32(engine, model, inputs, optimize=optimize)


@BOTH_WAYS
@pytest.mark.parametrize("product", ["Mul", "MatMul"])
@pytest.mark.parametrize("kind", ["int64", "float"])
def test_angles_keep_their_digits(engine, rng, kind, product, optimize):
    text = f"""({kind}[16,1] at, float[16,8] x) => (float[16,8] y) {{
        position = Cast<to=1>(at) angle = {product}(position, rates) both = Concat<axis=1>(angle, angle)
        c = Cos(both) h = MatMul(x, w) turned = Mul(h, c) y = MatMul(turned, w) }}"""
    model = model_of(text, **f32(rates=[10000 ** -(np.arange(4) / 8)], w=np.eye(8)))
    at = np.arange(4001, 4017).reshape(16, 1).astype(np.int64 if kind == "int64" else np.float32)
    assert_as_in_f32(engine, model, {"at": at, "x": normal(rng, 16, 8)}, optimize=optimize)
    for precision in ("f16", "tf32"):
        exact = exact_products(schedule_of(cldnn.from_onnx(model), precision, optimize=optimize))
        assert exact == ({"angle"} if product == "MatMul" else set())


@pytest.mark.parametrize(("first", "second"), [(1e6, 1e-7), (1e-9, 1e9)])
def test_weights_beyond_the_range_stay_in_f32(engine, rng, first, second):
    text = "(float[3,4] x) => (float[3,4] y) { h = MatMul(x, a) y = MatMul(h, b) }"
    model = model_of(text, **f32(a=normal(rng, 4, 4) * first, b=normal(rng, 4, 4) * second))
    assert_as_in_f32(engine, model, {"x": normal(rng, 3, 4)})


def test_what_a_small_constant_has_scaled_does_not_vanish(engine, rng):
    text = "(float[3,4] x) => (float[3,4] y) { h = MatMul(x, w) s = Mul(h, small) y = MatMul(s, w) }"
    assert_as_in_f32(engine, model_of(text, **f32(w=EYE, small=1e-9)), {"x": normal(rng, 3, 4)})


def test_what_the_model_casts_up_stays_up(engine):
    text = """(float16[2,4] x) => (float16[2,4] y) {
        up = Cast<to=1>(x) a = MatMul(up, large) b = MatMul(a, small) y = Cast<to=10>(b) }"""
    model = model_of(text, **f32(large=EYE * 1000, small=EYE / 1000))
    assert_as_in_f32(engine, model, {"x": np.full((2, 4), 300, np.float16)})


def test_a_transformer_block_still_gets_its_tensor_cores(rng):
    text = """(int64[64] ids) => (float[64,64] y) {
        e = Gather(table, ids) s = Mul(e, e) m = ReduceMean(s, last) r = Sqrt(m) n = Div(e, r)
        up = MatMul(n, w) gate = Sigmoid(up) h = Mul(up, gate) down = MatMul(h, w) sum = Add(e, down)
        normed = LayerNormalization(sum, ones) y = MatMul(normed, w) }"""
    model = model_of(text, last=[-1], **f32(table=normal(rng, 99, 64), w=np.eye(64), ones=np.ones(64)))
    schedule = schedule_of(cldnn.from_onnx(model), optimize=False)
    assert exact_products(schedule) == set()
    narrowed = {node.id for node in schedule.graph if node.is_narrowed}
    assert narrowed >= {"w", "n", "up", "gate", "h", "down", "normed"}
    assert narrowed.isdisjoint({"table", "s", "m", "r", "y"})


LAYERS = [
    p.Data("w", np.eye(19) * 100),
    p.FullyConnected("first", "x", "w"),
    p.FullyConnected("second", "first", "w"),
    p.Activation("bounded", "second", "tanh"),  # It hides an infinity from the output.
    p.FullyConnected("y", "bounded", "w"),
]


def test_an_overflow_names_its_node_in_each_run_that_has_one(engine):
    small = np.ones((3, 19), np.float32)
    network = cldnn.compile(topology_of(LAYERS, {"x": small}), engine, precision="f16", optimize=False)
    for value, node in [(-7, "second"), (6.5, None), (700, "first"), (np.inf, None), (np.nan, None)]:
        x = small.copy()
        x[2, 18] = value
        with warnings.catch_warnings(record=True, action="always") as caught:
            network.run({"x": x})
        assert [str(warning.message).partition(":")[0] for warning in caught] == [f"node {node!r}"] * bool(
            node
        )
        assert all('precision="tf32" or "f32"' in str(warning.message) for warning in caught)


def test_an_input_beyond_the_range_is_right_or_reported(engine):
    x = np.full((64, 64), 1e5, np.float32)
    with warnings.catch_warnings(record=True, action="always") as caught:
        y = run(engine, [p.Data("w", np.eye(64)), p.Gemm("y", "x", "w")], {"x": x}, precision="f16")
    assert np.array_equal(y, x) or "node 'y': its values overflow" in str(caught[0].message)


def test_a_prediction_reports_an_overflow_too(engine):
    x = np.full((3, 19), 700, np.float32)
    topology = topology_of([p.MutableData("w", LAYERS[0].values), *LAYERS[1:]], {"x": x})
    trainer = cldnn.Trainer(engine, topology, cldnn.MeanSquaredError("y"), cldnn.SGD(1), precision="f16")
    with pytest.warns(RuntimeWarning, match="node 'first': its values overflow f16"):
        trainer.predict({"x": x})


@pytest.mark.parametrize(("tokens", "optimize"), [(725, True), (8, False)])
def test_causal_attention_at_any_length(engine, rng, tokens, optimize):
    inputs = {id: normal(rng, 1, 2, tokens, 64) for id in "qkv"}
    tensors = (torch.from_numpy(array).double() for array in inputs.values())
    expected = torch.nn.functional.scaled_dot_product_attention(*tensors, is_causal=True)
    assert_close(run(engine, [p.Attention("y", *inputs, causal=True)], inputs, optimize=optimize), expected)


def test_the_gelu_of_narrow_tensors_is_within_its_stated_error():
    x = np.concatenate([np.linspace(-12, 12, 4801), [-6e4, 6e4]])
    with np.errstate(over="ignore"):
        actual = evaluate(quick_gelu(Read("x")), {"x": x}, x.shape)
    assert np.abs(actual - torch.nn.functional.gelu(torch.from_numpy(x)).numpy()).max() < 3e-5


def test_the_slope_of_that_gelu_is_within_its_stated_error():
    x = np.concatenate([np.linspace(-12, 12, 4801), [-6e4, 6e4]])
    with np.errstate(over="ignore"):
        actual = evaluate(quick_gelu_slope(Read("x")), {"x": x}, x.shape)
    torch.nn.functional.gelu(tensor := torch.tensor(x, requires_grad=True)).sum().backward()
    assert np.abs(actual - tensor.grad.numpy()).max() < 2e-4
