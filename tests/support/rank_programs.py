"""What each rank runs in `test_distributed.py`: the function that the first argument names."""

import os
import signal
import sys

import numpy as np
import pytest

import cldnn
from cldnn import primitives as p
from cldnn.runtime.opencl.backend import opened
from support import normal

BATCH, STEPS = 7, 10
RECIPES = {
    "sgd": {"optimizer": cldnn.SGD(lr=0.1, momentum=0.9, weight_decay=1e-3)},
    "clipped adam": {"optimizer": cldnn.AdamW(lr=0.01), "clip_norm": 0.5},
    "accumulating": {
        "loss": cldnn.CrossEntropy("logits", ignore_index=0, weight=[1, 2, 5]),
        "accumulate": 3,
        "frozen": ["bias"],
    },
}
WEIGHTS = "filters", "matrix", "bias"


def model(seed=0, batch=BATCH, middle=None):
    rng = np.random.default_rng(seed)
    return cldnn.Topology(
        p.InputLayout("x", cldnn.Layout("f32", "bfyx", (batch, 2, 4, 4))),
        p.MutableData("filters", normal(rng, 4, 2, 3, 3) / 4),
        p.MutableData("matrix", normal(rng, 3, 16) / 4),
        p.MutableData("bias", normal(rng, 3)),
        p.Convolution("convolved", "x", "filters"),
        *(middle or [p.Activation("middle", "convolved", "tanh")]),
        p.Reshape("flat", "middle", (batch, 16)),
        p.FullyConnected("logits", "flat", "matrix", "bias"),
    )


def trainer_of(topology, comm=None, device=None, **recipe):
    recipe = RECIPES["sgd"] | {"loss": cldnn.CrossEntropy("logits")} | recipe
    return cldnn.Trainer(cldnn.Engine(device), topology, comm=comm, **recipe)


def step(trainer, number, part=slice(None), gain=1):
    rng = np.random.default_rng(number)
    images, labels = normal(rng, BATCH, 2, 4, 4), rng.integers(0, 3, BATCH)
    return float(trainer.step({"x": images[part] * gain}, labels[part]))


def own_part(comm, number=0):
    """Parts of 5 and 2, or of 5, 2 and none. They go round, so each rank has each."""
    return [slice(5), slice(5, BATCH), slice(0)][(comm.rank + number) % comm.size]


def weights_of(trainer):
    return {id: trainer.read(id) for id in WEIGHTS}


def ten_steps(comm):
    from cldnn.distributed import buckets, ranks

    buckets.BUCKET_BYTES, ranks._PIECE_BYTES = 100, 64
    for name, recipe in RECIPES.items():
        trainer = trainer_of(model(seed=comm.rank, batch=comm.rank + 1), comm, **recipe)
        losses = [step(trainer, number, own_part(comm, number)) for number in range(STEPS)]
        np.savez(f"{name} {comm.rank}", losses=losses, **weights_of(trainer))


def batch_norm_and_dropout(comm):
    statistics = p.MutableData("mean", np.zeros(4)), p.MutableData("variance", np.ones(4))
    norm = p.BatchNorm("middle", "convolved", "mean", "variance", training=True)
    together, alone = (trainer_of(model(middle=[*statistics, norm]), c, "reference") for c in (comm, None))
    part = own_part(comm)
    loss, own_loss, share = step(together, 0, part), step(alone, 0, part), len(range(BATCH)[part]) / BATCH
    assert loss == pytest.approx(comm.allreduce(own_loss * share))
    for id in ("mean", "variance", *WEIGHTS):
        np.testing.assert_allclose(together.read(id), comm.allreduce(alone.read(id) * share), atol=1e-6)

    dropping = model(middle=[p.Dropout("middle", "convolved")])
    together, alone = (trainer_of(dropping, c, "reference") for c in (comm, None))
    assert step(together, 0) != pytest.approx(step(alone, 0), rel=1e-3), "the ranks have dropped alike"


