"""Training over MPI, with real ranks on this machine."""

import gzip
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cldnn
from cldnn.compiler import pipeline
from cldnn.training.data_parallel.graphs import part_graph
from cldnn.training.graphs import Recipe
from support import ROOT, assert_close, rank_programs
from support.rank_programs import RECIPES, STEPS, WEIGHTS, model, step, trainer_of

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def job(ranks, *arguments, script=rank_programs.__file__, **environment):
    """A job that hangs fails by its timeout."""
    command = [MPIEXEC, "-n", str(ranks), sys.executable, script, *arguments]
    environment = os.environ | {"MPIEXEC_TIMEOUT": "240", **environment}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=200)
    return result.returncode, result.stdout + result.stderr


def succeed(ranks, *arguments, **keywords):
    status, output = job(ranks, *arguments, **keywords)
    assert status == 0, output
    return output


def assert_ranks_match(name, ranks, expected):
    first, *others = (dict(np.load(f"{name} {rank}.npz")) for rank in range(ranks))
    for id, values in expected.items():
        assert_close(first[id], values, 1e-5)
        assert all(other[id].tobytes() == first[id].tobytes() for other in others)


def trained_alone(recipe):
    trainer = trainer_of(model(), device="reference", **recipe)
    return [step(trainer, number) for number in range(STEPS)], rank_programs.weights_of(trainer)


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.cases(1)
def test_uneven_parts_match_one_process_on_the_whole_batch(ranks):
    succeed(ranks, "ten_steps")
    for name, recipe in RECIPES.items():
        losses, weights = trained_alone(recipe)
        assert_ranks_match(name, ranks, {"losses": losses, **weights})


def test_batch_norm_dropout_overflow_and_refusals():
    succeed(2, "small_cases")


@pytest.mark.usefixtures("only_thorough")
def test_ranks_step_on_images_of_unlike_sizes_and_resume_with_the_same_bits():
    succeed(2, "images_of_any_size")


def test_each_rank_takes_the_device_of_its_local_rank(engine):
    if "Portable Computing Language 3" not in engine.driver:
        pytest.skip("only PoCL offers a second device on request")
    succeed(2, "two_devices", POCL_DEVICES="pthread pthread")


@pytest.mark.cases(0)
def test_a_killed_rank_ends_the_job_and_any_number_of_ranks_resume():
    status, output = job(2, "interrupted", "killed")
    assert (status != 0, "BAD TERMINATION" in output) == (True, True)
    _, expected = trained_alone(RECIPES["sgd"])
    succeed(3, "resumed")
    assert_ranks_match("resumed", 3, expected)

    alone = trainer_of(model(seed=2), device="reference")
    alone.load("checkpoint")
    for number in range(4, STEPS):
        step(alone, number)
    for id in WEIGHTS:
        assert_close(alone.read(id), expected[id], 1e-5)


@pytest.mark.parametrize(
    ("how", "phrase"),
    [
        ("fails", "rank 1 has failed"),
        ("fails at once", "no data here"),
        ("exits", "rank 1 has ended"),
        ("finalizes", "rank 1 has ended"),
        ("finalizes, as does the other", "rank 1 has ended"),
    ],
)
@pytest.mark.cases(1)
def test_a_rank_that_ends_early_ends_the_job_with_a_message(how, phrase):
    status, output = job(2, "interrupted", how, "reference")
    assert status != 0
    assert phrase in output


def test_the_last_layers_gradients_set_out_before_the_backward_pass_ends(engine):
    trainer, recipe = trainer_of(model()), Recipe(cldnn.CrossEntropy("logits"), cldnn.SGD(), None)
    graph = part_graph(list(model()), recipe, trainer._state.layouts)
    schedule = pipeline.compile_graph(graph, cldnn.BuildOptions(), engine._backend.description)
    last_uses = {place: count for count, step in enumerate(schedule.steps, 1) for place in step.arguments}
    ends = {name: last_uses[schedule.storage[id]] for name, id in graph.outputs.items()}
    assert ends["<sum>matrix"] < ends["<sum>filters"] == len(schedule.steps)
    assert list(ends)[-1] == "<sum>filters"


def test_comm_takes_a_communicator():
    with pytest.raises(cldnn.Error, match=r"MPI\.COMM_WORLD, not 2"):
        trainer_of(model(), 2, "reference")


@pytest.mark.cases(0)
def test_the_fashion_mnist_example_runs_under_mpiexec(rng):
    for part in ("train", "t10k"):
        for name, shape in (("images-idx3", (3, 28, 28)), ("labels-idx1", (3,))):
            header = struct.pack(f">{1 + len(shape)}I", 0x800 + len(shape), *shape)
            contents = header + rng.integers(0, 10, shape, np.uint8).tobytes()
            Path(f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(contents))
    script = ROOT / "examples" / "fashion_mnist.py"
    arguments = ["--data", ".", "--epochs", "2", "--device", "reference", "--checkpoint", "saved"]
    assert succeed(2, *arguments, script=script).count("test accuracy") == 2
    assert (Path("saved").exists(), Path("fashion_mnist.png").exists()) == (True, True)
