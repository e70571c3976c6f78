"""Devices, and the life of a network's memory."""

import os
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pyopencl as cl
import pytest
from numpy.testing import assert_array_equal

import cldnn
from cldnn import primitives as p
from cldnn.primitives.core.formulas import Assign
from cldnn.primitives.expr.expression import Read
from cldnn.runtime.gles import discovery as gles_discovery
from cldnn.runtime.opencl import backend, discovery
from support import assert_close, normal, topology_of
from support.onnx_models import model_of
from support.processes import SCRIPT, run_in_new_process

X = np.arange(-12, 12, dtype=np.float32).reshape(2, 3, 4)
DOUBLING = topology_of([p.Activation("y", "x", "linear", 2)], {"x": X})


class FakeDevice(SimpleNamespace):
    __hash__ = object.__hash__


def fake_device(name, type, shares_memory=True, builds=True):
    return FakeDevice(
        name=name,
        type=type,
        host_unified_memory=shares_memory,
        max_compute_units=64 if type == cl.device_type.CPU else 8,
        platform=SimpleNamespace(version="OpenCL 3.0"),
        builds=builds,
    )


CPU = fake_device("Ryzen", cl.device_type.CPU)
INTEGRATED = fake_device("Iris Xe", cl.device_type.GPU)
DISCRETE = fake_device("GeForce RTX", cl.device_type.GPU, shares_memory=False)
BROKEN = fake_device("Old Radeon", cl.device_type.GPU, builds=False)


@pytest.fixture
def install(monkeypatch):
    """Makes the given devices the only ones."""

    def opened(device):
        if not device.builds:
            raise cldnn.Error(f"{device.name} has no compiler")
        return device

    monkeypatch.delenv("CLDNN_DEVICE", raising=False)
    monkeypatch.setattr(discovery, "opened", opened)
    monkeypatch.setattr(gles_discovery, "hardware_device", lambda: None)
    return lambda *devices: monkeypatch.setattr(discovery, "_devices", lambda: list(devices))


@pytest.mark.parametrize(
    ("present", "wanted", "chosen"),
    [
        ([CPU, INTEGRATED], None, INTEGRATED),
        ([CPU, INTEGRATED, DISCRETE], None, DISCRETE),
        ([CPU, INTEGRATED, DISCRETE], "GPU", DISCRETE),
        ([DISCRETE, CPU], "cpu", CPU),
        ([DISCRETE, INTEGRATED], "iris", INTEGRATED),
        ([BROKEN, CPU], None, CPU),
    ],
)
def test_device_choice(install, present, wanted, chosen):
    install(*present)
    assert cldnn.Engine(wanted).name == chosen.name


def test_an_argument_overrides_the_environment(install, monkeypatch):
    install(CPU, DISCRETE)
    monkeypatch.setenv("CLDNN_DEVICE", "cpu")
    assert [cldnn.Engine(wanted).name for wanted in (None, "gpu")] == [CPU.name, DISCRETE.name]


@pytest.mark.parametrize(
    ("present", "wanted", "message"),
    [
        ([], None, r"no OpenCL device was found.*[Ii]nstall"),
        ([CPU], "gpu", r"matches 'gpu'.*Ryzen.*[Ii]nstall"),
        ([BROKEN, CPU], "gpu", r"Old Radeon has no compiler.*[Ii]nstall"),
    ],
)
def test_no_device_is_an_error_and_never_a_fallback(install, present, wanted, message):
    install(*present)
    with pytest.raises(cldnn.Error, match=message):
        cldnn.Engine(wanted)
    assert cldnn.Engine("reference").name == "reference"


@pytest.mark.parametrize(
    ("system", "machine", "advised", "not_advised"),
    [
        ("Linux", "x86_64", "pip install pocl-binary-distribution", "conda"),
        ("Linux", "aarch64", "apt install pocl-opencl-icd", "pocl-binary-distribution"),
        ("Darwin", "arm64", "conda-forge", "apt"),
        ("Windows", "AMD64", "CPU Runtime", "apt"),
    ],
)
def test_advice_fits_the_system(install, monkeypatch, system, machine, advised, not_advised):
    install()
    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.setattr("platform.machine", lambda: machine)
    with pytest.raises(cldnn.Error, match=advised) as caught:
        cldnn.Engine()
    assert not_advised not in str(caught.value)


AFTER_THE_MAIN_THREAD = """
import threading
import numpy as np
import cldnn

def serve():
    threading.main_thread().join()
    import concurrent.futures.thread  # As some versions of filelock do.
    x = np.arange(2**21, dtype=np.float32) - 5  # Large enough to reach a GPU in pieces.
    print(np.array_equal(cldnn.compile({path!r}, {device!r}).run({{"x": x}})["y"], np.maximum(x, 0)))

threading.Thread(target=serve).start()
"""


