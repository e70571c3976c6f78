"""Derived gradients against PyTorch's. One SGD step with a learning rate of 1 reveals them.

The reference engine takes the wide sweeps, because each new shape costs the device several builds.
"""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional

import cldnn
from cldnn import primitives as p
from support import assert_close, input_like, normal

torch.set_num_threads(1)


def trainer_of(engine, primitives, weights, inputs=None, **options):
    topology = cldnn.Topology(
        *(p.MutableData(id, array) for id, array in weights.items()),
        *(input_like(id, array) for id, array in (inputs or {}).items()),
        *primitives,
    )
    return cldnn.Trainer(engine, topology, cldnn.MeanSquaredError(primitives[-1].id), cldnn.SGD(1), **options)


def check(engine, primitives, weights, oracle, inputs=None, **options):
    """`oracle` computes the last primitive from the weights and inputs, given by id."""
    inputs = inputs or {}
    tensors = {
        id: torch.tensor(array, dtype=torch.float64, requires_grad=True)
        for id, array in (weights | inputs).items()
    }
    output = oracle(**tensors)
    # Far targets undo the loss's mean, so that the weights' rounding does not hide the gradients.
    targets = np.asarray(normal(np.random.default_rng(1), *output.shape) * output.numel())
    loss = functional.mse_loss(output, torch.tensor(targets, dtype=torch.float64))
    loss.backward()

    trainer = trainer_of(engine, primitives, weights, inputs, **options)
    assert float(trainer.step(inputs, targets)) == pytest.approx(loss.item(), rel=1e-4)
    for id, start in weights.items():
        assert_close(np.asarray(start - trainer.read(id)), tensors[id].grad.numpy(), 1e-4)


def normals(rng, **shapes):
    return {id: np.asarray(normal(rng, *shape)) for id, shape in shapes.items()}


def draw(rng, low, high, count):
    return tuple(rng.integers(low, high + 1, count).tolist())


def padded(x, padding, value=0):
    return functional.pad(x, [side for sides in reversed(padding) for side in sides], value=value)


def check_random_convolution(engine, seed):
    rng = np.random.default_rng(seed)
    rank = 1 + seed % 3
    groups, depth = [(1, 3), (2, 2), (4, 1), (1, 9)][seed % 4]
    size, stride, dilation = draw(rng, 1, 3, rank), draw(rng, 1, 3, rank), draw(rng, 1, 2, rank)
    padding = tuple(draw(rng, 0, 2, 2) for _ in range(rank))
    space = [(k - 1) * d + extra for k, d, extra in zip(size, dilation, draw(rng, 2, 6, rank), strict=True)]
    batch, filters = draw(rng, 1, 3, 2)
    weights = normals(
        rng, x=(batch, groups * depth, *space), w=(groups * filters, depth, *size), b=(groups * filters,)
    )
    convolve = getattr(functional, f"conv{rank}d")
    check(
        engine,
        [p.Convolution("y", "x", "w", "b", stride, padding, dilation, groups)],
        weights,
        lambda x, w, b: convolve(padded(x, padding), w, b, stride, 0, dilation, groups),
    )


