"""Kinds of fault that similar engines have had. Caches, forks and tuning files have their own tests."""

import locale
import shutil
import subprocess
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cldnn
from cldnn import primitives as p
from support import assert_close, executable_of, normal, run, topology_of


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def by_every_kernel(engine, primitives, inputs):
    """The last primitive's value, from each kernel that can compute it."""
    id = primitives[-1].id
    kernels = cldnn.Program(engine, topology_of(primitives, inputs)).nodes[id].candidates
    assert kernels
    return [run(engine, primitives, inputs, kernels={id: kernel}) for kernel in kernels]


def test_rounded_up_pooling_starts_no_window_in_the_padding(engine):
    x = np.arange(25, dtype=np.float32).reshape(1, 1, 5, 5)
    for y in by_every_kernel(engine, [p.Pooling("y", "x", "max", 2, 2, 1, ceil_mode=True)], {"x": x}):
        assert_array_equal(y, [[[[0, 2, 4], [10, 12, 14], [20, 22, 24]]]])


@pytest.mark.parametrize(("mode", "expected"), [("average_no_padding", [1.5, 3, 4]), ("average", [1, 3, 2])])
def test_average_divisor(engine, mode, expected):
    x = np.array([[[1, 2, 3, 4]]], np.float32)
    for y in by_every_kernel(engine, [p.Pooling("y", "x", mode, 3, 2, 1, ceil_mode=True)], {"x": x}):
        assert_close(y, [[expected]])


def test_softmax_runs_along_the_features_alone_by_default(engine):
    y = run(engine, [p.Softmax("y", "x")], {"x": np.zeros((2, 3, 4), np.float32)})
    assert_close(y, np.full((2, 3, 4), 1 / 3))


def test_one_dimensional_convolution(engine):
    primitives = [p.Data("w", ones(64, 78, 3)), p.Convolution("y", "x", "w", padding=1)]
    for y in by_every_kernel(engine, primitives, {"x": ones(1, 78, 150)}):
        assert_array_equal(y, np.broadcast_to([156, *[234] * 148, 156], (1, 64, 150)))


def test_sizes_that_fit_no_tile(engine):
    primitives = [p.Data("w", ones(24, 24, 3, 3)), p.Convolution("y", "x", "w", padding=1)]
    expected = 24 * np.outer([2, *[3] * 22, 2], [2, *[3] * 18, 2])
    for y in by_every_kernel(engine, primitives, {"x": ones(1, 24, 24, 20)}):
        assert_array_equal(y, np.broadcast_to(expected, (1, 24, 24, 20)))


def test_uneven_padding(engine):
    convolution = p.Convolution("y", "x", "w", stride=2, padding=((0, 1), (0, 1)))
    for y in by_every_kernel(engine, [p.Data("w", ones(1, 1, 3, 3)), convolution], {"x": ones(1, 1, 4, 4)}):
        assert_array_equal(y, [[[[9, 6], [6, 4]]]])


def test_f16_averages_are_summed_in_f32(engine):
    inputs = {"x": ones(1, 1, 256, 256, dtype=np.float16)}
    for y in by_every_kernel(engine, [p.Pooling("y", "x", "average")], inputs):
        assert_array_equal(y, ones(1, 1, 1, 1, dtype=np.float16), strict=True)


def test_f16_products_are_summed_in_f32(engine):
    primitives = [p.Data("w", ones(3, 8192, dtype=np.float16)), p.FullyConnected("y", "x", "w")]
    for y in by_every_kernel(engine, primitives, {"x": ones(2, 8192, dtype=np.float16)}):
        assert_array_equal(y, np.full((2, 3), 8192))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("function", "x", "expected"), [("mish", [12, 20, 100], [12, 20, 100]), ("gelu_tanh", [-14, 21], [0, 21])]
)
def test_no_overflow_inside_an_activation(engine, function, x, expected, dtype):
    assert_close(run(engine, [p.Activation("y", "x", function)], {"x": np.array(x, dtype)}), expected)


def test_nan_survives_a_maximum_and_masks_survive_a_softmax(engine):
    x = np.tile(np.array([-np.inf, 0], np.float32), (1, 2, 32))
    x[0, 1, 41] = np.nan
    for y in by_every_kernel(engine, [p.Pooling("y", "x", "max")], {"x": x}):
        assert_array_equal(y, [[[0], [np.nan]]])
    for y in by_every_kernel(engine, [p.Softmax("y", "x", -1)], {"x": x}):
        assert_close(y, [[[0, 1 / 32] * 32, [np.nan] * 64]])


