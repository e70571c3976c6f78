"""Launches that are joined into one. Only an NVIDIA GPU runs them; their planning and text need none."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cldnn
from cldnn import primitives as p
from cldnn.compiler import pipeline
from cldnn.compiler.assemble import executable_of, persistent_buffers
from cldnn.kernel_selector.kernel import Kernel
from cldnn.runtime.executable import Step
from cldnn.runtime.opencl.nvidia import chain_check, chaining, ptx_chain
from cldnn.runtime.opencl.nvidia.driver import NvidiaDriver
from support import ROOT, assert_close, normal
from support.devices import HOPPER, NVIDIA
from support.residual_blocks import blocks

DOUBLING = (ROOT / "tests/data" / "doubling.ptx").read_bytes() + b"\0\0"
CODE = ptx_chain.code_of(DOUBLING, 64)
NUMBERS = count()
TEN_UNITS = replace(HOPPER, compute_units=10)


def member(groups=1, buffers="ba", source=None, waits=True, weights=(), **changes):
    code, kernel = replace(CODE, **changes), Kernel(source or str(next(NUMBERS)))
    return chaining.Member(
        Step("", kernel, (), groups, code.group_size, 0, waits, weights), list(buffers), code
    )


def lengths(*members):
    return [len(span) for span in chaining.spans_of(members, TEN_UNITS)]


@pytest.mark.parametrize(
    ("device", "batch", "options", "is_chained"),
    [
        (HOPPER, 1, {}, True),
        (HOPPER, 512, {}, False),
        (HOPPER, 1, {"optimize": False}, False),
        (HOPPER, 1, {"profiling": True}, False),
        (NVIDIA, 1, {}, False),
    ],
)
def test_only_a_run_that_waits_for_the_host_is_chained(rng, device, batch, options, is_chained):
    options = cldnn.BuildOptions(precision="f16", **options)
    graph = pipeline.checked_graph(list(blocks(rng, batch, 14)[0]), options)
    assert pipeline.compile_graph(graph, options, device).wants_chains == is_chained


def test_where_chains_end():
    whole_unit = member(local_bytes=200_000)
    assert lengths(*(member() for _ in range(40))) == [16, 16, 8]
    assert lengths(*(member(source=name) for name in "abcdefghij" * 3)) == [10, 10, 10]
    assert lengths(*(member(source=name) for name in "abc" * 7)) == [9, 9, 3]
    assert lengths(member(), member(), member()._replace(code=None), member()) == [2, 1, 1]
    assert lengths(member(), member(), member(group_size=1024), member()) == [2, 1, 1]
    assert lengths(whole_unit, member(20), member(21), member()) == [2, 2]
    assert lengths(*(member(buffers=range(n, 300, 3)) for n in range(3))) == [2, 1]


def test_a_chain_leaves_each_link_its_registers():
    hungry = member(group_size=256)
    hungry = hungry._replace(step=replace(hungry.step, registers=176))
    for second, groups_per_unit in (member(group_size=256), 2), (hungry, 1):
        step, _ = chaining.joined([member(), second], TEN_UNITS)
        assert f".minnctapersm {groups_per_unit}" in step.kernel.source


def test_a_link_knows_only_its_own_launch():
    assert (CODE.local_bytes, CODE.alignment) == (48, 16)
    assert re.findall(r"\[\$memory[^\]]*\]", CODE.body) == ["[$memory+0]", "[$memory+16+8]", "[$memory+0]"]
    assert re.findall(r"mov.*, (.*);", CODE.body) == ["0", "64", "%group"]
    assert re.findall(r"bar.*|ld\.global\S*", CODE.body) == ["ld.global.f32", "bar.sync 1, 64;"]


@pytest.mark.parametrize(
    ("text", "instead"),
    [
        (b"%envreg3", b"%envreg6"),
        (b"%ctaid.x", b"%nctaid.x"),
        (b"\tret;", b"\texit;"),
        (b"bar.sync \t0", b"bar.sync \t1"),
        (b"st.global.f32", b"red.global.add.f32"),
        (b".entry", b".const .b8 table[2] = {1, 2};\n.entry"),
        (b".metadata_section {", b".func other() { ret; }\n.metadata_section {"),
        (b".version", b"\x7fELF\xff"),
    ],
)
def test_what_a_chain_would_change_is_left_out(text, instead):
    assert ptx_chain.code_of(DOUBLING.replace(text, instead), 64) is None


def test_barriers_count_whole_warps():
    assert ptx_chain.code_of(DOUBLING, 48) is None


def test_tickets_and_arguments():
    larger = member(30, "cb", group_size=128, head=CODE.head.replace("90", "90a"))
    launch, buffers = chaining.joined([member(20), larger], TEN_UNITS)
    text = launch.kernel.source
    assert (launch.groups, launch.group_size, buffers) == (40, 128, ["b", "a", "c"])
    assert ".target sm_90a" in text
    assert re.findall(r"\[chain_param_(\d)\]", text) == list("40120")
    assert re.findall(r"%first, \[chain_param_3\+(\d+)", text) == ["0"]
    assert re.findall(r"%end, \[chain_param_3\+(\d+)", text) == ["0", "4"]
    assert re.findall(r"%test, %item, (\d+);", text) == ["64"]
    # Each of 40 groups draws one ticket too many.
    assert ptx_chain.tickets_for([20, 30], launch.groups) == (40, [20, 50, 49, 89])
    assert ptx_chain.tickets_for([3, 0, 2], launch.groups) == (5, [3, 3, 5, 4, 9])


def test_a_link_that_need_not_wait_waits_as_the_one_before_it():
    members = member(), member(), member(waits=False), member(waits=False), member()
    text = chaining.joined(members, TEN_UNITS)[0].kernel.source
    assert re.findall(r"%first, \[chain_param_2\+(\d+)\];\s*(?:sub.*\s*)?\$wait", text) == [
        "0",
        "0",
        "0",
        "12",
    ]


def test_only_large_weights_are_prefetched():
    members = member(weights=((0, 100),)), member(weights=((1, 2**21 + 20),)), member(weights=((0, 2**30),))
    text = chaining.joined(members, TEN_UNITS)[0].kernel.source
    assert re.findall(r"sub.u32 %bytes, (\d+)", text) == [str(2**21 + 16), str(12 * 2**20)]


def steps_on_hopper(layers, outputs):
    options = cldnn.BuildOptions(outputs=outputs)
    schedule = pipeline.compile_graph(pipeline.checked_graph(layers, options), options, HOPPER)
    return executable_of(replace(schedule, wants_chains=True), persistent_buffers(schedule)).steps


def test_a_step_waits_unless_its_buffers_are_apart_from_those_before():
    x = p.InputLayout("x", cldnn.Layout("f32", "bfyx", (8, 40)))
    layers = [
        x,
        p.Softmax("a", "x", axis=0),
        p.Softmax("b", "x", axis=1),
        p.Gemm("c", "a", "b", transpose_b=True),
    ]
    assert {step.node: step.waits for step in steps_on_hopper(layers, ["c"])} == {
        "a": True,
        "b": False,
        "c": True,
    }


def test_a_table_is_no_weight(rng):
    ids = p.InputLayout("ids", cldnn.Layout("i32", "bfyx", (8,)))
    constants = p.Data("table", normal(rng, 1000, 64)), p.Data("w", normal(rng, 64, 64))
    layers = [ids, *constants, p.Gather("rows", "table", "ids"), p.Gemm("y", "rows", "w")]
    steps = steps_on_hopper(layers, ["rows", "y"])
    assert [nbytes for step in steps for _, nbytes in step.weights] == [64 * 64 * 4]


@pytest.fixture
def always_chaining(engine, monkeypatch):
    if not engine._backend.description.tensor_cores:
        pytest.skip("only NVIDIA's driver runs chains")
    monkeypatch.setattr(pipeline, "_SLOW_HOST", np.inf)
    return engine


def spans(network):
    return [chain.steps for chain in network._loaded.executor.launches.chains]


@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-4), ("f16", 2e-2)])
@pytest.mark.parametrize(("batch", "size"), [(1, 7), (3, 29)])
def test_every_run_of_a_chain_is_right(always_chaining, rng, monkeypatch, precision, tolerance, batch, size):
    monkeypatch.setattr(chaining, "_MOST_ROUNDS", 1000)
    topology, inputs = blocks(rng, batch, size)
    network = cldnn.compile(topology, always_chaining, precision=precision)
    assert max(map(len, spans(network))) > 4
    first = [network.run(each)["f2"] for each in inputs]
    for each, actual in zip(inputs, first, strict=True):
        assert_close(actual, cldnn.compile(topology, "reference").run(each)["f2"], tolerance)
    for turn in range(600):
        assert_array_equal(network.run(inputs[turn % 3])["f2"], first[turn % 3])


@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-4), ("f16", 2e-2)])
def test_chains_take_named_sizes(always_chaining, rng, precision, tolerance):
    fixed, _ = blocks(rng, 1, 7)
    layers = (layer for layer in fixed if layer.id != "x")
    topology = cldnn.Topology(p.InputLayout("x", cldnn.Layout("f32", "bfyx", ("n", 64, "h", "w"))), *layers)
    network, oracle = (
        cldnn.compile(topology, always_chaining, precision=precision),
        cldnn.compile(topology, "reference"),
    )
    for batch, height, width in (1, 7, 7), (2, 5, 9), (1, 1, 1), (3, 23, 17), (0, 4, 4), (2, 5, 9):
        inputs = {"x": normal(rng, batch, 64, height, width)}
        actual = network.run(inputs)["f2"]
        assert actual.shape == inputs["x"].shape
        if batch:
            assert_close(actual, oracle.run(inputs)["f2"], tolerance)
    assert network._loaded.executable.symbols
    assert max(map(len, spans(network))) > 4


def test_a_chain_may_have_more_groups_than_the_device_holds(always_chaining, rng, monkeypatch):
    device = always_chaining._backend
    monkeypatch.setattr(device, "description", replace(device.description, compute_units=100_000))
    topology, [inputs, *_] = blocks(rng, 8, 29)
    network = cldnn.compile(topology, always_chaining)
    assert max(map(len, spans(network))) > 4
    assert_close(network.run(inputs)["f2"], cldnn.compile(topology, "reference").run(inputs)["f2"], 1e-4)


def test_chains_in_several_threads(always_chaining, rng):
    topology, inputs = blocks(rng, 1, 7)
    networks = [cldnn.compile(topology, always_chaining) for _ in inputs]
    expected = [networks[0].run(each)["f2"] for each in inputs]
    with ThreadPoolExecutor(3) as pool:
        runs = pool.map(lambda network, each: [network.run(each)["f2"] for _ in range(100)], networks, inputs)
        assert_array_equal(list(runs), np.repeat(np.array(expected)[:, None], 100, axis=1))


@pytest.fixture
def false_chains(engine, monkeypatch, tmp_path):
    """Any device tries chains as NVIDIA's does, and has not tested them yet."""
    monkeypatch.setenv("CLDNN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(pipeline, "_wants_chains", lambda *_: True)
    driver = engine._backend._driver
    monkeypatch.setattr(driver, "_may_chain", None, raising=False)
    monkeypatch.setattr(type(driver), "chains", NvidiaDriver.chains)
    return engine


def check_runs_one_by_one(engine, rng, warning):
    topology, [inputs, *_] = blocks(rng, 1, 7, count=1)
    with pytest.warns(match=warning):
        network = cldnn.compile(topology, engine)
    assert {len(span) for span in spans(network)} == {1}
    assert_close(network.run(inputs)["f0"], cldnn.compile(topology, "reference").run(inputs)["f0"], 1e-4)


def test_a_refused_chain_runs_one_by_one(false_chains, rng, monkeypatch):
    monkeypatch.setattr(chain_check, "chains_are_sound", lambda *_: True)
    monkeypatch.setattr(ptx_chain, "code_of", lambda *_: replace(CODE, body="no such instruction;"))
    monkeypatch.setattr(chaining, "_can_chain", lambda members, _: len(members) == 2)
    check_runs_one_by_one(false_chains, rng, "refused a chain")


def test_no_chain_is_used_where_the_self_test_differs(false_chains, rng, monkeypatch):
    def first_link_alone(backend, members, counters, items):
        return backend.bind(members[0].step, members[0].buffers)

    monkeypatch.setattr(ptx_chain, "code_of", lambda *_: CODE)
    monkeypatch.setattr(chaining, "bound_chain", first_link_alone)
    check_runs_one_by_one(false_chains, rng, "joined kernels fail their test")


def test_the_self_test_passes_once_for_a_driver(always_chaining, monkeypatch, tmp_path):
    monkeypatch.setenv("CLDNN_CACHE_DIR", str(tmp_path))
    backend = always_chaining._backend
    assert chain_check.chains_are_sound(backend, backend._binary)
    monkeypatch.setattr(chain_check, "_match_separate_launches", lambda *_: False)
    assert chain_check.chains_are_sound(backend, backend._binary)
