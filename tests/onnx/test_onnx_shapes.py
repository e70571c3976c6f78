"""Networks whose shapes are settled by their inputs."""

import gc

import numpy as np
import pytest

import cldnn
from cldnn import primitives as p
from cldnn.jit.shape_cache import Loaded
from cldnn.network import KEPT_SHAPES
from support import assert_close, normal, refused
from support.onnx_models import assert_agrees, by_onnx_runtime, model_of


@pytest.fixture
def encoder(rng):
    """As exporters write it: positions and reshapes follow from the input's shape."""
    return model_of(
        """(int64[batch, tokens] ids, float[batch, tokens] mask) => (float[batch, size] y) {
            shape = Shape (ids)
            count = Gather (shape, one)
            positions = Range (zero, count, one)
            words = Gather (table, ids)
            places = Gather (table, positions)
            sum = Add (words, places)
            mixed = MatMul (sum, w)
            column = Unsqueeze (mask, rest)
            masked = Mul (mixed, column)
            batch = Shape <end = 1> (ids)
            flat = Concat <axis = 0> (batch, rest)
            y = Reshape (masked, flat)
        }""",
        zero=0,
        one=1,
        rest=[-1],
        table=normal(rng, 20, 64),
        w=normal(rng, 64, 48),
    )


def tokens(rng, *shape):
    return {"ids": rng.integers(0, 20, shape), "mask": normal(rng, *shape)}


def test_one_network_takes_several_shapes(each_engine, rng, encoder):
    network, programs = cldnn.compile(encoder, each_engine), []
    for shape in ((2, 5), (1, 9), (2, 5)):
        assert_agrees(network, encoder, tokens(rng, *shape))
        programs.append(network.program)
    assert programs[0] is programs[2] is not programs[1]


def test_shape_arithmetic_is_folded(engine, encoder):
    network = cldnn.compile(encoder, engine, shapes={"ids": (2, 5), "mask": (2, 5)})
    assert {node.id for node in network.program.nodes.values() if node.layout.dtype == "i64"} == {"ids"}


def test_shapes_share_their_weights_and_few_are_kept(engine, rng):
    model = model_of("(float[rows, 8] x) => (float[rows, 8] y) { y = Mul (x, w) }", w=normal(rng, 8))
    network = cldnn.compile(model, engine, kernels={"y": "map_general"})
    for rows in (3, 4):
        network.run({"x": normal(rng, rows, 8)})
    assert len(network._state._constants) == 1

    def count_loaded():
        gc.collect()
        return sum(type(found) is Loaded for found in gc.get_objects())

    network = cldnn.compile(model, "reference")
    before = count_loaded()
    for rows in range(1, 3 * KEPT_SHAPES):
        network.run({"x": normal(rng, rows, 8)})
    assert count_loaded() == before + KEPT_SHAPES


def test_step_by_step(each_engine, rng, encoder):
    network, inputs = cldnn.compile(encoder, each_engine), tokens(rng, 2, 5)
    expected = by_onnx_runtime(encoder, inputs)["y"]
    for name, array in inputs.items():
        network.set_input_data(name, array)
        array[...] = 0
    assert_close(network.execute()["y"].numpy(), expected)
    network.set_input_data("mask", np.zeros((2, 5)))
    assert not network.execute()["y"].numpy().any()


def test_bad_shapes_leave_the_network_working(rng, encoder):
    network, good = cldnn.compile(encoder, "reference"), tokens(rng, 2, 5)
    with refused("shapes=", "run"):
        network.program.explain()
    for inputs, *phrases in (
        (good | {"mask": np.zeros((2, 4))}, "'mask'", "'tokens' is 4, but 5 in 'ids'"),
        (good | {"ids": np.zeros(5, int)}, "'ids'", "(5,)", "('batch', 'tokens')"),
        (good | {"ids": good["ids"] + 20}, "'ids'", "out of range"),
        (good | {"ids": good["ids"] + 0.5}, "'ids'", "i64 cannot hold"),
        ({"ids": good["ids"]}, "'mask'", "missing"),
        (tokens(rng, 1, 21), "'places'", "index 20", "too long"),
    ):
        with refused(*phrases):
            network.run(inputs)
        assert_agrees(network, encoder, good)
    with refused("'ids'", "does not fit"):
        cldnn.from_onnx(encoder, shapes={"ids": (3,)})
    with refused("'idz'", "did you mean 'ids'"):
        cldnn.from_onnx(encoder, shapes={"idz": (3, 4)})


def test_an_input_may_decide_a_shape(each_engine, rng):
    model = model_of("(float[12] x, int64[2] shape) => (float[a, b] y) { y = Reshape (x, shape) }")
    network = cldnn.compile(model, each_engine)
    for shape in ([3, 4], [-1, 2], [3, 4]):
        assert_agrees(network, model, {"x": normal(rng, 12), "shape": np.array(shape)})


def test_computed_values_may_decide_shapes_and_branches(each_engine):
    model = model_of(
        """(float[40] x) => (float[n] y) {
            keep = Greater (x, zero)
            kept = Compress (x, keep)
            total = ReduceSum <keepdims = 0> (x)
            grows = Greater (total, zero)
            y = If (grows) <
                then_branch = then () => (float[n] a) { a = Sqrt (kept) },
                else_branch = else () => (float[n] b) { b = Neg (kept) }
            >
        }""",
        zero=np.float32(0),
    )
    network = cldnn.compile(model, each_engine)
    for offset in (3, 37, 40):
        assert_agrees(network, model, {"x": np.arange(40, dtype=np.float32) - offset})


def test_a_cache_may_start_empty(each_engine, rng):
    model = model_of(
        "(float[2, n] past, float[2, 1] x) => (float[2, m] y) { y = Concat <axis = 1> (past, x) }"
    )
    network = cldnn.compile(model, each_engine)
    for length in (0, 1):
        assert_agrees(network, model, {"past": normal(rng, 2, length), "x": normal(rng, 2, 1)})


def test_primitives_can_be_built_on_a_model(rng, encoder):
    topology, inputs = cldnn.from_onnx(encoder), tokens(rng, 2, 5)
    with refused("'mixed'", "duplicate"):
        topology.add(p.Activation("mixed", "y", "relu"))
    topology.add(p.Activation("positive", "y", "relu"), p.Contract("peak", "mixed", "max"))
    outputs = cldnn.compile(topology, "reference").run(inputs)
    assert list(outputs) == ["positive", "peak"]
    assert_close(outputs["positive"], by_onnx_runtime(encoder, inputs)["y"].clip(0))
    assert (
        cldnn.compile(encoder, "reference", outputs=["mixed"]).run(inputs)["mixed"].max() == outputs["peak"]
    )
