"""What operators mean at their edges and at older opsets, which ONNX's node tests leave out."""

import numpy as np
import pytest
from onnx import helper

import cldnn
from cldnn.onnx import backend, table
from support import ROOT, assert_close, normal
from support.onnx_models import check_model, model_of


def ones(*shape):
    return np.ones(shape, np.float32)


def by_node(device, operator, *inputs, opset=21, **attributes):
    node = helper.make_node(operator, [f"in{n}" for n in range(len(inputs))], ["y"], **attributes)
    return backend.run_node(node, inputs, device.name, opset_version=opset)["y"]


def test_pooling_that_rounds_up(each_engine):
    x, window = np.arange(25, dtype=np.float32).reshape(1, 1, 5, 5), {"strides": [2, 2], "pads": [1] * 4}
    y = by_node(each_engine, "MaxPool", x, kernel_shape=[2, 2], ceil_mode=1, **window)
    assert y[0, 0].tolist() == [[0, 2, 4], [10, 12, 14], [20, 22, 24]]


@pytest.mark.parametrize(("counts_padding", "expected"), [(0, [1.5, 3, 4]), (1, [1, 3, 2])])
def test_the_divisor_of_an_average(each_engine, counts_padding, expected):
    window = {"kernel_shape": [3], "strides": [2], "pads": [1, 1], "ceil_mode": 1}
    y = by_node(
        each_engine, "AveragePool", np.float32([[[1, 2, 3, 4]]]), count_include_pad=counts_padding, **window
    )
    assert y.ravel().tolist() == expected


@pytest.mark.parametrize(("opset", "share"), [(11, 1 / 12), (13, 1 / 4)])
def test_softmax_follows_its_opset(each_engine, opset, share):
    assert_close(by_node(each_engine, "Softmax", 0 * ones(2, 3, 4), opset=opset), share * ones(2, 3, 4))


def test_convolutions(each_engine):
    line = by_node(each_engine, "Conv", ones(1, 78, 150), ones(64, 78, 3), pads=[1, 1])
    assert (line == [156, *[234] * 148, 156]).all()
    ragged = by_node(each_engine, "Conv", ones(1, 24, 24, 20), ones(24, 24, 3, 3), pads=[1] * 4)
    assert (ragged == 24 * np.outer([2, *[3] * 22, 2], [2, *[3] * 18, 2])).all()
    uneven = by_node(
        each_engine, "Conv", ones(1, 1, 4, 4), ones(1, 1, 3, 3), pads=[0, 0, 1, 1], strides=[2, 2]
    )
    assert uneven.ravel().tolist() == [9, 6, 6, 4]


def test_a_long_average_in_f16(each_engine):
    assert by_node(each_engine, "GlobalAveragePool", np.ones((1, 1, 256, 256), np.float16)).item() == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_activations_do_not_overflow(each_engine, dtype):
    assert_close(by_node(each_engine, "Mish", dtype([12, 20, 100])), [12, 20, 100])
    assert by_node(each_engine, "Gelu", dtype([-14, 21]), approximate="tanh").tolist() == [0, 21]


def test_small_integers_wrap(each_engine):
    assert by_node(each_engine, "Add", np.uint8([250]), np.uint8([10])).item() == 4


# The opset, and the nodes that turn x (2, 4, 6, 5) into y.
OLDER = {
    "slice": (7, "y = Slice <starts = [1, -3], ends = [3, 99], axes = [1, 3]> (x)"),
    "pad": (7, "y = Pad <pads = [0, 0, 1, 2, 0, 0, -1, 0], value = 2.5> (x)"),
    "reflect": (7, 'y = Pad <pads = [0, 0, 1, -2, 0, 0, 3, 2], mode = "reflect"> (x)'),
    "clip": (7, "y = Clip <min = -0.5> (x)"),
    "upsample": (7, "y = Upsample <scales = [1.0, 1.0, 1.5, 2.0]> (x)"),
    "bilinear": (7, 'y = Upsample <scales = [1.0, 1.0, 1.5, 2.0], mode = "linear"> (x)'),
    "shrink": (10, "s = Constant <value = float[4] {1, 1, 0.7, 0.6}> () y = Resize (x, s)"),
    "inexact scale": (
        13,
        's = Constant <value = float[4] {1, 1, 1.2, 1.2}> () y = Resize <nearest_mode = "floor", '
        'coordinate_transformation_mode = "asymmetric"> (x, , s)',
    ),
    "top k": (9, "y, i = TopK <k = 2, axis = 2> (x)"),
    "split": (11, "a, y = Split <axis = -1, split = [2, 3]> (x)"),
    "squeeze": (11, "a = Unsqueeze <axes = [-1, 0]> (x) y = Squeeze <axes = [0]> (a)"),
    "reduce": (11, "y = ReduceLogSumExp <axes = [1, -1], keepdims = 0> (x)"),
    "log softmax": (11, "y = LogSoftmax <axis = 2> (x)"),
    "hardmax": (11, "y = Hardmax (x)"),
    "dropout": (7, "y = Dropout <ratio = 0.3> (x)"),
    "same padding": (7, 'y = MaxPool <kernel_shape = [3, 2], strides = [2, 2], auto_pad = "SAME_LOWER"> (x)'),
    "batched product": (12, 'y = Einsum <equation = "...qd, ...kd -> ...qk"> (x, x)'),
    "implicit sum": (12, 'y = Einsum <equation = "abcd,ebcd,efcd"> (x, x, x)'),
    "diagonal": (12, 'p = Einsum <equation = "abcd,aecd->be"> (x, x) y = Einsum <equation = "ii->i"> (p)'),
    "sequences": (
        13,
        "s = SplitToSequence <axis = 1, keepdims = 0> (x) n = Constant <value_int = -2> () "
        "a = SequenceAt (s, n) t = SequenceInsert (s, a, n) u = SequenceErase (t) "
        "y = ConcatFromSequence <axis = -1, new_axis = 1> (u)",
    ),
    "regions": (
        13,
        "r = Constant <value = float[2, 5] {1, 0, 1, 8, 9, 0, 3, 3, 5, 11}> () "
        "y = MaxRoiPool <pooled_shape = [2, 2], spatial_scale = 0.5> (x, r)",
    ),
}


