"""Valid models that are unusual: their functions, scopes, types, shapes and files."""

import numpy as np
import onnx
import pytest
import torch
from onnx import parser
from test_onnx_reference import by_node, ones, untyped

import cldnn
from support import assert_close, normal, refused
from support.onnx_models import by_onnx_runtime, check_model, model_of

X = {"x": np.float32([-1, -2])}


def y_of(model, inputs=X, device="reference"):
    return cldnn.compile(model, device).run(inputs)["y"]


def function(text, opset=21):
    return f' <domain: "local", opset_import: ["" : {opset}, "local" : 1]> {text}'


def branch(then, otherwise="b = Identity (v)"):
    bodies = f"then () => (float[2] a) {{ {then} }}", f"else () => (float[2] b) {{ {otherwise} }}"
    return f"If (yes) <then_branch = {bodies[0]}, else_branch = {bodies[1]}>"


LEAKY = "LeakyRelu <alpha: float = @slope> (v)"
FUNCTIONS = [
    f"Leak <slope: float = 0.5> (v) => (w) {{ w = {LEAKY} }}",
    "Passes <own> (v) => (w) { w = local.Leak <slope: float = @own> (v) }",
    "Overrides <own: float = 0.25> (v) => (w) { w = local.Leak <slope: float = @own> (v) }",
    f"Branches <slope: float = 0.5> (v, yes) => (w) {{ w = {branch(f'a = {LEAKY}')} }}",
    f"CallsInBranch (v, yes) => (w) {{ w = {branch('a = local.Leak (v)')} }}",
    "Bounds (v, low, high) => (y, x) { y = Clip (v, low, high) x = Neg (y) }",
]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("Leak (x)", [-0.5, -1]),
        ("Leak <slope = 2.0> (x)", [-2, -4]),
        ("Passes (x)", [-0.5, -1]),
        ("Passes <own = 3.0> (x)", [-3, -6]),
        ("Overrides (x)", [-0.25, -0.5]),
        ("Branches (x, yes)", [-0.5, -1]),
        ("CallsInBranch (x, yes)", [-0.5, -1]),
        ("Bounds (x, bound)", [-1, -1.5]),
        ('Bounds (x, "", bound)', [-1.5, -2]),
    ],
)
def test_what_a_call_leaves_out(call, expected):
    text = f"(float[2] x) => (float[2] y) {{ y = local.{call} }}" + "".join(map(function, FUNCTIONS))
    assert y_of(model_of(text, yes=True, bound=np.float32(-1.5))).tolist() == expected


@pytest.mark.parametrize("imports", ['"" : 17, "local" : 1', '"local" : 1'])
@pytest.mark.parametrize(("opset", "share"), [(11, 1 / 12), (14, 1 / 4)])
def test_a_function_follows_its_own_opset(imports, opset, share):
    model = parser.parse_model(
        f"<ir_version: 10, opset_import: [{imports}]> model (float[2, 3, 4] x) => (float[2, 3, 4] y) "
        "{ y = local.Soft (x) }" + function("Soft (v) => (w) { w = Softmax (v) }", opset)
    )
    assert_close(y_of(model, {"x": ones(2, 3, 4)}), share * ones(2, 3, 4))


def test_what_a_function_lacks_is_reported_before_any_run():
    text = "(float[n, n] x) => (float y) { y = local.Outer (x) }"
    with refused("'ImageDecoder', in the nodes 'w'"):
        cldnn.from_onnx(model_of(text + function("Outer (v) => (w) { w = ImageDecoder (v) }")))
    chain = (function(f"f{n} (v) => (w) {{ w = local.f{n + 1} (v) }}") for n in range(500))
    with refused("nested"):
        cldnn.from_onnx(model_of(text.replace("Outer", "f0") + "".join(chain)))


LOOP = """Loop (two, "", v) <body = body (int64 i, bool on, float[2] t) => (bool on, float[2] u) {
    u = Add (t, t) }>"""


