"""Gradients at corners, poles and masks, against PyTorch's. Each is compared value by value."""

import io
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from test_gradients import ACTIVATIONS
from torch.nn import functional

import cldnn
from cldnn import primitives as p
from cldnn.primitives.expr.expression import Read
from cldnn.training.losses import LABELS, Loss, Objective
from support import normal, refused

LOWEST, INF = np.finfo(np.float32).min, np.inf
WILD = np.float32([0, 1, -1, 2, -2, 3, -3, 6, 20, -20, 300, -300, 1e-30, 1e15, -1e15, LOWEST])
ROWS = np.float32([[0, 0, 0, 0], [3, 4, 0, 0], [2, 2, 2, 2], [0, -1, 5, 5], [300, -200, 1, 0.5]])
MASK = np.float32([[0, 0, 0, 0], [0, -INF, 0, -INF], [-INF] * 4, [0, LOWEST, LOWEST, 0], [0, *[-INF] * 3]])
BIAS, KEEP = torch.tensor(MASK), torch.tensor(MASK == 0)


@dataclass(frozen=True)
class Seeded(Loss):
    """Its labels are the output's gradient, so an output may be huge or infinite."""

    def _add_to(self, g, soft_labels):
        seed = g.insert(p.InputLayout(LABELS, cldnn.Layout("f32", "bfyx", g[self.id].shape)))
        return Objective(g.total(Read(seed), g[seed].shape), Read(seed), 1)


def gradients(engine, topology, ids, seed):
    """The first momentum is the gradient, which a large weight would round away."""
    trainer = cldnn.Trainer(engine, topology, Seeded("y"), cldnn.SGD(0, momentum=0.5))
    float(trainer.step({}, seed))
    return [trainer._state.read(f"<momentum>{id}") for id in ids]


def by_pytorch(oracle, arrays):
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    output = oracle(*tensors)
    seed = np.random.default_rng(0).uniform(1, 4, output.shape).astype(np.float32)
    output.backward(torch.tensor(seed))
    return seed, [tensor.grad.numpy() for tensor in tensors]


def check(engine, topology, oracle, **weights):
    seed, expected = by_pytorch(oracle, weights.values())
    for ours, theirs in zip(gradients(engine, topology, weights, seed), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=2e-5, equal_nan=False)


def built(*primitives, **weights):
    return cldnn.Topology(*(p.MutableData(id, array) for id, array in weights.items()), *primitives)


def with_weights(model, weights):
    del model.graph.input[:]
    model.graph.initializer.extend(numpy_helper.from_array(array, id) for id, array in weights.items())
    return cldnn.from_onnx(model, trainable=list(weights))


@pytest.fixture
def swept(request, engine):
    """Wide sweeps cost the device many builds."""
    return engine if request.config.getoption("thorough") else cldnn.Engine("reference")


@pytest.mark.parametrize("function", ACTIVATIONS)
def test_an_activation_wherever_pytorchs_gradient_is_finite(swept, function):
    arguments, _, oracle = ACTIVATIONS[function]
    _, [expected] = by_pytorch(oracle, [WILD])
    x = np.where(np.isfinite(expected), WILD, WILD[np.isfinite(expected)][0])
    check(swept, built(p.Activation("y", "x", function, *arguments), x=x), oracle, x=x)


@pytest.mark.parametrize(
    ("function", "x"), [("sqrt", 0), ("rsqrt", 0), ("log", 0), ("asin", 1), ("acosh", 1), ("sqrt", -1)]
)
def test_a_true_pole_is_not_hidden(swept, function, x):
    with refused("gradients of step 1 are not finite"):
        gradients(swept, built(p.Activation("y", "x", function), x=np.float32([x])), "x", [1])


