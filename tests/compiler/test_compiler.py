"""What the compiler makes of a graph, seen through `Program`, and that the values stay the same."""

from itertools import combinations, product

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cldnn
from cldnn import primitives as p
from cldnn.compiler.memory import Temporary, share_buffers
from cldnn.compiler.passes.pbqp import solve_pbqp
from support import assert_close, executable_of, normal, schedule_of, topology_of

SHAPE = (2, 4, 5, 3)
_rng = np.random.default_rng(0)
INPUTS = {"x": normal(_rng, *SHAPE)}
WEIGHTS = p.Data("w", normal(_rng, 4, 4, 1, 1))
STATISTICS = [
    p.Data("mean", normal(_rng, 4)),
    p.Data("variance", np.abs(normal(_rng, 4)) + 0.5),
    p.Data("gain", normal(_rng, 4)),
    p.Data("shift", normal(_rng, 4)),
]


def convolution(id, input="x", bias=None):
    return p.Convolution(id, input, "w", bias)


def batch_norm(id, input):
    return p.BatchNorm(id, input, "mean", "variance", "gain", "shift")


def relu(id, input):
    return p.Activation(id, input, "relu")


def checked(engine, primitives, inputs=INPUTS, input_format="bfyx", tolerance=1e-5, **options):
    """The program, once its outputs have been compared with the reference engine's."""
    topology = topology_of(primitives, inputs, input_format)
    network = cldnn.compile(topology, engine, **options)
    expected = cldnn.compile(topology, "reference", outputs=options.get("outputs")).run(inputs)
    actual = network.run(inputs)
    assert list(actual) == list(expected)
    for id, array in actual.items():
        assert array.dtype == expected[id].dtype
        assert_close(array, expected[id], tolerance)
    return network.program


def launched(program):
    """The primitives in each node that runs a kernel."""
    return [node.fused for node in program.nodes.values() if node.kernel]


def reorders(program, primitives):
    own = {primitive.id for primitive in primitives}
    return [fused for fused in launched(program) if own.isdisjoint(fused)]


def test_outputs_default_to_what_nothing_reads_in_any_order_of_adding(engine):
    topology = topology_of([relu("b", "a"), relu("c", "x"), relu("a", "x")], INPUTS)
    assert list(cldnn.compile(topology, engine).run(INPUTS)) == ["b", "c"]


def test_dead_nodes_do_not_run_and_their_inputs_are_optional(engine):
    topology = topology_of([relu("y", "x"), p.Softmax("dead", "unused")], INPUTS | {"unused": INPUTS["x"]})
    network = cldnn.compile(topology, engine, outputs=["y"])
    assert list(network.program.nodes) == ["x", "y"]
    for inputs in (INPUTS, INPUTS | {"unused": INPUTS["x"]}):
        assert_array_equal(network.run(inputs)["y"], np.maximum(INPUTS["x"], 0))


def test_constants_are_folded(engine):
    folded = [p.Permute("turned", "w", (1, 0, 2, 3)), p.Softmax("soft", "turned")]
    primitives = [WEIGHTS, *folded, p.Convolution("y", "x", "soft")]
    assert launched(checked(engine, primitives, outputs=["y", "turned"], format="bfyx")) == [("y",)]


def test_mutable_data_is_not_folded(engine):
    assert launched(checked(engine, [p.MutableData("m", INPUTS["x"]), relu("y", "m")], {})) == [("y",)]


def test_batch_norms_and_scales_fold_into_the_weights(engine):
    def sources(primitives):
        program = checked(engine, [WEIGHTS, *STATISTICS, *primitives], outputs=["y"], format="bfyx")
        return {step.kernel.source for step in executable_of(program).steps}

    normalised = [convolution("c", bias="shift"), batch_norm("n", "c"), p.Scale("y", "n", "gain", "mean")]
    assert sources(normalised) == sources([convolution("y", bias="shift")])


def test_folding_leaves_shared_weights_alone(engine):
    primitives = [WEIGHTS, *STATISTICS, convolution("a"), batch_norm("n", "a"), convolution("b")]
    assert launched(checked(engine, primitives, format="bfyx")) == [("a", "n"), ("b",)]