def test_a_thread_may_outlive_the_main_one(engine, tmp_path):
    path = str(tmp_path / "model.onnx")
    onnx.save(model_of("(float[n] x) => (float[n] y) { y = Relu (x) }"), path)
    script = AFTER_THE_MAIN_THREAD.format(path=path, device=engine.name)
    printed, warned = run_in_new_process(script, CLDNN_CACHE_DIR=tmp_path)
    assert printed == "True\n", warned


FORKING = """
import os, signal

for attempt in (lambda: network.run({"x": [1, 2]}), network.execute, lambda: cldnn.compile(topology)):
    if os.fork() == 0:
        signal.alarm(20)
        try:
            attempt()
        except cldnn.Error as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
assert network.run({"x": [3, -4]})["y"].tolist() == [3, 0]
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_forked_child_is_told_to_spawn():
    printed, _ = run_in_new_process(SCRIPT + FORKING)
    assert ["spawn" in line for line in printed.splitlines()] == [True] * 3


FORKING_BESIDE_A_THREAD = """
import os, signal, threading
from cldnn.compiler.graph import Graph
from cldnn.runtime.opencl import backend, launching

engine = cldnn.Engine(DEVICE)
topology = cldnn.Topology(x, p.MutableData("w", [1.0, 1.0]), p.Eltwise("y", ["x", "w"], "prod"))
network, idle = cldnn.compile(topology, engine), cldnn.compile(topology, engine)
new_trainer = lambda: cldnn.Trainer(engine, topology, cldnn.MeanSquaredError("y"), cldnn.SGD())
trainer, inputs = new_trainer(), {"x": [1, 2]}
network.set_input_data("x", [1, 2])
output = network.execute()["y"]
locks = [network._lock, trainer._lock, backend._BUILDING, launching._NAMING_INVOKERS]
locks += [it.lock for it in vars(Graph).values() if hasattr(it, "lock")]
if engine.name != "reference":
    locks.append(engine._backend.queue(False)._staging._lock)
