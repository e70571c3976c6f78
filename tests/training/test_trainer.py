"""The trainer beside PyTorch, step for step."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import cldnn
from cldnn import primitives as p
from support import assert_close, input_like, normal
from support.trained_models import BATCH, CLASSES, Perceptron, Residual, follow, momentum_sgd


@pytest.fixture
def model(rng):
    return Perceptron(rng)


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("SGD", {"lr": 0.1}),
        ("SGD", {"lr": 0.05, "momentum": 0.9}),
        ("SGD", {"lr": 0.05, "momentum": 0.9, "nesterov": True}),
        ("SGD", {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.1}),
        ("Adam", {}),
        ("AdamW", {"lr": 0.01}),
    ],
    ids=str,
)
@pytest.mark.cases(1)
def test_ten_steps_of_a_residual_network(engine, rng, kind, arguments):
    model = Residual(rng)
    trainer = model.trainer(engine, getattr(cldnn, kind)(**arguments))
    optimizer = getattr(torch.optim, kind)(model.parameters, **arguments)
    follow(model, trainer, optimizer, [model.batch(rng) for _ in range(10)])


@pytest.mark.parametrize(
    "arguments",
    [{"betas": (0.0, 0.5), "eps": 1e-2, "weight_decay": 0.3}, {"betas": (0.5, 0.6), "amsgrad": True}],
    ids=str,
)
def test_the_other_arguments_of_adam(engine, rng, model, arguments):
    trainer = model.trainer(engine, cldnn.Adam(0.05, **arguments))
    optimizer = torch.optim.Adam(model.parameters, 0.05, **arguments)
    follow(model, trainer, optimizer, [model.batch(rng) for _ in range(5)])


def test_label_smoothing(engine, rng, model):
    trainer = model.trainer(engine, loss=cldnn.CrossEntropy("logits", label_smoothing=0.2))
    criterion = torch.nn.CrossEntropyLoss(label_smoothing=0.2)
    follow(model, trainer, momentum_sgd(model), [model.batch(rng) for _ in range(3)], criterion=criterion)


def test_cross_entropy_of_each_pixel_with_huge_logits(engine, rng):
    logits, labels = 200 * normal(rng, 2, 3, 4, 5), rng.integers(3, size=(2, 4, 5))
    topology = cldnn.Topology(p.MutableData("logits", logits))
    trainer = cldnn.Trainer(engine, topology, cldnn.CrossEntropy("logits"), cldnn.SGD(4000))
    tensor = torch.tensor(logits, dtype=torch.float64, requires_grad=True)
    expected = functional.cross_entropy(tensor, torch.tensor(labels))
    expected.backward()
    assert float(trainer.step({}, labels)) == pytest.approx(expected.item(), rel=1e-5)
    assert_close(logits - trainer.read("logits"), 4000 * tensor.grad.numpy(), 1e-4)


def test_mean_squared_error(engine, rng, model):
    trainer = model.trainer(engine, loss=cldnn.MeanSquaredError("logits"))
    batches = [(model.batch(rng)[0], rng.standard_normal((BATCH, CLASSES))) for _ in range(3)]
    follow(model, trainer, momentum_sgd(model), batches, criterion=functional.mse_loss)


@pytest.mark.parametrize(("kind", "arguments"), [("SGD", {"momentum": 0.9}), ("AdamW", {})])
def test_the_learning_rate_changes_each_step_without_a_rebuild(engine, rng, model, kind, arguments):
    trainer = model.trainer(engine, getattr(cldnn, kind)(**arguments))
    optimizer, program = getattr(torch.optim, kind)(model.parameters, **arguments), trainer.program
    for rate in (0.1, 0, 0.3, 0.01):
        trainer.learning_rate = optimizer.param_groups[0]["lr"] = rate
        follow(model, trainer, optimizer, [model.batch(rng)])
    assert trainer.program is program


@pytest.mark.parametrize("clip_norm", [0.1, 100])
def test_clipping(engine, rng, model, clip_norm):
    trainer = model.trainer(engine, cldnn.SGD(0.1, 0.9, weight_decay=0.1), clip_norm=clip_norm)
    optimizer = torch.optim.SGD(model.parameters, 0.1, 0.9, weight_decay=0.1)
    follow(model, trainer, optimizer, [model.batch(rng) for _ in range(3)], clip_norm=clip_norm)


def test_a_smaller_batch_shares_the_weights_and_the_momentum(engine, rng, model):
    batches = [model.batch(rng, size) for size in (BATCH, 4, BATCH, 1, 4)]
    follow(model, model.trainer(engine), momentum_sgd(model), batches)


def test_batch_norm_counts_the_samples_of_each_batch(rng):
    model = Residual(rng)
    batches = [model.batch(rng, size) for size in (BATCH, 5, 1, 2, 3, 9, BATCH)]
    follow(model, model.trainer(cldnn.Engine("reference")), momentum_sgd(model), batches)


def test_predict_uses_the_current_weights_and_running_statistics_at_any_batch_size(engine, rng):
    model = Residual(rng)
    trainer, optimizer = model.trainer(engine), momentum_sgd(model)
    for size in (1, 11, 1):
        follow(model, trainer, optimizer, [model.batch(rng)])
        inputs, _ = model.batch(rng, size)
        expected = model(torch.tensor(inputs["x"]).double(), training=False)
        assert_close(trainer.predict(inputs)["logits"], expected.detach().numpy(), 1e-4)
    model.assert_matches(trainer)


@pytest.mark.parametrize("rows", [-1, 8])
def test_reshapes_that_fold_the_batch_into_rows_and_back_follow_its_size(rng, rows):
    weights = normal(rng, 5, 3)
    topology = cldnn.Topology(
        input_like("x", normal(rng, 4, 2, 3)),
        p.MutableData("w", weights),
        p.Reshape("rows", "x", (rows, 3)),
        p.FullyConnected("products", "rows", "w"),
        p.Reshape("y", "products", (4, -1)),
    )
    trainer = cldnn.Trainer(cldnn.Engine("reference"), topology, cldnn.MeanSquaredError("y"), cldnn.SGD())
    for size in (2, 3, 8):
        x = normal(rng, size, 2, 3)
        assert_close(trainer.predict({"x": x})["y"], (x @ weights.T).reshape(size, 10))


def test_mutable_data_that_no_layer_reads_is_kept_but_not_predicted(engine, rng, model):
    model.topology.add(p.MutableData("epoch", np.int32(7)))
    trainer, (inputs, labels) = model.trainer(engine), model.batch(rng)
    trainer.step(inputs, labels)
    assert list(trainer.predict(inputs)) == ["logits"]
    assert trainer.read("epoch") == 7


def test_a_single_class_has_no_loss(engine):
    topology = cldnn.Topology(p.MutableData("logits", np.float32([[3], [4]])))
    trainer = cldnn.Trainer(engine, topology, cldnn.CrossEntropy("logits"), cldnn.SGD(1))
    assert float(trainer.step({}, [0, 0])) == 0
    assert trainer.read("logits").tolist() == [[3], [4]]


def test_write_reaches_steps_and_predictions(engine, rng, model):
    trainer, (inputs, labels) = model.trainer(engine), model.batch(rng)
    trainer.predict(inputs)
    trainer.write("w", np.zeros((CLASSES, 7)))
    trainer.write("b", np.ones(CLASSES))
    assert_close(trainer.predict(inputs)["logits"], np.ones((BATCH, CLASSES)))
    assert float(trainer.step(inputs, labels)) == pytest.approx(np.log(CLASSES), rel=1e-5)


F16_TOLERANCE = 5e-3
"""About ten roundings to 11 bits lie between the input and a gradient."""


@pytest.mark.parametrize("clip_norm", [None, 0.1])
def test_mixed_precision_follows_full_precision(engine, rng, model, clip_norm):
    trainer = model.trainer(engine, precision="f16", clip_norm=clip_norm)
    batches = [model.batch(rng) for _ in range(5)]
    follow(model, trainer, momentum_sgd(model), batches, F16_TOLERANCE, clip_norm=clip_norm)
    assert trainer.program.nodes["features"].layout.dtype == "f16"
    assert trainer.read("w").dtype == np.float32


def test_mixed_precision_keeps_gradients_too_small_for_f16(engine):
    x = np.ones((4, 2), np.float32)
    topology = cldnn.Topology(
        input_like("x", x), p.MutableData("w", np.zeros((1, 2), np.float32)), p.FullyConnected("y", "x", "w")
    )
    trainer = cldnn.Trainer(engine, topology, cldnn.MeanSquaredError("y"), cldnn.SGD(1), precision="f16")
    trainer.step({"x": x}, np.full((4, 1), 2.0**-28))
    assert_close(trainer.read("w"), np.full((1, 2), 2.0**-27), F16_TOLERANCE)


def test_an_overflowing_step_is_skipped_until_the_scale_fits(engine, rng, model):
    trainer = model.trainer(engine, cldnn.Adam(0.1), cldnn.MeanSquaredError("logits"), precision="f16")
    batch = model.batch(rng)[0], np.full((BATCH, CLASSES), 1e4)
    assert np.isfinite(float(trainer.step(*batch)))
    model.assert_untouched(trainer)
    for _ in range(20):
        trainer.step(*batch)
        if not np.array_equal(trainer.read("b"), model.start["b"]):
            break
    # Adam's first step has this size, so the skipped ones left its moments and its count alone.
    assert_close(trainer.read("b"), model.start["b"] + 0.1)


def test_a_loss_that_is_not_finite_is_reported_and_changes_nothing(engine, rng):
    model = Residual(rng)
    trainer, (inputs, labels) = model.trainer(engine), model.batch(rng)
    inputs["x"][0, 0, 0, 0] = np.nan
    with pytest.raises(cldnn.Error, match=r"'logits'.*step 1.*not finite"):
        float(trainer.step(inputs, labels))
    model.assert_untouched(trainer)
    follow(model, trainer, momentum_sgd(model), [model.batch(rng)])


def test_a_loss_that_nobody_reads_is_reported_by_a_later_step(engine, rng, model):
    trainer, (inputs, labels) = model.trainer(engine), model.batch(rng)
    trainer.step({"x": inputs["x"] * np.nan}, labels)
    engine.finish()
    with pytest.raises(cldnn.Error, match=r"step 1.*not finite"):
        trainer.step(inputs, labels)
    model.assert_untouched(trainer)


ONES = np.ones((40, 50), np.float32)


def dropout_trainer(engine, seed):
    topology = cldnn.Topology(p.MutableData("w", ONES), p.Dropout("y", "w", 0.25, seed))
    return cldnn.Trainer(engine, topology, cldnn.MeanSquaredError("y"), cldnn.SGD(1))


def dropout_masks(engine, seed):
    trainer, masks = dropout_trainer(engine, seed), []
    for _ in range(2):
        trainer.write("w", ONES)
        trainer.step({}, 0 * ONES)
        masks.append(trainer.read("w") != 1)
    return np.array(masks)


def test_dropout_depends_on_the_seed_and_the_step_but_not_on_the_device(engine):
    masks = dropout_masks(engine, seed=1)
    np.testing.assert_array_equal(masks, dropout_masks(cldnn.Engine("reference"), seed=1))
    assert masks.mean() == pytest.approx(0.75, abs=0.03)
    for first, second in (masks, (masks, dropout_masks(engine, seed=2))):
        assert (first & second).mean() == pytest.approx(0.75**2, abs=0.04)


def test_predict_skips_dropout(engine):
    np.testing.assert_array_equal(dropout_trainer(engine, 1).predict({})["y"], ONES)


X, LABELS = np.ones((BATCH, 2, 4), np.float32), np.zeros(BATCH, int)


@pytest.mark.parametrize(
    ("inputs", "labels", "message"),
    [
        ({"x": X}, LABELS + CLASSES, "label 5 is out of range.*0 to 4"),
        ({"x": X}, LABELS - 1, "label -1 is out of range"),
        ({"x": X}, LABELS + 0.5, "label 0.5.*whole numbers"),
        ({"x": X}, LABELS[1:], r"labels.*shape \(5,\).*\(6,\)"),
        ({"x": X}, np.eye(BATCH, CLASSES + 1), r"labels.*shape \(6, 6\).*\(6, 5\)"),
        ({"x": X}, None, "labels"),
        ({"x": X[:, :1]}, LABELS, r"'x'.*shape \(6, 1, 4\)"),
        ({"x": X[:0]}, LABELS[:0], "'x'.*empty"),
        ({}, LABELS, "'x'.*missing"),
        ({"y": X}, LABELS, "no input 'y'"),
        (X, LABELS, "give a dict"),
    ],
)
def test_a_bad_batch_is_refused_and_changes_nothing(engine, rng, model, inputs, labels, message):
    trainer = model.trainer(engine)
    with pytest.raises(cldnn.Error, match=message):
        trainer.step(inputs, labels)
    model.assert_untouched(trainer)
    follow(model, trainer, momentum_sgd(model), [model.batch(rng)])


@pytest.mark.parametrize("rate", [-0.1, np.nan, np.inf, "fast"])
def test_a_bad_learning_rate_is_refused(engine, rng, model, rate):
    with pytest.raises(cldnn.Error, match="learning rate"):
        cldnn.SGD(rate)
    trainer = model.trainer(engine)
    with pytest.raises(cldnn.Error, match="learning_rate"):
        trainer.learning_rate = rate
    follow(model, trainer, momentum_sgd(model), [model.batch(rng)])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: cldnn.SGD(0.1, nesterov=True), "nesterov needs a momentum"),
        (lambda: cldnn.SGD(0.1, momentum=-1), "momentum"),
        (lambda: cldnn.Adam(betas=(0.9, 1)), "betas"),
        (lambda: cldnn.Adam(betas=(0.9,)), "betas"),
        (lambda: cldnn.AdamW(weight_decay=-1), "weight_decay"),
        (lambda: cldnn.CrossEntropy("logits", 1.5), "label_smoothing"),
        (lambda: cldnn.CrossEntropy(["logits"]), "node's id"),
        (lambda: cldnn.MeanSquaredError(X), "node's id"),
    ],
)
def test_bad_arguments_of_optimisers_and_losses(build, message):
    with pytest.raises(cldnn.Error, match=message):
        build()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": cldnn.CrossEntropy("logit")}, "did you mean 'logits'"),
        ({"loss": cldnn.CrossEntropy("b")}, "'b'.*no class axis"),
        ({"loss": cldnn.MeanSquaredError("flat")}, "'flat'.*MutableData"),
        ({"optimizer": cldnn.SGD}, "optimiser"),
        ({"clip_norm": 0}, "clip_norm"),
        ({"outputs": ["missing"]}, "'missing'"),
    ],
)
def test_a_bad_trainer_is_refused_when_it_is_made(engine, model, options, message):
    with pytest.raises(cldnn.Error, match=message):
        model.trainer(engine, **options)


def test_updates_wired_by_hand_are_refused(engine, model):
    model.topology.add(p.FullyConnectedGradWeights("by hand", "features", "logits", "w"))
    with pytest.raises(cldnn.Error, match=r"'by hand'.*derives its own updates"):
        model.trainer(engine)
