"""Each loss and its gradient beside PyTorch's."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import cldnn
from cldnn import primitives as p
from support import assert_close, normal
from support.trained_models import BATCH, CLASSES, Perceptron, follow, momentum_sgd

WEIGHT = [0.5, 2, 0, 1, 3]


def check(engine, loss, logits, labels, criterion):
    trainer = cldnn.Trainer(engine, cldnn.Topology(p.MutableData("z", logits)), loss, cldnn.SGD(1))
    tensor = torch.tensor(logits, dtype=torch.float64, requires_grad=True)
    expected = criterion(tensor, torch.tensor(labels))
    expected.backward()
    assert float(trainer.step({}, labels)) == pytest.approx(expected.item(), rel=1e-5)
    assert_close(logits - trainer.read("z"), tensor.grad.numpy(), 1e-4)


@pytest.mark.parametrize(("weight", "smoothing"), [(None, 0), (WEIGHT, 0), (None, 0.2), (WEIGHT, 0.2)])
@pytest.mark.parametrize(("are_soft", "axis"), [(False, 1), (False, -1), (True, 1)])
def test_cross_entropy(engine, rng, weight, smoothing, are_soft, axis):
    logits, labels = normal(rng, 3, CLASSES, 4) * 3, rng.integers(CLASSES, size=(3, 4))
    labels[0], labels[1, 2] = -100, -100
    labels = rng.random(logits.shape) if are_soft else labels

    def criterion(x, y):
        factors = weight and torch.tensor(weight).double()
        return functional.cross_entropy(x.movedim(axis, 1), y, factors, label_smoothing=smoothing)

    loss = cldnn.CrossEntropy("z", smoothing, weight=weight, axis=axis)
    check(engine, loss, np.moveaxis(logits, 1, axis), labels, criterion)


@pytest.mark.parametrize(("ignored", "dtype"), [(0, np.int64), (255, np.uint8), (-1, np.float32)])
def test_any_label_can_be_the_ignored_one(each_engine, rng, ignored, dtype):
    def criterion(x, y):
        return functional.cross_entropy(x, y.long(), ignore_index=ignored)

    labels = np.array([1, ignored, 4, 2], dtype)
    check(each_engine, cldnn.CrossEntropy("z", ignore_index=ignored), normal(rng, 4, 5), labels, criterion)


@pytest.mark.parametrize("pos_weight", [None, 3, WEIGHT])
def test_binary_cross_entropy(engine, rng, pos_weight):
    def criterion(x, y):
        factors = pos_weight and torch.tensor(pos_weight).double()
        return functional.binary_cross_entropy_with_logits(x, y, pos_weight=factors)

    logits, targets = normal(rng, 4, CLASSES) * 3, rng.random((4, CLASSES))
    logits[0, :4], targets[0, :4] = (100, -100, 100, -100), (1, 0, 0, 1)
    check(engine, cldnn.BinaryCrossEntropy("z", pos_weight), logits, targets, criterion)


def test_hard_and_soft_labels_take_turns(engine, rng):
    model = Perceptron(rng)
    batches = [model.batch(rng) for _ in range(4)]
    batches[1::2] = [(inputs, rng.dirichlet(np.ones(CLASSES), BATCH)) for inputs, _ in batches[1::2]]
    follow(model, model.trainer(engine), momentum_sgd(model), batches)


def test_any_node_can_be_the_loss(engine, rng):
    model = Perceptron(rng)
    model.topology.add(
        p.InputLayout("targets", cldnn.Layout("f32", "bfyx", (BATCH, CLASSES))),
        p.Eltwise("error", ["logits", "targets"], "sub"),
        p.Activation("distance", "error", "abs"),
    )
    trainer, optimizer = model.trainer(engine, loss=cldnn.Loss("distance")), momentum_sgd(model)
    for size in 6, 3, 4:
        inputs, targets = model.batch(rng, size)[0], normal(rng, size, CLASSES)
        expected = model.step(optimizer, inputs, targets.astype(float), functional.l1_loss)
        assert float(trainer.step({**inputs, "targets": targets})) == pytest.approx(expected, rel=1e-5)
    model.assert_matches(trainer)
    assert trainer.predict(inputs)["logits"].shape == (4, CLASSES)


@pytest.mark.parametrize(
    ("loss", "labels", "phrase"),
    [
        (cldnn.CrossEntropy("z"), None, "CrossEntropy needs labels"),
        (cldnn.Loss("z"), np.zeros(2), "Loss takes no labels"),
        (cldnn.CrossEntropy("z"), np.full((2, 4), -100), "every label is the ignore_index"),
        (cldnn.CrossEntropy("z", ignore_index=0), np.full((2, 4), -100), "label -100 is out of range"),
        (cldnn.CrossEntropy("z"), np.zeros((2, 3), int), "axis=-1"),
        (cldnn.CrossEntropy("z", axis=3), None, "no class axis 3"),
        (cldnn.CrossEntropy("z", weight=[1, 2]), None, "3 classes, but weight has 2"),
        (cldnn.BinaryCrossEntropy("z"), np.full((2, 3, 4), 255), "255.0 is no probability"),
    ],
)
def test_refusals(loss, labels, phrase):
    topology = cldnn.Topology(p.MutableData("z", np.ones((2, 3, 4))))
    with pytest.raises(cldnn.Error, match=phrase):
        cldnn.Trainer(cldnn.Engine("reference"), topology, loss, cldnn.SGD()).step({}, labels)