def test_a_zero_variance_gives_infinities_rather_than_nan(engine):
    norm = p.BatchNorm("y", "c", "mean", "zero", epsilon=0)
    program = checked(engine, [WEIGHTS, STATISTICS[0], p.Data("zero", np.zeros(4)), convolution("c"), norm])
    assert program.nodes["c"].id == "y"


def test_a_batch_norm_far_from_zero_keeps_its_accuracy(engine, rng):
    # Such as raw air pressures, normalised by the network's first layer.
    statistics = [p.Data("mean", np.full(3, 101325.0)), p.Data("variance", np.full(3, 30.0))]
    inputs = {"x": 101325 + 5 * normal(rng, 8, 3)}
    assert launched(checked(engine, [*statistics, p.BatchNorm("y", "x", "mean", "variance")], inputs))


def test_folding_does_not_push_f16_weights_out_of_range(engine):
    constants = [p.Data("w", np.full((2, 3), 300, np.float16)), p.Data("zero", np.zeros(2, np.float16))]
    primitives = [*constants, p.FullyConnected("c", "x", "w"), p.BatchNorm("y", "c", "zero", "zero")]
    inputs = {"x": np.full((1, 3), 2**-10, np.float16)}
    assert launched(checked(engine, primitives, inputs, tolerance=2e-3)) == [("c", "y")]


RESIDUAL_BLOCK = [
    WEIGHTS,
    *STATISTICS,
    convolution("c"),
    batch_norm("n", "c"),
    p.Eltwise("sum", ["x", "n"], "sum"),
    relu("y", "sum"),
]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [("c", "n", "sum", "y")]),
        ({"outputs": ["c", "y"]}, [("c",), ("n", "sum", "y")]),
        ({"outputs": ["sum", "y"]}, [("c", "n", "sum"), ("y",)]),
        ({"optimize": False}, [("c",), ("n",), ("sum",), ("y",)]),
    ],
)
def test_a_residual_block_fuses_as_far_as_it_may(engine, options, expected):
    assert launched(checked(engine, RESIDUAL_BLOCK, format="bfyx", **options)) == expected


def test_a_node_with_two_readers_is_not_fused(engine):
    primitives = [WEIGHTS, *STATISTICS, convolution("c"), batch_norm("n", "c"), relu("r", "c")]
    assert launched(checked(engine, primitives, format="bfyx")) == [("c",), ("n",), ("r",)]


def test_a_node_read_twice_by_one_reader_is_fused(engine):
    primitives = [WEIGHTS, convolution("c"), p.Eltwise("y", ["c", "c"], "prod")]
    assert launched(checked(engine, primitives, format="bfyx")) == [("c", "y")]


def test_a_producer_is_not_fused_into_a_reader_that_broadcasts_it(engine):
    primitives = [p.Pooling("mean", "x", "average"), p.Eltwise("y", ["x", "mean"], "sub")]
    assert launched(checked(engine, primitives, format="byxf")) == [("x:byxf",), ("mean",), ("y",)]


@pytest.mark.parametrize(
    "producer",
    [
        p.Softmax("a", "x"),
        p.Pooling("a", "x", "max", 2),
        p.Concatenation("a", ["x", "x"], 2),
        p.Permute("a", "x", (3, 1, 0, 2)),
    ],
    ids=lambda producer: producer.kind,
)
def test_any_producer_takes_an_epilogue(engine, producer):
    primitives = [*STATISTICS, producer, batch_norm("n", "a"), relu("y", "n")]
    assert launched(checked(engine, primitives, format="bfyx")) == [("a", "n", "y")]


def test_a_long_chain_of_doublings_does_not_explode(engine):
    chain = [p.Eltwise(f"x{n + 1}", [f"x{n}", f"x{n}"], "sum") for n in range(60)]
    assert len(launched(checked(engine, chain, {"x0": INPUTS["x"]}))) <= 12


