"""bf16 as a dtype and as a precision, against float64 NumPy and PyTorch's own bf16."""

import numpy as np
import onnx
import pytest
import torch
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal
from onnx import numpy_helper
from test_cli import cldnn as command

import cldnn
from cldnn import primitives as p
from cldnn.compiler import pipeline
from cldnn.kernel_selector.ir.elements import Tensor
from cldnn.tuning.difference import difference
from support import assert_close, normal, refused, run, topology_of
from support.devices import A100, H100
from support.named_sizes import symbolic_at_once
from support.onnx_models import model_of
from support.processes import run_in_new_process

pytestmark = pytest.mark.filterwarnings("error")
EVERY_VALUE = np.arange(2**16, dtype=np.uint16).view(bfloat16)


def as_torch(array):
    return torch.from_numpy(array.astype(np.float32)).bfloat16()


def assert_same_bits(actual, expected):
    """Any NaN stands for any other."""
    assert actual.dtype == expected.dtype
    with np.errstate(invalid="ignore"):
        is_nan = np.isnan(expected)
        assert_array_equal(np.isnan(actual), is_nan)
    bits = f"u{actual.itemsize}"
    assert_array_equal(actual.view(bits)[~is_nan], expected.view(bits)[~is_nan])


@pytest.mark.parametrize(("kernel", "start"), [("map_general", 0), ("map_vector", 0), ("map_vector", 3)])
def test_every_value_widens_exactly_and_rounds_as_in_pytorch(engine, kernel, start):
    """Around each value lie its tie and both neighbours of that. From 3 on, the last vector is ragged."""
    upper = np.arange(2**16, dtype=np.uint32) << 16
    x = (upper[:, None] + np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])).view(np.float32).ravel()[start:]
    inputs = {"x": x, "narrow": EVERY_VALUE[start:]}
    layers = [p.Reorder("down", "x", dtype="bf16"), p.Reorder("up", "narrow", dtype="f32")]
    kernels = dict.fromkeys(["down", "up"], kernel)
    outputs = cldnn.compile(topology_of(layers, inputs), engine, kernels=kernels).run(inputs)
    assert_same_bits(outputs["down"], as_torch(x).view(torch.int16).numpy().view(bfloat16))
    assert_same_bits(outputs["up"], upper[start:].view(np.float32))


def test_sums_are_in_f32(each_engine):
    """In bf16 itself, a sum of ones stops at 256."""
    x = np.ones((2, 4096), bfloat16)
    y = run(each_engine, [p.Data("w", x), p.FullyConnected("y", "x", "w")], {"x": x})
    assert_same_bits(y, np.full((2, 2), 4096, bfloat16))


def test_pytorchs_tensors_are_taken_as_they_are(each_engine):
    torch.manual_seed(0)
    layer, x = torch.nn.Conv2d(5, 7, 3).bfloat16(), torch.randn(2, 5, 9, 9).bfloat16()
    topology = cldnn.Topology(
        p.InputLayout("x", cldnn.Layout("bf16", "bfyx", tuple(x.shape))),
        p.Data("w", layer.weight),
        p.Data("b", layer.bias),
        p.Convolution("y", "x", "w", "b"),
    )
    y = cldnn.compile(topology, each_engine).run({"x": x})["y"]
    assert y.dtype == bfloat16
    assert_close(y, layer(x).detach().float())
    assert_close(y, layer.double()(x.double()).detach(), 2**-8)


def test_values_that_it_cannot_hold_are_refused():
    with refused("node 'x'", "bf16 cannot hold the value 3.4e+38"):
        topology = topology_of([p.Activation("y", "x", "relu")], {"x": np.ones(1, bfloat16)})
        cldnn.compile(topology, "reference").run({"x": np.array([3.4e38])})


def layers_of(rng, scale=1.0):
    first, second = normal(rng, 32, 16) * scale, normal(rng, 8, 32)
    layers = [p.Data("w", first), p.FullyConnected("hidden", "x", "w")]
    return [*layers, p.Data("v", second), p.FullyConnected("y", "hidden", "v")], first, second


