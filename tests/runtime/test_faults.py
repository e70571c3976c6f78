"""Threads, Ctrl-C and a lack of memory. After each, the engine still gives right answers."""

import signal
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest
from numpy.testing import assert_array_equal

import cldnn
from cldnn import primitives as p
from cldnn.runtime.opencl import launching, queue
from support import assert_close, refused, topology_of
from support.onnx_models import model_of
from support.processes import SCRIPT, run_in_new_process

X = np.arange(-12, 12, dtype=np.float32).reshape(6, 4)
DOUBLING = topology_of([p.Activation("y", "x", "linear", 2)], {"x": X})
LAYERS = [p.MutableData("v", np.eye(4)), p.MutableData("w", np.eye(4))]
LAYERS += [p.FullyConnected("h", "x", "v"), p.FullyConnected("y", "h", "w")]


def new_trainer(engine):
    topology = topology_of(LAYERS, {"x": X})
    return cldnn.Trainer(engine, topology, cldnn.MeanSquaredError("y"), cldnn.SGD(1e-4, momentum=0.9))


def weights_of(trainer):
    return np.stack([trainer.read("v"), trainer.read("w")]).tobytes()


def in_threads(work, turns):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(work, range(turns)))


def test_threads_share_a_network(engine):
    network = cldnn.compile(DOUBLING, engine)
    results = in_threads(lambda n: network.run({"x": X + n})["y"], 100)
    assert_array_equal(results, [2 * (X + n) for n in range(100)])


def test_threads_give_one_network_different_shapes(engine):
    network = cldnn.compile(model_of("(float[n, 4] x) => (float y) { y = Neg(x) }"), engine)
    for n, y in enumerate(in_threads(lambda n: network.run({"x": X[: 1 + n % 3] + n})["y"], 60)):
        assert_array_equal(y, -(X[: 1 + n % 3] + n))


def test_threads_build_and_run_their_own_networks(engine):
    def build_and_run(n):
        network = cldnn.compile(topology_of([p.Activation("y", "x", "linear", n % 3, 0.5)], {"x": X}), engine)
        return [network.run({"x": X + turn})["y"] for turn in range(20)]

    filters = list(warnings.filters)
    assert_array_equal(
        in_threads(build_and_run, 12), [[n % 3 * (X + turn) + 0.5 for turn in range(20)] for n in range(12)]
    )
    assert warnings.filters == filters


def test_threads_share_a_trainer(engine):
    shared, alone = new_trainer(engine), new_trainer(engine)
    losses = in_threads(lambda _: float(shared.step({"x": X}, -X)), 20)
    assert sorted(losses) == sorted(float(alone.step({"x": X}, -X)) for _ in range(20))
    assert weights_of(shared) == weights_of(alone)


def is_interrupted(work, at_call):
    """Presses Ctrl-C as the main thread enters its so-manyth function of cldnn."""
    calls = count()

    def watch(frame, event, _):
        if frame.f_globals.get("__name__", "").startswith("cldnn") and next(calls) == at_call:
            signal.raise_signal(signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.settrace(watch)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
        signal.signal(signal.SIGINT, handler)
    return next(calls) > at_call  # Python drops an exception in a generator that it is closing.


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_anywhere_in_a_build(engine):
    for at_call in count(0, 97):
        was_stopped = is_interrupted(lambda: cldnn.compile(DOUBLING, engine).run({"x": -X}), at_call)
        assert_array_equal(cldnn.compile(DOUBLING, engine).run({"x": X})["y"], 2 * X)
        if not was_stopped:
            break
    assert at_call


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_leaves_a_step_whole_or_undone(engine):
    trainer, undisturbed = new_trainer(engine), new_trainer(engine)
    for each in (trainer, undisturbed):
        each.step({"x": X}, -X)
    for at_call in count():
        before = weights_of(trainer)
        was_stopped = is_interrupted(lambda: float(trainer.step({"x": X}, -X)), at_call)
        if weights_of(trainer) != before:
            undisturbed.step({"x": X}, -X)
        assert weights_of(trainer) == weights_of(undisturbed)
        if not was_stopped:
            break
    assert at_call


def test_no_memory_for_a_new_batch_size(engine, monkeypatch):
    def exhausted(*arguments):
        raise cl.MemoryError("no room")

    trainer, undisturbed = new_trainer(engine), new_trainer(engine)
    with monkeypatch.context() as patch, refused("no memory", "smaller batch"):
        patch.setattr(queue, "_WeaklyHeld", exhausted)
        trainer.step({"x": X[:2]}, X[:2])
    for each in (trainer, undisturbed):
        each.step({"x": X[:2]}, -X[:2])
    assert weights_of(trainer) == weights_of(undisturbed)


def test_no_memory_at_a_launch(engine, monkeypatch):
    network = cldnn.compile(DOUBLING, engine)
    with monkeypatch.context() as patch, refused("no memory", "smaller batch"):
        full = SimpleNamespace(clEnqueueNDRangeKernel=lambda *_: cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE)
        patch.setattr(launching, "_library", lambda: full)
        network.run({"x": -X})
    assert_close(network.run({"x": X})["y"], 2 * X)


OUT_OF_MEMORY = """
import resource
large = p.Softmax("z", "t", 0), p.Tile("t", "x", [2**26]), p.Contract("y", "z", "max")
program = cldnn.Program(cldnn.Engine(), cldnn.Topology(x, *large))
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**28, -1))
try:
    cldnn.Network(program).run({"x": [1, 2]})
except cldnn.Error as error:
    print(error)
assert network.run({"x": [3, -4]})["y"].tolist() == [3, 0]
"""


def test_a_cpu_that_really_runs_out_of_memory(engine):
    if sys.platform != "linux" or not engine._backend.description.is_cpu:
        pytest.skip("only a CPU's memory is the process's")
    printed, _ = run_in_new_process(SCRIPT + OUT_OF_MEMORY)
    assert "no memory" in printed
