"""Checkpoints. As a script, this file is the new process that continues from one."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import cldnn
from cldnn import primitives as p
from support import ROOT, assert_close, input_like, normal

SAMPLES = {n: ROOT / "tests/data" / f"checkpoint-v{n}.safetensors" for n in (1, 2)}


def trainer_of(engine, optimizer=None, features=4, **options):
    rng = np.random.default_rng(0)
    topology = cldnn.Topology(
        p.InputLayout("x", cldnn.Layout("f32", "bfyx", (5, 2, 4, 4))),
        p.MutableData("filters", normal(rng, features, 2, 3, 3)),
        p.MutableData("mean", np.zeros(features, np.float32)),
        p.MutableData("variance", np.ones(features, np.float32)),
        p.MutableData("w", normal(rng, 3, features * 4)),
        p.Convolution("conv", "x", "filters"),
        p.BatchNorm("norm", "conv", "mean", "variance", training=True),
        p.Dropout("dropout", "norm", 0.3),
        p.FullyConnected("logits", "dropout", "w"),
    )
    return cldnn.Trainer(engine, topology, cldnn.CrossEntropy("logits"), optimizer or cldnn.Adam(), **options)


def train(trainer, steps):
    losses = []
    for step in steps:
        rng = np.random.default_rng(step)
        x = normal(rng, 5, 2, 4, 4)
        losses.append(float(trainer.step({"x": x}, rng.integers(3, size=5))))
        trainer.learning_rate *= 0.9
    return losses


def contents(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata(), {name: file.get_tensor(name).tobytes() for name in file.keys()}  # noqa: SIM118


def state_of(trainer, folder):
    trainer.save(folder / "state")
    return contents(folder / "state")


def continue_training(path, precision):
    trainer = trainer_of(cldnn.Engine(), precision=precision)
    trainer.load(path)
    print(train(trainer, range(3, 6)))
    trainer.save(path)


@pytest.mark.parametrize("precision", ["f32", "f16"])
@pytest.mark.cases(1)
def test_a_new_process_continues_with_the_same_bits(engine, tmp_path, precision):
    trainer, path = trainer_of(engine, precision=precision), tmp_path / "checkpoint.safetensors"
    if precision == "f16":
        # An overflow, so that the loss scale is not the one that a new trainer starts with.
        trainer.step({"x": np.full((5, 2, 4, 4), 1e6)}, [0] * 5)
    train(trainer, range(3))
    trainer.save(path)
    halfway, losses = trainer.read("filters"), train(trainer, range(3, 6))
    assert not np.array_equal(trainer.read("filters"), halfway)

    process = subprocess.run([sys.executable, __file__, path, precision], capture_output=True, text=True)
    assert process.stdout.strip() == str(losses), process.stderr
    assert contents(path) == state_of(trainer, tmp_path)


def test_loading_rewinds_a_trainer_that_went_on(engine, tmp_path):
    trainer = trainer_of(engine, cldnn.SGD(0.1, 0.9))
    train(trainer, range(2))
    trainer.save(tmp_path / "early")
    losses, state = train(trainer, range(2, 5)), state_of(trainer, tmp_path)
    trainer.load(str(tmp_path / "early"))
    assert (train(trainer, range(2, 5)), state_of(trainer, tmp_path)) == (losses, state)


def test_a_checkpoint_moves_between_engines_and_precisions(engine, tmp_path):
    trainer, other = trainer_of(engine, precision="f16"), trainer_of(cldnn.Engine("reference"))
    train(trainer, range(2))
    trainer.save(tmp_path / "moved")
    other.load(tmp_path / "moved")
    assert state_of(other, tmp_path) == contents(tmp_path / "moved")
    np.testing.assert_array_equal(other.read("filters"), trainer.read("filters"))


@pytest.fixture
def saved(engine, tmp_path):
    trainer = trainer_of(engine)
    train(trainer, range(2))
    trainer.save(tmp_path / "saved")
    return tmp_path / "saved"


def assert_refused(trainer, path, message, folder):
    before = state_of(trainer, folder)
    with pytest.raises(cldnn.Error, match=message):
        trainer.load(path)
    assert state_of(trainer, folder) == before


@pytest.mark.parametrize("length", [0, 5, 100, -1])
def test_a_truncated_file_is_refused(engine, saved, tmp_path, length):
    saved.write_bytes(saved.read_bytes()[:length])
    assert_refused(trainer_of(engine), saved, "saved.*truncated", tmp_path)


def test_zeros_over_the_middle_are_refused(tmp_path):
    topology = cldnn.Topology(p.MutableData("w", np.ones(3 * 2**20, np.float32)))
    trainer = cldnn.Trainer(cldnn.Engine("reference"), topology, cldnn.MeanSquaredError("w"), cldnn.SGD())
    trainer.save(tmp_path / "large")
    with (tmp_path / "large").open("r+b") as file:
        file.seek(2**22)
        file.write(bytes(2**22))
    assert_refused(trainer, tmp_path / "large", "large.*damaged.*checksum", tmp_path)


def test_a_change_of_any_byte_is_refused(tmp_path):
    trainer, whole = sample_trainer(cldnn.Engine("reference")), SAMPLES[2].read_bytes()
    for position, byte in enumerate(whole):
        (tmp_path / "changed").write_bytes(whole[:position] + bytes([byte ^ 1]) + whole[position + 1 :])
        with pytest.raises(cldnn.Error, match="cannot be loaded"):
            trainer.load(tmp_path / "changed")


def test_another_model_is_refused(engine, saved, tmp_path):
    assert_refused(
        trainer_of(engine, features=6), saved, r"another model.*'filters'.*\(4, 2, 3, 3\)", tmp_path
    )


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        (cldnn.SGD(0.1), "'Adam', not SGD"),
        (cldnn.AdamW(), "'Adam', not AdamW"),
        (cldnn.Adam(amsgrad=True), "optimiser setting.*absent there"),
    ],
)
def test_another_optimiser_is_refused(engine, saved, tmp_path, optimizer, message):
    assert_refused(trainer_of(engine, optimizer), saved, message, tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": "3"}, "version 3.*upgrade"),
        ({"version": "1"}, "damaged.*checksum"),
        ({"steps": "3"}, "damaged.*checksum"),
        ({"learning_rate": "0.5"}, "damaged.*checksum"),
        ({"format": "pt"}, "no cldnn checkpoint"),
        ({"learning_rate": "nan"}, "learning rate"),
        ({"steps": "many"}, "damaged"),
    ],
)
def test_other_metadata_is_refused(engine, saved, tmp_path, change, message):
    changed = safetensors.numpy.save(safetensors.numpy.load_file(saved), contents(saved)[0] | change)
    saved.write_bytes(changed)
    assert_refused(trainer_of(engine), saved, message, tmp_path)


@pytest.mark.parametrize("name", ["missing/checkpoint", "folder"])
def test_a_path_that_is_no_file_is_refused(engine, tmp_path, name):
    (tmp_path / "folder").mkdir()
    trainer = trainer_of(engine)
    assert_refused(trainer, tmp_path / name, f"{name}.*cannot be loaded", tmp_path)
    with pytest.raises(cldnn.Error, match=f"{name}.*cannot be saved"):
        trainer.save(tmp_path / name)


@pytest.mark.parametrize("method", ["save", "load"])
def test_an_open_file_is_no_path(engine, saved, method):
    with saved.open("r+b") as file, pytest.raises(cldnn.Error, match="path"):
        getattr(trainer_of(engine), method)(file)


def test_a_failed_save_keeps_the_earlier_file(engine, saved, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    earlier, trainer = saved.read_bytes(), trainer_of(engine)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(cldnn.Error, match="No space left"):
        trainer.save(saved)
    assert saved.read_bytes() == earlier
    assert list(saved.parent.iterdir()) == [saved]


STALLED_SAVE = """
import os, sys
from cldnn.storage.files import write_atomically

