"""Attention over a cache of fixed capacity, from a position that the device reads."""

from dataclasses import replace

import numpy as np
import pytest

import cldnn
from cldnn import primitives as p
from cldnn.kernel_selector.candidates.gpu.attention_split import KeySplit, SplitAttention
from cldnn.kernel_selector.transforms.masking import band_of
from support import assert_close, executable_of, input_like, normal, refused, run, topology_of
from support.attention import attended, attention_problems, planned
from support.devices import CPU, DESCRIBED, GROUPS_OF_ONE, H100
from support.named_sizes import SymbolicNetwork, poison_new_buffers

CAPACITY = 203


def cached(window=None, mask=None):
    return p.Attention("y", "q", "k", "v", mask, causal=True, position="at", window=window)


def operands(rng, queries, capacity=CAPACITY, cache="f32", heads=(6, 2), sizes=(16, 16), index=np.int32):
    return {
        "q": normal(rng, 1, heads[0], queries, sizes[0]),
        "k": normal(rng, 1, heads[1], capacity, sizes[0], dtype=cache),
        "v": normal(rng, 1, heads[1], capacity, sizes[1], dtype=cache),
        "at": np.zeros(1, index),
    }


def check(network, inputs, position, window=None):
    """With NaN and infinity after the last query's place."""
    query, key, value = (inputs[id].copy() for id in "qkv")
    queries, near = query.shape[2], min(max(position, -(2**40)), 2**40)
    behind = near + np.arange(queries)[:, None] - np.arange(key.shape[2])
    is_seen = (behind >= 0) & (behind < (window or np.inf)) & inputs.get("mask", True)
    expected = attended(query, key, value, np.where(is_seen, 0, -np.inf), query.shape[3] ** -0.5)
    for stale in (x[:, :, max(0, near + queries) :] for x in (key, value)):
        stale[..., ::2], stale[..., 1::2] = np.nan, np.inf
    given = inputs | {"k": key, "v": value, "at": np.full_like(inputs["at"], position)}
    actual = network.run(given)["y"]
    assert actual.dtype == query.dtype
    assert_close(actual, np.nan_to_num(expected))


def positions(engine, index=np.int32):
    extremes = [np.iinfo(index).min, np.iinfo(index).max]
    return [0, 101, -2, CAPACITY - 1, *extremes, *([] if "Oclgrind" in engine.name else [7, 64, 215, 900])]


def with_named_queries(inputs, attention):
    query = p.InputLayout("q", cldnn.Layout("f32", "bfyx", (*inputs["q"].shape[:2], "n", 16)))
    return cldnn.Topology(query, *(input_like(id, x) for id, x in inputs.items() if id != "q"), attention)


def skip_unless(engine, config, kernel, is_quick):
    device = engine._backend.description
    if kernel == "attention_registers" and not device.is_cpu:
        pytest.skip("it is for CPUs")
    if device.tensor_cores < {"attention_tensor": 1, "attention_persistent": 2}.get(kernel, 0):
        pytest.skip("it is for tensor cores")
    if not (is_quick or config.getoption("thorough") or not device.is_cpu):
        pytest.skip("it needs --thorough")


@pytest.mark.parametrize("window", [None, 20])
def test_the_reference(rng, engine, window):
    inputs = operands(rng, 5, cache="f16") | {"mask": rng.random((6, 1, CAPACITY)) < 0.8}
    network = cldnn.compile(topology_of([cached(window, "mask")], inputs), "reference")
    for position in positions(engine):
        check(network, inputs, position, window)


@pytest.mark.parametrize(
    ("kernel", "queries", "window", "cache", "index", "is_quick"),
    [
        ("attention_registers", 1, None, "f16", np.int32, True),
        ("attention_registers", 3, 20, "bf16", np.int64, False),
        ("attention_registers", 37, None, "f32", np.int64, False),
        ("attention_local", 19, 20, "f16", np.int32, False),
        ("attention_local", 37, None, "f32", np.int64, False),
        ("attention_split", 1, None, "f16", np.int32, True),
        ("attention_split", 3, 20, "f32", np.int64, False),
        ("attention_general", 3, 20, "f16", np.int64, False),
        ("attention_tensor", 37, None, "f16", np.int32, False),
        ("attention_tensor", 70, 20, "bf16", np.int64, False),
        ("attention_persistent", 37, None, "f16", np.int32, False),
        ("attention_persistent", 70, 20, "bf16", np.int64, False),
    ],
)
def test_any_position(engine, pytestconfig, rng, kernel, queries, window, cache, index, is_quick):
    skip_unless(engine, pytestconfig, kernel, is_quick)
    inputs = operands(rng, queries, cache=cache, index=index)
    if kernel in ("attention_tensor", "attention_persistent"):
        inputs["q"] = inputs["q"].astype(inputs["k"].dtype)
    network = cldnn.compile(topology_of([cached(window)], inputs), engine, kernels={"y": kernel})
    for position in positions(engine, index):
        check(network, inputs, position, window)


