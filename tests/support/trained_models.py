"""Small networks to train, each as primitives and as a PyTorch function."""

import numpy as np
import torch
from torch.nn import functional

import cldnn
from cldnn import primitives as p
from support import assert_close, normal

torch.set_num_threads(1)

BATCH, CLASSES = 6, 5


class Model:
    """One network, as primitives and as a PyTorch function. Its tensors are in float64."""

    sample: tuple[int, ...]

    def __init__(self, weights, layers, statistics=None):
        self.start = weights | (statistics or {})
        self.topology = cldnn.Topology(
            p.InputLayout("x", cldnn.Layout("f32", "bfyx", (BATCH, *self.sample))),
            *(p.MutableData(id, array) for id, array in self.start.items()),
            *layers,
        )
        self.tensors = {
            id: torch.tensor(array, dtype=torch.float64, requires_grad=id in weights)
            for id, array in self.start.items()
        }
        self.parameters = [self.tensors[id] for id in weights]

    def batch(self, rng, size=BATCH):
        return {"x": normal(rng, size, *self.sample)}, rng.integers(CLASSES, size=size)

    def trainer(self, engine, optimizer=None, loss=None, **options):
        loss, optimizer = loss or cldnn.CrossEntropy("logits"), optimizer or cldnn.SGD(0.1, 0.9)
        return cldnn.Trainer(engine, self.topology, loss, optimizer, **options)

    def step(self, optimizer, inputs, labels, criterion=functional.cross_entropy, clip_norm=None):
        optimizer.zero_grad()
        loss = criterion(self(torch.tensor(inputs["x"]).double(), training=True), torch.tensor(labels))
        loss.backward()
        if clip_norm:
            torch.nn.utils.clip_grad_norm_(self.parameters, clip_norm)
        optimizer.step()
        return loss.item()

    def assert_matches(self, trainer, tolerance=1e-4):
        for id, tensor in self.tensors.items():
            assert_close(trainer.read(id), tensor.detach().numpy(), tolerance)

    def assert_untouched(self, trainer):
        for id, array in self.start.items():
            np.testing.assert_array_equal(trainer.read(id), array)


class Residual(Model):
    sample = (3, 8, 8)

    def __init__(self, rng):
        weights, statistics = {"w": normal(rng, CLASSES, 8) / 3, "b": normal(rng, CLASSES) / 3}, {}

        def normalised_convolution(id, input, features):
            weights[f"{id}.w"] = normal(rng, 8, features, 3, 3) / 5
            weights.update({f"{id}.scale": 1 + normal(rng, 8) / 5, f"{id}.shift": normal(rng, 8) / 5})
            statistics.update({f"{id}.mean": np.zeros(8, np.float32), f"{id}.var": np.ones(8, np.float32)})
            vectors = (f"{id}.{name}" for name in ("mean", "var", "scale", "shift"))
            yield p.Convolution(f"{id}.conv", input, f"{id}.w", padding=1)
            yield p.BatchNorm(id, f"{id}.conv", *vectors, training=True)

        layers = [
            *normalised_convolution("stem", "x", 3),
            p.Activation("stem.relu", "stem", "relu"),
            p.Pooling("skip", "stem.relu", "max", 3, 2, 1),
            *normalised_convolution("first", "skip", 8),
            p.Activation("first.relu", "first", "relu"),
            *normalised_convolution("second", "first.relu", 8),
            p.Eltwise("sum", ["second", "skip"], "sum"),
            p.Activation("block", "sum", "relu"),
            p.Pooling("features", "block", "average"),
            p.FullyConnected("logits", "features", "w", "b"),
        ]
        super().__init__(weights, layers, statistics)

    def __call__(self, x, training):
        def normalised_convolution(id, x):
            vectors = (self.tensors[f"{id}.{name}"] for name in ("mean", "var", "scale", "shift"))
            x = functional.conv2d(x, self.tensors[f"{id}.w"], padding=1)
            return functional.batch_norm(x, *vectors, training)

        skip = functional.max_pool2d(normalised_convolution("stem", x).relu(), 3, 2, 1)
        x = normalised_convolution("second", normalised_convolution("first", skip).relu()) + skip
        return functional.linear(x.relu().mean((2, 3)), self.tensors["w"], self.tensors["b"])


class Perceptron(Model):
    sample = (2, 4)

    def __init__(self, rng):
        weights = {"w1": normal(rng, 7, 8) / 3, "w": normal(rng, CLASSES, 7) / 3, "b": normal(rng, CLASSES)}
        layers = [
            p.Reshape("flat", "x", (BATCH, 8)),
            p.FullyConnected("hidden", "flat", "w1"),
            p.Activation("features", "hidden", "tanh"),
            p.FullyConnected("logits", "features", "w", "b"),
        ]
        super().__init__(weights, layers)

    def __call__(self, x, training):
        w1, w, b = self.parameters
        return functional.linear(functional.linear(x.flatten(1), w1).tanh(), w, b)


def follow(model, trainer, optimizer, batches, tolerance=1e-4, **step_options):
    """The losses are read only at the end, so each must outlive the later steps."""
    losses = [trainer.step(*batch) for batch in batches]
    expected = [model.step(optimizer, *batch, **step_options) for batch in batches]
    assert_close(np.array([float(loss) for loss in losses]), expected, tolerance)
    model.assert_matches(trainer, tolerance)


def momentum_sgd(model):
    return torch.optim.SGD(model.parameters, 0.1, 0.9)
