"""Tuning runs. Planted kernels are the general one with a change, so each verdict is known beforehand."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, replace

import numpy as np
import onnx
import pytest

import cldnn
from cldnn import extension as ext
from cldnn import primitives as p
from cldnn.kernel_selector import memo, selector
from cldnn.tuning import search, verdicts, workers
from support import assert_close, topology_of
from support.onnx_models import model_of

X = np.random.default_rng(0).normal(size=(64, 256)).astype(np.float32)
RELU = topology_of([p.Activation("y", "x", "relu")], {"x": X})

BODIES = {
    "slow": "for (volatile int wait = 0; wait < 3000; wait++) {} FINISH(at, 0, 0);",
    "wrong": "if (at != 77) FINISH(at, 0, 0);",
    "crashing": "*(volatile __global int*)(size_t)(8 + 4 * (at & 1)) = 1;",
    "hanging": "for (volatile int ever = 1; ever;) {}",
    "unbuildable": "this is no C",
}


@dataclass(frozen=True)
class Planted(ext.Candidate):
    seconds: float

    def configs(self, problem, device):
        return ["only"]

    def estimate(self, problem, config, device):
        return self.seconds

    def plan(self, problem, config, device):
        source = (
            f"KERNEL planted(TENSOR_PARAMETERS) {{ const uint at = get_global_id(0); {BODIES[self.name]} }}"
        )
        return ext.plan_of(problem, source, ext.extent(problem.kept), 1)


@pytest.fixture
def plant(monkeypatch):
    monkeypatch.setattr(selector, "CANDIDATES", list(selector.CANDIDATES))
    monkeypatch.setattr(search, "_MOST_CONFIGS", 3)
    monkeypatch.setattr(search.VariantSearch, "_relatives", lambda _: ())
    yield lambda name, seconds: ext.register_kernel(Planted(name, ext.Map, seconds))
    memo.forget()


def trials_in(path):
    [section] = json.loads(path.read_text())["sections"]
    return {
        (key, name): t for key, record in section["records"].items() for name, t in record["trials"].items()
    }


def test_faulty_kernels_are_recorded_and_never_chosen(engine, plant, monkeypatch, tmp_path):
    if not engine._backend.description.is_cpu:
        pytest.skip("a GPU that hangs takes its display and its other users with it")
    monkeypatch.setattr(workers, "LEAST_PATIENCE", 4)
    # The cost model believes in all of them, so even the untuned network crashes.
    for rank, name in enumerate(["crashing", "wrong", "hanging", "unbuildable"], start=1):
        plant(name, rank * 1e-9)
    report = cldnn.tune(RELU, tmp_path / "t.json", device=engine)

    failures = {
        name.split(":")[0]: t.get("failure") for (_, name), t in trials_in(tmp_path / "t.json").items()
    }
    assert "wrong by" in failures["wrong"]
    assert "hung" in failures["hanging"]
    assert "build" in failures["unbuildable"]
    assert failures["crashing"]
    assert (report.is_complete, len(report.failures), report.before) == (True, 4, None)
    network = cldnn.compile(RELU, engine, tuning=tmp_path / "t.json")
    assert network.program.nodes["y"].kernel.startswith("map_")
    assert_close(network.run({"x": X})["y"], np.maximum(X, 0))


def test_a_measurement_replaces_a_bad_estimate_and_is_not_repeated(engine, plant, tmp_path):
    plant("slow", 3e-6)
    network = cldnn.compile(RELU, engine)
    assert network.program.nodes["y"].kernel == "slow"
    report = cldnn.tune(network, tmp_path / "t.json")
    [layer] = report.layers
    assert (layer.id, layer.kernel_before, layer.is_tuned) == ("y", "slow", True)

    tuned = cldnn.compile(RELU, engine, tuning=tmp_path / "t.json").program
    assert tuned.nodes["y"].candidates[0] == tuned.nodes["y"].kernel == layer.kernel_after != "slow"
    assert "tuned to" in tuned.explain()
    forced = cldnn.compile(RELU, engine, tuning=tmp_path / "t.json", kernels={"y": "slow"})
    assert forced.program.nodes["y"].kernel == "slow"
    assert cldnn.tune(network, tmp_path / "t.json").trials == 0


def test_a_training_step_is_tuned_and_its_weights_are_left_alone(engine, plant, monkeypatch, tmp_path):
    monkeypatch.setattr(search.VariantSearch, "_plausible", property(lambda self: [self.ranked]))
    layers = [p.MutableData("w", X[:3]), p.FullyConnected("y", "x", "w")]
    arguments = engine, topology_of(layers, {"x": X}), cldnn.MeanSquaredError("y"), cldnn.SGD(0.01)
    trainer = cldnn.Trainer(*arguments)
    report = cldnn.tune(trainer, tmp_path / "t.json")
    assert report.failures == ()
    assert any(key.startswith("contraction 1x256x3x64") for key, _ in trials_in(tmp_path / "t.json"))
    np.testing.assert_array_equal(trainer.read("w"), X[:3])
    tuned = cldnn.Trainer(*arguments, tuning=tmp_path / "t.json")
    assert float(tuned.step({"x": X}, X[:, :3])) == pytest.approx(float(trainer.step({"x": X}, X[:, :3])))


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT], ids=["killed", "interrupted"])
@pytest.mark.cases(0)
def test_a_stopped_run_leaves_a_valid_file_and_goes_on_from_it(engine, tmp_path, ending):
    model, path = tmp_path / "model.onnx", tmp_path / "t.json"
    onnx.save(model_of("(float[64, 256] x) => (float[64, 256] y) { y = Relu (x) }"), model)
    command = [sys.executable, "-m", "cldnn", "tune", model, "--output", path, "--json"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        while not (path.exists() and len(trials_in(path)) >= 2):
            assert process.poll() is None
            time.sleep(0.005)
        os.killpg(process.pid, ending)
        message = process.stderr.read()
    assert ending == signal.SIGKILL or (process.returncode, "run again" in message) == (130, True)

    kept = trials_in(path)
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    finished = trials_in(path)
    assert report["is_complete"]
    assert kept.items() <= finished.items()
    assert report["trials"] == len(finished) - len(kept) > 0


def test_ctrl_c_as_a_watchdog_starts_does_not_delay_the_exit(engine, tmp_path, monkeypatch):
    def interrupted(timer):
        threading.Thread.start(timer)
        timers.append(timer)
        raise KeyboardInterrupt

    timers = []
    monkeypatch.setattr(threading.Timer, "start", interrupted)
    with pytest.raises(KeyboardInterrupt):
        cldnn.tune(RELU, tmp_path / "t.json", device=engine)
    for timer in timers:
        timer.cancel()
    assert {timer.daemon for timer in timers} == {True}


def test_a_budget_too_small_for_any_trial_still_gives_a_file(engine, tmp_path):
    report = cldnn.tune(RELU, tmp_path / "t.json", budget=1e-3, device=engine)
    assert (report.trials, report.is_complete, trials_in(tmp_path / "t.json")) == (0, False, {})
    assert report.before > 0


def test_only_a_clear_win_counts():
    noise = np.random.default_rng(0).uniform(0.8, 1.25, (200, verdicts.DUEL_ROUNDS, 2))
    assert np.mean([verdicts.is_clear_win(samples) for samples in noise]) < 0.05
    drifting = np.linspace(1, 3, verdicts.DUEL_ROUNDS)[:, None] * [0.9, 1]
    drifting[3, 0] = 50
    assert verdicts.is_clear_win(drifting)
    assert not verdicts.is_clear_win(np.tile([0.99, 1], (verdicts.DUEL_ROUNDS, 1)))


@pytest.mark.parametrize(
    ("keywords", "phrase"),
    [
        ({"budget": 0}, "above 0"),
        ({"budget": "long"}, "takes a number"),
        ({"device": "reference"}, "no kernels"),
        ({"output": 3}, "takes a path"),
        ({"output": "absent/t.json"}, "cannot write"),
        ({"precison": "f16"}, "precision"),
    ],
)
def test_bad_arguments(tmp_path, monkeypatch, keywords, phrase):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(cldnn.Error, match=phrase):
        cldnn.tune(RELU, **{"output": "t.json"} | keywords)
    assert list(tmp_path.iterdir()) == []


def test_a_name_is_registered_once():
    with pytest.raises(cldnn.Error, match="registered already"):
        ext.register_kernel(replace(Planted("slow", ext.Map, 1), name="map_vector"))


@pytest.mark.usefixtures("only_thorough")
def test_every_region_of_a_program_is_tuned(engine, monkeypatch, tmp_path):
    monkeypatch.setattr(search.VariantSearch, "_plausible", property(lambda self: [self.ranked]))
    monkeypatch.setattr(search.VariantSearch, "_relatives", lambda _: ())
    model = model_of("""(float[n, 256] x, bool flag) => (float[n, 256] y) {
        h = Relu(x)
        y = If (flag) <then_branch = a () => (t) { t = Softmax(h) }, else_branch = b () => (e) { e = Neg(h) }>
    }""")
    network = cldnn.compile(model, engine)
    network.run({"x": X, "flag": np.array(True)})
    report = cldnn.tune(network, tmp_path / "t.json")
    assert {key.split()[0] for key, _ in trials_in(tmp_path / "t.json")} >= {"map", "reduction"}
    assert [layer.id for layer in report.layers] == [x.id for x in network.program.nodes.values() if x.kernel]
    assert (report.is_complete, report.failures) == (True, ())
