"""Training on batches whose sizes change on any axis."""

import io
import warnings

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

import cldnn
from cldnn import primitives as p
from support import assert_close, normal, refused
from support.named_sizes import counting_compiles
from support.onnx_models import model_of

torch.set_num_threads(1)

IMAGES = [(4, 9, 8), (3, 6, 7), (5, 4, 11), (1, 5, 5), (2, 1, 3), (7, 12, 1), (4, 9, 8)]


def segmenter(rng):
    start = {"filters": normal(rng, 4, 3, 3, 3) / 4, "scale": 1 + normal(rng, 4) / 5}
    start |= {"mean": np.zeros(4, np.float32), "variance": np.ones(4, np.float32)}
    topology = cldnn.Topology(
        p.InputLayout("x", cldnn.Layout("f32", "bfyx", ("batch", 3, "height", "width"))),
        *(p.MutableData(id, array) for id, array in start.items()),
        p.Convolution("conv", "x", "filters", padding=1),
        p.BatchNorm("logits", "conv", "mean", "variance", "scale", training=True),
    )
    return topology, start


def images(number):
    rng, (batch, *space) = np.random.default_rng(number), IMAGES[number]
    return {"x": normal(rng, batch, 3, *space)}, rng.integers(4, size=(batch, *space))


def trainer_of(engine, topology):
    return cldnn.Trainer(engine, topology, cldnn.CrossEntropy("logits"), cldnn.SGD(0.1, 0.9))


def test_images_of_any_size_follow_pytorch_and_resume_with_the_same_bits(engine, rng, tmp_path):
    topology, start = segmenter(rng)
    trainer, losses = trainer_of(engine, topology), []
    tensors = {id: torch.tensor(array, dtype=torch.float64) for id, array in start.items()}
    filters, scale, mean, variance = tensors.values()
    optimizer = torch.optim.SGD([filters.requires_grad_(), scale.requires_grad_()], 0.1, 0.9)
    with counting_compiles() as compiles:
        for number in range(len(IMAGES)):
            inputs, labels = images(number)
            if number == 3:
                trainer.save(tmp_path / "state")
            losses.append(float(trainer.step(inputs, labels)))
            optimizer.zero_grad()
            conv = functional.conv2d(torch.tensor(inputs["x"]).double(), filters, padding=1)
            logits = functional.batch_norm(conv, mean, variance, scale, training=True)
            (loss := functional.cross_entropy(logits, torch.tensor(labels))).backward()
            optimizer.step()
            assert losses[-1] == pytest.approx(loss.item(), rel=1e-5)
    assert len(compiles) == 2
    assert "sizes at run time" not in trainer.program.explain()
    for id, tensor in tensors.items():
        assert_close(trainer.read(id), tensor.detach().numpy(), 1e-4)

    resumed = trainer_of(engine, topology)
    resumed.load(tmp_path / "state")
    assert [float(resumed.step(*images(number))) for number in range(3, len(IMAGES))] == losses[3:]
    assert all(resumed.read(id).tobytes() == trainer.read(id).tobytes() for id in start)

    with refused("'logits'", "one value"):
        trainer.step({"x": np.ones((1, 3, 1, 1))}, [[[0]]])
    with refused("<labels>", "(2, 5, 6)"):
        trainer.step({"x": np.ones((2, 3, 5, 6))}, np.zeros((2, 6, 5), int))
    with refused("'x'", "empty"):
        trainer.step({"x": np.ones((2, 3, 0, 6))}, np.zeros((2, 0, 6), int))