@pytest.mark.parametrize("format", cldnn.Format)
def test_a_forced_format_costs_one_reorder_for_all_readers(engine, format):
    primitives = [relu("a", "x"), relu("b", "x"), p.Reorder("own", "a", "byxf")]
    program = checked(engine, primitives, format=format)
    assert [program.nodes[id].format for id in ("x", "a", "b", "own")] == ["bfyx", format, format, "byxf"]
    assert len(reorders(program, primitives)) == (format != "bfyx")


def test_formats_with_equal_bytes_need_no_reorder(engine, rng):
    assert launched(checked(engine, [relu("y", "x")], {"x": normal(rng, 1, 7, 1, 1)}, format="yxfb")) == [
        ("y",)
    ]


def test_an_elementwise_graph_is_not_reordered(engine):
    primitives = [relu("a", "x"), relu("b", "a"), relu("c", "a")]
    assert reorders(checked(engine, primitives), primitives) == []


def test_a_chain_of_convolutions_is_reordered_only_at_its_ends(engine, rng):
    chain = [p.Convolution(f"x{n + 1}", f"x{n}", "w", padding=1) for n in range(6)]
    primitives = [p.Data("w", normal(rng, 32, 32, 3, 3) / 17), *chain]
    program = checked(engine, primitives, {"x0": normal(rng, 2, 32, 14, 14)})
    assert len({program.nodes[layer.id].format for layer in chain[1:-1]}) == 1
    assert len(reorders(program, primitives)) <= 2


def labelling_costs(rng, edges):
    """The cost of the labels that are found, and the least and the mean cost of all labellings."""
    own = {vertex: rng.random(rng.integers(1, 4)) for vertex in sorted(set("".join(edges)))}
    pairs = [(u, v, rng.random((len(own[u]), len(own[v])))) for u, v in edges]

    def total(labels):
        between = sum(table[labels[u], labels[v]] for u, v, table in pairs)
        return between + sum(costs[labels[vertex]] for vertex, costs in own.items())

    labellings = product(*(range(len(costs)) for costs in own.values()))
    totals = [total(dict(zip(own, labels, strict=True))) for labels in labellings]
    return total(solve_pbqp(own, pairs)), min(totals), np.mean(totals)


@pytest.mark.parametrize(
    "edges",
    ["ab bc cd de", "ab ac ad de df", "ab bc cd ad de ef df", "ab ac ad be ce de", "ab ab ba cd"],
    ids=["chain", "tree", "residual blocks", "inception", "repeated edges"],
)
def test_labelling_is_exact_for_the_shapes_of_real_networks(rng, edges):
    for _ in range(30):
        found, least, _ = labelling_costs(rng, edges.split())
        assert found == pytest.approx(least)


def test_labelling_is_near_the_best_on_a_dense_graph(rng):
    edges = [u + v for u, v in combinations("abcdef", 2)]
    found, least, mean = np.sum([labelling_costs(rng, edges) for _ in range(30)], axis=0)
    assert found - least <= (mean - least) / 4


def test_a_chain_needs_only_its_input_and_two_buffers(engine):
    chain = [p.Activation(f"x{n + 1}", f"x{n}", "linear", 1, 1) for n in range(12)]
    program = checked(engine, chain, {"x0": INPUTS["x"]}, optimize=False)
    assert program.activation_bytes <= 3 * INPUTS["x"].nbytes


def test_a_small_tensor_with_a_long_life_does_not_hold_a_large_buffer():
    early, small, late = Temporary("early", 100), Temporary("small", 1), Temporary("late", 100)
    _, sizes = share_buffers([[early], [small], [small, late]], inputs=[], outputs=[])
    assert sorted(sizes) == [1, 100]


