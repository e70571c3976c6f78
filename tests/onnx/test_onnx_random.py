"""Random operators, by their distributions."""

import numpy as np
import pytest
import torch

import cldnn
from cldnn.inspection.verification import verify
from support.onnx_models import model_of

COUNT = 40_000
ZEROS = {"x": np.zeros(COUNT, np.float32)}


def network_of(device, nodes, **weights):
    return cldnn.compile(model_of(f"(float[n] x) => (float[] y) {{ {nodes} }}", **weights), device)


def assert_uniform(values):
    """By Kolmogorov and Smirnov's test, at a level of 1e-6; and neighbours are independent."""
    assert np.abs(np.sort(values) - np.linspace(0, 1, len(values))).max() < 2.7 / len(values) ** 0.5
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 5 / len(values) ** 0.5


@pytest.mark.parametrize(
    "call",
    [
        "RandomUniformLike <low = -1.0, high = 3.0> (x)",
        f"RandomUniform <low = -1.0, high = 3.0, shape = [{COUNT}]> ()",
    ],
)
def test_uniform(each_engine, call):
    y = network_of(each_engine, f"y = {call}").run(ZEROS)["y"]
    assert_uniform((y + 1) / 4)


@pytest.mark.parametrize(
    "call",
    [
        "RandomNormalLike <mean = 2.0, scale = 3.0> (x)",
        f"RandomNormal <mean = 2.0, scale = 3.0, shape = [{COUNT}]> ()",
    ],
)
def test_normal(each_engine, call):
    y = network_of(each_engine, f"y = {call}").run(ZEROS)["y"]
    assert_uniform(torch.special.ndtr(torch.tensor((y - 2) / 3)).numpy())


def test_bernoulli_and_dropout(each_engine):
    chances = np.float32([0, 0.1, 0.5, 1])
    y = network_of(each_engine, "y = Bernoulli (x)").run({"x": chances.repeat(COUNT)})["y"].reshape(4, -1)
    assert set(y.flat) == {0, 1}
    np.testing.assert_allclose(y.mean(1), chances, atol=0.013)
    assert y[[0, 3]].std(1).tolist() == [0, 0]
    dropping = network_of(
        each_engine, "y = Dropout <seed = 3> (x, rate, yes)", rate=np.float32(0.75), yes=True
    )
    y = dropping.run({"x": np.ones(COUNT, np.float32)})["y"]
    assert set(y) == {0, 4}
    assert abs(y.mean() - 1) < 0.05


def test_multinomial(each_engine):
    chances = np.array([[0.1, 0, 0.6, 0.3, 0], [0, 0.5, 0.25, 0, 0.25]])
    model = model_of(
        f"(float[2, 5] x) => (int64[] y) {{ y = Multinomial <sample_size = {COUNT}, dtype = 7> (x) }}"
    )
    with np.errstate(divide="ignore"):
        y = cldnn.compile(model, each_engine).run({"x": np.log(chances) + 200})["y"]
    shares = np.array([np.bincount(row, minlength=5) for row in y]) / COUNT
    np.testing.assert_allclose(shares, chances, atol=0.013)
    assert not shares[chances == 0].any()


@pytest.mark.parametrize("seed", ["", "<seed = 5.0>"])
def test_each_run_draws_anew_and_a_seed_repeats(each_engine, seed):
    networks = [network_of(each_engine, f"y = RandomUniformLike {seed} (x)") for _ in range(2)]
    first, second = ([network.run(ZEROS)["y"] for _ in range(2)] for network in networks)
    assert_uniform(np.ravel(first, "F"))
    assert np.array_equal(first, second) == bool(seed)


def test_two_nodes_are_independent_and_one_is_drawn_once(each_engine):
    nodes = """a = RandomUniformLike (x) b = RandomUniformLike (x) high = Greater (a, half)
        kept = Compress (a, high) again = Greater (kept, half) c = Cast <to = 1> (again)
        y = Concat <axis = 0> (a, b, c)"""
    a, b, flags = np.split(
        network_of(each_engine, nodes, half=np.float32(0.5)).run(ZEROS)["y"], [COUNT, 2 * COUNT]
    )
    assert_uniform(np.ravel([a, b], "F"))
    assert flags.tolist() == [1] * (a > 0.5).sum()


@pytest.mark.parametrize("count", ["turns", "n"])
def test_each_turn_of_a_loop_draws_anew(engine, count):
    nodes = f"""n = Size (x) y = Loop ({count}, "") <body = body (int64 i, bool go)
        => (bool on, float[500] r) {{
        on = Identity (go) r = RandomUniform <shape = [500], seed = 1.0> () }}>"""
    network = network_of(engine, nodes, turns=9)
    for length in 9, 12:
        y = network.run({"x": np.zeros(length)})["y"]
        assert len({row.tobytes() for row in y}) == len(y)
        assert_uniform(y.ravel("F"))


def test_verifying_uses_the_same_draws(engine):
    network = network_of(engine, "r = RandomNormalLike (x) y = Add (x, r)")
    network.run(ZEROS)
    assert verify(network, None).first_fault is None
