"""Post-training quantisation."""

import runpy

import numpy as np
import pytest

import cldnn
from cldnn import primitives as p
from cldnn.quantization.statistics import Statistics
from support import normal, refused, topology_of

SHAPE = (4, 3, 17, 15)


@pytest.fixture
def floats(rng):
    return cldnn.Topology(
        p.InputLayout("x", cldnn.Layout("f32", "bfyx", SHAPE)),
        p.Data("w1", normal(rng, 24, 3, 3, 3) / 5),
        p.MutableData("w2", normal(rng, 24, 1, 3, 3) / 3),
        p.Data("w3", normal(rng, 30, 48 * 4 * 3) / 24),
        p.Data("mean", normal(rng, 24) / 4),
        p.Data("variance", rng.uniform(0.2, 3, 24)),
        p.Convolution("conv", "x", "w1", padding=1),
        p.BatchNorm("norm", "conv", "mean", "variance"),
        p.Activation("relu", "norm", "relu"),
        p.Convolution("depthwise", "relu", "w2", padding=1, groups=24),
        p.Eltwise("sum", ["depthwise", "relu"], "sum"),
        p.Concatenation("joined", ["sum", "relu"]),
        p.Pooling("pool", "joined", "max", 4),
        p.Reshape("flat", "pool", (4, -1)),
        p.FullyConnected("y", "flat", "w3"),
    )


def correlation(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


def test_the_whole_network_stays_in_8_bits(engine, rng, floats):
    quantized = cldnn.quantize(floats, ({"x": normal(rng, *SHAPE)} for _ in range(3)), engine)
    network, unseen = cldnn.compile(quantized, engine), {"x": normal(rng, *SHAPE)}
    assert {node.id for node in network.program.nodes.values() if node.layout.dtype != "u8"} == {"x", "y"}
    actual = network.run(unseen)["y"]
    assert correlation(actual, cldnn.compile(floats, "reference").run(unseen)["y"]) > 0.999
    assert correlation(actual, cldnn.compile(quantized, "reference").run(unseen)["y"]) > 0.99999


def test_small_features_keep_their_precision(rng):
    sizes = np.geomspace(1, 1 / 50, 16)
    floats = cldnn.Topology(
        p.InputLayout("x", cldnn.Layout("f32", "bfyx", SHAPE)),
        p.Data("w1", normal(rng, 16, 3, 3, 3) * sizes[:, None, None, None]),
        p.Data("bias", normal(rng, 16) * sizes),
        p.Data("w2", normal(rng, 16, 1, 3, 3) / sizes[:, None, None, None]),
        p.Convolution("conv", "x", "w1", "bias"),
        p.Activation("relu", "conv", "relu"),
        p.Convolution("y", "relu", "w2", groups=16),
    )
    quantized = cldnn.quantize(floats, [{"x": normal(rng, *SHAPE)} for _ in range(3)], "reference")
    unseen = {"x": normal(rng, *SHAPE)}
    actual, expected = (cldnn.compile(t, "reference").run(unseen)["y"][:, -1] for t in (quantized, floats))
    assert np.std(actual - expected) < 0.05 * np.std(expected)


def test_the_bias_makes_up_for_rounded_weights(rng):
    # Beside the first weight, all the others round to zero.
    weights, x = np.append(1, np.full(499, 0.003))[None], {"x": rng.uniform(0, 1, (64, 500))}
    floats = topology_of([p.Data("w", weights), p.FullyConnected("y", "x", "w")], x)
    actual = cldnn.compile(cldnn.quantize(floats, [x], "reference"), "reference").run(x)["y"]
    assert abs(np.mean(actual - x["x"] @ weights.T)) < 0.01


def test_a_rare_outlier_does_not_set_the_range(rng):
    statistics = Statistics()
    statistics.add(np.append(rng.uniform(0, 1, 10**6), 8))
    scale, zero_point = statistics.quantization().scalars
    assert (1 <= 255 * scale < 4, zero_point) == (True, 0)


def test_bad_batches(floats):
    for batches, *phrases in (
        ([], "no calibration batches"),
        ({"x": np.zeros(SHAPE)}, "in a list"),
        ([{"x": np.zeros(3)}], "'x'", "(3,)"),
        ([{"x": np.full(SHAPE, np.nan)}], "'x'", "NaN"),
    ):
        with refused(*phrases):
            cldnn.quantize(floats, batches, "reference")


def test_a_network_without_layers_is_refused():
    topology = cldnn.Topology(p.InputLayout("x", cldnn.Layout("f32", "bfyx", (3,))), p.Softmax("y", "x", 0))
    with refused("nothing to quantise"):
        cldnn.quantize(topology, [{"x": np.zeros(3)}], "reference")


def test_the_example():
    assert runpy.run_module("quantized")["correlation"] > 0.999