holder = threading.Thread(target=lambda: [lock.acquire() for lock in locks])
holder.start()
holder.join()
if os.fork() == 0:
    signal.alarm(20)
    for attempt in (
        lambda: network.run(inputs), network.execute, output.numpy, lambda: network.read("w"),
        lambda: network.write("w", [1, 2]), lambda: network.set_input_data("x", [1, 2]), network.timings,
        lambda: trainer.step(inputs, [1, 2]), lambda: trainer.predict(inputs), lambda: trainer.read("w"),
        lambda: trainer.save(os.devnull), lambda: trainer.program,
        lambda: idle.run(inputs), lambda: cldnn.compile(topology, engine), new_trainer, engine.finish,
    ):
        try:
            attempt()
            print("works", flush=True)
        except cldnn.Error as error:
            print("spawn" if "spawn" in str(error) else error, flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.parametrize(("wanted", "of_the_idle"), [(None, "spawn"), ("reference", "works")])
def test_a_forked_child_never_waits_for_another_threads_lock(wanted, of_the_idle):
    printed, _ = run_in_new_process(SCRIPT + FORKING_BESIDE_A_THREAD.replace("DEVICE", repr(wanted)))
    assert printed.splitlines() == ["spawn"] * 12 + [of_the_idle] * 4


def test_an_output_lasts_until_the_next_run(each_engine):
    network = cldnn.compile(DOUBLING, each_engine)
    network.set_input_data("x", X)
    first = network.execute()["y"]
    network.set_input_data("x", -X)
    assert_array_equal(first.numpy(), 2 * X)
    second = network.execute()["y"]
    with pytest.raises(cldnn.Error, match=r"'y'.*later run"):
        first.numpy()
    each_engine.finish()
    assert_array_equal(second.numpy(), -2 * X)


def test_an_output_that_only_repeats_a_source_is_not_changed_with_it(each_engine):
    views = [p.Reshape("flat", "x", (-1,)), p.Reshape("back", "flat", X.shape), p.Reorder("copy", "m")]
    topology = topology_of([p.MutableData("m", X), *views], {"x": X})
    network = cldnn.compile(topology, each_engine, outputs=["x", "back", "m", "copy"])
    network.set_input_data("x", X)
    outputs = network.execute()
    network.set_input_data("x", -X)
    network.write("m", -X)
    assert_array_equal([output.numpy() for output in outputs.values()], [X] * 4)


def test_the_callers_arrays_are_the_callers(each_engine):
    x, w = X.copy(), X.copy()
    topology = topology_of([p.Data("w", w), p.Eltwise("y", ["x", "w"], "sum")], {"x": x})
    w[...] = 0
    network = cldnn.compile(topology, each_engine, outputs=["y", "w"])
    network.set_input_data("x", x)
    x[...] = 0
    for output in network.execute().values():
        output.numpy()[...] = 0
    kept = network.execute()["y"].numpy()
    later = network.run({"x": x})
    assert_array_equal(kept, 2 * X)
    assert_array_equal([later["y"], later["w"], x], [X, X, 0 * X])


def test_an_output_outlives_its_network(engine):
    network = cldnn.compile(DOUBLING, engine)
    network.set_input_data("x", X)
    output = network.execute()["y"]
    del network
    assert_array_equal(output.numpy(), 2 * X)


def test_each_network_owns_its_mutable_data(each_engine, rng):
    x, first, second = normal(rng, 20, 6), normal(rng, 5, 6), normal(rng, 5, 6)
    primitives = [
        p.MutableData("w", first),
        p.MutableData("gain", np.ones(5)),
        p.FullyConnected("c", "x", "w"),
    ]
    program = cldnn.Program(each_engine, topology_of([*primitives, p.Scale("y", "c", "gain")], {"x": x}))
    written, untouched = cldnn.Network(program), cldnn.Network(program)
    written.run({"x": x})
    written.write("w", second)
    written.write("gain", [2] * 5)
    for network, weights, gain in [
        (written, second, 2),
        (untouched, first, 1),
        (cldnn.Network(program), first, 1),
    ]:
        network.read("w")[...] = 0
        assert_array_equal(network.read("w"), weights, strict=True)
        assert_close(network.run({"x": x})["y"], gain * x.astype(np.float64) @ weights.T)


def test_only_mutable_data_can_be_read_and_written(each_engine):
    topology = topology_of(
        [p.MutableData("count", np.array(2**40 + 1)), p.Data("w", X), *list(DOUBLING)[1:]], {"x": X}
    )
    network = cldnn.compile(topology, each_engine, outputs=["y"])
    with pytest.raises(cldnn.Error, match="no MutableData 'w'"):
        network.write("w", X)
    with pytest.raises(cldnn.Error, match="no MutableData 'y'"):
        network.read("y")
    with pytest.raises(cldnn.Error, match=r"'count'.*shape \(2,\)"):
        network.write("count", [1, 2])
    network.write("count", network.read("count") + 1)
    assert network.read("count") == 2**40 + 2


def test_timings_cover_the_nodes_that_run_a_kernel(engine):
    topology = cldnn.Topology(*DOUBLING, p.Reshape("view", "y", (6, 4)), p.Softmax("z", "view"))
    network = cldnn.compile(topology, engine, profiling=True, format="bfyx", outputs=["y", "z"])
    with pytest.raises(cldnn.Error, match="run once"):
        network.timings()
    network.run({"x": X})
    timings = network.timings()
    assert list(timings) == ["y", "z"]
    assert all(0 <= seconds < np.inf for seconds in timings.values())


def test_timings_need_profiling(engine):
    network = cldnn.compile(DOUBLING, engine)
    network.run({"x": X})
    with pytest.raises(cldnn.Error, match="profiling=True"):
        network.timings()


def test_large_inputs_that_follow_each_other_without_waiting(engine, rng):
    """On a GPU each crosses in pieces, while the runs before it are still going on."""
    shape = (3, 5, 400, 250)
    topology = cldnn.Topology(
        p.InputLayout("x", cldnn.Layout("f32", "bfyx", shape)),
        p.MutableData("total", np.zeros(shape, np.float32)),
        Assign("add", ("x", "total"), {"total": Read("total") * 2 + Read("x")}),
        p.Pooling("y", "x", "max"),
    )
    network, expected = cldnn.compile(topology, engine), np.zeros(shape)
    for turn in range(8):
        x = rng.integers(0, 100, shape).astype(np.float32, order="CF"[turn % 2])
        expected = expected * 2 + x
        network.set_input_data("x", x)
        x.fill(-1)
        outputs = network.execute()
        if turn == 4:
            outputs["y"].numpy()
    np.testing.assert_array_equal(network.read("total"), expected)


def test_a_device_that_cuts_loops_short_is_refused(engine, monkeypatch):
    source = backend._PROBE.source.replace("turn > 0", f"turn > {backend._PROBED_TURNS - 65_535}")
    monkeypatch.setattr(backend, "_PROBE", replace(backend._PROBE, source=source))
    with pytest.raises(cldnn.Error, match="ends loops after 65,535 turns"):
        backend.OpenclBackend(engine._backend.handle)
