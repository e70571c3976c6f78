"""A CPU's threads: how many there are, and the persistent kernel in which they run a network."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cldnn
from cldnn import primitives as p
from cldnn.runtime import cores
from cldnn.runtime.opencl.pocl import persistent, threads
from support import assert_close, normal, refused, topology_of
from support.processes import run_in_new_process
from support.residual_blocks import blocks

ON_MANY_THREADS = """
import os
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{cores}])

import numpy as np
import cldnn
from support import assert_close
from support.residual_blocks import blocks

engine = cldnn.Engine("cpu", threads={threads})
topology, inputs = blocks(np.random.default_rng(0), 2, 9, count=1)
network, reference = cldnn.compile(topology, engine), cldnn.compile(topology, "reference")
for each in inputs:
    expected = reference.run(each)["f0"]
    for _ in range(20):
        assert_close(network.run(each)["f0"], expected, 1e-4)
backend = engine._backend
queued_on = backend.queue(profiling=False)._queue.device
print(*{{backend.description.compute_units, backend._launcher._workers, queued_on.max_compute_units}})
"""


@pytest.fixture
def pocl(engine):
    if not isinstance(getattr(engine._backend, "_launcher", None), persistent.PersistentLauncher):
        pytest.skip("only PoCL on x86-64 has the persistent kernel")
    return engine


def test_the_bundled_driver_takes_the_persistent_kernel(engine, rng):
    if engine.driver != "Portable Computing Language 3.0-rc2":
        pytest.skip("this is another driver")
    network = cldnn.compile(blocks(rng, 1, 7, count=1)[0], engine)
    assert {*map(type, network._loaded.executor.launches.kernels)} == {persistent.Call}


@pytest.mark.parametrize(("cores", "asked", "expected"), [(1, None, 7), (2, 3, 3), (2, 1, 1), (2, 64, 7)])
def test_more_threads_than_cores_give_the_same_result(pocl, cores, asked, expected):
    script = ON_MANY_THREADS.format(cores=cores, threads=asked)
    assert run_in_new_process(script, POCL_MAX_PTHREAD_COUNT=7)[0] == f"{expected}\n"


@pytest.mark.parametrize("wrong", [0, -1, 1.5, "2"])
def test_threads_are_a_count(wrong):
    with refused("threads"):
        cldnn.Engine(threads=wrong)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "5000 100000\n"}, 1),
        ({"cpu.max": "6400000 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
    ],
)
def test_the_default_keeps_to_the_affinity_mask_and_the_quota(tmp_path, monkeypatch, files, expected):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "_CGROUP", tmp_path)
    monkeypatch.setattr(cores.os, "sched_getaffinity", lambda _: range(8))
    monkeypatch.delenv("POCL_MAX_PTHREAD_COUNT", raising=False)
    with threads.limiting_threads():
        assert threads.os.environ["POCL_MAX_PTHREAD_COUNT"] == str(expected)
    assert "POCL_MAX_PTHREAD_COUNT" not in threads.os.environ


def test_a_users_kernel_runs_in_its_turn(pocl, rng):
    source = "__kernel void twice(__global const float* x, __global float* y)"
    source += "{ y[get_global_id(0)] = 2 * x[get_global_id(0)]; }"
    x = normal(rng, 64, 1000)
    layers = [
        p.Activation("a", "x", "relu"),
        p.CustomKernel("b", ["a"], source, cldnn.Layout("f32", "bfyx", x.shape)),
        p.Eltwise("y", ["b", "x"], "sum"),
    ]
    network = cldnn.compile(topology_of(layers, {"x": x}), pocl)
    for sign in 1, -1:
        assert_close(network.run({"x": sign * x})["y"], 2 * np.maximum(sign * x, 0) + sign * x)


def test_a_run_outlives_its_network_and_then_lets_go(pocl, rng):
    topology, inputs = blocks(rng, 2, 29, count=1)
    kept = cldnn.compile(topology, pocl)
    expected = kept.run(inputs[0])["f0"]
    for _ in range(3):
        dropped = cldnn.compile(topology, pocl)
        dropped.set_input_data("x", inputs[1]["x"])
        for _ in range(30):
            dropped.execute()
        del dropped
        gc.collect()
        assert_array_equal(kept.run(inputs[0])["f0"], expected)
    pocl._backend.queue(profiling=False).finish()
    assert not pocl._backend._launcher._under_way


def test_a_run_wakes_other_threads_only_if_it_has_work_for_them(pocl, rng):
    layout = cldnn.Layout("f32", "bfyx", (1, "n"))
    network = cldnn.compile(cldnn.Topology(p.InputLayout("x", layout), p.Activation("y", "x", "relu")), pocl)
    launcher, woken = pocl._backend._launcher, []
    for x in (normal(rng, 1, size) for size in (8, 2**20, 8)):
        network.set_input_data("x", x)
        output = network.execute()["y"]
        woken.append(launcher._under_way[-1].workers)
        assert_array_equal(output.numpy(), np.maximum(x, 0))
    assert woken == [1, launcher._workers, 1]


def test_networks_in_several_threads_take_turns(pocl, rng):
    topology, inputs = blocks(rng, 2, 29, count=1)

    def results(each):
        network = cldnn.compile(topology, pocl)
        return [network.run(each)["f0"] for _ in range(10)]

    with ThreadPoolExecutor(3) as pool:
        for each, outputs in zip(inputs, pool.map(results, inputs), strict=True):
            assert_array_equal(outputs, [cldnn.compile(topology, pocl).run(each)["f0"]] * 10)