def test_tensors_that_are_alive_together_never_share_a_buffer(rng):
    tensors = [Temporary(f"t{n}", int(rng.integers(1, 100))) for n in range(80)]
    steps = [[tensors[max(0, n - back)] for back in (0, *rng.integers(1, 9, 2))] for n in range(2, 80)]
    inputs, outputs = tensors[:2], tensors[10::23]
    buffers, sizes = share_buffers(steps, inputs, outputs)
    assert all(sizes[buffer] >= tensor.nbytes for tensor, buffer in buffers.items())
    for number in range(len(steps)):
        alive = set(inputs).union(*steps[: number + 1]) & {*inputs, *outputs}.union(*steps[number:])
        assert len({buffers[tensor] for tensor in alive}) == len(alive)
    assert len(sizes) < len(tensors) / 4


def test_a_view_keeps_its_memory_alive(engine):
    chain = [p.Activation(f"x{n + 1}", f"x{n}", "linear", 1, 1) for n in range(5)]
    views = [p.Reshape("early", "x1", (-1,)), p.Reshape("kept", "x2", (-1,)), p.Reshape("late", "x5", (-1,))]
    primitives = [*views, *chain, p.Eltwise("y", ["early", "late"], "prod")]
    program = checked(engine, primitives, {"x0": INPUTS["x"]}, optimize=False)
    assert [program.nodes[view.id].kernel for view in views] == [None] * 3


@pytest.mark.parametrize("format", cldnn.Format)
def test_a_reshape_follows_logical_order_in_any_format(engine, format):
    program = checked(engine, [p.Reshape("flat", "x", (8, 15)), relu("y", "flat")], input_format=format)
    assert len(launched(program)) <= (1 if format == "bfyx" else 2)


def test_f16_precision_narrows_only_what_users_do_not_see(engine):
    pinned = p.Reorder("pinned", "b", dtype="f32")
    primitives = [WEIGHTS, convolution("a"), convolution("b", "a"), pinned, convolution("y", "pinned")]
    apart = {"pinned": "map_general"}
    program = checked(engine, primitives, precision="f16", format="bfyx", kernels=apart, tolerance=2e-3)
    dtypes = {id: node.layout.dtype for id, node in program.nodes.items()}
    assert dtypes == {"x": "f32", "a": "f16", "b": "f16", "pinned": "f32", "y": "f32"}


def test_f16_precision_keeps_a_bias_beyond_its_range(engine):
    primitives = [WEIGHTS, p.Data("b", np.full(4, 1e6)), convolution("y", bias="b")]
    assert launched(checked(engine, primitives, precision="f16", format="bfyx")) == [("y",)]


def test_each_candidate_can_be_forced_through_any_fused_id(engine):
    node = checked(engine, RESIDUAL_BLOCK, format="bfyx").nodes["y"]
    assert node.kernel == node.candidates[0]
    assert len(node.candidates) > 1
    for kernel in node.candidates:
        assert (
            checked(engine, RESIDUAL_BLOCK, format="bfyx", kernels={"c": kernel}).nodes["y"].kernel == kernel
        )


def test_two_kernels_cannot_be_forced_on_one_fused_node(engine):
    with pytest.raises(cldnn.Error, match=r"fused.*optimize=False"):
        checked(engine, RESIDUAL_BLOCK, kernels={"c": "contraction_general", "y": "map_general"})


def test_explain_shows_format_kernel_fusions_and_refusals(engine):
    program = checked(engine, RESIDUAL_BLOCK, format="bfyx")
    text = " ".join(program.explain().split())
    assert engine.name.split()[0] in text
    assert "'y': Convolution, f32 bfyx (2, 4, 5, 3)" in text
    assert "'c' + 'n' + 'sum' + 'y'" in text
    assert f"kernel {program.nodes['y'].kernel}" in text
    assert "refused matrix_vector: it would read the matrix once for each of 30 rows" in text


def test_a_growing_concatenation_goes_on_from_the_last(engine, rng):
    parts = {id: normal(rng, 2, 3, 4) for id in "abcde"}
    joins = [p.Concatenation(f"join{count}", list(parts)[:count]) for count in range(2, 6)]
    network = cldnn.compile(topology_of(joins, parts), engine)
    assert all(len(schedule_of(network.program).graph[join.id].inputs) == 2 for join in joins)
    assert np.array_equal(network.run(parts)["join5"], np.concatenate(list(parts.values()), axis=1))
