"""A weight that is asked to train moves as in PyTorch, or is refused by name."""

import numpy as np
import onnx
import pytest
import torch
from test_onnx_valid import function
from torch.nn import functional

import cldnn
from cldnn.primitives import Activation, Eltwise, InputLayout, MutableData
from support import assert_close, normal, refused
from support.onnx_models import by_onnx_runtime, model_of

X = np.float32([[0.5, 1, 2], [3, 1.5, 0.25]])
CONSTANTS = {"one": np.float32(1), "pads": [0, 1, 0, -1], "bytes": np.int8([1, -2, 3])}

# The nodes that turn h = x * w and p into y, p's first value, and the same in PyTorch.
USES = {
    "exponent": (
        "a = Pow (h, p) m = ReduceMean (a) r = Div (one, p) e = Pow (m, r) y = Mul (x, e)",
        2,
        lambda h, p: torch.tensor(X) * (h**p).mean() ** (1 / p),
    ),
    "computed exponent": ("q = Add (p, one) y = Pow (h, q)", [2], lambda h, p: h ** (p + 1)),
    "lower bound": ("y = Clip (h, p)", 1, lambda h, p: h.maximum(p)),
    "upper bound": ('y = Clip (h, "", p)', 2, lambda h, p: h.minimum(p)),
    "slope": ("a = Sub (h, one) y = PRelu (a, p)", [0.25], lambda h, p: functional.prelu(h - 1, p)),
    "padding": ("y = Pad (h, pads, p)", 3, lambda h, p: torch.cat([p.expand(2, 1), h[:, :2]], 1)),
    "dequantisation": (
        "a = DequantizeLinear <axis = 0> (bytes, p) y = Mul (h, a)",
        [1, 2, 0.5],
        lambda h, p: h * p * torch.tensor([1, -2, 3]),
    ),
    "in a function": ("y = local.Power (h, p)", 3, lambda h, p: h**p),
}


def model_with(nodes, p):
    text = f"(float[2, 3] x) => (float[2, 3] y) {{ h = Mul (x, w) {nodes} }}"
    power = function("Power (a, b) => (c) { c = Pow (a, b) }")
    return model_of(text + power, w=np.ones(3, np.float32), p=np.float32(p), unused=0.1, **CONSTANTS)


def trainer_of(model, trainable, engine=None):
    topology = cldnn.from_onnx(model, trainable=trainable)
    return cldnn.Trainer(
        engine or cldnn.Engine("reference"), topology, cldnn.MeanSquaredError("y"), cldnn.SGD(0.01)
    )


def check_a_step(name, trainable, path, engine=None):
    nodes, first, in_torch = USES[name]
    trainer = trainer_of(model_with(nodes, first), trainable, engine)
    trainer.step({"x": X}, np.full((2, 3), 0.5))
    w, p = (torch.tensor(np.float32(each), requires_grad=True) for each in ([1, 1, 1], first))
    (in_torch(torch.tensor(X) * w, p) - 0.5).square().mean().backward()
    assert p.grad.all()
    trainer.save_onnx(path)
    saved = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}
    for id, weight in {"w": w, "p": p}.items():
        assert_close(saved[id], (weight - 0.01 * weight.grad).detach().numpy())
    assert saved["unused"] == 0.1
    assert_close(trainer.predict({"x": X})["y"], by_onnx_runtime(path, {"x": X})["y"])


@pytest.mark.parametrize("name", USES)
def test_a_named_weight_trains_wherever_it_is_read(tmp_path, name):
    check_a_step(name, ["w", "p"], tmp_path / "tuned.onnx")


@pytest.mark.parametrize("name", ["computed exponent", "dequantisation"])
def test_so_does_every_weight_that_is_no_scalar(tmp_path, name):
    check_a_step(name, True, tmp_path / "tuned.onnx")


def test_an_exponent_trains_on_the_device(engine, tmp_path):
    check_a_step("exponent", frozenset({"w", "p"}), tmp_path / "tuned.onnx", engine)