def test_an_added_input_shares_the_names_of_a_model(rng):
    w = normal(rng, 4, 3)
    model = model_of("(float[batch, length, 4] x) => (float[batch, length, 3] y) { y = MatMul(x, w) }", w=w)
    topology = cldnn.from_onnx(model, trainable=True)
    topology.add(
        p.InputLayout("keep", cldnn.Layout("f32", "bfyx", ("batch", "length", 1))),
        p.Eltwise("kept", ["y", "keep"], "prod"),
    )
    trainer = cldnn.Trainer(
        cldnn.Engine("reference"), topology, cldnn.MeanSquaredError("kept"), cldnn.SGD(0.1)
    )
    for shape in (2, 5), (3, 4), (1, 1):
        x, keep, targets = (normal(rng, *shape, size) for size in (4, 1, 3))
        error = (x.astype(float) @ w) * keep - targets
        assert float(trainer.step({"x": x, "keep": keep}, targets)) == pytest.approx((error**2).mean(), 1e-5)
        w = w - 0.1 * np.einsum("bli,blo->io", x, 2 * error * keep / error.size)
    assert_close(trainer.read("w"), w)
    with refused("'length' is 4, but 5"):
        trainer.step({"x": normal(rng, 2, 5, 4), "keep": normal(rng, 2, 4, 1)}, normal(rng, 2, 5, 3))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.positions = nn.Embedding(50, 16), nn.Embedding(40, 16)
        self.projection, self.mixer = nn.Linear(16, 48), nn.Linear(16, 16)
        self.feed_forward = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16))
        self.head = nn.Linear(16, 5)

    def forward(self, ids, keep):
        batch, length = ids.shape
        x = self.words(ids) + self.positions(torch.arange(length))
        heads = self.projection(x).view(batch, length, 3, 2, 8).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*heads.unbind(), keep[:, None, None, :])
        x = x + self.mixer(attended.transpose(1, 2).reshape(batch, length, 16))
        return self.head(x + self.feed_forward(x)).transpose(1, 2)


def sentences(rng, batch, length):
    keep = np.arange(length) < rng.integers(1, length + 1, (batch, 1))
    return {"ids": rng.integers(50, size=(batch, length)), "keep": keep}, rng.integers(5, size=keep.shape)


@pytest.mark.usefixtures("only_thorough")
def test_an_exported_encoder_follows_pytorch_on_any_batch_and_length(engine, rng):
    torch.manual_seed(0)
    module, file, names = Tagger(), io.BytesIO(), ["ids", "keep"]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            tuple(map(torch.tensor, sentences(rng, 2, 7)[0].values())),
            file,
            input_names=names,
            output_names=["logits"],
            dynamic_axes={name: {0: "batch", 1: "length"} for name in names},
            dynamo=False,
        )
    trainer = trainer_of(engine, cldnn.from_onnx(onnx.load_from_string(file.getvalue()), trainable=True))
    optimizer = torch.optim.SGD(module.double().parameters(), 0.1, 0.9)
    shapes = (4, 12), (3, 9), (5, 17), (1, 6), (2, 1), (8, 40), (1, 1), (6, 23), (7, 3), (2, 31)
    with counting_compiles() as compiles:
        for shape in shapes:
            inputs, labels = sentences(rng, *shape)
            optimizer.zero_grad()
            loss = functional.cross_entropy(module(*map(torch.tensor, inputs.values())), torch.tensor(labels))
            loss.backward()
            optimizer.step()
            assert float(trainer.step(inputs, labels)) == pytest.approx(loss.item(), rel=1e-5)
    assert len(compiles) == 2
    assert "specialised" not in trainer.program.explain()
    expected = module(*map(torch.tensor, inputs.values())).detach().numpy()
    assert_close(trainer.predict(inputs)["logits"], expected, 1e-4)


def test_more_tokens_than_a_weight_has_rows_need_no_other_program(engine, rng):
    """The check for finite gradients reads an embedding's rows, one for each token, beside the weights'."""
    start = {"table": normal(rng, 2000, 16), "head": normal(rng, 16, 12)}
    topology = cldnn.Topology(
        p.InputLayout("ids", cldnn.Layout("i32", "bfyx", ("tokens",))),
        *(p.MutableData(id, array) for id, array in start.items()),
        p.Gather("rows", "table", "ids"),
        p.Gemm("logits", "rows", "head"),
    )
    trainer = cldnn.Trainer(engine, topology, cldnn.CrossEntropy("logits"), cldnn.SGD(0.1))
    table, head = (torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in start.values())
    optimizer = torch.optim.SGD([table, head], 0.1)
    with counting_compiles() as compiles:
        for tokens in 3, 5, 16, 1, 40, 3000, 7:
            ids, labels = rng.integers(2000, size=tokens), rng.integers(12, size=tokens)
            optimizer.zero_grad()
            loss = functional.cross_entropy(table[ids] @ head, torch.tensor(labels))
            loss.backward()
            optimizer.step()
            assert float(trainer.step({"ids": ids}, labels)) == pytest.approx(loss.item(), rel=1e-5)
    assert len(compiles) == 2 or not engine._backend.description.is_cpu
