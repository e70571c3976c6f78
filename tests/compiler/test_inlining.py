"""Nodes that are computed inside their readers: moves, masks, and norms that are written out."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cldnn
from cldnn import primitives as p
from cldnn.compiler.passes import inlining
from cldnn.kernel_selector.ir.indexing import Axis, Index, weighted_sum
from cldnn.kernel_selector.transforms.composition import Split, composed
from support import assert_close, normal, topology_of
from support.onnx_models import assert_agrees, model_of


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(400 if metafunc.config.getoption("thorough") else 10))


@pytest.fixture
def eagerly(monkeypatch):
    """Whatever can be inlined is, so that the device's speeds decide nothing."""
    monkeypatch.setattr(inlining._Inliner, "_seconds", lambda _, x: 0 if x.copied else len(x.problems))


def launches(network):
    return sum(node._details.launches for node in network.program.nodes.values())


@st.composite
def addresses(draw, prefix):
    steps = st.tuples(st.sampled_from([2, 3, 4, 6]), st.sampled_from([-2, -1, 1, 1, 2, 3, 4, 6, 12]))
    terms = enumerate(draw(st.lists(steps, max_size=3)))
    parts = [(Axis(f"{prefix}{n}", size).as_index(), step) for n, (size, step) in terms]
    return weighted_sum(parts, draw(st.sampled_from([0, 0, 1, 2, 7])))


@settings(max_examples=400)
@given(addresses("read"), addresses("stored"))
def test_a_composition_finds_the_position_that_was_stored(read, stored):
    while isinstance(answer := composed(read, stored), Split):
        read = read.at({answer.axis: answer.position})
    axes = [axis for axis, _ in read.terms]
    for position in itertools.product(*(range(axis.size) for axis in axes)) if answer is not None else ():
        here = dict(zip(axes, position, strict=True))
        there = {axis: index.at(here).constant for axis, index in answer.items()}
        assert all(0 <= value < axis.size for axis, value in there.items())
        assert stored.at(there) == read.at(here)


def test_a_composition_splits_an_axis_that_spans_two():
    flat, row, column = Axis("flat", 12), Axis("row", 3), Axis("column", 4)
    split = composed(flat.as_index(), row * 4 + column)
    outer, inner = split.parts
    assert composed(split.position, row * 4 + column) == {row: outer.as_index(), column: inner.as_index()}
    assert composed(Index(constant=12), row * 4 + column) is None


WRITTEN_OUT = {
    "a layer norm": (
        """mean = ReduceMean(x, last) centred = Sub(x, mean) squares = Mul(centred, centred)
        variance = ReduceMean(squares, last) padded = Add(variance, small) spread = Sqrt(padded)
        y = Div(centred, spread)""",
        1,
    ),
    "a softmax": (
        "top = ReduceMax(x, last) z = Sub(x, top) e = Exp(z) total = ReduceSum(e, last) y = Div(e, total)",
        1,
    ),
    "a rotary embedding": (
        """heads = Reshape(x, as_heads) q = Transpose<perm = [0, 2, 1, 3]>(heads)
        front = Slice(q, zero, four, last) back = Slice(q, four, eight, last) negated = Neg(back)
        turned = Concat<axis = -1>(negated, front) a = Mul(q, table) b = Mul(turned, table) y = Add(a, b)""",
        1,
    ),
    "a gather at counted positions": (
        """shape = Shape(x) length = Gather(shape, one) counted = Range(nought, length, one)
        taken = Gather<axis = 1>(x, counted) wide = Cast<to = 1>(counted) column = Unsqueeze(wide, last)
        y = Add(taken, column)""",
        1,
    ),
    "counts beyond 32 bits": (
        """shape = Shape(x) length = Gather(shape, one) counted = Range(nought, length, one)
        a = Mul(counted, million) b = Mul(a, million) c = Div(b, million) wide = Cast<to = 1>(c)
        column = Unsqueeze(wide, last) y = Add(x, column)""",
        1,
    ),
    "scaled heads in a product": (
        """heads = Reshape(x, as_heads) q = Transpose<perm = [0, 2, 1, 3]>(heads)
        k = Transpose<perm = [0, 2, 3, 1]>(heads) scaled = Mul(k, small) scores = MatMul(q, scaled)
        y = Transpose<perm = [0, 2, 1, 3]>(scores)""",
        2,
    ),
}
INTEGERS = {"last": [-1], "zero": [0], "four": [4], "eight": [8], "as_heads": [0, 0, 3, 8]}
INTEGERS |= {"nought": 0, "one": 1, "million": 10**6}


@pytest.mark.usefixtures("eagerly")
@pytest.mark.parametrize("name", WRITTEN_OUT)
def test_what_exporters_write_out_takes_few_launches(engine, rng, name):
    text, most = WRITTEN_OUT[name]
    weights = INTEGERS | {"small": np.float32(0.01), "table": normal(rng, 8)}
    model = model_of(f"(float[batch, length, 24] x) => (float y) {{ {text} }}", **weights)
    network = cldnn.compile(model, engine)
    for sizes in (2, 5), (3, 7), (4, 1):
        assert_agrees(network, model, {"x": normal(rng, *sizes, 24)})
    assert launches(network) <= most


def test_a_forced_kernel_keeps_its_node(engine, rng):
    layers = [p.Permute("turned", "x", (1, 0)), p.Softmax("y", "turned", 1)]
    topology = topology_of(layers, {"x": normal(rng, 4, 6)})
    program = cldnn.compile(topology, engine, format="bfyx", kernels={"turned": "map_general"}).program
    assert (program.nodes["turned"].fused, program.nodes["turned"].kernel) == (("turned",), "map_general")


