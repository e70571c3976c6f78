"""Attention in training: its gradients beside those of the written-out form, and its memory."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import cldnn
from cldnn import primitives as p
from cldnn.compiler import pipeline
from cldnn.primitives.ops.recomputed_attention import RecomputedAttention
from cldnn.training import graphs
from support import assert_close, normal
from support.onnx_models import model_of

LOWEST = np.finfo(np.float32).min


@pytest.fixture
def engine(engine, monkeypatch):
    """A GPU fuses only when memory is short."""
    monkeypatch.setattr("cldnn.kernel_selector.attention_choice._SHARE_OF_MEMORY", 2**60)
    return engine


def is_fused(trainer):
    return any(
        node.kernel in ("chained_registers", "chained_local") for node in trainer.program.nodes.values()
    )


def scaled(shapes):
    """Each operand is an input times a weight for each head and feature, so that sizes can be named."""
    for id, shape in shapes.items():
        yield p.InputLayout(f"{id}.in", cldnn.Layout("f32", "bfyx", shape))
        yield p.MutableData(f"{id}.w", 1 + normal(np.random.default_rng(0), shape[1], 1, shape[3]) / 4)
        yield p.Eltwise(id, [f"{id}.in", f"{id}.w"], "prod")


@pytest.mark.parametrize("heads", [4, 2], ids=["grouped", "plain"])
def test_causal_attention_follows_pytorch(engine, rng, heads):
    shapes = {"q": (2, heads, 70, 24), "k": (2, 2, 70, 24), "v": (2, 2, 70, 20)}
    arrays = {id: normal(rng, *shape) for id, shape in shapes.items()}
    mask, targets = rng.random((2, 1, 1, 70)) < 0.8, normal(rng, 2, heads, 70, 20)
    mask[0, ..., :3] = False
    topology = cldnn.Topology(
        *(p.MutableData(id, array) for id, array in arrays.items()),
        p.Data("mask", mask),
        p.Attention("y", "q", "k", "v", "mask", causal=True),
    )
    trainer = cldnn.Trainer(engine, topology, cldnn.MeanSquaredError("y"), cldnn.SGD(1e4))
    tensors = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays.values()]
    sees = torch.tensor(mask & np.tri(70, dtype=bool))
    y = torch.nn.functional.scaled_dot_product_attention(*tensors, sees, enable_gqa=True)
    (loss := (y - torch.tensor(targets)).square().mean()).backward()
    assert float(trainer.step({}, targets)) == pytest.approx(loss.item(), rel=1e-5)
    assert is_fused(trainer)
    for (id, array), tensor in zip(arrays.items(), tensors, strict=True):
        assert_close(array - trainer.read(id), 1e4 * tensor.grad.numpy(), 1e-4)


def written_out(scoring):
    shapes = {"q": ("b", 2, "m", 16), "k": ("b", 2, "n", 16), "v": ("b", 2, "n", 16)}
    return cldnn.Topology(
        *scaled(shapes),
        p.InputLayout("mask", cldnn.Layout("f32", "bfyx", ("b", 1, 1, "n"))),
        p.Gemm("products", "q", "k", transpose_b=True),
        *scoring,
        p.Eltwise("masked", ["scores", "mask"], "sum"),
        p.Softmax("weights", "masked", 3),
        p.Dropout("dropped", "weights", 0.3),
        p.Gemm("y", "dropped", "v"),
    )


def batch(rng, b, m, n):
    inputs = {f"{id}.in": normal(rng, b, 2, size, 16) for id, size in zip("qkv", (m, n, n), strict=True)}
    mask = np.where(rng.random((b, 1, 1, n)) < 0.7, 0, LOWEST)
    mask[-1] = LOWEST
    return inputs | {"mask": mask}, normal(rng, b, 2, m, 16)


CAPPED = [p.Activation("scores", "products", "tanh")]


@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-4), ("bf16", 5e-2)])
def test_dropout_and_capped_scores_at_any_length(engine, rng, request, precision, tolerance):
    if precision != "f32":
        request.getfixturevalue("only_thorough")
    recipe = written_out(CAPPED), cldnn.MeanSquaredError("y"), cldnn.SGD(0, momentum=0.5)
    ours, oracle = (
        cldnn.Trainer(engine, *recipe, precision=precision),
        cldnn.Trainer(cldnn.Engine("reference"), *recipe),
    )
    for sizes in (2, 20, 33), (3, 67, 100), (2, 3, 5), (2, 16, 48):
        inputs = batch(rng, *sizes)
        assert float(ours.step(*inputs)) == pytest.approx(float(oracle.step(*inputs)), rel=tolerance)
        for id in "qkv":
            assert_close(*(x._state.read(f"<momentum>{id}.w") for x in (ours, oracle)), tolerance)
    assert is_fused(ours)


def step_of(topology, device, shapes):
    primitives = topology._template().instance(shapes).primitives
    return graphs.step_graph(primitives, graphs.Recipe(cldnn.Loss("y"), cldnn.SGD(), None, device=device))


def parts_of(graph):
    return [node for node in graph if isinstance(node.primitive, RecomputedAttention)]


def shapes_at(length):
    return dict.fromkeys(["q.in", "k.in", "v.in"], (1, 2, length, 16)) | {"mask": (1, 1, 1, length)}


def test_memory_is_linear_in_the_length(engine):
    device = replace(engine._backend.description, max_allocation=2**30)

    def nbytes(length):
        graph = step_of(written_out(CAPPED), device, shapes_at(length))
        return sum(pipeline.compile_graph(graph, cldnn.BuildOptions(), device).buffer_sizes)

    assert nbytes(8192) < 4.1 * nbytes(2048)


def test_a_bias_that_trains_keeps_the_written_out_form(engine):
    biased = [p.MutableData("bias", np.zeros((2, 1, 1))), p.Eltwise("scores", ["products", "bias"], "prod")]
    graph = step_of(written_out(biased), engine._backend.description, shapes_at(32))
    assert not parts_of(graph)
    assert "bias" in graph.updated


def test_an_onnx_dropout_is_fused_too(engine):
    model = model_of(
        """(float[1, 2, 9, 16] x) => (float[1, 2, 9, 16] y) {
        q = Mul (x, w) t = Transpose <perm = [0, 1, 3, 2]> (x) s = MatMul (q, t) a = Softmax <axis = -1> (s)
        d = Dropout (a, rate, trains) y = MatMul (d, x) }""",
        w=np.ones(16, np.float32),
        rate=np.float32(0.1),
        trains=np.True_,
    )
    graph = step_of(cldnn.from_onnx(model, trainable=True), engine._backend.description, {"x": (1, 2, 9, 16)})
    assert [node.primitive.part for node in parts_of(graph)] == ["statistics", "output", "query"]
