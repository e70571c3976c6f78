"""The passes that merge several nodes into one: chains of moves, and attention."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import cldnn
from cldnn import primitives as p
from cldnn.compiler import pipeline
from cldnn.compiler.assemble import reference_executable
from cldnn.compiler.dump import Dump
from cldnn.runtime.reference.backend import ReferenceBackend
from cldnn.runtime.state import State
from support import assert_close, normal, topology_of
from support.attention import planned
from support.devices import GROUPS_OF_ONE, HOPPER


def simplified(layers, inputs, device=HOPPER, **options):
    options = cldnn.BuildOptions(outputs=[layers[-1].id], **options)
    graph = pipeline.checked_graph(list(topology_of(layers, inputs)), options)
    return pipeline.simplified(graph, options, device, Dump(None))


def meaning(graph, inputs):
    executor = State(ReferenceBackend(), profiling=False).load(reference_executable(graph))
    for id, array in inputs.items():
        executor.set_input(id, array)
    executor.execute()
    return executor.read(*graph.outputs.values())


def kinds(graph):
    return [node.primitive.kind for node in graph if not node.is_source]


@settings(max_examples=300)
@given(st.data())
def test_any_chain_of_moves_keeps_its_values(data):
    expected = x = np.arange(360, dtype=np.float32).reshape(4, 6, 15)
    layers, last = [], "x"
    for number in range(data.draw(st.integers(2, 5))):
        id, move = f"move {number}", data.draw(st.sampled_from(["permute", "reshape", "take", "crop"]))
        if move == "reshape" or not expected.ndim:
            first = math.gcd(expected.size, data.draw(st.integers(1, 12)))
            second = math.gcd(expected.size // first, data.draw(st.integers(1, 12)))
            expected = expected.reshape(first, second, -1)
            layers.append(p.Reshape(id, last, expected.shape))
        elif move == "permute":
            order = data.draw(st.permutations(range(expected.ndim)))
            expected = expected.transpose(order)
            layers.append(p.Permute(id, last, order))
        elif move == "take":
            axis = data.draw(st.integers(0, expected.ndim - 1))
            index = np.array(data.draw(st.integers(-expected.shape[axis], expected.shape[axis] - 1)))
            expected = np.asarray(expected.take(index, axis))
            layers += [p.Data(f"index {number}", index), p.Gather(id, last, f"index {number}", axis)]
        else:
            starts = [data.draw(st.integers(0, min(size - 1, 2))) for size in expected.shape]
            steps = [data.draw(st.integers(1, 2)) for _ in starts]
            layers.append(p.Crop(id, last, starts, expected.shape, steps=steps))
            expected = expected[tuple(map(slice, starts, expected.shape, steps))]
        last = id
    np.testing.assert_array_equal(meaning(simplified(layers, {"x": x}), {"x": x}), expected, strict=True)


def test_splitting_heads_is_one_copy(engine, rng):
    x = normal(rng, 5, 2, 3 * 8)
    layers = [
        p.Reshape("parts", "x", (5, 2, 3, 8)),
        p.Permute("parts first", "parts", (2, 0, 1, 3)),
        p.Data("one", np.array(1)),
        p.Gather("keys", "parts first", "one"),
        p.Reshape("heads", "keys", (5, 4, 4)),
        p.Permute("y", "heads", (1, 2, 0)),
    ]
    network = cldnn.compile(topology_of(layers, {"x": x}), engine)
    assert list(network.program.nodes) == ["x", "y"]
    np.testing.assert_array_equal(
        network.run({"x": x})["y"], x[..., 8:16].reshape(5, 4, 4).transpose(1, 2, 0)
    )


EXPORTED = [
    p.Data("scale", np.float32(0.4)),
    p.Eltwise("scaled q", ["q", "scale"], "prod"),
    p.Permute("k.T", "k", (0, 1, 3, 2)),
    p.Eltwise("scaled k", ["k.T", "scale"], "prod"),
    p.Gemm("products", "scaled q", "scaled k"),
    p.Eltwise("scores", ["products", "mask"], "sum"),
    p.Softmax("weights", "scores", axis=-1),
    p.Gemm("y", "weights", "v"),
]


@pytest.fixture
def heads(rng):
    mask = np.zeros((2, 1, 1, 150), np.float32)
    mask[0, ..., :100] = mask[1, ..., 140:] = -np.inf  # The first hides a whole block of keys.
    return {
        "q": normal(rng, 2, 3, 37, 64),
        "k": normal(rng, 2, 3, 150, 64),
        "v": normal(rng, 2, 3, 150, 128),
        "mask": mask,
    }


def attended(heads):
    tensors = (torch.from_numpy(array).double() for array in heads.values())
    return torch.nn.functional.scaled_dot_product_attention(*tensors, scale=0.16).numpy()


def test_exported_attention_becomes_one_node(heads):
    graph = simplified(EXPORTED, heads, precision="f16")
    assert kinds(graph) == ["StridedCopy", "FusedAttention"]
    assert_close(meaning(graph, heads), attended(heads), 2e-3)


def test_attention_on_the_device(engine, heads):
    network = cldnn.compile(topology_of(EXPORTED, heads), engine, precision="f16")
    device = engine._backend.description
    if device.is_cpu or device.tensor_cores:
        assert network.program.nodes["y"].kernel == (
            "attention_registers" if device.is_cpu else "attention_tensor"
        )
    assert_close(network.run(heads)["y"], attended(heads), 5e-3)


def test_a_query_that_is_masked_out_whole_gives_zeros_as_exported(engine, heads):
    guarded = [
        *EXPORTED[:-1],
        p.Data("zero", np.float32(0)),
        p.Eltwise("is nan", ["weights", "weights"], "ne"),
        p.Select("guarded", "is nan", "zero", "weights"),
        p.Gemm("y", "guarded", "v"),
    ]
    heads["mask"][1] = -np.inf
    graph = simplified(guarded, heads, precision="f16")
    assert kinds(graph) == ["StridedCopy", "FusedAttention"]
    assert_close(meaning(graph, heads), attended(heads), 2e-3)
    network = cldnn.compile(topology_of(guarded, heads), engine, precision="f16")
    assert_close(network.run(heads)["y"], attended(heads), 5e-3)


@pytest.mark.parametrize(
    "keywords",
    [{"device": GROUPS_OF_ONE}, {"kernels": {"weights": "reduction_group"}}],
    ids=["where no kernel fits", "with a forced kernel"],
)
def test_attention_is_left_as_it_is(heads, keywords):
    assert "Softmax" in kinds(simplified(EXPORTED, heads, **{"precision": "f16"} | keywords))


def separable_block(rng):
    image, filters = normal(rng, 2, 32, 23, 19), normal(rng, 32, 1, 3, 3)
    primitives = [
        p.Data("filters", filters),
        p.Data("matrix", normal(rng, 32, 32, 1, 1)),
        p.Convolution("windows", "x", "filters", padding=1, groups=32),
        p.Activation("relu", "windows", "relu"),
        p.Convolution("points", "relu", "matrix"),
    ]
    return primitives, {"x": image}


@pytest.mark.parametrize(
    ("addend", "options", "is_paired"),
    [
        ("x", {}, True),
        ("x", {"kernels": {"windows": "separable_general"}}, True),
        ("relu", {}, False),
        ("x", {"outputs": ["y", "relu"]}, False),
        ("x", {"kernels": {"windows": "window_rows"}}, False),
    ],
)
def test_a_depthwise_layer_runs_in_the_pointwise_one_that_alone_reads_it(
    engine, rng, addend, options, is_paired
):
    if not engine._backend.description.is_cpu:
        pytest.skip("it is for CPUs")
    primitives, inputs = separable_block(rng)
    topology = topology_of([*primitives, p.Eltwise("y", ["points", addend], "sum")], inputs)
    network = cldnn.compile(topology, engine, format="byxf", **options)
    assert ("windows" in network.program.nodes["y"].fused) == is_paired
    assert_close(network.run(inputs)["y"], cldnn.compile(topology, "reference").run(inputs)["y"])


@pytest.mark.parametrize(
    ("groups", "depth", "precision", "joined"),
    [(32, 4, "f16", 4), (6, 8, "tf32", 1), (7, 16, "f16", 7), (32, 1, "f16", 32), (32, 4, "f32", 32)],
)
def test_narrow_groups_are_joined_for_tensor_cores(rng, groups, depth, precision, joined):
    inputs, w = {"x": normal(rng, 2, groups * depth, 5, 6)}, normal(rng, groups * 3, depth, 3, 3)
    graph = simplified(
        [p.Data("w", w), p.Convolution("y", "x", "w", groups=groups)], inputs, precision=precision
    )
    assert [node.primitive.groups for node in graph if node.primitive.kind == "Convolution"] == [joined]
    expected = torch.conv2d(torch.tensor(inputs["x"]).double(), torch.tensor(w).double(), groups=groups)
    assert_close(meaning(graph, inputs), expected.numpy(), 2e-3)


def test_images_become_tokens_and_back_without_a_transpose(engine, rng):
    """As in the transformers that have convolutions between their layers."""
    inputs, w = {"x": normal(rng, 8, 30, 64)}, normal(rng, 64, 1, 3, 3)
    layers = [
        p.Softmax("tokens", "x", axis=2),
        p.Permute("columns", "tokens", (0, 2, 1)),
        p.Reshape("image", "columns", (8, 64, 5, 6)),
        p.Data("w", w),
        p.Convolution("mixed", "image", "w", padding=1, groups=64),
        p.Reshape("flat", "mixed", (8, 64, 30)),
        p.Permute("rows", "flat", (0, 2, 1)),
        p.Activation("active", "rows", "tanh"),
        p.Softmax("y", "active", axis=2),
    ]
    topology = topology_of(layers, inputs)
    schedule = planned(topology, HOPPER)
    assert [step.node for step in schedule.steps] == ["tokens", "active:unmoved", "y"]
    assert schedule.graph["active:unmoved"].layout.format == "byxf"
    assert_close(*(cldnn.compile(topology, each).run(inputs)["y"] for each in (engine, "reference")))


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize("groups", [1, 4])
def test_an_exported_group_norm_needs_no_reshapes(engine, rng, groups, shift):
    inputs = {"x": normal(rng, 2, 40, 5, 3)}
    layers = [
        p.Data("ones", np.ones(groups)),
        p.Data("shift", np.full(groups, float(shift))),
        p.Reshape("rows", "x", (2, groups, -1)),
        p.GroupNorm("normed", "rows", "ones", "shift"),
        p.Reshape("back", "normed", (2, 40, 5, 3)),
        p.Activation("y", "back", "tanh"),
    ]
    assert (kinds(simplified(layers, inputs)) == ["GroupedMvn"]) == (shift == 0)
    expected = (torch.group_norm(torch.tensor(inputs["x"]).double(), groups) + shift).tanh().numpy()
    for format in ("bfyx", "byxf"):
        assert_close(
            cldnn.compile(topology_of(layers, inputs), engine, format=format).run(inputs)["y"], expected
        )
