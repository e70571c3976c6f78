"""What the compiler does only for a GPU's training step: shared launches, joined products, 16-bit weights."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import cldnn
from cldnn import primitives as p
from cldnn.compiler import pipeline
from cldnn.compiler.passes.weight_copies import copy_weights
from cldnn.training import graphs
from support import assert_close, normal
from support.devices import H100
from support.trained_models import BATCH, CLASSES, Model, Residual, follow, momentum_sgd

LENGTH, HEADS, WIDTH = 32, 2, 64


@pytest.fixture
def engine(described_as_gpu):
    return described_as_gpu


class Encoder(Model):
    sample = (LENGTH, WIDTH)

    def __init__(self, rng):
        weights = {"w": normal(rng, CLASSES, LENGTH * WIDTH) / 40}
        weights |= {"scale": 1 + normal(rng, WIDTH) / 5, "shift": normal(rng, WIDTH) / 5}

        def linear(id, input):
            weights.update({f"{id}.w": normal(rng, WIDTH, WIDTH) / 16, f"{id}.b": normal(rng, WIDTH) / 3})
            yield p.Gemm(f"{id}.product", input, f"{id}.w", transpose_b=True)
            yield p.Eltwise(id, [f"{id}.product", f"{id}.b"], "sum")

        def heads(id):
            yield from linear(id, "norm")
            yield p.Reshape(f"{id}.split", id, (BATCH, LENGTH, HEADS, -1))
            yield p.Permute(f"{id}.heads", f"{id}.split", (0, 2, 1, 3))

        layers = [
            *linear("in", "x"),
            p.Activation("gelu", "in", "gelu"),
            p.LayerNorm("norm", "gelu", "scale", "shift"),
            *(layer for id in "qkv" for layer in heads(id)),
            p.Permute("keys", "k.heads", (0, 1, 3, 2)),
            p.Gemm("scores", "q.heads", "keys"),
            p.Softmax("weights", "scores", 3),
            p.Gemm("attended", "weights", "v.heads"),
            p.FullyConnected("logits", "attended", "w"),
        ]
        super().__init__(weights, layers)

    def __call__(self, x, training):
        def linear(id, x):
            return functional.linear(x, self.tensors[f"{id}.w"], self.tensors[f"{id}.b"])

        x = functional.gelu(linear("in", x))
        x = functional.layer_norm(x, (WIDTH,), self.tensors["scale"], self.tensors["shift"])
        q, k, v = (linear(id, x).unflatten(2, (HEADS, -1)).transpose(1, 2) for id in "qkv")
        return functional.linear(((q @ k.mT).softmax(3) @ v).flatten(1), self.tensors["w"])


def assert_changes_match(model, trainer, tolerance, ignored=()):
    for id in model.start.keys() - ignored:
        expected = model.tensors[id].detach().numpy() - model.start[id]
        assert_close(trainer.read(id) - model.start[id], expected, tolerance)


def test_sums_and_updates_that_share_launches_follow_pytorch(engine, rng, only_thorough):
    model = Residual(rng)
    trainer = model.trainer(engine, format="byxf")
    follow(model, trainer, momentum_sgd(model), [model.batch(rng) for _ in range(3)])
    nodes = trainer.program.nodes
    assert nodes["first:grad#1"] is nodes["first:grad#2"]
    assert nodes["first.w:update#1"] is nodes["second.w:update#1"]


@pytest.mark.parametrize("accumulate", [1, 2])
def test_joined_products_and_copied_weights_follow_pytorch(engine, rng, monkeypatch, request, accumulate):
    if accumulate > 1:
        request.getfixturevalue("only_thorough")
    inline = pipeline.inline_producers
    monkeypatch.setattr(
        pipeline, "inline_producers", lambda x, *rest: inline(copy_weights(x, H100, {}), *rest)
    )
    model = Encoder(rng)
    trainer = model.trainer(engine, precision="f16", clip_norm=0.5, accumulate=accumulate)
    optimizer = momentum_sgd(model)
    for batch in model.batch(rng), model.batch(rng):
        expected = model.step(optimizer, *batch, clip_norm=0.5)
        for _ in range(accumulate):
            assert float(trainer.step(*batch)) == pytest.approx(expected, rel=5e-3)
    assert_changes_match(model, trainer, 1e-2, ignored=["k.b"])  # A key's bias has no gradient.
    nodes = trainer.program.nodes
    assert nodes["q.product:biased"].layout.shape[-1] == 3 * WIDTH
    assert nodes["w:f16"].layout.dtype == "f16"


@pytest.mark.parametrize("kind", ["far from zero", "constant", "one outlier"])
def test_a_variance_in_one_pass_keeps_its_digits(engine, rng, kind):
    shape = 8, 128, 24, 24
    x = {"far from zero": 1000 + normal(rng, *shape), "constant": np.full(shape, 77.7)}.get(kind)
    if x is None:
        x = normal(rng, *shape) / 100
        x[3, :, 11, 11] = 3000
    x = x.astype(np.float16)
    topology = cldnn.Topology(
        p.InputLayout("x", cldnn.Layout("f16", "byxf", ("batch", 128, "height", 24))),
        *(p.MutableData(id, np.ones(128, np.float32)) for id in ("mean", "variance", "scale")),
        p.BatchNorm("y", "x", "mean", "variance", "scale", training=True, momentum=1),
    )
    trainer = cldnn.Trainer(engine, topology, cldnn.MeanSquaredError("y"), cldnn.SGD(0), format="byxf")
    for part in x[2:5, :, 6:17], x:
        trainer.step({"x": part}, np.zeros_like(part))
        expected = torch.tensor(part).double().var((0, 2, 3)).numpy()
        np.testing.assert_allclose(trainer.read("variance"), expected, rtol=1e-3, atol=1e-9)
    nodes = trainer.program.nodes
    assert nodes["y#1"] is nodes["y#3"]
    if not engine._backend.description.tensor_cores:  # Such a GPU has so many units that it takes another.
        assert nodes["y#1"].kernel == "reduction_columns"


def test_a_deep_residual_network_keeps_one_format_and_copies_no_weight_twice(rng):
    primitives = [p.InputLayout("0", cldnn.Layout("f32", "byxf", (64, 256, 14, 14)))]
    for block in range(6):
        vectors = [f"{block}.{name}" for name in ("mean", "variance", "scale", "shift")]
        primitives += [
            *(p.MutableData(id, np.ones(256, np.float32)) for id in vectors),
            p.MutableData(f"{block}.w", normal(rng, 256, 256, 1, 1)),
            p.Convolution(f"{block}.conv", str(block), f"{block}.w"),
            p.BatchNorm(f"{block}.norm", f"{block}.conv", *vectors, training=True),
            p.Eltwise(f"{block}.sum", [f"{block}.norm", str(block)], "sum"),
            p.Activation(str(block + 1), f"{block}.sum", "relu"),
        ]
    primitives.append(p.Pooling("y", "6", "average"))
    graph = graphs.step_graph(primitives, graphs.Recipe(cldnn.MeanSquaredError("y"), cldnn.SGD(), None))
    schedule = pipeline.compile_graph(graph, cldnn.BuildOptions(precision="bf16"), H100)
    assert {node.layout.format for node in schedule.graph if node.layout.shape[2:] == (14, 14)} == {"byxf"}
    readers = {step.node for step in schedule.steps if schedule.storage["3.w"] in step.arguments}
    assert len(readers) <= 3  # The update, and a copy for each direction at most.
    assert all(len(schedule.choices[f"{block}.conv"].variants[0].plan.launches) == 1 for block in range(1, 6))
