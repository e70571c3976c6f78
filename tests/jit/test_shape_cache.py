"""When a network with named sizes compiles, what it says, and what it refuses."""

import warnings

import numpy as np
import onnx
import pytest

import cldnn
from cldnn import primitives as p
from cldnn.jit import building, shape_cache
from cldnn.runtime.opencl.backend import OpenclBackend
from cldnn.runtime.opencl.queue import OpenclQueue
from support import assert_close, normal, refused
from support.devices import DESCRIBED
from support.named_sizes import counting_compiles
from support.onnx_models import assert_agrees, model_of

ATTENTION = """(float[batch, length, 256] x) => (float y) {
    wide = MatMul(x, w) heads = Reshape(wide, as_heads) q = Transpose<perm = [0, 2, 1, 3]>(heads)
    k = Transpose<perm = [0, 2, 3, 1]>(heads) scores = MatMul(q, k) weights = Softmax(scores)
    y = MatMul(weights, q)
}"""
SCALED = "(float[rows, 8] x, float[rows, 1] scale) => (float y) { z = Mul(x, scale) y = MatMul(z, w) }"


def named(*shape):
    return cldnn.Layout("f32", "bfyx", shape)


def scaled(rng, rows):
    return {"x": normal(rng, rows, 8), "scale": normal(rng, rows, 1)}


@pytest.mark.parametrize("device", DESCRIBED)
def test_growing_lengths_compile_at_most_six_times(engine, rng, monkeypatch, device):
    monkeypatch.setattr(engine._backend, "description", DESCRIBED[device])
    monkeypatch.setattr(OpenclBackend, "build", lambda *_: None)
    monkeypatch.setattr(shape_cache.State, "load", lambda *_: None)
    model = model_of(ATTENTION, w=normal(rng, 256, 2048), as_heads=[0, 0, 32, 64])
    cache = cldnn.compile(model, engine, precision="f16")._inputs._cache
    origins = [shape_cache.Origin(name, False) for name in ("batch", "length")] + [None]
    longest = 2048 if DESCRIBED[device].max_allocation > 2**30 else 1024
    with counting_compiles() as cases:
        for length in range(1, longest + 1):
            cache.loaded_for(shape_cache.Case.of({"x": (1, length, 256)}), lambda: origins)
    assert 2 <= len(cases) <= 6


def test_an_input_gives_the_same_bits_for_a_networks_whole_life(engine, rng, monkeypatch):
    monkeypatch.setattr(cldnn.network, "KEPT_SHAPES", 1)
    model = model_of(SCALED, w=normal(rng, 8, 5))
    network, requests = cldnn.compile(model, engine), [scaled(rng, rows) for rows in (3, 9, 1, 0, 40)]
    first = [network.run(inputs)["y"] for inputs in requests]
    for inputs, earlier in reversed([*zip(requests, first, strict=True)]):
        assert network.run(inputs)["y"].tobytes() == earlier.tobytes()
        assert_agrees(network, model, inputs)


def test_a_later_process_finds_the_symbolic_program(engine, rng, tmp_path, monkeypatch):
    model = model_of(SCALED, w=normal(rng, 8, 5))
    onnx.save(model, path := tmp_path / "model.onnx")
    network = cldnn.compile(path, engine)
    for rows in 3, 9:
        network.run(scaled(rng, rows))
    monkeypatch.delattr(building, "build")
    network = cldnn.compile(path, engine)
    for rows in 3, 9, 14:
        assert_agrees(network, model, scaled(rng, rows))


def test_bad_sizes_are_refused_before_anything_is_enqueued(engine, rng, monkeypatch):
    topology = cldnn.Topology(
        p.InputLayout("x", named("batch", 2, "side", "side")),
        p.InputLayout("column", named("rows", 1)),
        p.Data("w", normal(rng, 2, 2, 3, 3)),
        p.Convolution("y", "x", "w"),
        p.Gemm("outer", "column", "column", transpose_b=True),
    )
    network = cldnn.compile(topology, engine)

    def run(*shape, rows=3):
        return network.run({"x": np.ones(shape), "column": np.ones((rows, 1))})

    run(2, 2, 5, 5)
    expected = run(3, 2, 6, 6, rows=4)["y"]
    with monkeypatch.context() as patch:
        patch.delattr(OpenclQueue, "launch")
        patch.delattr(OpenclQueue, "upload")
        with refused("'x'", "'side'", "equal"):
            run(2, 2, 5, 6)
        with refused("'x'", "only named sizes"):
            run(2, 3, 5, 5)
        with refused("'y'"):
            run(2, 2, 2, 2)
        with refused("'outer'", "smaller"):
            run(2, 2, 5, 5, rows=50_000)
    assert_close(run(3, 2, 6, 6, rows=4)["y"], expected)


def test_a_node_that_needs_a_number_is_named_and_warns_once(engine, rng):
    text = """(float[n, 2] x) => (float y) {
        rows = SplitToSequence(x, two) y = ConcatFromSequence<axis = 0>(rows)
    }"""
    network = cldnn.compile(model := model_of(text, two=2), engine)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for rows in 2, 3, 4, 5:
            assert_agrees(network, model, {"x": normal(rng, rows, 2)})
    [warning] = caught
    assert "again and again" in str(warning.message)
    [line] = [line for line in network.program.explain().splitlines() if line.startswith("specialised for")]
    assert "'n' = 5" in line
    assert "'rows'" in line


def test_an_empty_first_cache_need_not_agree_with_the_other_inputs(engine, rng):
    text = """(float[batch, 1, 4] x, float[batch, past, 4] cache, bool is_cached) => (float present) {
        present = If(is_cached) <
            then_branch = later () => (float joined) { joined = Concat<axis = 1>(cache, x) },
            else_branch = first () => (float alone) { alone = Neg(x) }
        >
    }"""
    network, cache = cldnn.compile(model := model_of(text), engine), np.zeros((1, 0, 4), np.float32)
    for step in range(5):
        inputs = {"x": normal(rng, 2, 1, 4), "cache": cache, "is_cached": np.array(step > 0)}
        assert_agrees(network, model, inputs)
        cache = network.run(inputs)["present"]
    assert cache.shape == (2, 5, 4)


def test_a_run_keeps_its_inputs_for_later_runs(engine, rng):
    model = model_of(SCALED, w=normal(rng, 8, 5))
    network, inputs = cldnn.compile(model, engine), scaled(rng, 30)
    network.run(scaled(rng, 3))
    expected = network.run(inputs)["y"]
    inputs["x"].fill(0)
    network.set_input_data("scale", 2 * inputs["scale"])
    assert_close(network.execute()["y"].numpy(), 2 * expected)


@pytest.mark.filterwarnings("error")
def test_a_first_run_does_not_warn_however_many_settings_it_finds(engine, rng):
    text = """(float[4, 6] x, int64[1] start, int64[1] end, int64[1] axis, int64[1] step) => (float y) {
        y = Slice(x, start, end, axis, step)
    }"""
    settings = {"start": 1, "end": 5, "axis": 1, "step": 2}
    inputs = {"x": normal(rng, 4, 6), **{id: np.array([value]) for id, value in settings.items()}}
    assert_agrees(cldnn.compile(model := model_of(text), engine), model, inputs)
