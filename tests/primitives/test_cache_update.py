"""`CacheUpdate` and `RotaryEmbedding`, at positions that the device reads."""

import numpy as np
import pytest

import cldnn
from cldnn import primitives as p
from support import assert_close, normal, refused, run, topology_of


def test_each_run_adds_to_the_cache_and_reads_it_at_once(each_engine, rng):
    cache = normal(rng, 2, 3, 9, 5, dtype="f16")
    topology = cldnn.Topology(
        p.InputLayout("x", cldnn.Layout("f32", "bfyx", (2, 3, "tokens", 5))),
        p.InputLayout("at", cldnn.Layout("i64", "bfyx", ())),
        p.MutableData("cache", cache),
        p.CacheUpdate("new", "x", "cache", "at"),
        p.Reorder("y", "new", dtype="f32"),
    )
    network = cldnn.compile(topology, each_engine)
    for position, count in (0, 4), (4, 1), (6, 3), (2, 2):
        cache[:, :, position : position + count] = x = normal(rng, 2, 3, count, 5)
        assert np.array_equal(network.run({"x": x, "at": position})["y"], cache)
    with refused("'at'", "8 is out of range"):
        network.run({"x": x, "at": 8})
    assert np.array_equal(network.read("cache"), cache)


def test_what_lies_outside_is_dropped(each_engine):
    inputs = {"x": np.float32([[1], [2], [3]]), "at": np.int32([0])}
    primitives = [
        p.MutableData("cache", np.zeros((4, 1))),
        p.Eltwise("twice", ["at", "at"], "sum"),
        p.CacheUpdate("y", "x", "cache", "twice"),
    ]
    network = cldnn.compile(topology_of(primitives, inputs), each_engine)
    for at, expected in (10**9, [0, 0, 0, 0]), (1, [0, 0, 1, 2]):
        assert network.run(inputs | {"at": [at]})["y"].ravel().tolist() == expected


@pytest.mark.parametrize("interleaved", [False, True])
def test_a_rotation_is_a_product_of_complex_numbers(each_engine, rng, interleaved):
    x, angles = normal(rng, 2, 3, 4, 10), normal(rng, 12, 5)
    real, imaginary = (np.s_[..., ::2], np.s_[..., 1::2]) if interleaved else (np.s_[..., :5], np.s_[..., 5:])
    turned, expected = (x[real] + 1j * x[imaginary]) * np.exp(1j * angles[7:11]), np.empty(x.shape)
    expected[real], expected[imaginary] = turned.real, turned.imag
    tables = p.Data("cos", np.cos(angles)), p.Data("sin", np.sin(angles))
    rotation = p.RotaryEmbedding("y", "x", "cos", "sin", "at", interleaved)
    assert_close(run(each_engine, [*tables, rotation], {"x": x, "at": np.int32([7])}), expected)