@pytest.mark.parametrize(
    ("inner", "factor"),
    [
        (branch("t = Neg (v) a = Add (t, t)"), 2),
        (branch("a = Add (t, t) t = Neg (v)"), 2),
        (branch(f"t = Neg (v) a = {branch('a = Add (t, t)')}"), 2),
        (LOOP, -4),
    ],
)
def test_an_inner_name_may_be_used_again_outside(inner, factor):
    text = f"(float[2] v) => (float[2] y) {{ r = {inner} t = Neg (r) y = Identity (t) }}"
    assert y_of(model_of(text, yes=True, two=2), {"v": [1, 3]}).tolist() == [factor, 3 * factor]


def test_the_standard_domain_under_its_other_name():
    model = untyped("a = Relu (x) y = HardSwish (x)", 21, "float[2] x")
    expected = by_onnx_runtime(model, X)["y"]
    for each in (model.graph.node[1], model.opset_import[0]):
        each.domain = "ai.onnx"
        assert_close(y_of(model), expected)


def test_a_body_may_list_its_initializers_as_inputs():
    body = "body (int64 i, bool on, float[2] a, float[2] w) => (bool on, float[2] b) { b = Mul (a, w) }"
    model = untyped(f'y = Loop (two, "", x) <body = {body}>', 9, "float[2] x, int64 two", two=2)
    model.ir_version = 3
    model.graph.node[0].attribute[0].g.initializer.append(onnx.numpy_helper.from_array(ones(2) * 3, "w"))
    assert y_of(model).tolist() == [-9, -18]


@pytest.mark.parametrize("opset", [18, 20])
def test_group_normalization_with_a_scale_for_each_group(rng, opset):
    x, scale, shift = normal(rng, 2, 6, 5), normal(rng, 2), normal(rng, 2)
    y = by_node(cldnn.Engine("reference"), "GroupNormalization", x, scale, shift, opset=opset, num_groups=2)
    per_feature = (torch.tensor(each.repeat(3)) for each in (scale, shift))
    assert_close(y, torch.group_norm(torch.tensor(x), 2, *per_feature).numpy())


@pytest.mark.parametrize(("folder", "location"), [("", "data"), ("onnx", "data"), ("onnx", "parts/data")])
def test_a_model_in_the_hugging_face_cache(tmp_path, folder, location):
    blobs, path = tmp_path / "blobs", tmp_path / "snapshots/main" / folder / "model.onnx"
    data = path.parent / location
    blobs.mkdir()
    data.parent.mkdir(parents=True)
    model = untyped("y = Mul (x, w)", 21, "float[2] x", w=np.float32([3, 4]))
    onnx.save(model, path, save_as_external_data=True, location=location, size_threshold=0)
    for file, blob in ((path, "1a"), (data, "2b")):
        file.symlink_to(file.rename(blobs / blob))
    assert y_of(path).tolist() == [-3, -8]

    (blobs / "2b").symlink_to((blobs / "2b").rename(tmp_path / "outside"))
    with refused("model.onnx", "leads out of the model's folder"):
        cldnn.from_onnx(path)


@pytest.mark.parametrize("shape", [(2, 1), (1, 1), (1,), (), (1, 2, 1, 1)])
@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_an_attention_mask_is_broadcast_or_padded_by_its_opset(rng, shape, dtype):
    engine, mask = cldnn.Engine("reference"), np.ones(shape, dtype)
    inputs = normal(rng, 1, 2, 2, 4), normal(rng, 1, 2, 3, 4), normal(rng, 1, 2, 3, 4)
    everything = torch.nn.functional.scaled_dot_product_attention(*map(torch.tensor, inputs)).numpy()
    first_only = inputs[2][:, :, [0, 0]]
    assert_close(by_node(engine, "Attention", *inputs, mask, opset=23), everything)
    assert_close(by_node(engine, "Attention", *inputs, mask, opset=24), first_only if shape else everything)


@pytest.mark.parametrize("value", [0, 3])
def test_non_zero_of_a_scalar(value):
    """As the specification says. ONNX Runtime gives one row."""
    assert by_node(cldnn.Engine("reference"), "NonZero", np.float32(value)).shape == (0, int(value != 0))