@pytest.fixture
def decimal_comma(tmp_path, monkeypatch):
    if shutil.which("localedef"):
        subprocess.run(["localedef", "-i", "de_DE", "-f", "UTF-8", tmp_path / "de_DE.UTF-8"], check=False)
        monkeypatch.setenv("LOCPATH", str(tmp_path))
    before = locale.setlocale(locale.LC_NUMERIC)
    try:
        locale.setlocale(locale.LC_NUMERIC, "de_DE.UTF-8")
    except locale.Error:
        pytest.skip("this system has no German locale")
    yield
    locale.setlocale(locale.LC_NUMERIC, before)


@pytest.mark.parametrize("in_german", [False, True])
def test_constants_reach_kernels_bit_for_bit(engine, rng, request, in_german):
    if in_german:
        request.getfixturevalue("decimal_comma")
    x = normal(rng, 37 + in_german)  # Another size, so that the kernels are written afresh.
    primitives = [
        p.Activation("slope", "x", "leaky_relu", 0.1),
        p.Activation("factor", "x", "linear", 1e-12),
        p.Activation("bounds", "x", "clamp", -np.inf, np.inf),
    ]
    outputs = cldnn.compile(topology_of(primitives, {"x": x}), engine).run({"x": x})
    assert_array_equal(outputs["slope"], np.where(x > 0, x, x * np.float32(0.1)))
    assert_array_equal(outputs["factor"], x * np.float32(1e-12))
    assert_array_equal(outputs["bounds"], x)


def test_any_string_is_an_id_and_none_reaches_a_kernel(engine):
    def chain(ids):
        links = [p.Activation(id, input, "linear", 1, 1) for input, id in pairwise(ids)]
        inputs = {ids[0]: np.zeros(3, np.float32)}
        network = cldnn.compile(topology_of(links, inputs), engine, outputs=ids)
        return network.run(inputs), {step.kernel.source for step in executable_of(network.program).steps}

    ids = ["conv4-1", "gpu_0/x:0", "a.b", "a_b", "kernel", "*/", "卷积", "out", "in0", "conv4-1:output"]
    outputs, sources = chain(ids)
    assert {id: y.tolist() for id, y in outputs.items()} == {id: [n] * 3 for n, id in enumerate(ids)}
    assert sources
    assert sources == chain([f"plain{number}" for number in range(len(ids))])[1]


@pytest.mark.parametrize("limit", [32, 1])
def test_small_work_group_limit(engine, rng, monkeypatch, limit):
    # Described as a GPU, because kernels for a CPU use groups of one anyway.
    small = replace(engine._backend.description, max_work_group=limit, is_cpu=False, vector_width=4)
    monkeypatch.setattr(engine._backend, "description", small)
    x = normal(rng, 757)
    assert_array_equal(run(engine, [p.Activation("y", "x", "relu")], {"x": x}), np.maximum(x, 0))
    x = normal(rng, 1, 1000)
    powers = np.exp(x.astype(np.float64))
    for y in by_every_kernel(engine, [p.Softmax("y", "x")], {"x": x}):
        assert_close(y, powers / powers.sum())


@pytest.mark.parametrize("constant", [False, True])
def test_a_broadcast_past_31_bits_is_refused(engine, constant):
    arrays = {"a": ones(65537, 1), "b": ones(1, 32768)}
    total = p.Eltwise("y", ["a", "b"], "sum")
    constants = [p.Data(id, array) for id, array in arrays.items()]
    topology = cldnn.Topology(*constants, total) if constant else topology_of([total], arrays)
    with pytest.raises(cldnn.Error, match=r"'y'.*too large"):
        cldnn.Program(engine, topology)


def test_an_implicit_im2col_past_31_bits(engine, rng):
    positions, taps = 65537, 32768
    x = rng.integers(0, 4, positions + taps - 1)
    primitives = [p.Data("w", ones(1, 1, taps)), p.Convolution("y", "x", "w")]
    totals = np.cumsum([0, *x])
    y = run(engine, primitives, {"x": x.astype(np.float32).reshape(1, 1, -1)})
    assert_array_equal(y.ravel(), totals[taps:] - totals[:-taps])


def test_padding_that_would_wrap_an_index_is_refused(engine):
    primitives = [p.Data("w", ones(1, 1, 1)), p.Convolution("y", "x", "w", stride=2**32, padding=2**32)]
    with pytest.raises(cldnn.Error, match=r"'y'.*31 bits"):
        run(engine, primitives, {"x": ones(1, 1, 4)})
