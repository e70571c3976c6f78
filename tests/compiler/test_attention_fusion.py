"""Attention is recognised in the forms that exporters write, and stores nothing of queries x tokens."""

import math

import numpy as np
import pytest

import cldnn
from cldnn import primitives as p
from cldnn.compiler import pipeline
from cldnn.compiler.assemble import reference_executable
from cldnn.compiler.passes.attention import fuse_attention
from cldnn.compiler.passes.dead_nodes import remove_dead_nodes
from cldnn.compiler.passes.masks import unfold_masks
from cldnn.kernel_selector import selector
from cldnn.kernel_selector.transforms.masking import band_of
from cldnn.runtime.reference.backend import ReferenceBackend
from cldnn.runtime.state import State
from support import assert_close, normal, topology_of
from support.attention import LOWEST, attended, attention_problems, diagonals, planned
from support.devices import CPU, H100, MALI
from support.onnx_models import by_onnx_runtime, check_model, model_of

QUERIES, TOKENS = 250, 270
BEHIND = diagonals(QUERIES, TOKENS)
HEADS = f"float[2, 4, {QUERIES}, 16] q, float[2, 4, 16, {TOKENS}] k, float[2, 4, {TOKENS}, 16] v"
WEIGHTED = "w = Softmax <axis = -1> (masked) y = MatMul (w, v)"

# Each has its inputs and nodes, its constants, and the diagonals that its mask leaves.
FORMS = {
    "a mask by where": (
        f"""({HEADS}) => (float y) {{
        s = MatMul (q, k) t = Div (s, four) masked = Where (seen, t, low) {WEIGHTED} }}""",
        {"four": np.float32(4), "seen": BEHIND <= 0, "low": np.float32(LOWEST)},
        (-QUERIES, 20),
    ),
    "a window and padding": (
        f"""({HEADS}, bool[2, 1, 1, {TOKENS}] keep) => (float y) {{
        s = MatMul (q, k) both = And (seen, keep) bias = Where (both, zero, low) masked = Add (s, bias)
        {WEIGHTED} }}""",
        {"seen": (BEHIND <= 0) & (BEHIND > -30), "zero": np.float32(0), "low": np.float32(LOWEST)},
        (-9, 20),
    ),
    "heads in the batch": (
        f"""(float[8, {QUERIES}, 16] q, float[8, 16, {TOKENS}] k, float[8, {TOKENS}, 16] v,
        float[2, 1, 1, {TOKENS}] padding) => (float y) {{
        s = MatMul (q, k) t = Reshape (s, apart) u = Add (t, bias) x = Add (u, padding)
        masked = Reshape (x, joined) {WEIGHTED} }}""",
        {
            "apart": [2, 4, QUERIES, TOKENS],
            "joined": [8, QUERIES, TOKENS],
            "bias": np.where(BEHIND <= 0, 0, -np.inf).astype(np.float32),
        },
        (-QUERIES, 20),
    ),
    "operands that broadcast": (
        f"""(float[4, {QUERIES}, 16] q, float[2, 1, 16, {TOKENS}] k, float[{TOKENS}, 16] v) => (float y) {{
        s = MatMul (q, k) t = Tanh (s) masked = Mul (t, cap) {WEIGHTED} }}""",
        {"cap": np.float32(5)},
        None,
    ),
    "a softmax in f32": (
        f"""({HEADS.replace("float", "float16")}) => (float16 y) {{
        s = MatMul (q, k) t = Cast <to = 1> (s) u = Softmax <axis = 3> (t) w = Cast <to = 10> (u)
        y = MatMul (w, v) }}""",
        {},
        None,
    ),
    "the operator, with grouped heads": (
        f"""(float16[2, {QUERIES}, 64] q, float16[2, {TOKENS}, 32] k, float16[2, {TOKENS}, 32] v)
        => (float16 y) {{ y = Attention <is_causal = 1, q_num_heads = 4, kv_num_heads = 2> (q, k, v) }}""",
        {},
        (-QUERIES, 0),
    ),
}


def model_and_inputs(rng, form):
    text, constants, _ = FORMS[form]
    model, inputs = model_of(text, 23, **constants), {}
    for input in model.graph.input:
        kind, shape = (
            input.type.tensor_type.elem_type,
            [x.dim_value for x in input.type.tensor_type.shape.dim],
        )
        values = normal(rng, *shape, dtype="f16" if kind == 10 else "f32") / 2
        inputs[input.name] = values > 0 if kind == 9 else values
    return model, inputs


def graph_of(model):
    return cldnn.compile(model, "reference").program._stated_graphs()[-1]


