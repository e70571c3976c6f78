"""Reading gradients, freezing weights, and groups of them."""

import numpy as np
import pytest
import torch

import cldnn
from support import assert_close
from support.trained_models import Perceptron, Residual, follow


@pytest.mark.parametrize(
    ("kind", "precision", "tolerance"), [(Residual, "f32", 1e-4), (Perceptron, "f16", 1e-2)]
)
def test_gradients_are_pytorchs_and_change_nothing(engine, rng, kind, precision, tolerance):
    model = kind(rng)
    trainer, batch = model.trainer(engine, precision=precision, clip_norm=1e-3), model.batch(rng)
    gradients = trainer.gradients(*batch)
    model.step(torch.optim.SGD(model.parameters, 0), *batch)
    expected = {id: tensor.grad for id, tensor in model.tensors.items() if tensor.requires_grad}
    assert list(gradients) == list(expected)
    for id, gradient in expected.items():
        assert_close(gradients[id], gradient.numpy(), tolerance)
    model.assert_untouched(trainer)


@pytest.mark.parametrize("kind", ["SGD", "Adam", "AdamW"])
def test_groups_have_their_own_rates_and_follow_the_schedule(engine, rng, kind):
    model, groups = Perceptron(rng), {"w1": {"lr": 0.002}, "w*": {"lr": 0.03, "weight_decay": 0}}
    trainer = model.trainer(engine, getattr(cldnn, kind)(0.01, weight_decay=0.3, groups=groups))
    theirs = [
        {"params": [x], **group} for x, group in zip(model.parameters, [*groups.values(), {}], strict=True)
    ]
    optimizer = getattr(torch.optim, kind)(theirs, 0.01, weight_decay=0.3)
    for _ in range(2):
        follow(model, trainer, optimizer, [model.batch(rng) for _ in range(2)])
        trainer.learning_rate /= 2
        for group in optimizer.param_groups:
            group["lr"] /= 2


def test_frozen_weights_stay_and_statistics_run_on(rng):
    model = Residual(rng)
    trainer = model.trainer(cldnn.Engine("reference"), cldnn.AdamW(0.01), frozen=["stem.*", "b"])
    free = [x for id, x in model.tensors.items() if x.requires_grad and not id.startswith(("stem.", "b"))]
    follow(model, trainer, torch.optim.AdamW(free, 0.01), [model.batch(rng) for _ in range(3)])
    np.testing.assert_array_equal(trainer.read("stem.w"), model.start["stem.w"])


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (lambda: {"frozen": ["encoder.*"]}, r"no weight to freeze 'encoder\.\*'"),
        (lambda: {"frozen": "w"}, "frozen takes a list"),
        (lambda: {"frozen": ["*"]}, "freeze fewer"),
        (lambda: {"accumulate": 0}, "accumulate takes numbers of 1 or more"),
        (lambda: {"optimizer": cldnn.SGD(groups={"bias": {"lr": 1}})}, "no weight for the group 'bias'"),
        (lambda: {"optimizer": cldnn.SGD(groups={"b": {"momentum": 1}})}, "named 'momentum'"),
        (lambda: {"optimizer": cldnn.SGD(groups=["b"])}, "groups takes a dict"),
        (lambda: {"optimizer": cldnn.SGD(0, groups={"b": {"lr": 1}})}, "peak rate"),
    ],
)
def test_refusals(rng, arguments, phrase):
    with pytest.raises(cldnn.Error, match=phrase):
        Perceptron(rng).trainer(cldnn.Engine("reference"), **arguments())