def test_the_precision_rounds_weights_and_inner_tensors_far_beyond_the_range_of_f16(engine, rng):
    layers, first, second = layers_of(rng, 100)
    x = normal(rng, 4, 16) * 1e20
    network = cldnn.compile(topology_of(layers, {"x": x}), engine, precision="bf16")
    y = network.run({"x": x})["y"]
    assert (network.program.nodes["hidden"].layout.dtype, y.dtype) == ("bf16", np.float32)
    assert_close(y, x.astype(float) @ first.T @ second.T, 1e-2)
    if not engine._backend.description.tensor_cores:  # Those round the input too.
        hidden = as_torch(x.astype(float) @ as_torch(first).double().numpy().T)
        assert_close(y, hidden.double() @ as_torch(second).double().T)


def transformer_block(rng):
    shape = 2, 64, 256, 64
    return [
        p.InputLayout("x", cldnn.Layout("f32", "bfyx", shape)),
        p.Data("w", normal(rng, 64, 64, 3, 3)),
        p.Convolution("q", "x", "w", padding=1),
        p.Attention("attention", "q", "q", "q"),
        p.Data("v", normal(rng, 1, 1, 64, 64)),
        p.Gemm("y", "attention", "v"),
    ]


@pytest.mark.parametrize("device", [A100, H100], ids=["Ampere", "Hopper"])
def test_it_gets_the_tensor_core_kernels_of_f16_without_their_checks(rng, device):
    layers, kernels, sources = transformer_block(rng), {}, {}
    for precision in ("f16", "bf16"):
        options = cldnn.BuildOptions(precision=precision)
        schedule = pipeline.compile_graph(pipeline.checked_graph(layers, options), options, device)
        kernels[precision] = {id: choice.kernel for id, choice in schedule.choices.items()}
        sources[precision] = "\n".join(step.launch.kernel.source for step in schedule.steps)
    assert kernels["bf16"] == kernels["f16"]
    assert (
        sum(
            str(kernel).endswith(("tensor", "warps", "warpgroups", "persistent"))
            for kernel in kernels["bf16"].values()
        )
        == 3
    )
    for text in (
        "#define OPERANDS_ARE_BF16 1",
        "bfloat* restrict",
        *["k16.f32.bf16.bf16 "] * (device is H100),
    ):
        assert (text in sources["bf16"], text in sources["f16"]) == (True, False)
    for text in ("#define OPERANDS_ARE_BF16 0", "half* restrict", "overflow_flags"):
        assert (text in sources["bf16"], text in sources["f16"]) == (False, True)


@pytest.mark.parametrize(("dtype", "precision"), [("bf16", "f32"), ("bf16", "f16"), ("f16", "bf16")])
def test_operands_keep_the_narrow_type_that_the_model_gave_them(dtype, precision):
    x = p.InputLayout("x", cldnn.Layout(dtype, "bfyx", (512, 512)))
    options = cldnn.BuildOptions(precision=precision)
    graph = pipeline.checked_graph([x, p.Gemm("y", "x", "x")], options)
    sources = [step.launch.kernel.source for step in pipeline.compile_graph(graph, options, H100).steps]
    assert any(f"k16.f32.{dtype}.{dtype} " in source for source in sources)


MODEL = """(bfloat16[n, 16] x) => (bfloat16[n, 8] y, float[n, 8] wide, int32[n, 8] whole) {
    product = MatMul (x, w)
    wide = Cast <to = 1> (product)
    squares = Mul (wide, wide)
    y = Cast <to = 16> (squares)
    whole = Cast <to = 6> (product)
}"""


@pytest.fixture
def saved(rng, tmp_path, monkeypatch):
    """Its whole numbers are exact up to the last cast, which rounds."""
    monkeypatch.chdir(tmp_path)
    model, w = model_of(MODEL), rng.integers(-3, 4, (16, 8))
    model.graph.initializer.append(numpy_helper.from_array(w.astype(bfloat16), "w"))
    onnx.save(model, "model.onnx")
    return w


