"""The composite primitives and their gradients, against PyTorch in float64."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from test_gradients import check, normals
from torch.nn import functional

import cldnn
from cldnn import primitives as p
from support import assert_close, normal, refused, run, topology_of

IMAGE = (2, 6, 5, 7)
X = {"x": IMAGE}
AFFINE = X | {"scale": (6,), "shift": (6,)}
HEADS = {"q": (2, 4, 5, 8), "k": (2, 2, 7, 8), "v": (2, 2, 7, 3)}
ROWS = np.array([[4, -1, 0], [4, 2, 2]])
PICKS = np.random.default_rng(0).integers(0, 5, (2, 6, 3, 7))
MASK = np.random.default_rng(0).random((2, 1, 5, 7)) < 0.7
MASK[1, 0, 2] = False
CONSTANTS = [p.Data("rows", ROWS), p.Data("picks", PICKS), p.Data("mask", MASK)]


def attention(q, k, v, **options):
    return functional.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)


def lstm(x, w, r, b, h, c):
    def in_torch_order(gates):
        return torch.cat([gates.chunk(4)[position] for position in (0, 2, 3, 1)])

    parameters = [*map(in_torch_order, (w, r, b)), torch.zeros_like(b)]
    hidden, _, cell = torch.lstm(x.flip(0), (h[None], c[None]), parameters, True, 1, 0, False, False, False)
    return torch.cat([hidden.flip(0), cell])


def scattered(mode):
    return lambda x, values: x.scatter_reduce(2, torch.tensor(PICKS), values, mode)


def resized(mode, **options):
    return lambda x: functional.interpolate(x, (9, 3), mode=mode, **options)


# The primitive, the shapes of its float inputs, and the same in PyTorch.
CASES = {
    "crop": (p.Crop("y", "x", [1, -2], [99, 0], [1, 3], [2, -2]), X, lambda x: x[:, 1::2, :, 1:6:2].flip(3)),
    "tile": (p.Tile("y", "x", (1, 2, 1, 3)), X, lambda x: x.tile(1, 2, 1, 3)),
    "broadcast": (p.Broadcast("y", "x", (3, 1, 4)), {"x": (5, 1)}, lambda x: x.expand(3, 5, 4)),
    **{
        f"border {mode}": (
            p.Border("y", "x", [(0, 0), (0, 0), (2, 3), (4, 1)], mode),
            X,
            lambda x, theirs=theirs: functional.pad(x, (4, 1, 2, 3), theirs),
        )
        for mode, theirs in {"edge": "replicate", "reflect": "reflect", "wrap": "circular"}.items()
    },
    "border constant": (
        p.Border("y", "x", [(0, 1), (0, 0), (-2, 3), (4, -1)], value=2.5),
        X,
        lambda x: functional.pad(x, (4, -1, -2, 3, 0, 0, 0, 1), value=2.5),
    ),
    "gather": (p.Gather("y", "x", "rows", 2), X, lambda x: x[:, :, ROWS]),
    "gather elements": (
        p.GatherElements("y", "x", "picks", 2),
        X,
        lambda x: x.gather(2, torch.tensor(PICKS)),
    ),
    **{
        f"scatter {mode}": (
            p.Scatter("y", "x", "picks", "values", 2, mode),
            X | {"values": PICKS.shape},
            scattered(theirs),
        )
        for mode, theirs in {"add": "sum", "mul": "prod", "max": "amax", "mean": "mean"}.items()
    },
    "select": (p.Select("y", "mask", "x", "z"), X | {"z": (7,)}, lambda x, z: x.where(torch.tensor(MASK), z)),
    "mean": (p.Contract("y", "x", "mean", (0, -1)), X, lambda x: x.mean((0, 3))),
    "max": (p.Contract("y", "x", "max", [1], keep_axes=True), X, lambda x: x.amax(1, keepdim=True)),
    "prod": (p.Contract("y", "x", "prod", [2]), X, lambda x: x.prod(2)),
    "l2": (p.Contract("y", "x", "l2"), X, lambda x: x.norm()),
    "log sum exp": (p.Contract("y", "x", "log_sum_exp", [1, 2]), X, lambda x: x.logsumexp((1, 2))),
    "running sum": (p.Cumulative("y", "x", axis=0), {"x": (301, 3)}, lambda x: x.cumsum(0)),
    "running product": (
        p.Cumulative("y", "x", "prod", exclusive=True, reverse=True),
        X,
        lambda x: x.flip(3).cumprod(3).flip(3) / x,
    ),
    "layer norm": (
        p.LayerNorm("y", "x", "scale", "shift", axis=2),
        X | {"scale": (5, 7), "shift": (5, 7)},
        lambda x, scale, shift: functional.layer_norm(x, (5, 7), scale, shift),
    ),
    "rms norm": (
        p.RmsNorm("y", "x", "scale"),
        X | {"scale": (7,)},
        lambda x, scale: functional.rms_norm(x, (7,), scale, 1e-5),
    ),
    "group norm": (
        p.GroupNorm("y", "x", "scale", "shift", groups=2),
        AFFINE,
        lambda x, scale, shift: functional.group_norm(x, 2, scale, shift),
    ),
    "instance norm": (p.GroupNorm("y", "x"), X, lambda x: functional.instance_norm(x)),
    "normalize": (
        p.Normalize("y", "x", "scale"),
        X | {"scale": (6,)},
        lambda x, scale: functional.normalize(x) * scale[:, None, None],
    ),
    "lrn": (p.Lrn("y", "x", 3, 0.5, 0.6, 2), X, lambda x: functional.local_response_norm(x, 3, 0.5, 0.6, 2)),
    "causal attention": (
        p.Attention("y", "q", "k", "v", scale=0.2, causal=True),
        HEADS,
        lambda q, k, v: attention(q, k, v, scale=0.2, is_causal=True),
    ),
    "masked attention": (
        p.Attention("y", "q", "k", "v", "mask"),
        HEADS,
        lambda q, k, v: attention(q, k, v, attn_mask=torch.tensor(MASK)),
    ),
    "deconvolution": (
        p.Deconvolution("y", "x", "w", "b", (2, 3), (1, 0), (1, 2), groups=2, output_size=(10, 23)),
        X | {"w": (6, 2, 3, 2), "b": (4,)},
        lambda x, w, b: functional.conv_transpose2d(x, w, b, (2, 3), (1, 0), (1, 2), 2, (1, 2)),
    ),
    "nearest": (
        p.Resize("y", "x", (2, 6, 9, 3), "nearest", "asymmetric", rounding="floor"),
        X,
        resized("nearest"),
    ),
    "linear": (p.Resize("y", "x", (2, 6, 9, 3), "linear"), X, resized("bilinear")),
    "cubic": (
        p.Resize("y", "x", (2, 6, 9, 3), "cubic", "align_corners"),
        X,
        resized("bicubic", align_corners=True),
    ),
    "antialiased": (
        p.Resize("y", "x", (2, 6, 9, 3), "linear", antialias=True, exclude_outside=True),
        X,
        resized("bilinear", antialias=True),
    ),
    "dilated pooling": (
        p.Pooling("y", "x", "max", 2, 1, 1, dilation=2),
        X,
        lambda x: functional.max_pool2d(x, 2, 1, 1, 2),
    ),
    "lstm": (
        p.Lstm("y", "x", "w", "r", "b", "h", "c", reverse=True, append_cell=True),
        {"x": (6, 2, 5), "w": (12, 5), "r": (12, 3), "b": (12,), "h": (2, 3), "c": (2, 3)},
        lstm,
    ),
}
GRADIENTS_ON_THE_DEVICE = ["crop", "gather", "layer norm", "masked attention", "deconvolution", "linear"]


@pytest.mark.parametrize("name", CASES)
def test_value(each_engine, rng, name):
    primitive, shapes, oracle = CASES[name]
    inputs = normals(rng, **shapes)
    expected = oracle(**{id: torch.tensor(array, dtype=torch.float64) for id, array in inputs.items()})
    assert_close(run(each_engine, [*CONSTANTS, primitive], inputs), expected.numpy())


@pytest.mark.parametrize("name", CASES)
def test_gradient(engine, pytestconfig, rng, name):
    primitive, shapes, oracle = CASES[name]
    on_device = name in GRADIENTS_ON_THE_DEVICE or pytestconfig.getoption("thorough")
    check(
        engine if on_device else cldnn.Engine("reference"),
        [*CONSTANTS, primitive],
        normals(rng, **shapes),
        oracle,
    )


@pytest.mark.parametrize(
    ("length", "k", "largest", "dtype"),
    [(9, 9, True, "f32"), (1001, 1, True, "f16"), (1001, 5, False, "f32"), (333, 20, True, "i64")],
)
def test_top_k_keeps_ties_in_order(each_engine, rng, length, k, largest, dtype):
    x = rng.integers(-40, 40, (length, 3)).astype(cldnn.DType(dtype).numpy)
    if dtype == "i64":
        x += 2**60
    else:
        x[[2, 5, 7], 1] = np.nan, -np.inf, np.inf
    expected = torch.tensor(x).sort(dim=0, descending=largest, stable=True).indices[:k]
    assert_array_equal(
        run(each_engine, [p.TopK("y", "x", k, 0, largest)], {"x": x}), expected.numpy(), strict=True
    )


def test_of_two_scattered_values_the_later_wins(each_engine):
    inputs = {
        "x": np.zeros((4, 2), np.int32),
        "at": np.array([[3], [0], [-1]]),
        "new": np.int32([[1, 2], [3, 4], [5, 6]]),
    }
    assert run(each_engine, [p.Scatter("y", *inputs)], inputs).tolist() == [[3, 4], [0, 0], [0, 0], [5, 6]]


def test_one_hot(each_engine):
    actual = run(each_engine, [p.OneHot("y", "x", 3, axis=0, dtype="i32")], {"x": np.array([2, -3, 7])})
    assert actual.tolist() == [[0, 1, 0], [0, 0, 0], [1, 0, 0]]


def test_a_cast_cuts_and_wraps(each_engine):
    x = {"x": np.float32([-1.9, 0.5, 2.9, 300])}
    assert run(each_engine, [p.Cast("y", "x", "u8")], x).tolist() == [255, 0, 2, 44]
    assert run(each_engine, [p.Cast("y", "x", "bool")], x).all()


def test_a_given_index_out_of_range_is_refused_and_a_computed_one_reads_zero(engine):
    inputs = {"x": np.float32([1, 2, 3]), "at": np.array([2, -(2**40), 3])}
    with refused("'at'", "out of range", "-3 to 2"):
        run(engine, [p.Gather("y", "x", "at")], inputs)
    computed = [p.Eltwise("same", ["at", "at"], "max"), p.Gather("y", "x", "same")]
    assert run(engine, computed, inputs).tolist() == [3, 0, 0]


def test_a_quantised_tensor_stays_so_through_a_composite(engine):
    layout = cldnn.Layout("u8", "bfyx", (3,), cldnn.Quantization(0.5, 7))
    topology = cldnn.Topology(p.InputLayout("x", layout), p.Border("y", "x", [(1, 0)]))
    assert cldnn.compile(topology, engine).run({"x": [0, 9, 255]})["y"].tolist() == [7, 0, 9, 255]


def test_a_condition_chooses_a_branch(each_engine, rng):
    then = cldnn.Topology(p.Data("two", 2.0), p.Eltwise("out", ["x", "two"], "prod"))
    choice = p.Condition("y", "flag", then, [p.Activation("out", "x", "log")])
    x = normal(rng, 3, 5)
    network = cldnn.compile(topology_of([choice], {"x": x, "flag": np.array([True])}), each_engine)
    assert_close(network.run({"x": x, "flag": [True]})["y"], 2 * x)
    assert_close(network.run({"x": np.abs(x), "flag": [False]})["y"], np.log(np.abs(x)))


@pytest.mark.parametrize(
    ("source", "phrases"),
    [
        ("this is no C", ["build the kernel of node 'y'"]),
        ("__kernel void k(__global float* y) {}", ["node 'y'", "2 pointers"]),
        ("", ["'y'"]),
    ],
)
def test_a_faulty_custom_kernel(engine, source, phrases):
    with refused(*phrases):
        run(
            engine, [p.CustomKernel("y", ["x"], source, cldnn.Layout("f32", "bfyx", (3,)))], {"x": np.ones(3)}
        )


@pytest.mark.parametrize(
    ("primitive", "phrases"),
    [
        (p.Crop("y", "x", [2], [2]), ["leaves nothing"]),
        (p.Crop("y", "x", [0], [1], [4]), ["axis 4"]),
        (p.Tile("y", "x", [2]), ["each axis"]),
        (p.Border("y", "x", [(0, 0)] * 3 + [(-4, -3)]), ["all of axis 3"]),
        (p.Contract("y", "x", "sum", [1, -3]), ["repeat"]),
        (p.TopK("y", "x", 8), ["k is 8"]),
        (p.GatherElements("y", "x", "rows"), ["(2, 3)", "rank"]),
        (p.Scatter("y", "x", "picks", "x", 2), ["indices' shape"]),
        (p.GroupNorm("y", "x", groups=4), ["4 groups", "6 features"]),
        (p.Attention("y", "x", "x", "x", "mask"), ["broadcast"]),
        (p.Lstm("y", "x", "x", "x"), ["(time, batch, in)"]),
        (p.Condition("y", "mask", [p.Reorder("a", "x")], [p.Reorder("b", "x")]), ["single value"]),
    ],
    ids=lambda value: getattr(value, "kind", None),
)
def test_bad_shapes(primitive, phrases):
    (error,) = cldnn.validate(topology_of([*CONSTANTS, primitive], {"x": np.zeros(IMAGE)}))
    assert [phrase for phrase in ("node 'y'", *phrases) if phrase not in str(error)] == [], error
