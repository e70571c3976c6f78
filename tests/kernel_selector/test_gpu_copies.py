"""How a GPU moves data: concatenations, padding and transposes, with any number of features."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cldnn
from cldnn import primitives as p
from cldnn.compiler import pipeline
from cldnn.kernel_selector import memo, selector
from cldnn.kernel_selector.candidates.generic.loop_nest import VectorLoopNest
from support import assert_close, normal, run, schedule_of, topology_of
from support.devices import H100


def with_special_values(rng, shape, dtype):
    if dtype not in ("f32", "f16", "bf16"):
        return rng.integers(0, 2 if dtype == "bool" else 200, shape).astype(cldnn.DType(dtype).numpy)
    array = normal(rng, *shape, dtype=dtype)
    array.flat[rng.integers(0, array.size, 4)] = np.nan, np.inf, -np.inf, -0.0
    return array


def launches(network, id):
    return network.program.nodes[id]._details.launches


@pytest.mark.parametrize(
    ("dtype", "format", "axis", "sizes"),
    [
        ("f16", "byxf", 1, (26, 26, 26, 26)),
        ("f16", "byxf", 1, (8, 16, 8)),
        ("bf16", "byxf", 1, (36, 12)),
        ("f32", "byxf", 1, (3, 1, 7)),
        ("f32", "bfyx", 3, (4, 8)),
        ("f32", "yxfb", 2, (1, 5)),
        ("u8", "byxf", 1, (6, 10)),
        ("i64", "bfyx", 0, (2, 1)),
        ("bool", "byxf", 1, (16, 32)),
    ],
)
def test_a_concatenation_is_one_launch(described_as_gpu, rng, dtype, format, axis, sizes):
    shapes = [(*(2, 3, 5, 6)[:axis], size, *(2, 3, 5, 6)[axis + 1 :]) for size in sizes]
    inputs = {f"x{n}": with_special_values(rng, shape, dtype) for n, shape in enumerate(shapes)}
    topology = topology_of([p.Concatenation("y", list(inputs), axis)], inputs, format)
    network = cldnn.compile(topology, described_as_gpu, format=format)
    actual, expected = network.run(inputs)["y"], np.concatenate(list(inputs.values()), axis)
    assert actual.dtype == expected.dtype
    assert_array_equal(actual.astype(float), expected.astype(float), strict=True)
    assert launches(network, "y") == 1


def test_a_concatenation_computes_its_parts_and_its_epilogue(described_as_gpu, rng):
    inputs = {"x": normal(rng, 2, 18, 3, 5), "other": normal(rng, 2, 16, 3, 5)}
    layers = [
        p.Crop("last", "x", [12], [18], [1]),
        p.Crop("first", "x", [0], [10], [1]),
        p.Activation("rectified", "first", "relu"),
        p.Concatenation("joined", ["last", "rectified"], 1),
        p.Eltwise("y", ["joined", "other"], "sum"),
    ]
    x = inputs["x"]
    expected = np.concatenate([x[:, 12:], np.maximum(x[:, :10], 0)], 1) + inputs["other"]
    assert_close(run(described_as_gpu, layers, inputs, "byxf", format="byxf"), expected)


def test_a_concatenation_of_named_sizes(described_as_gpu, rng):
    sources = (p.InputLayout(id, cldnn.Layout("f32", "bfyx", (3, id))) for id in "ab")
    network = cldnn.compile(cldnn.Topology(*sources, p.Concatenation("y", ["a", "b"], 1)), described_as_gpu)
    for lengths in (8, 4), (5, 7), (1, 12), (0, 3), (6, 0):
        a, b = (normal(rng, 3, length) for length in lengths)
        assert_array_equal(network.run({"a": a, "b": b})["y"], np.hstack([a, b]))


def each_schedule(engine, monkeypatch, topology, **options):
    """A network for each way in which `map_vector` can run its node `y`."""
    options |= {"kernels": {"y": "map_vector"}}
    [chosen] = schedule_of(cldnn.compile(topology, engine, **options).program).choices["y"].variants
    for variant in list(selector.variants(chosen.problem, chosen.device)):
        if variant.candidate == chosen.candidate and variant.config.rows:
            monkeypatch.setattr(VectorLoopNest, "configs", lambda *_, only=variant.config: [only])
            memo.forget()
            yield variant.config, cldnn.compile(topology, engine, **options)
    memo.forget()


@pytest.mark.parametrize(("dtype", "shape"), [("f16", (70, 45)), ("f32", (24, 136)), ("u8", (66, 9))])
def test_every_schedule_of_a_transpose(described_as_gpu, monkeypatch, rng, dtype, shape):
    inputs, tiled = {"x": with_special_values(rng, shape, dtype)}, 0
    topology = topology_of([p.Permute("y", "x", (1, 0))], inputs)
    for schedule, network in each_schedule(described_as_gpu, monkeypatch, topology, format="bfyx"):
        assert_array_equal(network.run(inputs)["y"], inputs["x"].T, str(schedule))
        tiled += bool(schedule.tile_vectors)
    assert tiled or described_as_gpu._backend.description.max_work_group < 128


@pytest.mark.parametrize(
    ("before", "size", "after"), [(8, 16, 8), (4, 8, 4), (2, 6, 8), (8, 12, 4), (3, 8, 5)]
)
def test_every_schedule_of_padding(described_as_gpu, monkeypatch, rng, before, size, after):
    inputs, padding = {"x": normal(rng, 5, size, dtype="f16")}, ((0, 0), (before, after))
    topology = topology_of([p.Border("y", "x", padding, value=3)], inputs)
    for schedule, network in each_schedule(described_as_gpu, monkeypatch, topology, format="bfyx"):
        expected = np.pad(inputs["x"], padding, constant_values=3)
        assert_array_equal(network.run(inputs)["y"], expected, str(schedule))


@pytest.mark.parametrize("format", ["bfyx", "byxf", "yxfb"])
@pytest.mark.parametrize("features", [3, 12, 18, 26, 31, 58])
def test_tensor_cores_take_any_number_of_features(features, format):
    x = p.InputLayout("x", cldnn.Layout("f16", format, (64, features, 28, 28)))
    w = p.Data("w", np.ones((features, features, 3, 3), np.float16))
    options = cldnn.BuildOptions(format=format)
    graph = pipeline.checked_graph([x, w, p.Convolution("y", "x", "w", padding=1)], options)
    assert "tensor_warpgroups" in pipeline.compile_graph(graph, options, H100).choices["y"].ranking.seconds