def untyped(nodes, opset, inputs="float[2, 4, 6, 5] x", **weights):
    model = model_of(f"({inputs}) => (float y) {{ {nodes} }}", opset, **weights)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


@pytest.mark.parametrize("name", OLDER)
def test_against_onnx_runtime(rng, name):
    opset, nodes = OLDER[name]
    check_model("reference", untyped(nodes, opset), {"x": normal(rng, 2, 4, 6, 5)})


@pytest.mark.parametrize(
    ("operator", "gates", "attributes"),
    [
        ("LSTM", 4, "clip = 0.7"),
        ("LSTM", 4, "input_forget = 1"),
        ("GRU", 3, "linear_before_reset = 1"),
        ("GRU", 3, "clip = 0.7"),
        ("RNN", 1, 'activations = ["Relu", "Tanh"]'),
    ],
)
def test_recurrent_layers_with_lengths(rng, operator, gates, attributes):
    shapes = {"w": (2, 3 * gates, 5), "r": (2, 3 * gates, 3), "b": (2, 6 * gates), "h": (2, 3, 3)}
    nodes = (
        f'all, last = {operator} <direction = "bidirectional", hidden_size = 3, {attributes}> '
        "(x, w, r, b, n, h) y = Add (all, last)"
    )
    model = untyped(
        nodes, 14, "float[4, 3, 5] x, int32[3] n", **{k: normal(rng, *s) for k, s in shapes.items()}
    )
    check_model("reference", model, {"x": normal(rng, 4, 3, 5), "n": np.int32([4, 1, 3])})


@pytest.mark.parametrize("turns", [0, 1, 3])
def test_a_loop_stacks_one_item_for_each_turn(each_engine, turns):
    model = model_of("""(int64 n, float[2] x) => (float[2] last, float[turns, 2] all) {
        last, all = Loop (n, "", x) <body = body (int64 i, bool on, float[2] a)
            => (bool go, float[2] b, float[2] c) { go = Identity (on) b = Add (a, a) c = Neg (b) }> }""")
    check_model(each_engine, model, {"n": np.array(turns), "x": np.float32([1, -3])})


@pytest.mark.parametrize("position", [-3, 3])
@pytest.mark.parametrize("node", ["SequenceInsert (s, x, n)", "SequenceErase (s, n)"])
def test_a_position_outside_a_sequence_is_refused(node, position):
    nodes = f"s = SequenceConstruct (x, x) t = {node} y = ConcatFromSequence <axis = 0> (t)"
    with pytest.raises(cldnn.Error, match="node 't'"):
        cldnn.compile(untyped(nodes, 21, n=position), "reference")


def test_same_padding_is_never_negative(each_engine):
    """ONNX Runtime shifts the windows instead."""
    x = np.arange(8, dtype=np.float32).reshape(1, 1, 8)
    y = by_node(each_engine, "Conv", x, ones(1, 1, 1), strides=[4], auto_pad="SAME_UPPER")
    assert y.tolist() == [[[0, 4]]]


def test_functions_are_inlined_and_nodes_sorted(engine, rng):
    model = model_of("""(float[3] x) => (float[3] y) { y = Neg (a) a = local.Twice <slope = 0.5> (x) }
        <domain: "local", opset_import: ["" : 21]>
        Twice <slope> (v) => (w) { u = LeakyRelu <alpha: float = @slope> (v) w = Add (u, u) }""")
    assert cldnn.compile(model, engine).run({"x": [-4, 0, 3]})["y"].tolist() == [4, 0, -6]


def test_outputs_may_be_inputs_constants_or_the_same_value(each_engine):
    text = "(float[2] x) => (float[2] a, float[2] x, float[2] w, float[2] b, float[2] c)"
    model = model_of(text + "{ a = Mul (x, w) b = Identity (a) c = Identity (x) }", w=np.float32([2, 3]))
    check_model(each_engine, model, {"x": np.float32([5, 7])})


def test_the_table_of_operators_is_current():
    assert (ROOT / "docs/operators.md").read_text(encoding="utf-8") == table.page()