def test_an_onnx_model_with_named_sizes(each_engine, rng, saved):
    with symbolic_at_once():
        network = cldnn.compile("model.onnx", each_engine)
        for rows in (3, 21, 0):
            x = rng.integers(-3, 4, (rows, 16))
            outputs = network.run({"x": x.astype(bfloat16)})
            assert_same_bits(outputs["y"], ((x @ saved) ** 2).astype(bfloat16))
            assert_array_equal(outputs["wide"], x @ saved)
            assert_array_equal(outputs["whole"], x @ saved)


def test_the_commands(rng, saved):
    x = rng.integers(-3, 4, (3, 16))
    np.save("x.npy", x.astype(bfloat16))
    assert "'y': bfloat16 (3, 8)" in command("run model.onnx --input x=x.npy --output out.npz").stdout
    assert_same_bits(np.load("out.npz")["y"], as_torch((x @ saved) ** 2).float().numpy())
    assert "nodes agree" in command("verify model.onnx --shape x=3,16 --precision bf16").stdout


def test_a_warm_start(saved):
    script = """
import sys, numpy, cldnn
y = cldnn.compile("model.onnx").run({"x": numpy.ones((3, 16))})["y"]
print(y.dtype, y[0].tolist(), "onnx" in sys.modules)
"""
    expected = f"bfloat16 {(saved.sum(0) ** 2).astype(bfloat16).tolist()}"
    assert [run_in_new_process(script)[0].strip() for _ in range(2)][1] == f"{expected} False"


def test_the_tuner_compares_values_and_not_bits(engine):
    queue, tensor = engine._backend.queue(profiling=False), Tensor.dense("x", cldnn.DType.bf16, (3,))
    actual, expected = (queue.buffer_of(np.array(x, bfloat16)) for x in ([1, -6, np.nan], [1.5, -8, np.nan]))
    assert difference(engine._backend, tensor, actual, expected) == [2, 8]


def test_training_needs_no_loss_scale_and_follows_pytorch(engine, rng, tmp_path):
    x, labels = normal(rng, 8, 16), rng.integers(0, 8, 8)
    layers, first, second = layers_of(rng, 0.25)
    layers = [p.MutableData(x.id, x.array) if isinstance(x, p.Data) else x for x in layers]
    topology = topology_of([*layers, p.MutableData("kept", EVERY_VALUE[16000:16004])], {"x": x})

    def new_trainer():
        optimizer = cldnn.SGD(0.05, momentum=0, weight_decay=0)
        return cldnn.Trainer(engine, topology, cldnn.CrossEntropy("y"), optimizer, precision="bf16")

    trainer, weights = new_trainer(), [torch.tensor(w, requires_grad=True) for w in (first, second)]
    peer = torch.optim.SGD(weights, 0.05)
    for _ in range(3):
        peer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            logits = torch.tensor(x) @ weights[0].T @ weights[1].T
        loss = torch.nn.functional.cross_entropy(logits.float(), torch.tensor(labels))
        loss.backward()
        peer.step()
        assert float(trainer.step({"x": x}, labels)) == pytest.approx(loss.item(), 2e-2)
    assert not trainer._recipe.scales_loss
    trainer.save(tmp_path / "checkpoint")
    (trainer := new_trainer()).load(tmp_path / "checkpoint")
    assert_close(trainer.read("w") - first, weights[0].detach().numpy() - first, 2e-2)
    assert_same_bits(trainer.read("kept"), EVERY_VALUE[16000:16004])


def test_weights_in_bf16_are_not_trained(rng):
    layers = [p.MutableData("w", normal(rng, 4, 4, dtype="bf16")), p.FullyConnected("y", "x", "w")]
    topology = topology_of(layers, {"x": normal(rng, 2, 4, dtype="bf16")})
    with refused("node 'w'", "vanish in bf16", "precision='bf16'"):
        cldnn.Trainer(cldnn.Engine("reference"), topology, cldnn.CrossEntropy("y"), cldnn.SGD(0.1))