@pytest.mark.parametrize("are_constants", [False, True])
def test_a_quantised_product_with_scales_for_each_matrix(rng, are_constants):
    a, b = (rng.integers(0, 9, shape, np.uint8) for shape in ((2, 3, 4), (2, 4, 5)))
    scales = {"sa": 2 ** rng.integers(0, 2, (2, 3, 1)), "sb": 2 ** rng.integers(0, 2, (2, 1, 5)), "sy": 4}
    given = {"a": a, "b": b, "zy": np.uint8(100)} | {name: np.float32(s) for name, s in scales.items()}
    given |= {"za": np.uint8(scales["sa"]), "zb": np.uint8(scales["sb"] + 2)}
    if are_constants:
        del given["a"]
        model = untyped("y = QLinearMatMul (a, sa, za, b, sb, zb, sy, zy)", 21, "uint8[2, 3, 4] a", **given)
        y = y_of(model, {"a": a})
    else:
        inputs = (given[name] for name in ("a", "sa", "za", "b", "sb", "zb", "sy", "zy"))
        y = by_node(cldnn.Engine("reference"), "QLinearMatMul", *inputs)
    left, right = (a - scales["sa"]) * scales["sa"], (b - scales["sb"] - 2) * scales["sb"]
    assert y.tolist() == (np.rint(left @ right / 4) + 100).clip(0, 255).tolist()


SCAN = """<num_scan_inputs = 1, {} body = body (float[] a, float[] b) => (float[] c, float[] d) {{
    c = Neg (a) d = Neg (b) }}>"""


@pytest.mark.parametrize(
    ("shape", "attributes", "expected"),
    [((0, 3), "", (0, 3)), ((3, 0), "", (3, 0)), ((0, 3), "scan_output_axes = [-1],", (3, 0))],
)
def test_a_scan_with_an_empty_axis(shape, attributes, expected):
    nodes = f"state, y = Scan {SCAN.format(attributes)} (x, rows)"
    model = untyped(nodes, 21, "float[2] x, float[n, m] rows")
    outputs = cldnn.compile(model, "reference", outputs=["y"]).run(X | {"rows": ones(*shape)})
    assert outputs["y"].shape == expected


def test_a_loop_over_empty_tensors():
    body = (
        "body (int64 i, bool on, float[0] a) => (bool on, float[0] b, float[0] c) { b = Neg (a) c = Neg (b) }"
    )
    model = untyped(f'last, y = Loop (two, "", x) <body = {body}>', 21, "float[n] x", two=2)
    assert y_of(model, {"x": ones(0)}).shape == (2, 0)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(2, 0), (0, 3)]),
        ("ij,jk", [(0, 2), (2, 3)]),
        ("i,i,j->j", [(0,), (1,), (2,)]),
        ("ii", [(0, 0)]),
    ],
)
def test_einsum_with_an_empty_axis(equation, shapes):
    inputs = [ones(*shape) for shape in shapes]
    y = by_node(cldnn.Engine("reference"), "Einsum", *inputs, equation=equation)
    np.testing.assert_array_equal(y, np.einsum(equation, *inputs), strict=True)


def test_batch_normalization_of_a_vector():
    nodes = "y = BatchNormalization (x, a, b, b, a)"
    check_model("reference", untyped(nodes, 21, "float[2] x", a=np.float32([2]), b=np.float32([3])), X)


def test_grid_sample_keeps_large_integers(each_engine):
    x, grid = np.int32([[[[2**24 + 1, -(2**31) + 1]]]]), np.float32([[[[1, 0], [-1, 0], [9, 0]]]])
    y = by_node(each_engine, "GridSample", x, grid, mode="nearest", align_corners=1)
    assert y.ravel().tolist() == [-(2**31) + 1, 2**24 + 1, 0]


LARGE = 2**24 + 1


