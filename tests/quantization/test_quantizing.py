"""Post-training quantisation."""

import runpy
from dataclasses import dataclass

import numpy as np
import pytest

import cldnn
from cldnn import primitives as p
from cldnn.quantization.statistics import Statistics
from support import normal, refused, topology_of
from support.named_sizes import counting_compiles, symbolic_at_once
from support.onnx_models import model_of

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


def named_topology(rng, source):
    w, v = normal(rng, 8, 3, 3, 3) / 5, normal(rng, 5, 8) / 3
    if source == "onnx":
        steps = "c = Conv <pads = [1, 1, 1, 1]> (x, w) r = Relu(c) g = GlobalAveragePool(r) f = Flatten(g)"
        text = f"(float[b, 3, h, ?] x) => (float[b, 5] y) {{ {steps} y = Gemm <transB = 1> (f, v) }}"
        return cldnn.from_onnx(model_of(text, w=w, v=v))
    return cldnn.Topology(
        p.InputLayout("x", cldnn.Layout("f32", "bfyx", ("batch", 3, "height", "width"))),
        *(p.Data("w", w), p.Data("v", v)),
        p.Convolution("c", "x", "w", padding=1),
        p.Activation("r", "c", "relu"),
        p.Pooling("g", "r", "average"),
        p.FullyConnected("y", "g", "v"),
    )


@pytest.mark.parametrize("source", ["by hand", "onnx"])
def test_batches_may_differ_in_named_sizes_and_the_result_keeps_them(engine, rng, source):
    floats = named_topology(rng, source)
    batches = [{"x": normal(rng, b, 3, h, w)} for b, h, w in [(1, 4, 4), (8, 6, 9), (30, 2, 3)]]
    quantized = cldnn.quantize(floats, batches, "reference")
    network, reference = cldnn.compile(quantized, engine), cldnn.compile(floats, "reference")
    with symbolic_at_once(), counting_compiles() as compiles:
        runs = [(x, network.run(x)["y"]) for x in ({"x": normal(rng, n, 3, 4 + n, 7)} for n in (5, 1, 3))]
    assert (len(compiles), network.program.nodes["c"].layout.dtype) == (1, "u8")
    for inputs, actual in runs:
        assert correlation(actual, reference.run(inputs)["y"]) > 0.999


def test_a_signal_of_any_length_is_quantised_with_a_mask_whose_size_has_another_name(rng):
    text = """(float[b, 6, l] x, float[b, 1, m] keep) => (float[b, 6, l] y) {
        h = Conv(x, w) s = Add(h, x) k = Mul(s, keep) y = Conv(k, w)
    }"""
    floats = cldnn.from_onnx(model_of(text, w=normal(rng, 6, 6, 1)))
    *batches, unseen = ({"x": normal(rng, 9, 6, n), "keep": np.ones((9, 1, n))} for n in (8, 20, 3))
    network = cldnn.compile(cldnn.quantize(floats, batches, "reference"), "reference")
    assert correlation(network.run(unseen)["y"], cldnn.compile(floats, "reference").run(unseen)["y"]) > 0.999
    assert any(node.layout.dtype == "u8" for node in network.program.nodes.values())
    with refused("'l' = 3, 'm' = 4"):
        network.run(unseen | {"keep": np.ones((9, 1, 4))})


def test_a_size_that_a_node_needs_as_a_number_stays_that_of_the_calibration(rng):
    @dataclass(frozen=True)
    class Fussy(p.Softmax):
        def infer(self, input):
            range(input.shape[2])
            return input

    floats = named_topology(rng, "by hand")
    floats.add(Fussy("z", "r"))
    with pytest.warns(UserWarning, match="takes only 'height' = 5, because node 'z'"):
        quantized = cldnn.quantize(floats, [{"x": normal(rng, 2, 3, 5, 6)}], "reference")
    network = cldnn.compile(quantized, "reference")
    assert network.run({"x": normal(rng, 1, 3, 5, 9)})["z"].shape == (1, 8, 5, 9)
    with refused("'x'", "does not fit"):
        network.run({"x": normal(rng, 2, 3, 4, 6)})