@pytest.mark.parametrize(
    ("mode", "oracle", "a", "b"),
    [
        ("pow", torch.pow, [0, 0, 0, 0, 2, 1, 100], [0, 1, 2, 3.5, 0, 100, -3]),
        ("max", torch.maximum, [0, 1, -INF, LOWEST], [0, 2, -INF, 3]),
        ("min", torch.minimum, [0, 1, INF, LOWEST], [0, 2, INF, 3]),
        ("div", torch.div, [0, 1, 300], [1e-12, 1e15, -1e-3]),
    ],
)
def test_two_arguments(swept, mode, oracle, a, b):
    weights = {"a": np.float32(a), "b": np.float32(b)}
    check(swept, built(p.Eltwise("y", ["a", "b"], mode), **weights), oracle, **weights)


def test_a_saturated_tanh_keeps_the_digits_of_its_slope(each_engine):
    x = np.float32([[5, -8.7, 12, -30]])
    topology = cldnn.Topology(p.MutableData("x", x), p.Activation("y", "x", "tanh"))
    [slope] = gradients(each_engine, topology, ["x"], np.ones_like(x))
    np.testing.assert_allclose(slope, np.cosh(x.astype(float)) ** -2, rtol=1e-5)


def test_a_negative_base_with_a_fixed_exponent(swept):
    x, exponents = np.float32([-2, -2, -2, -2, 0]), np.float32([0, 1, 3, -2, 0])
    topology = built(p.Data("p", exponents), p.Eltwise("y", ["x", "p"], "pow"), x=x)
    check(swept, topology, lambda x: x ** torch.tensor(exponents), x=x)


MASKED = p.Data("mask", MASK), p.Eltwise("masked", ["x", "mask"], "sum")
ON_ROWS = {
    "l1": ([p.Contract("y", "x", "l1", [1])], lambda x: x.norm(1, 1)),
    "l2": ([p.Contract("y", "x", "l2", [1])], lambda x: x.norm(2, 1)),
    "prod": ([p.Contract("y", "x", "prod", [1])], lambda x: x.prod(1)),
    "running prod": ([p.Cumulative("y", "x", "prod")], lambda x: x.cumprod(1)),
    "max": ([*MASKED, p.Contract("y", "masked", "max", [1])], lambda x: (x + BIAS).amax(1)),
    "min": ([p.Contract("y", "x", "min", [1])], lambda x: x.amin(1)),
    "log_sum_exp": (
        [*MASKED, p.Contract("y", "masked", "log_sum_exp", [0])],
        lambda x: (x + BIAS).logsumexp(0),
    ),
    "softmax": ([*MASKED, p.Softmax("y", "masked", 0)], lambda x: (x + BIAS).softmax(0)),
    "normalize": ([p.Normalize("y", "x", epsilon=1e-24)], functional.normalize),
    "layer norm": ([p.LayerNorm("y", "x")], lambda x: functional.layer_norm(x, [4])),
    "rms norm": ([p.RmsNorm("y", "x")], lambda x: functional.rms_norm(x, [4], eps=1e-5)),
}


@pytest.mark.parametrize("name", ON_ROWS)
def test_zero_rows_ties_and_masks(swept, name):
    primitives, oracle = ON_ROWS[name]
    check(swept, built(*primitives, x=ROWS), oracle, x=ROWS)


def test_a_zero_row_in_a_norm_trains(each_engine):
    x = np.float32([[0, 0], [3, 4]])
    layers = p.Data("x", x), p.Eltwise("h", ["x", "w"], "prod"), p.Contract("y", "h", "l2", [1])
    topology = built(*layers, w=np.float32([1, 1]))
    trainer = cldnn.Trainer(each_engine, topology, cldnn.MeanSquaredError("y"), cldnn.SGD(0.1))
    assert float(trainer.step({}, [1, 1])) == 8.5
    np.testing.assert_allclose(trainer.read("w"), [0.28, -0.28], rtol=1e-5)