@pytest.mark.parametrize(
    ("config", "window", "sizes"), [(KeySplit(32, 3, 4), None, (20, 44)), (KeySplit(64, 1, 1), 90, (16, 8))]
)
def test_keys_that_are_split_among_groups(engine, monkeypatch, rng, config, window, sizes):
    monkeypatch.setattr(SplitAttention, "configs", lambda *_: iter([config]))
    inputs = operands(rng, 2, sizes=sizes) | {"mask": rng.random((6, 1, CAPACITY)) < 0.8}
    inputs["mask"][0] = False
    inputs["mask"][1, :, :120] = False
    network = cldnn.compile(
        topology_of([cached(window, "mask")], inputs), engine, kernels={"y": "attention_split"}
    )
    assert len(executable_of(network.program).steps) == 1 + (config.splits > 1)
    for position in positions(engine):
        check(network, inputs, position, window)


def test_a_prompt_in_pieces_of_any_length(engine, monkeypatch, rng):
    """On a CPU the pieces give the same bits as the whole, if each is long enough for the tiles."""
    poison_new_buffers(monkeypatch)
    inputs = operands(rng, 190, cache="f16", heads=(2, 1))
    topology = with_named_queries(inputs, cached(70))
    network = SymbolicNetwork(topology, engine, {"n": 190})
    check(network, inputs, 5, 70)
    whole = network.run(inputs)["y"].copy()
    for first, end in [(0, 17), (17, 118), (118, 187), (187, 190)] * engine._backend.description.is_cpu:
        piece = inputs | {"q": inputs["q"][:, :, first:end].copy(), "at": np.int32([first])}
        check(network, piece, first, 70)
        assert end - first < 16 or np.array_equal(network.run(piece)["y"], whole[:, :, first:end])


def test_a_window_without_a_position(rng):
    inputs = {id: normal(rng, 1, 2, 30, 8) for id in "qkv"}
    attention = p.Attention("y", "q", "k", "v", causal=True, window=4)
    bias = np.where(np.tri(30) - np.tri(30, k=-4), 0, -np.inf)
    assert_close(run("reference", [attention], inputs), attended(*inputs.values(), bias, 8**-0.5))
    [problem] = attention_problems(planned(topology_of([attention], inputs), CPU))
    assert band_of(problem)[:2] == (-3, 0)


@pytest.mark.parametrize("device", DESCRIBED.values(), ids=DESCRIBED)
@pytest.mark.parametrize("precision", ["f32", "f16"])
@pytest.mark.parametrize(("queries", "cache"), [(1, "f32"), (1, "f16"), (40, "f32"), (40, "f16")])
def test_nothing_runs_over_the_whole_cache(rng, device, precision, queries, cache):
    inputs = operands(rng, queries, 512, cache, (8, 2), (64, 64))
    schedule = planned(topology_of([cached()], inputs), device, precision=precision)
    [problem] = attention_problems(schedule)
    assert band_of(problem).moving[1:] == (None, 0)
    assert not any(variant.candidate.name == "attention_general" for _, variant in schedule.variants)
    written = (tensor for step in schedule.steps for tensor in step.launch.tensors if 512 in tensor.shape)
    assert {tensor.name for tensor in written} == {problem.key.tensor.name, problem.value.tensor.name}


def test_a_computed_position_keeps_its_band(rng):
    inputs = operands(rng, 1, index=np.int64)
    inputs["before"] = inputs.pop("at")
    nodes = [p.Data("one", np.int64([1])), p.Eltwise("at", ["before", "one"], "sum"), cached(9)]
    for device in (CPU, H100, GROUPS_OF_ONE):
        [problem] = attention_problems(planned(topology_of(nodes, inputs), device))
        assert band_of(problem).moving[1:] == (-8, 0)


@pytest.mark.parametrize(
    ("arguments", "changed", "phrases"),
    [
        ({"causal": False}, {}, ["position", "causal=True"]),
        ({"causal": False, "position": None, "window": 3}, {}, ["window", "causal=True"]),
        ({"window": 0}, {}, ["window", "1 or more"]),
        ({"window": 2**31}, {}, ["too large"]),
        ({"position": 3}, {}, ["position", "id"]),
        ({}, {"at": np.zeros(2, np.int32)}, ["position 'at'", "one value"]),
        ({}, {"at": np.zeros(1, np.float32)}, ["position 'at'", "i32 or i64"]),
        ({}, {"k": np.zeros((1, 2, 9, 16), np.float32)}, ["do not fit"]),
        ({}, {"q": np.zeros((1, 5, 1, 16), np.float32)}, ["divides"]),
        ({}, {"v": np.zeros((1, 2, CAPACITY, 16), np.int32)}, ["'v' is i32"]),
        ({"mask": "mask"}, {"mask": np.zeros((3, CAPACITY), bool)}, ["mask", "broadcasts"]),
    ],
)
def test_bad_arguments(rng, arguments, changed, phrases):
    with refused(*phrases):
        run("reference", [replace(cached(), **arguments)], operands(rng, 1) | changed)