def a_loss_without_labels(comm):
    together, alone = (trainer_of(model(), c, "reference", loss=cldnn.Loss("logits")) for c in (comm, None))
    images = normal(np.random.default_rng(0), BATCH, 2, 4, 4)
    assert float(together.step({"x": images[own_part(comm)]})) == pytest.approx(
        float(alone.step({"x": images}))
    )
    np.testing.assert_allclose(together.read("filters"), alone.read("filters"), atol=1e-6)


def overflow_on_one_rank(comm):
    trainer = trainer_of(model(middle=[p.Activation("middle", "convolved", "relu")]), comm, precision="f16")
    before = weights_of(trainer)
    step(trainer, 0, slice(2), gain=np.inf if comm.rank == 1 else 1)
    np.testing.assert_equal(weights_of(trainer), before)
    step(trainer, 0, slice(2))
    assert not np.array_equal(trainer.read("filters"), before["filters"])
    np.testing.assert_equal(*comm.allgather(weights_of(trainer)))


def a_pole_on_one_rank(comm):
    middle = [p.Activation("size", "convolved", "square"), p.Activation("root", "lifted", "sqrt")]
    middle += [p.MutableData("lift", np.float32(0)), p.Eltwise("lifted", ["size", "lift"], "sum")]
    trainer = trainer_of(model(middle=[*middle, p.Reorder("middle", "root")]), comm, "reference")
    before = weights_of(trainer)
    with pytest.raises(cldnn.Error, match="gradients of step 1 are not finite"):
        step(trainer, 0, slice(2), gain=comm.rank)
    np.testing.assert_equal(weights_of(trainer), before)
    step(trainer, 0, slice(2))
    assert not np.array_equal(trainer.read("filters"), before["filters"])


def refusals(comm):
    is_odd = comm.rank == 1
    for middle, phrase in [
        ([p.Activation("middle", "convolved", "relu" if is_odd else "tanh")], "node 'middle'.*tanh.*relu"),
        ([p.Data("s", np.full(4, comm.rank + 1.0)), p.Scale("middle", "convolved", "s")], "node 's'"),
        ([p.Activation("middle", "absent" if is_odd else "convolved", "relu")], "unknown input"),
    ]:
        with pytest.raises(cldnn.Error, match=phrase):
            trainer_of(model(middle=middle), comm, "reference")
    with pytest.raises(cldnn.Error, match="different models: the setting clip_norm"):
        trainer_of(model(), comm, "reference", clip_norm=1 + comm.rank)

    trainer, alone = trainer_of(model(), comm, "reference"), trainer_of(model(), None, "reference")
    with pytest.raises(cldnn.Error, match=r"label 9" if is_odd else r"rank 1 failed.*label 9"):
        trainer.step({"x": np.ones((1, 2, 4, 4))}, [9 if is_odd else 0])
    with pytest.raises(cldnn.Error, match="empty on every rank"):
        step(trainer, 0, slice(0))
    with pytest.raises(cldnn.Error, match="step 1 is nan"):
        step(trainer, 0, gain=np.nan if is_odd else 1)
    with pytest.raises(cldnn.Error, match=r"absent\.safetensors"):
        trainer.load("absent.safetensors")
    trainer.learning_rate = 0.2 if is_odd else 0.1
    with pytest.raises(cldnn.Error, match=r"rate of 0\.1, but rank 1 .* rate of 0\.2"):
        step(trainer, 0)
    trainer.learning_rate = 0.1
    trainer.write("bias", np.full(3, comm.rank))
    with pytest.raises(cldnn.Error, match=r"after writing .'bias'"):
        step(trainer, 0)
    trainer.write("bias", alone.read("bias"))
    assert step(trainer, 0, own_part(comm)) == pytest.approx(step(alone, 0))


