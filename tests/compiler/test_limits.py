"""A few bytes can describe a huge network. Each is refused at once, or left to the device."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import helper

import cldnn
from cldnn import primitives as p
from cldnn.compiler import pipeline
from cldnn.compiler.passes import constant_folding
from cldnn.primitives.core.limits import MAX_NESTING, MAX_NODES
from support import assert_close, normal, refused, run, topology_of
from support.onnx_models import model_of

HUGE = 2**40
X = np.array([-2], np.float32)
RELU = [p.Activation("a", "x", "relu")]


def nested(depth, on_both_sides=False):
    branch = RELU
    for _ in range(depth):
        branch = [p.Condition("c", "x", branch, branch if on_both_sides else RELU)]
    return branch


def test_conditions_nest_up_to_the_limit(each_engine):
    assert_array_equal(run(each_engine, nested(MAX_NESTING), {"x": X}), [0])
    with refused("node 'c'", f"over {MAX_NESTING} deep"):
        nested(MAX_NESTING + 1)
    with refused("node 'c'", f"over {MAX_NODES:,} nodes"):
        nested(20, on_both_sides=True)


def test_too_many_primitives():
    topology = topology_of([RELU[0].named(f"a{n}") for n in range(MAX_NODES)], {"x": X})
    [error] = cldnn.validate(topology)
    assert f"over {MAX_NODES:,} nodes" in str(error)


def nested_model(depth):
    model = model_of("(float[1] x) => (float y) { y = Relu(x) }", c=True)
    leaf, graph = helper.make_graph(model.graph.node, "leaf", [], model.graph.output), model.graph
    for _ in range(depth):
        graph.node[0].CopyFrom(helper.make_node("If", ["c"], ["y"], else_branch=leaf, then_branch=leaf))
        graph = graph.node[0].attribute[1].g
    return model


def test_subgraphs_nest_up_to_the_limit(engine):
    assert_array_equal(cldnn.compile(nested_model(MAX_NESTING), engine).run({"x": X})["y"], [0])
    with refused(f"over {MAX_NESTING} deep"):
        cldnn.from_onnx(nested_model(500))


@pytest.mark.parametrize(("innermost", "phrase"), [("Relu", "nodes"), ("local.f0", "cycle")])
def test_functions_that_call_each_other_twice(innermost, phrase):
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    callees = [*(f"local.f{n}" for n in range(1, 40)), innermost]
    functions = (f"{header} f{n} (a) => (b) {{ t = {f}(a) b = {f}(t) }}" for n, f in enumerate(callees))
    with refused(phrase):
        cldnn.from_onnx(model_of("(float[1] x) => (float y) { y = local.f0(x) }" + " ".join(functions)))


def loop(name, count, first, nodes):
    signature = f"(int64 step, bool more, float {name}_in) => (bool more, float {name}_out)"
    return f'{name} = Loop({count}, "", {first}) <body = body {signature} {{ {nodes} }}> '


@pytest.mark.parametrize(
    ("nodes", "phrase"),
    [
        (loop("y", "endless", "x", "y_out = Neg(y_in)"), "would not end"),
        (f"t = Tile(x, huge) y = Split<num_outputs = {HUGE}>(t)", "nodes"),
        ("t = Tile(x, huge) s = SplitToSequence(t) r = SequenceErase(s) y = SequenceAt(r, steps)", "nodes"),
        ("s = Tile(huge, huge) y = Reshape(x, s)", "sizes"),
        ('y = Resize(x, "", "", huge)', "cells"),
        ("y = Tile(x, huge)", "too large"),
        ("y = ConstantOfShape(huge)", "too large"),
        ("c = ConstantOfShape<value = int64[1] {1}>(huge) m = ReduceMax(c) y = Reshape(x, m)", "too large"),
    ],
)
def test_a_small_model_of_a_huge_network(each_engine, nodes, phrase):
    model = model_of(f"(float[1] x) => (float y) {{ {nodes} }}", huge=[HUGE], endless=HUGE, steps=2000)
    with refused("node", phrase):
        cldnn.compile(model, each_engine).run({"x": X})


def test_only_training_unrolls_nested_loops(engine):
    nodes = loop("y", "steps", "xw", loop("z", "steps", "y_in", "z_out = Neg(z_in)") + "y_out = Neg(z)")
    model = model_of(f"(float[1] x) => (float y) {{ xw = Mul(x, w) {nodes} }}", w=X, steps=2000)
    assert len(cldnn.compile(model, engine).program.nodes) < 20
    with refused("node", "nodes"):
        cldnn.Trainer(
            engine, cldnn.from_onnx(model, trainable=["w"]), cldnn.MeanSquaredError("y"), cldnn.SGD(1)
        )


def values_folded(*primitives):
    graph = constant_folding.fold_constants(pipeline.checked_graph(primitives, cldnn.BuildOptions()))
    return sum(node.layout.size for node in graph if node.is_constant and node.primitive.kind != "Data")


def test_folding_stops_when_its_allowance_is_spent(engine, monkeypatch):
    monkeypatch.setattr(constant_folding, "_FREE_VALUES", 1000)
    chain = [p.Data("one", X), p.Tile("c0", "one", [300])]
    chain += [p.Activation(f"c{n + 1}", f"c{n}", "linear", 1, 1) for n in range(9)]
    assert values_folded(*chain) == 900
    assert_array_equal(run(engine, chain, {}), [7] * 300)


def test_a_shape_that_is_too_much_to_fold_comes_from_the_device(engine, monkeypatch):
    monkeypatch.setattr(constant_folding, "_FREE_VALUES", 10)
    nodes = "c = ConstantOfShape<value = int64[1] {3}>(n) m = ReduceMax(c) y = Tile(x, m)"
    network = cldnn.compile(model_of(f"(float[1] x) => (float y) {{ {nodes} }}", n=[300]), engine)
    assert_array_equal(network.run({"x": X})["y"], [-2] * 3)


@pytest.mark.parametrize(
    ("window", "folded"),
    [
        (p.Convolution("y", "image", "image"), 1),
        (p.Pooling("y", "image", "max", 2), 100),
        (p.Convolution("y", "image", "image", stride=2**20, padding=2**20), 0),
        (p.Pooling("y", "image", "max", 300, 1, 200), 0),
    ],
)
def test_only_small_windows_are_folded(window, folded):
    assert values_folded(p.Data("image", np.ones((1, 1, 20, 20))), window) == folded


def test_a_long_stride_takes_few_kernels(engine):
    spread = p.AverageUnpooling("y", "x", 2**20, 2**21)
    y = run(engine, [spread], {"x": np.full((1, 1, 2), 2**20, np.float32)})
    assert_array_equal(y.ravel(), np.repeat([1, 0, 1], 2**20))
    with refused("node 'y'", "1,024 cells"):
        run(engine, [p.AverageUnpooling("y", "x", 2000, 2001, dilation=2)], {"x": X.reshape(1, 1, 1)})


def test_a_long_chain_does_not_recurse(engine, rng):
    x = normal(rng, 5)
    chain = [p.Activation(f"n{n + 1}", f"n{n}", "negative") for n in range(1501)]
    assert_close(run(engine, chain, {"n0": x}), -x)