@pytest.mark.parametrize("function", ["log", "sqrt", "rsqrt", "exp", "acosh", "softmax"])
def test_a_branch_that_is_not_taken_adds_nothing(swept, function):
    """PyTorch itself gives NaN here, so it sees only the row that is taken."""
    x, taken = np.float32([[2, 3], [0, -1], [300, -300], [-INF, -INF]]), np.arange(4)[:, None] == 0
    branch = p.Softmax("h", "x") if function == "softmax" else p.Activation("h", "x", function)
    topology = built(branch, p.Data("taken", taken), p.Select("y", "taken", "h", "x"), x=x)
    oracle = (lambda x: x.softmax(1)) if function == "softmax" else getattr(torch, function)
    check(swept, topology, lambda x: torch.cat([oracle(x[:1]), x[1:]]), x=x)


@pytest.mark.parametrize("mask", [BIAS, KEEP], ids=["bias", "boolean"])
def test_attention_with_a_query_that_sees_nothing(swept, rng, mask):
    weights = {id: normal(rng, 1, 1, tokens, 3) for id, tokens in zip("qkv", (5, 4, 4), strict=True)}
    topology = built(p.Data("mask", mask.numpy()), p.Attention("y", *"qkv", "mask"), **weights)
    check(swept, topology, lambda *qkv: functional.scaled_dot_product_attention(*qkv, mask), **weights)


def unit_rows(x, order):
    """ONNX has no epsilon: a zero row stays zero."""
    return functional.normalize(x, order, -1) * x.any(-1, keepdim=True)


@pytest.mark.parametrize(
    ("operator", "attributes", "oracle"),
    [
        ("LpNormalization", {"p": 1}, lambda x: unit_rows(x, 1)),
        ("LpNormalization", {"p": 2}, lambda x: unit_rows(x, 2)),
        ("LpPool", {"p": 3, "kernel_shape": [2]}, lambda x: x.unfold(2, 2, 1).norm(3, -1)),
        ("GlobalLpPool", {"p": 2}, lambda x: x.norm(2, -1, keepdim=True)),
        (
            "MeanVarianceNormalization",
            {"axes": [2]},
            lambda x: (x - x.mean(2, True)) / (x.std(2, correction=0, keepdim=True) + 1e-9),
        ),
    ],
)
def test_onnx_norms_of_zero_rows(swept, operator, attributes, oracle):
    node, y = helper.make_node(operator, ["x"], ["y"], **attributes), helper.make_empty_tensor_value_info("y")
    model = helper.make_model(
        helper.make_graph([node], "norm", [], [y]), opset_imports=[helper.make_opsetid("", 18)]
    )
    check(swept, with_weights(model, {"x": ROWS[None]}), oracle, x=ROWS[None])


EXPORTED = {
    "std": lambda x: x.std(1),
    "3-norm": lambda x: torch.linalg.vector_norm(x, 3, 1),
    "normalize": functional.normalize,
    "lp_pool": lambda x: functional.lp_pool1d(x[None], 2, 2),
    "cdist": lambda x: torch.cdist(x, x),
    "bounds": lambda x: functional.hardtanh(x, 0, 2) + functional.hardsigmoid(x) + functional.hardswish(-x),
    "prelu": lambda x: functional.prelu(x, torch.tensor([0.25])),
    "powers": lambda x: x**0 + x**3 + x**4,
    "log_softmax": lambda x: (x + BIAS).log_softmax(0),
    "softmax of masked rows": lambda x: x.masked_fill(~KEEP, -INF).softmax(1).masked_fill(~KEEP, 0),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("name", EXPORTED)
def test_exported(swept, name):
    class Module(torch.nn.Module):
        def forward(self, x):
            return EXPORTED[name](x)

    file = io.BytesIO()
    torch.onnx.export(Module(), torch.tensor(ROWS), file, input_names=["x"], output_names=["y"], dynamo=False)
    check(swept, with_weights(onnx.load_from_string(file.getvalue()), {"x": ROWS}), Module(), x=ROWS)