def short_messages(comm):
    """As under an MPI whose messages hold 1,000 bytes."""
    from cldnn.distributed import ranks

    class Limited(MPI.Intracomm):
        def Ibcast(self, piece):  # noqa: N802
            assert piece.nbytes <= 1000
            return super().Ibcast(piece)

        def Iallreduce(self, source, piece):  # noqa: N802
            assert piece.nbytes <= 1000
            return super().Iallreduce(source, piece)

    replicas, values = ranks.Ranks.of(comm), np.arange(999, dtype=np.float32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranks, "_PIECE_BYTES", 1000)
        patch.setattr(replicas, "_comm", Limited(replicas._comm))
        shared = replicas.from_first(values * (1 + comm.rank))
        replicas.add_up([(shared, lambda: True)])
    np.testing.assert_array_equal(shared, values * comm.size)


def small_cases(comm):
    for case in (
        batch_norm_and_dropout,
        a_loss_without_labels,
        overflow_on_one_rank,
        a_pole_on_one_rank,
        refusals,
        short_messages,
        finalized,
    ):
        case(comm)


def images_of_any_size(comm):
    """Each pixel has a label, so a rank's share of the loss is its share of the pixels."""
    topology = cldnn.Topology(
        p.InputLayout("x", cldnn.Layout("f32", "bfyx", ("batch", 2, "height", "width"))),
        p.MutableData("filters", normal(np.random.default_rng(0), 3, 2, 1, 1)),
        p.Convolution("logits", "x", "filters"),
    )

    def part(number, rank):
        rng = np.random.default_rng([number, rank])
        batch, *space = rng.integers(1, 7, 3)
        return normal(rng, batch, 2, *space), rng.integers(0, 3, (batch, *space))

    def steps(trainer, numbers):
        parts = (part(number, comm.rank) for number in numbers)
        return [float(trainer.step({"x": images}, labels)) for images, labels in parts]

    trainer, resumed = trainer_of(topology, comm), trainer_of(topology, comm)
    alone = trainer_of(topology, device="reference")
    losses = steps(trainer, range(2))
    trainer.save("checkpoint")
    losses += steps(trainer, range(2, 5))
    resumed.load("checkpoint")
    assert steps(resumed, range(2, 5)) == losses[2:]
    assert resumed.program.explain() == trainer.program.explain()
    assert resumed.read("filters").tobytes() == trainer.read("filters").tobytes()
    for number, loss in enumerate(losses):
        parts = [part(number, rank) for rank in range(comm.size)]
        pixels = np.concatenate([images.transpose(0, 2, 3, 1).reshape(-1, 2, 1, 1) for images, _ in parts])
        labels = np.concatenate([labels.reshape(-1, 1, 1) for _, labels in parts])
        assert loss == pytest.approx(float(alone.step({"x": pixels}, labels)), rel=1e-5)


def two_devices(comm):
    engine = cldnn.Engine("cpu")
    cldnn.Trainer(engine, model(), cldnn.CrossEntropy("logits"), cldnn.SGD(), comm=comm)
    handle = engine._backend.handle
    assert handle.platform.get_devices().index(handle) == comm.rank
    assert opened.cache_info().currsize == 1


def interrupted(comm, how, device=None):
    """Rank 1 ends in its own way after five steps, and the checkpoint is of the first four."""
    if how == "fails at once" and comm.rank == 1:
        raise OSError("no data here")
    trainer = trainer_of(model(), comm, device)
    for number in range(STEPS):
        if number == 4:
            trainer.save("checkpoint")
        if number == 5 and comm.rank == 1:
            if how == "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            if how == "fails":
                raise OSError("no data here")
            if how.startswith("finalizes"):
                MPI.Finalize()
            sys.exit()
        try:
            step(trainer, number, own_part(comm))
        except cldnn.Error:
            if how == "finalizes, as does the other":
                MPI.Finalize()
            raise


def finalized(comm):
    step(trainer_of(model(), comm, "reference"), 0, own_part(comm))
    MPI.Finalize()


def resumed(comm):
    trainer = trainer_of(model(seed=1), comm)
    trainer.load("checkpoint" if comm.rank == 0 else "on another machine")
    for number in range(4, STEPS):
        step(trainer, number, own_part(comm))
    np.savez(f"resumed {comm.rank}", **weights_of(trainer))


if __name__ == "__main__":
    from mpi4py import MPI

    globals()[sys.argv[1]](MPI.COMM_WORLD, *sys.argv[2:])
