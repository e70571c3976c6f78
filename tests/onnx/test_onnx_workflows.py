"""Imported models that are fine-tuned or quantised."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime import quantization
from test_quantizing import correlation

import cldnn
from support import assert_close, normal, refused
from support.onnx_models import by_onnx_runtime, model_of


def classifier(rng, batch):
    """Its reshape holds the batch size, as it does when a model is exported for one."""
    rows = 0 if isinstance(batch, str) else batch
    return model_of(
        f"""(float[{batch}, 8, 6, 6] x) => (float[{batch}, 12] y) {{
            conv = Conv <pads = [1, 1, 1, 1]> (x, filters, bias)
            relu = Relu (conv)
            sum = Add (relu, x)
            large = Resize (sum, , scales)
            pool = GlobalAveragePool (large)
            flat = Reshape (pool, shape)
            hidden = MatMul (flat, matrix)
            y = Gemm <transB = 1> (hidden, weights, offsets)
        }}""",
        filters=normal(rng, 8, 8, 3, 3) / 8,
        bias=normal(rng, 8),
        scales=np.float32([1, 1, 2, 2]),
        shape=[rows, -1],
        matrix=normal(rng, 8, 16) / 3,
        weights=normal(rng, 12, 16) / 4,
        offsets=normal(rng, 12),
    )


def trainer_of(engine, topology):
    return cldnn.Trainer(engine, topology, cldnn.CrossEntropy("y"), cldnn.Adam(0.02))


def changed(before, path):
    pairs = zip(before.graph.initializer, onnx.load(path).graph.initializer, strict=True)
    return {a.name for a, b in pairs if not np.array_equal(*map(numpy_helper.to_array, (a, b)))}


@pytest.mark.parametrize(("batch", "device"), [("n", None), (1, "reference")])
def test_a_fine_tuned_model_runs_elsewhere(rng, tmp_path, batch, device):
    model, x, labels = classifier(rng, batch), normal(rng, 4, 8, 6, 6), np.arange(4)
    trainer = trainer_of(cldnn.Engine(device), cldnn.from_onnx(model, trainable=True))
    losses = [float(trainer.step({"x": x}, labels)) for _ in range(30)]
    assert losses[-1] < losses[0] / 4
    trainer.save_onnx(tmp_path / "tuned.onnx")
    assert changed(model, tmp_path / "tuned.onnx") == {"filters", "bias", "matrix", "weights", "offsets"}
    assert_close(
        trainer.predict({"x": x})["y"][:1], by_onnx_runtime(tmp_path / "tuned.onnx", {"x": x[:1]})["y"]
    )


def test_only_the_named_weights_are_trained(rng, tmp_path):
    model = classifier(rng, "n")
    trainer = trainer_of(cldnn.Engine("reference"), cldnn.from_onnx(model, trainable=["offsets"]))
    trainer.step({"x": normal(rng, 2, 8, 6, 6)}, [0, 1])
    trainer.save_onnx(tmp_path / "tuned.onnx")
    assert changed(model, tmp_path / "tuned.onnx") == {"offsets"}
    with refused("absent", "cannot write"):
        trainer.save_onnx(tmp_path / "absent/tuned.onnx")
    with refused("'ofsets'", "did you mean"):
        cldnn.from_onnx(model, trainable=["ofsets"])


@pytest.mark.parametrize("name", ["~/model", "~nobody at all", "link"])
def test_every_file_is_named_alike(rng, tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link").symlink_to("target")
    written = tmp_path / {"~/model": "model", "link": "target"}.get(name, name)
    trainer = trainer_of(cldnn.Engine("reference"), cldnn.from_onnx(classifier(rng, "n"), trainable=True))
    for write, read in ((trainer.save, trainer.load), (trainer.save_onnx, cldnn.from_onnx)):
        write(name)
        read(name)
        assert written.stat().st_size
        written.unlink()
        for wrong in (None, "", "a\0b"):
            for method in (write, read):
                with refused("path"):
                    method(wrong)


def unsigned(path):
    """The same model in u8 alone: without VNNI, ONNX Runtime's products of u8 and i8 saturate at 16 bits."""
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.INT8:
            shifted = numpy_helper.to_array(tensor).astype(np.int16) + 128
            tensor.CopyFrom(numpy_helper.from_array(shifted.astype(np.uint8), tensor.name))
    return model


@pytest.mark.parametrize(
    ("form", "activations", "per_channel"),
    [("QDQ", "QInt8", True), ("QDQ", "QUInt8", False), ("QOperator", "QUInt8", True)],
)
def test_models_that_onnx_runtime_quantised_use_the_integer_kernels(
    engine, rng, tmp_path, form, activations, per_channel
):
    batches = iter([{"x": normal(rng, 4, 8, 6, 6)} for _ in range(4)])
    quantization.quantize_static(
        classifier(rng, "n"),
        tmp_path / "int8.onnx",
        SimpleNamespace(get_next=lambda: next(batches, None)),
        quantization.QuantFormat[form],
        per_channel=per_channel,
        activation_type=quantization.QuantType[activations],
    )
    network, x = cldnn.compile(tmp_path / "int8.onnx", engine), {"x": normal(rng, 4, 8, 6, 6)}
    expected = by_onnx_runtime(unsigned(tmp_path / "int8.onnx"), x)["y"]
    assert correlation(network.run(x)["y"], expected) > 0.9995
    products = [node for node in network.program.nodes.values() if "contraction_general" in node.candidates]
    assert ["int8_local" in node.candidates for node in products] == [True] * 3


def test_an_imported_model_can_be_quantised(rng):
    model, x = classifier(rng, "n"), {"x": normal(rng, 4, 8, 6, 6)}
    quantized = cldnn.quantize(cldnn.from_onnx(model), [x], "reference")
    assert (
        correlation(cldnn.compile(quantized, "reference").run(x)["y"], by_onnx_runtime(model, x)["y"]) > 0.999
    )
