"""Accumulated steps beside one step on the joined batch."""

import numpy as np
import pytest

import cldnn
from support import assert_close
from support.trained_models import Perceptron, Residual

REFERENCE = cldnn.Engine("reference")


def joined(batches):
    return {"x": np.concatenate([x["x"] for x, _ in batches])}, np.concatenate([y for _, y in batches])


def weights_of(model, trainer):
    return {id: trainer.read(id) for id in model.start}


@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-5), ("f16", 5e-3)])
@pytest.mark.cases(1)
def test_four_uneven_steps_equal_one_on_the_joined_batch(engine, rng, precision, tolerance):
    model = Perceptron(rng)
    recipe = {"loss": cldnn.CrossEntropy("logits", weight=[1, 2, 3, 4, 5]), "clip_norm": 0.5}
    parts = model.trainer(engine, accumulate=4, precision=precision, **recipe)
    whole = model.trainer(REFERENCE, **recipe)
    for _ in range(2):
        batches = [model.batch(rng, size) for size in (5, 2, 3, 6)]
        batches[0][1][1:3] = batches[1][1][:] = -100
        before = weights_of(model, parts)
        for batch in batches:
            np.testing.assert_equal(weights_of(model, parts), before)
            assert np.isfinite(float(parts.step(*batch)))
        whole.step(*joined(batches))
        for id in model.start:
            assert_close(parts.read(id), whole.read(id), tolerance)


def test_a_loss_that_is_a_mean_already_counts_by_its_batch(rng):
    model = Perceptron(rng)
    model.topology.add(cldnn.primitives.Contract("mean", "logits", "mean", [0, 1]))
    parts, whole = (model.trainer(REFERENCE, loss=cldnn.Loss("mean"), accumulate=n) for n in (2, 1))
    batches = [model.batch(rng, size) for size in (5, 2)]
    for inputs, _ in batches:
        parts.step(inputs)
    whole.step(joined(batches)[0])
    assert_close(parts.read("w1"), whole.read("w1"), 1e-6)


def test_a_bad_batch_is_reported_and_left_out(engine, rng):
    model = Perceptron(rng)
    parts, whole = model.trainer(engine, accumulate=2), model.trainer(REFERENCE)
    (inputs, labels), good = model.batch(rng), model.batch(rng)
    with pytest.raises(cldnn.Error, match="loss of step 1 is nan"):
        float(parts.step({"x": inputs["x"] * np.nan}, labels))
    float(parts.step(*good))
    whole.step(*good)
    assert_close(parts.read("w1"), whole.read("w1"), 1e-5)


def test_an_accumulation_without_targets_changes_nothing(rng):
    model = Perceptron(rng)
    trainer, (inputs, labels) = model.trainer(REFERENCE, cldnn.AdamW(), accumulate=2), model.batch(rng)
    assert [float(trainer.step(inputs, labels * 0 - 100)) for _ in range(2)] == [0, 0]
    model.assert_untouched(trainer)


def test_a_checkpoint_in_the_middle_continues_exactly(engine, rng, tmp_path):
    model, path = Residual(rng), tmp_path / "checkpoint"
    first, second = (model.trainer(engine, cldnn.AdamW(0.01), accumulate=3) for _ in range(2))
    batches = [model.batch(rng) for _ in range(9)]
    for batch in batches[:4]:
        first.step(*batch)
    first.save(path)
    second.load(path)
    assert [float(first.step(*x)) for x in batches[4:]] == [float(second.step(*x)) for x in batches[4:]]
    np.testing.assert_equal(weights_of(model, first), weights_of(model, second))

    plain = model.trainer(REFERENCE, cldnn.AdamW(0.01))
    with pytest.raises(cldnn.Error, match="give the trainer accumulate"):
        plain.load(path)
    first.save(path)
    plain.load(path)
    second.step(*batches[0])
    second.load(path)
    assert [float(first.step(*x)) for x in batches[:4]] == [float(second.step(*x)) for x in batches[:4]]