@pytest.mark.parametrize(
    ("operator", "rows", "expected"),
    [
        (
            "ReduceL2",
            [[LARGE, 0], [0, 0], [30_000, -40_000], [2**31 - 1, 1], [2, 2]],
            [LARGE, 0, 50_000, 2**31 - 1, 2],
        ),
        ("ReduceMean", [[2**31 - 1, 2**31 - 3], [-1, -2]], [2**31 - 2, -1]),
        ("ReduceLogSum", [[2**31 - 1, 2**31 - 1]], [22]),
        ("ReduceLogSumExp", [[LARGE, LARGE], [-5, -5], [2**31 - 1, -(2**31)]], [LARGE, -4, 2**31 - 1]),
    ],
)
def test_reductions_of_large_integers(each_engine, operator, rows, expected):
    assert by_node(each_engine, operator, np.int32(rows), opset=13, axes=[1], keepdims=0).tolist() == expected


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Shrink (x)",
        "y = Gemm <beta = 2.0> (x, one, zero)",
        'y = Resize <coordinate_transformation_mode = "tf_crop_and_resize"> (x, roi, "", sizes)',
    ],
)
def test_other_operators_keep_large_integers(nodes):
    constants = {"one": [[1]], "zero": [0], "roi": np.float32([0, 0, 2, 1]), "sizes": [2, 1]}
    model = untyped(nodes, 21, "int64[2, 1] x", **constants)
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    assert y_of(model, {"x": [[2**60 + 1], [0]]}).ravel().tolist() == [2**60 + 1, 0]


@pytest.mark.parametrize(
    ("nodes", "shapes"),
    [
        ("y = MeanVarianceNormalization (a)", [(0, 2, 2, 2)]),
        ("c = Cast <to = 9> (b) y = Compress <axis = 0> (a, c)", [(3, 0), (3,)]),
        ("c = Cast <to = 9> (b) y = Compress (a, c)", [(3,), (0,)]),
        ("all, y = LSTM <hidden_size = 2> (a, b, c)", [(0, 3, 5), (1, 8, 5), (1, 8, 2)]),
        ("y, last = RNN <hidden_size = 2> (a, b, c)", [(0, 3, 5), (1, 2, 5), (1, 2, 2)]),
        ('s = Shape (a) y = Resize (a, "", "", s)', [(0,)]),
        ("y = TensorScatter (a, b)", [(2, 1, 4, 5), (2, 1, 0, 5)]),
        ("s = SequenceConstruct (a, b) y = ConcatFromSequence <axis = 1> (s)", [(0, 2), (0, 3)]),
        ("s = SplitToSequence <axis = 1> (a) y = ConcatFromSequence <axis = 0, new_axis = 1> (s)", [(0, 2)]),
        ('y, "", d = LayerNormalization (a, b)', [(0, 3), (3,)]),
    ],
)
def test_empty_inputs(rng, nodes, shapes):
    inputs = {name: normal(rng, *shape) for name, shape in zip("abc", shapes, strict=False)}
    declared = ", ".join(f"float{list(array.shape)} {name}" for name, array in inputs.items())
    model = untyped(nodes, 24, declared)
    np.testing.assert_allclose(y_of(model, inputs), by_onnx_runtime(model, inputs)["y"], strict=True)


def test_a_convolution_of_no_features_gives_its_bias(rng):
    """ONNX Runtime reads memory that it never wrote here, and may give NaN."""
    inputs = {"a": normal(rng, 1, 0, 4, 4), "b": normal(rng, 2, 0, 3, 3), "c": normal(rng, 2)}
    model = untyped("y = Conv (a, b, c)", 24, "float[1, 0, 4, 4] a, float[2, 0, 3, 3] b, float[2] c")
    expected = np.broadcast_to(inputs["c"][:, None, None], (1, 2, 2, 2))
    np.testing.assert_array_equal(y_of(model, inputs), expected, strict=True)


@pytest.mark.parametrize(("queries", "keys"), [(2, 0), (0, 2)])
def test_attention_without_tokens(queries, keys):
    inputs = ones(1, queries, 8), ones(1, keys, 8), ones(1, keys, 6)
    y = by_node(cldnn.Engine("reference"), "Attention", *inputs, opset=23, q_num_heads=2, kv_num_heads=2)
    np.testing.assert_array_equal(y, 0 * ones(1, queries, 6), strict=True)