@pytest.mark.usefixtures("eagerly")
def test_a_merged_nodes_kernel_can_be_forced_through_any_of_its_ids(engine, rng):
    layers = [p.Permute("turned", "x", (1, 0)), p.Softmax("y", "turned", 1)]
    topology = topology_of(layers, {"x": normal(rng, 4, 6)})
    kernel = cldnn.compile(topology, engine, format="bfyx").program.nodes["turned"].candidates[-1]
    program = cldnn.compile(topology, engine, format="bfyx", kernels={"turned": kernel}).program
    assert (program.nodes["turned"].fused, program.nodes["y"].kernel) == (("turned", "y"), kernel)


def test_a_query_a_key_and_a_value_are_one_product(engine, rng):
    text = """(float[2, 5, 8] x) => (float y) {
        q0 = MatMul(x, wq) q1 = Add(q0, bq) q = Reshape(q1, as_heads)
        k0 = MatMul(x, wk) k = Reshape(k0, as_heads)
        v0 = MatMul(x, wv) v1 = Add(bv, v0) v = Reshape(v1, as_heads)
        a = Mul(q, k) y = Concat<axis = 2>(a, v)
    }"""
    shapes = {"wq": (8, 16), "wk": (8, 16), "wv": (8, 32), "bq": (16,), "bv": (32,)}
    model = model_of(text, as_heads=[0, 0, -1, 8], **{id: normal(rng, *x) for id, x in shapes.items()})
    assert_agrees(network := cldnn.compile(model, engine), model, {"x": normal(rng, 2, 5, 8)})
    assert len({network.program.nodes[id].id for id in ("q0", "q1", "k0", "v0", "v1")}) == 1


def test_a_permute_to_channels_last_moves_nothing(engine, rng):
    layers = [p.Permute("last", "x", (0, 2, 3, 1)), p.Softmax("y", "last", 3)]
    inputs = {"x": normal(rng, 2, 32, 9, 9)}
    network = cldnn.compile(topology_of(layers, inputs, "byxf"), engine)
    weights = np.exp(inputs["x"].astype(float)).transpose(0, 2, 3, 1)
    assert_close(network.run(inputs)["y"], weights / weights.sum(3, keepdims=True))
    assert launches(network) == 1


def random_layers(rng, shape):
    """Moves, and nodes that can take them in."""
    layers, shapes, last = [], {"x": shape}, "x"
    for number in range(rng.integers(3, 9)):
        id, shape = f"n{number}", shapes[last]
        axis, twin = rng.integers(len(shape)), rng.choice([x for x in shapes if shapes[x] == shape])
        half, first = shape[axis] // 2, math.gcd(math.prod(shape), int(rng.integers(2, 13)))
        rest = math.prod(shape) // first
        second = math.gcd(rest, int(rng.integers(2, 7)))
        order = (*map(int, rng.permutation(len(shape))),)
        choices = [
            [p.Permute(id, last, order)],
            [p.Permute(id, last, order)],
            [p.Reshape(id, last, (first, second, rest // second))],
            [p.Crop(id, last, [half], [shape[axis]], [axis])],
            [p.Crop(id, last, [-1], [-99], [axis], [-2])],
            [p.Broadcast(id, last, (2, *shape))] if len(shape) < 4 else [p.Activation(id, last, "tanh")],
            [p.Border(id, last, [(1, 0) if n == axis else (0, 0) for n in range(len(shape))], value=0.5)],
            [p.Concatenation(id, [last, twin], axis)],
            [p.Eltwise(id, [last, twin], "prod")],
            [p.Softmax(id, last, axis)],
            [p.Gemm(id, last, twin, transpose_b=True)],
            [p.Data(f"{id}c", np.float32(0.3)), p.Eltwise(id, [last, f"{id}c"], "prod")],
            [p.Contract(f"{id}m", last, "max", [axis], True), p.Eltwise(id, [twin, f"{id}m"], "sub")],
        ]
        layers += choices[rng.integers(len(choices))]
        topology = cldnn.Topology(p.InputLayout("x", cldnn.Layout("f32", "bfyx", shapes["x"])), *layers)
        shapes[id], last = cldnn.compile(topology, "reference").program.nodes[id].layout.shape, id
        if math.prod(shapes[id]) > 20_000:
            break
    return layers


@pytest.mark.usefixtures("eagerly")
def test_random_moves_keep_their_values(engine, seed):
    rng = np.random.default_rng(seed)
    inputs = {"x": normal(rng, *rng.choice([1, 2, 3, 4, 6, 8, 16], 3))}
    layers = random_layers(rng, inputs["x"].shape)
    topology, id = topology_of(layers, inputs, rng.choice(list(cldnn.Format))), layers[-1].id
    expected = cldnn.compile(topology, "reference", outputs=[id]).run(inputs)[id]
    actual = cldnn.compile(topology, engine, outputs=[id]).run(inputs)[id]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * max(1, np.abs(expected).max()))


def test_a_kernel_that_takes_its_tensor_whole_keeps_its_producer(engine, eagerly, rng):
    """The gradient of an embedding sorts keys, which a map computes from the ids."""
    table, ids = normal(rng, 50, 4), rng.integers(50, size=(4, 12))
    topology = topology_of([p.MutableData("table", table), p.Gather("y", "table", "ids", 0)], {"ids": ids})
    trainer = cldnn.Trainer(engine, topology, cldnn.MeanSquaredError("y"), cldnn.SGD(ids.size * 4 / 2))
    assert any(str(node.kernel).startswith("segments_") for node in trainer.program.nodes.values())
    trainer.step({"ids": ids}, np.zeros((4, 12, 4)))
    assert_close(trainer.read("table"), table * (1 - np.bincount(ids.ravel(), minlength=50))[:, None])