@pytest.mark.parametrize(
    ("nodes", "p"),
    [
        ('y = Resize (h, "", p)', [1, 1]),
        ("s = Cast <to = 7> (p) y = Reshape (h, s)", [2, 3]),
        ("q = QuantizeLinear (x, p) d = DequantizeLinear (q, p) y = Mul (h, d)", 0.5),
        ("q = QuantizeLinear (p, one) d = DequantizeLinear (q, one) y = Mul (h, d)", [1, 2, 3]),
        ("y = BatchNormalization (h, w, w, p, p)", [1, 2, 3]),
        ("c = Less (h, p) y = Where (c, h, x)", 1),
        ("y = Neg (h)", 1),
    ],
)
def test_a_named_weight_that_cannot_train_is_refused(nodes, p):
    with refused("'p'", "leave it out of trainable"):
        trainer_of(model_with(nodes, p), ["w", "p"])
    with refused("'p'") if "Neg" not in nodes else refused("no gradient"):
        trainer_of(model_with(nodes, p), ["p"])


@pytest.mark.parametrize(
    "nodes",
    [
        "q = QuantizeLinear (p, one) d = DequantizeLinear (q, one) y = Mul (h, d)",
        "a = Mul (h, p) s = Cast <to = 7> (p) y = Expand (a, s)",
    ],
)
def test_a_weight_that_was_not_named_and_cannot_train_gives_a_warning(nodes):
    with pytest.warns(UserWarning, match=r"\['p'\] will not train"):
        trainer_of(model_with(nodes, [1]), True)


def test_patterns_choose_weights_and_a_loss_that_is_added_is_not_saved(tmp_path):
    topology = cldnn.from_onnx(model_with("y = Add (h, p)", [1, 2, 3]), trainable=["[pw]"])
    topology.add(
        InputLayout("target", cldnn.Layout("f32", "bfyx", (2, 3))),
        Eltwise("error", ["y", "target"], "sub"),
        Activation("loss", "error", "square"),
    )
    trainer = cldnn.Trainer(
        cldnn.Engine("reference"), topology, cldnn.Loss("loss"), cldnn.SGD(1), frozen=["w"]
    )
    trainer.step({"x": X, "target": X})
    trainer.save_onnx(tmp_path / "tuned.onnx")
    expected = X + np.array([1, 2, 3]) / 3
    assert_close(by_onnx_runtime(tmp_path / "tuned.onnx", {"x": X})["y"], expected)
    assert_close(trainer.predict({"x": X})["y"], expected)

    topology.add(MutableData("gain", np.ones(3)), Eltwise("scaled", ["loss", "gain"], "prod"))
    trainer = cldnn.Trainer(cldnn.Engine("reference"), topology, cldnn.Loss("scaled"), cldnn.SGD())
    with pytest.raises(cldnn.Error, match=r"'gain'.*ONNX would lose it"):
        trainer.save_onnx(tmp_path / "tuned.onnx")


def test_a_model_too_large_for_one_file_is_saved_in_two(tmp_path, monkeypatch, rng):
    monkeypatch.setattr("cldnn.onnx.files._MOST_INLINE_BYTES", 10_000)
    weights = {"a": normal(rng, 3, 1000), "b": normal(rng, 1000, 3), "c": normal(rng, 3)}
    text = "(float[2, 3] x) => (float[2, 3] y) { h = MatMul (x, a) g = MatMul (h, b) y = Add (g, c) }"
    path = tmp_path / "tuned.onnx"
    trainer = trainer_of(model_of(text, **weights), True)
    for _ in range(2):
        trainer.step({"x": X / 100}, X)
        trainer.save_onnx(path)
        assert_close(by_onnx_runtime(path, {"x": X})["y"], trainer.predict({"x": X})["y"], 1e-4)
        trainer = trainer_of(path, True)
    assert path.stat().st_size < 1000 < (tmp_path / "tuned.onnx.data").stat().st_size