def largest_tensor(schedule):
    return max(math.prod(tensor.shape) for step in schedule.steps for tensor in step.launch.tensors)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("device", [CPU, H100], ids=["CPU", "H100"])
def test_it_becomes_one_node_with_a_band(rng, form, device):
    model, _ = model_and_inputs(rng, form)
    schedule = pipeline.compile_graph(graph_of(model), cldnn.BuildOptions(precision="f16"), device)
    [problem] = attention_problems(schedule)
    assert ((band := band_of(problem)) and band[:2]) == FORMS[form][2]
    assert largest_tensor(schedule) < QUERIES * TOKENS
    assert ("attention_registers" if device.is_cpu else "attention_tensor") in selector.rank(
        (problem,), device
    ).seconds


@pytest.mark.parametrize("form", FORMS)
def test_the_fused_node_means_the_same(rng, form):
    model, inputs = model_and_inputs(rng, form)
    graph = remove_dead_nodes(unfold_masks(fuse_attention(graph_of(model), (), CPU)))
    assert "Softmax" not in {node.primitive.kind for node in graph}
    executor = State(ReferenceBackend(), profiling=False).load(reference_executable(graph))
    for id, array in inputs.items():
        executor.set_input(id, array)
    executor.execute()
    assert_close(executor.read(*graph.outputs.values()), by_onnx_runtime(model, inputs)["y"])


@pytest.mark.parametrize("form", FORMS)
def test_on_the_device(engine, pytestconfig, rng, form):
    if form != "heads in the batch" and not pytestconfig.getoption("thorough"):
        pytest.skip("it needs --thorough")
    check_model(engine, *model_and_inputs(rng, form))


def test_a_step_of_a_decoder_shares_its_keys_between_heads(engine, rng):
    inputs = {"q": normal(rng, 1, 6, 1, 16), "k": normal(rng, 1, 2, 77, 16), "v": normal(rng, 1, 2, 77, 16)}
    inputs["bias"] = normal(rng, 1, 6, 1, 77)
    topology = topology_of([p.Attention("y", *inputs)], inputs)
    [problem] = attention_problems(planned(topology, CPU))
    assert [(axis.size, axis in problem.key.axes) for axis in problem.axes[0]] == [(2, True), (3, False)]
    assert_close(cldnn.compile(topology, engine).run(inputs)["y"], attended(*inputs.values(), 0.25))


@pytest.mark.parametrize("device", [CPU, H100, MALI], ids=["CPU", "H100", "Mali"])
def test_memory_is_linear_in_the_length(device):
    x = p.InputLayout("x", cldnn.Layout("f32", "bfyx", (1, 2, 40_000, 64)))
    schedule = planned([x, p.Attention("y", "x", "x", "x", causal=True)], device)
    assert largest_tensor(schedule) == 2 * 40_000 * 64
    assert band_of(*attention_problems(schedule)).highest == 0


def test_positions_that_are_constants_give_a_band_too():
    positions = np.arange(4096)
    layers = [
        p.InputLayout("x", cldnn.Layout("f16", "bfyx", (1, 2, 4096, 64))),
        p.Data("tokens", positions),
        p.Data("queries", positions[:, None] + 3),
        p.Eltwise("seen", ["tokens", "queries"], "le"),
        p.Attention("y", "x", "x", "x", "seen"),
    ]
    for device in (CPU, H100):
        assert band_of(*attention_problems(planned(layers, device))).highest == 3


@pytest.mark.parametrize("device", [CPU, H100], ids=["CPU", "H100"])
def test_a_mask_that_many_layers_share_is_not_stored(device):
    layers = [
        p.InputLayout("x0", cldnn.Layout("f16", "bfyx", (2, 8, 100, 64))),
        p.InputLayout("keep", cldnn.Layout("bool", "bfyx", (2, 1, 1, 100))),
        p.Data("causal", np.tri(100, dtype=bool)),
        p.Eltwise("seen", ["causal", "keep"], "and"),
        *(p.Attention(f"x{n + 1}", *[f"x{n}"] * 3, "seen") for n in range(12)),
    ]
    schedule = planned(layers, device)
    assert len(schedule.steps) == 12
    assert {band_of(problem).highest for problem in attention_problems(schedule)} == {0}


def test_weights_that_are_wanted_are_stored(rng):
    inputs = {id: normal(rng, 2, 16, 16) for id in "qkv"}
    layers = [p.Gemm("s", "q", "k"), p.Softmax("w", "s", -1), p.Gemm("y", "w", "v")]
    assert attention_problems(planned(topology_of(layers, inputs), CPU))
    for wanted in "sw":
        assert not attention_problems(planned(topology_of(layers, inputs), CPU, outputs=["y", wanted]))