os.fsync = lambda _: (print(flush=True), input())
write_atomically(sys.argv[1], b"whole", durable=True)
"""


def test_a_save_clears_the_drafts_of_killed_savers_but_not_of_live_ones(tmp_path):
    def stalled(name):
        command = [sys.executable, "-c", STALLED_SAVE, tmp_path / name]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    with stalled("killed") as killed, stalled("live") as live:
        assert killed.stdout.readline() == live.stdout.readline() == b"\n"
        killed.kill()
        killed.wait()
        assert len(list(tmp_path.glob("*.draft"))) == 2
        sample_trainer(cldnn.Engine("reference")).save(tmp_path / "next")
        assert len(list(tmp_path.glob("*.draft"))) == 1
        live.communicate(b"\n")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["live", "next"]
    assert (tmp_path / "live").read_bytes() == b"whole"


SAMPLE_BATCH = {"x": np.float32([[1, 2, 4]])}, [[1, -2]]


def sample_trainer(engine):
    """The sample is this trainer after one step on `SAMPLE_BATCH`, with its rate then set to 0.125."""
    topology = cldnn.Topology(
        input_like("x", SAMPLE_BATCH[0]["x"]),
        p.MutableData("w", np.zeros((2, 3), np.float32)),
        p.FullyConnected("y", "x", "w"),
    )
    return cldnn.Trainer(engine, topology, cldnn.MeanSquaredError("y"), cldnn.SGD(0.25, momentum=0.5))


def test_saving_again_keeps_a_private_file_private(saved):
    saved.chmod(0o600)
    trainer_of(cldnn.Engine("reference")).save(saved)
    assert saved.stat().st_mode & 0o777 == 0o600


def test_bad_batches_do_not_wear_down_the_loss_scale(engine, tmp_path):
    trainer = trainer_of(engine, precision="f16")
    assert np.isnan(float(trainer.step({"x": np.full((5, 2, 4, 4), np.nan)}, np.zeros(5))))
    trainer.save(tmp_path / "after")
    assert safetensors.numpy.load_file(tmp_path / "after")["variables/<loss scale>"] == 4096


def test_the_saved_loss_scale_doubles_after_2000_sound_steps(tmp_path):
    topology = cldnn.Topology(p.MutableData("w", np.float32([1])))
    loss, engine = cldnn.MeanSquaredError("w"), cldnn.Engine("reference")
    trainer, scales = cldnn.Trainer(engine, topology, loss, cldnn.SGD(), precision="f16"), []
    for steps in (0, 1999, 1):
        for _ in range(steps):
            trainer.step({}, [0])
        trainer.save(tmp_path / "state")
        scales.append(safetensors.numpy.load_file(tmp_path / "state")["variables/<loss scale>"].item())
    assert scales == [4096, 4096, 8192]


@pytest.mark.parametrize("version", SAMPLES)
def test_a_file_of_each_version_loads(engine, version):
    trainer = sample_trainer(engine)
    trainer.load(SAMPLES[version])
    assert trainer.learning_rate == 0.125
    assert trainer.read("w").tolist() == [[0.25, 0.5, 1], [-0.5, -1, -2]]
    # These targets leave no gradient, so only the saved momentum moves the weights.
    assert float(trainer.step(SAMPLE_BATCH[0], [[5.25, -10.5]])) == 0
    assert_close(trainer.read("w"), [[0.3125, 0.625, 1.25], [-0.625, -1.25, -2.5]], 0)


def test_version_2_is_what_is_written(engine, tmp_path):
    trainer = sample_trainer(engine)
    trainer.step(*SAMPLE_BATCH)
    trainer.learning_rate = 0.125
    (metadata, tensors), (expected, expected_tensors) = state_of(trainer, tmp_path), contents(SAMPLES[2])
    # The sample lacks these two, which are optional.
    assert metadata.pop("accumulated") == "0"
    assert json.loads(metadata.pop("shapes")) == [[{"x": [1, 3]}]]
    assert (metadata | {"checksum": expected["checksum"]}, tensors) == (expected, expected_tensors)


if __name__ == "__main__":
    continue_training(*sys.argv[1:])