def check_random_pooling(engine, seed):
    rng = np.random.default_rng(seed)
    mode, rank, ceil_mode = (
        ("max", "average", "average_no_padding")[seed % 3],
        1 + seed // 3 % 3,
        seed % 2 == 1,
    )
    size, stride = draw(rng, 2, 4, rank), draw(rng, 1, 3, rank)
    padding = tuple(int(rng.integers(k // 2 + 1)) for k in size)
    shape = (*draw(rng, 1, 3, 2), *draw(rng, 4, 8, rank))
    pool = getattr(functional, f"{'max' if mode == 'max' else 'avg'}_pool{rank}d")
    counting = {} if mode == "max" else {"count_include_pad": mode == "average"}
    check(
        engine,
        [p.Pooling("y", "x", mode, size, stride, padding, ceil_mode)],
        normals(rng, x=shape),
        lambda x: pool(x, size, stride, padding, ceil_mode=ceil_mode, **counting),
    )


def check_random_gemm(engine, seed):
    rng = np.random.default_rng(seed)
    flip_a, flip_b = bool(seed & 1), bool(seed & 2)
    batch_a, batch_b = [((2, 1), (3,)), ((), (2,)), ((2, 3), ()), ((), ()), ((2,), (2,))][seed % 5]
    rows, depth, columns = draw(rng, 1, 9, 3)
    a, b = (depth, rows) if flip_a else (rows, depth), (columns, depth) if flip_b else (depth, columns)
    check(
        engine,
        [p.Gemm("y", "a", "b", flip_a, flip_b)],
        normals(rng, a=batch_a + a, b=batch_b + b),
        lambda a, b: (a.mT if flip_a else a) @ (b.mT if flip_b else b),
    )


@pytest.mark.parametrize("check_random", [check_random_convolution, check_random_pooling, check_random_gemm])
def test_many_random_shapes_on_the_reference_engine(check_random):
    for seed in range(60):
        check_random(cldnn.Engine("reference"), seed)


@pytest.mark.parametrize("seed", [0, 1, 2, 7, 10])
@pytest.mark.cases(2)
def test_convolution(engine, seed):
    check_random_convolution(engine, seed)


@pytest.mark.parametrize("seed", [1, 3, 4, 5, 6])
@pytest.mark.cases(2)
def test_pooling(engine, seed):
    check_random_pooling(engine, seed)


@pytest.mark.parametrize("seed", range(4))
def test_gemm(engine, seed):
    check_random_gemm(engine, seed)


SHAPE = (2, 3, 4, 5)
"""Cases that share a shape also share the loss's kernels."""


def test_max_pooling_gives_a_tie_to_the_first_cell(each_engine, rng):
    x = rng.integers(-1, 1, (2, 3, 7, 9)).astype(np.float32)
    pooling = p.Pooling("y", "x", "max", 3, 2, 1)
    check(each_engine, [pooling], {"x": x}, lambda x: functional.max_pool2d(x, 3, 2, 1))


ANYWHERE, POSITIVE, UNIT = (-4, 4), (0.3, 3), (-0.9, 0.9)
ACTIVATIONS = {
    "none": ((), ANYWHERE, lambda x: x),
    "relu": ((), ANYWHERE, torch.relu),
    "leaky_relu": ((0.2,), ANYWHERE, lambda x: functional.leaky_relu(x, 0.2)),
    # `clamp` has the gradient of `hardtanh` at its bounds only from PyTorch 2.14 on.
    "bounded_relu": ((2,), ANYWHERE, lambda x: functional.hardtanh(x, 0, 2)),
    "lu_bounded_relu": ((2, -1), ANYWHERE, lambda x: functional.hardtanh(x, -1, 2)),
    "clamp": ((-2, 1), ANYWHERE, lambda x: functional.hardtanh(x, -2, 1)),
    "elu": ((0.7,), ANYWHERE, lambda x: functional.elu(x, 0.7)),
    "softrelu": ((), ANYWHERE, functional.softplus),
    "logistic": ((), ANYWHERE, torch.sigmoid),
    "tanh": ((1.5, 0.5), ANYWHERE, lambda x: 1.5 * torch.tanh(0.5 * x)),
    "gelu": ((), ANYWHERE, functional.gelu),
    "gelu_tanh": ((), ANYWHERE, lambda x: functional.gelu(x, approximate="tanh")),
    "silu": ((), ANYWHERE, functional.silu),
    "mish": ((), ANYWHERE, functional.mish),
    "hard_sigmoid": ((1 / 6, 0.5), ANYWHERE, functional.hardsigmoid),
    "hard_swish": ((), ANYWHERE, functional.hardswish),
    "linear": ((-2, 3), ANYWHERE, lambda x: -2 * x + 3),
    "negative": ((), ANYWHERE, torch.neg),
    **{
        name: ((), ANYWHERE, getattr(torch, name))
        for name in ("abs", "square", "exp", "sin", "cos", "atan", "sinh", "cosh", "asinh", "erf")
    },
    **{name: ((), POSITIVE, getattr(torch, name)) for name in ("sqrt", "rsqrt", "log", "log2")},
    **{name: ((), UNIT, getattr(torch, name)) for name in ("tan", "asin", "acos")},
}
ACTIVATIONS |= {"acosh": ((), (1.1, 3), torch.acosh), "atanh": ((), (-0.9, 0.9), torch.atanh)}
STEPS = ("floor", "ceil", "round", "sign", "not")


@pytest.mark.parametrize("function", [str(name) for name in p.ActivationFunction if name not in STEPS])
def test_activation(each_engine, rng, function):
    arguments, domain, oracle = ACTIVATIONS[function]
    x = rng.uniform(*domain, SHAPE).astype(np.float32)
    check(each_engine, [p.Activation("y", "x", function, *arguments)], {"x": x}, lambda x: oracle(x))


@pytest.mark.parametrize(
    "function",
    ["relu", "leaky_relu", "elu", "softrelu", "logistic", "gelu", "silu", "mish", "hard_swish", "abs"],
)
def test_activation_at_zero_and_far_from_it(each_engine, function):
    arguments, _, oracle = ACTIVATIONS[function]
    x = np.resize(np.float32([0, -100, 100, -20, 20, 1]), SHAPE)
    check(each_engine, [p.Activation("y", "x", function, *arguments)], {"x": x}, lambda x: oracle(x))


ELTWISE = {
    "sum": torch.add,
    "sub": torch.sub,
    "prod": torch.mul,
    "div": torch.div,
    "max": torch.maximum,
    "min": torch.minimum,
    "pow": torch.pow,
    "mod": torch.fmod,
}


def check_eltwise(engine, rng, mode, *shapes):
    a, b = (rng.uniform(0.5, 3, shape).astype(np.float32) for shape in shapes)
    check(engine, [p.Eltwise("y", ["a", "b"], mode)], {"a": a, "b": b}, lambda a, b: ELTWISE[mode](a, b))


@pytest.mark.parametrize("mode", ELTWISE)
def test_eltwise(engine, rng, mode):
    check_eltwise(engine, rng, mode, SHAPE, (3, 1, 5))


@pytest.mark.parametrize("mode", ELTWISE)
def test_eltwise_with_each_kind_of_broadcasting(rng, mode):
    for shapes in [(SHAPE, SHAPE), ((), SHAPE), ((2, 1, 4), (3, 1)), ((1, 1, 3), (3,)), ((), ()), ((1,), ())]:
        check_eltwise(cldnn.Engine("reference"), rng, mode, *shapes)


@pytest.mark.parametrize("mode", ["max", "min"])
def test_the_extreme_of_many_inputs(rng, mode):
    weights = {f"x{number}": normal(rng, 50) for number in range(24)}
    check(
        cldnn.Engine("reference"),
        [p.Eltwise("y", list(weights), mode)],
        weights,
        lambda **tensors: getattr(torch, f"a{mode}")(torch.stack(list(tensors.values())), 0),
    )


def per_feature(vector):
    return vector[:, None, None]


MEAN, VARIANCE = np.float32([0.5, -1, 2]), np.float32([0.5, 1, 3])
STATISTICS = [p.MutableData("mean", MEAN), p.MutableData("variance", VARIANCE)]


def batch_norm(x, scale=None, shift=None, training=True):
    mean, variance = torch.tensor(MEAN).double(), torch.tensor(VARIANCE).double()
    return functional.batch_norm(x, mean, variance, scale, shift, training)


GRAPHS = {
    "fully connected": (
        [p.FullyConnected("y", "x", "w", "b")],
        {"x": SHAPE, "w": (7, 60), "b": (7,)},
        lambda x, w, b: functional.linear(x.flatten(1), w, b),
    ),
    "global max pooling": ([p.Pooling("y", "x", "max")], {"x": SHAPE}, lambda x: x.amax((2, 3), True)),
    "global average": ([p.Pooling("y", "x", "average")], {"x": SHAPE}, lambda x: x.mean((2, 3), True)),
    "pooling with uneven padding": (
        [p.Pooling("y", "x", "max", (2, 3), 1, ((0, 1), (2, 0)))],
        {"x": SHAPE},
        lambda x: functional.max_pool2d(padded(x, ((0, 1), (2, 0)), -math.inf), (2, 3), 1),
    ),
    "softmax": ([p.Softmax("y", "x")], {"x": SHAPE}, lambda x: x.softmax(1)),
    "softmax on the last axis": ([p.Softmax("y", "x", -1)], {"x": SHAPE}, lambda x: x.softmax(-1)),
    "concatenation with a repeat": (
        [p.Concatenation("y", ["a", "b", "a"], -1)],
        {"a": (2, 3, 4, 2), "b": (2, 3, 4, 1)},
        lambda a, b: torch.cat([a, b, a], -1),
    ),
    "permute, reorder and reshape": (
        [p.Permute("t", "x", (2, 0, -1, 1)), p.Reorder("r", "t", "byxf"), p.Reshape("y", "r", (2, 3, -1, 5))],
        {"x": SHAPE},
        lambda x: x.permute(2, 0, 3, 1).reshape(SHAPE),
    ),
    "scale": (
        [p.Scale("y", "x", "s", "b")],
        {"x": SHAPE, "s": (3,), "b": (3,)},
        lambda x, s, b: x * per_feature(s) + per_feature(b),
    ),
    "learnt slopes": (
        [p.Activation("y", "x", "leaky_relu", "a")],
        {"x": SHAPE, "a": (3,)},
        lambda x, a: functional.prelu(x, a),
    ),
    "batch norm in training": (
        [*STATISTICS, p.BatchNorm("y", "x", "mean", "variance", "scale", "shift", training=True)],
        {"x": SHAPE, "scale": (3,), "shift": (3,)},
        batch_norm,
    ),
    "batch norm of a matrix, without parameters": (
        [*STATISTICS, p.BatchNorm("y", "x", "mean", "variance", training=True)],
        {"x": (7, 3)},
        batch_norm,
    ),
    "batch norm with fixed statistics": (
        [*STATISTICS, p.BatchNorm("y", "x", "mean", "variance", "scale", "shift")],
        {"x": SHAPE, "scale": (3,), "shift": (3,)},
        lambda **tensors: batch_norm(**tensors, training=False),
    ),
    "weighted sum with a repeat and a scalar": (
        [p.Eltwise("y", ["a", "b", "a"], "sum", coefficients=[2, -3, 0.5])],
        {"a": SHAPE, "b": ()},
        lambda a, b: 2.5 * a - 3 * b,
    ),
    "maximum that ties": ([p.Eltwise("y", ["x", "x"], "max")], {"x": SHAPE}, lambda x: x.maximum(x)),
    "mask from a comparison": (
        [
            p.Data("zero", np.float32(0)),
            p.Eltwise("positive", ["x", "zero"], "gt"),
            p.Reorder("mask", "positive", dtype="f32"),
            p.Eltwise("y", ["x", "mask"], "prod"),
        ],
        {"x": SHAPE},
        lambda x: x.relu(),
    ),
    "matrix times itself": ([p.Gemm("y", "x", "x")], {"x": (5, 5)}, lambda x: x @ x),
    "weights shared by convolutions": (
        [p.Convolution("h", "x", "w", "b", padding=1), p.Convolution("y", "h", "w", "b", padding=1)],
        {"x": SHAPE, "w": (3, 3, 3, 3), "b": (3,)},
        lambda x, w, b: functional.conv2d(functional.conv2d(x, w, b, padding=1), w, b, padding=1),
    ),
    "weights tied between two kinds of layer": (
        [p.FullyConnected("h", "x", "w"), p.Gemm("y", "h", "w")],
        {"x": (7, 3), "w": (5, 3)},
        lambda x, w: x @ w.T @ w,
    ),
    "computed weights": (
        [p.Activation("t", "w", "tanh"), p.Convolution("y", "x", "t", padding=1)],
        {"x": SHAPE, "w": (3, 3, 3, 3)},
        lambda x, w: functional.conv2d(x, w.tanh(), padding=1),
    ),
    "fan-out": (
        [
            p.Activation("h", "x", "tanh"),
            p.Softmax("left", "h"),
            p.Pooling("right", "h", "average"),
            p.Eltwise("y", ["left", "h", "right", "x"], "prod"),
        ],
        {"x": SHAPE},
        lambda x: x.tanh().softmax(1) * x.tanh() * x.tanh().mean((2, 3), True) * x,
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_graph(each_engine, rng, name):
    primitives, shapes, oracle = GRAPHS[name]
    check(each_engine, primitives, normals(rng, **shapes), oracle)


@pytest.mark.parametrize("options", [{"optimize": False}, {"format": "yxfb"}, {"format": "byxf"}], ids=str)
def test_build_options_do_not_change_gradients(engine, rng, options):
    primitives, shapes, oracle = GRAPHS["weights shared by convolutions"]
    weights = normals(rng, **shapes)
    inputs = {"x": weights.pop("x")}
    check(engine, primitives, weights, oracle, inputs, **options)


def test_dropout_uses_one_mask_in_both_directions(each_engine, rng):
    dropout = p.Dropout("y", "x", 0.25, seed=3)
    ones = np.ones(SHAPE, np.float32)
    mask = cldnn.compile(cldnn.Topology(input_like("x", ones), dropout), each_engine).run({"x": ones})["y"]
    assert 0 < np.count_nonzero(mask) < mask.size
    check(each_engine, [dropout], normals(rng, x=SHAPE), lambda x: x * torch.tensor(mask))


@pytest.mark.parametrize(
    ("primitive", "name"),
    [
        *((p.Activation("odd", "x", function), function) for function in STEPS if function != "sign"),
        (p.AverageUnpooling("odd", "x", 2), "AverageUnpooling"),
        (p.BatchNormGrad("odd", "x", "x"), "BatchNormGrad"),
    ],
)
def test_a_primitive_without_a_gradient_is_refused_by_name(engine, rng, primitive, name):
    with pytest.raises(cldnn.Error, match=f"'odd'.*{name} has no gradient"):
        trainer_of(engine, [primitive], normals(rng, x=SHAPE))


def test_a_primitive_without_a_gradient_may_come_before_the_weights(each_engine, rng):
    check(
        each_engine,
        [p.Activation("whole", "x", "floor"), p.Eltwise("y", ["whole", "w"], "prod")],
        normals(rng, w=SHAPE),
        lambda x, w: x.floor() * w,
        normals(rng, x=SHAPE),
    )


def two_layers(engine, rng, trained):
    weights = normals(rng, w1=(3, 3, 3, 3), w2=(7, 60))
    frozen = [p.Data(id, weights.pop(id)) for id in list(weights) if id not in trained]
    layers = [
        p.Convolution("first", "x", "w1", padding=1),
        p.Activation("relu", "first", "relu"),
        p.FullyConnected("second", "relu", "w2"),
    ]
    return trainer_of(engine, frozen + layers, weights, normals(rng, x=SHAPE)).program.nodes


def test_frozen_layers_add_no_backward_nodes(engine, rng):
    def serving(layer, nodes):
        return [id for id in nodes if id.startswith(f"{layer}:grad")]

    reference = cldnn.Engine("reference")  # It fuses nothing, so each node keeps its id.
    everything, head = two_layers(reference, rng, {"w1", "w2"}), two_layers(reference, rng, {"w2"})
    assert [len(serving(layer, everything)) for layer in ("first", "relu", "second")] == [1, 1, 3]
    assert [len(serving(layer, head)) for layer in ("first", "relu", "second")] == [0, 0, 1]
    assert not [id for id in two_layers(engine, rng, {"w2"}) if id.startswith(("first:", "relu:", "w1:"))]
