"""Doubles, unsigned integers and 4-bit integers, against NumPy and ONNX Runtime."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from test_onnx_reference import untyped

import cldnn
from cldnn.cli import main
from support import assert_close, executable_of, normal, refused
from support.onnx_models import assert_agrees, by_onnx_runtime, check_model, model_of

EDGES = [0, 1, 2, 7, 2**31, 2**32 - 1, 2**53 + 1, 2**63 - 1, 2**63, 2**63 + 2**40 + 1, 2**64 - 2, 2**64 - 1]


@pytest.fixture
def without_doubles(engine, monkeypatch):
    backend = engine._backend
    monkeypatch.setattr(backend, "description", replace(backend.description, has_doubles=False))
    return engine


@pytest.fixture
def with_doubles(each_engine):
    if not each_engine._backend.description.has_doubles:
        pytest.skip("the device has no doubles")
    return each_engine


def outputs_of(device, nodes, inputs, opset=21, **weights):
    """Those whose names start with y."""
    kinds = {name: onnx.helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in inputs.items()}
    model = model_of(f"() => (unused) {{ {nodes} }}", opset, **weights)
    model.graph.ClearField("output")
    model.graph.input.extend(
        onnx.helper.make_tensor_value_info(k, kinds[k], x.shape) for k, x in inputs.items()
    )
    names = (name for node in model.graph.node for name in node.output if name.startswith("y"))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return cldnn.compile(model, device).run(inputs), model


@pytest.mark.parametrize(
    "nodes",
    [
        "c = Constant <value = double {0.1}> ()",
        "c = Identity (tiny)",
        "u = Unsqueeze (tiny, first) v = Concat <axis = 0> (u, pair) c = Gather (v, first)",
        "u = Mul (tiny, huge) c = Sqrt (u)",
        "u = Cast <to = 7> (odd) v = Mod (u, two) c = Cast <to = 11> (v)",
        "s = Shape (x) u = Cast <to = 11> (s) c = Reciprocal (u)",
        "s = Shape (x) u = ConstantOfShape <value = double[1] {1e-50}> (s) c = Mul (u, huge)",
        "c = Pow (limit, pair)",
        "c = Pow (x, pair)",
        "u = Div (odd, odd) v = Add (u, u) c = Range (tiny, v, u)",
        "u = Greater (x, limit) c = Where (u, tiny, odd)",
    ],
)
def test_constants_of_type_double_run_on_any_device(nodes, without_doubles):
    doubles = {"tiny": 1e-50, "huge": 4e50, "odd": 2.0**24 + 1, "pair": [2.0, 3.0]}
    others = {"first": [0], "two": 2, "limit": np.float32(-1.5)}
    model = untyped(f"{nodes} f = Cast <to = 1> (c) y = Mul (x, f)", 21, "float[2] x", **doubles, **others)
    check_model(without_doubles, model, {"x": np.float32([-1, -2])})


@pytest.mark.parametrize(
    "nodes",
    [
        "p = MatMul (x, w) y = Softmax (p)",
        "s = Sigmoid (x) t = Tanh (s) y = Mul (t, third)",
        "y = LayerNormalization (x, v, v)",
        "y = ReduceMean <keepdims = 0> (x) y2 = ReduceL2 (x, last) y3 = CumSum (x, one)",
        "y, y2 = TopK (x, three) y3 = ArgMin <axis = 2> (x)",
        "y = MaxPool <kernel_shape = [2]> (x)",
        "f = Cast <to = 1> (x) d = Cast <to = 11> (f) y = Sub (x, d)",
        'y = ScatterElements <axis = 2, reduction = "add"> (x, places, x)',
    ],
)
def test_doubles_keep_their_digits(with_doubles, rng, nodes):
    x = {"x": rng.standard_normal((2, 3, 5))}
    weights = {"w": rng.standard_normal((5, 4)), "v": rng.standard_normal(5), "third": 1 / 3, "one": 1}
    weights |= {"last": [2], "three": [3], "places": rng.integers(0, 5, (2, 3, 5))}
    actual, model = outputs_of(with_doubles, nodes, x, **weights)
    for name, expected in by_onnx_runtime(model, x).items():
        assert actual[name].dtype == expected.dtype
        assert_close(actual[name], expected, 1e-13)


def test_doubles_between_floats_and_at_any_length(with_doubles, rng):
    model = model_of(
        """(float[n, 8] x) => (float[n, 8] y, double[n, 8] wide) {
            p = MatMul (x, w) d = Cast <to = 11> (p) wide = Add (d, big) back = Sub (wide, big)
            f = Cast <to = 1> (back) y = Relu (f) }""",
        w=np.eye(8, dtype=np.float32),
        big=1e6,
    )
    network = cldnn.compile(model, with_doubles)
    for length in 3, 20, 1:
        assert_agrees(network, model, {"x": normal(rng, length, 8)})


def test_a_device_without_doubles(without_doubles, tmp_path):
    model = model_of(
        """(double[2] x) => (double[2] y) {
            c = Constant <value = double {2}> () f = Cast <to = 1> (x) d = Cast <to = 11> (f)
            p = Mul (d, w) y = Add (p, c) }""",
        w=[0.5, 0.25],
    )
    onnx.save(model, path := tmp_path / "model.onnx")
    for source in model, path:
        with refused("double", without_doubles.name, "doubles='f32'"):
            cldnn.compile(source, without_doubles)
        y = cldnn.compile(source, without_doubles, doubles="f32").run({"x": np.array([2.0, 8.0])})["y"]
        assert (y.dtype, y.tolist()) == (np.float32, [3, 4])
    assert CliRunner().invoke(main, ["explain", str(path), "--doubles", "f32"]).exit_code == 0
    with refused("doubles takes"):
        cldnn.compile(path, doubles=True)


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32, np.uint64])
def test_unsigned_arithmetic_over_the_whole_range(each_engine, dtype):
    values = np.array(EDGES, np.uint64).astype(dtype)
    a, b = values[:, None], values[1:] | dtype(1)
    count = np.arange(len(b), dtype=dtype) * dtype(values.itemsize) // 2
    expected = {
        "Add (a, b)": a + b,
        "Mul (a, b)": a * b,
        "Div (a, b)": a // b,
        "Mod (a, b)": a % b,
        "Max (a, b)": np.maximum(a, b),
        "Less (a, b)": a < b,
        "BitwiseNot (a)": ~a,
        'BitShift <direction = "RIGHT"> (a, count)': a >> count,
        "Cast <to = 1> (a)": a.astype(np.float32),
        "ReduceMax <keepdims = 0> (a)": a.max(),
        "ArgMin (a)": a.argmin(0, keepdims=True),
        "Clip (a, low, high)": a.clip(values[2], values[-2]),
        "Pad (b, pads, high)": np.pad(b, (1, 0), constant_values=values[-2]),
    }
    nodes = " ".join(f"y{at} = {call}" for at, call in enumerate(expected)) + " y, _ = TopK (b, k)"
    weights = {"low": values[2], "high": values[-2], "k": [5], "pads": [1, 0]}
    actual, _ = outputs_of(each_engine, nodes, {"a": a, "b": b, "count": count}, **weights)
    for (call, theirs), ours in zip(
        [*expected.items(), ("TopK", np.sort(b)[:-6:-1])], actual.values(), strict=True
    ):
        assert (ours.dtype, ours.tolist()) == (theirs.dtype, theirs.tolist()), call


def test_large_floats_become_u64(each_engine):
    x = np.float32([0, 3.7, 2**63, 1.5 * 2**63])
    assert outputs_of(each_engine, "y = Cast <to = 13> (x)", {"x": x})[0]["y"].tolist() == [*map(int, x)]


def test_a_bit_cast_keeps_every_bit(each_engine):
    bits = np.uint32([0x7FA00001, 0x80000000, 1, 0x3F800000]).view(np.int32)
    nodes = "y = BitCast <to = 1> (x) y2 = BitCast <to = 12> (y) d = Add (y, y) y3 = BitCast <to = 6> (d)"
    actual, _ = outputs_of(each_engine, nodes, {"x": bits}, 26)
    assert actual["y"].tobytes() == actual["y2"].tobytes() == bits.tobytes()
    assert actual["y3"][3] == 0x40000000
    with refused("differ in width"):
        outputs_of(each_engine, "y = BitCast <to = 7> (x)", {"x": bits}, 26)


@pytest.mark.parametrize(
    ("kind", "block", "has_zero_points"),
    [(ml_dtypes.int4, 32, False), (ml_dtypes.uint4, 16, True), (np.int8, 128, True)],
)
def test_weights_in_blocks_stay_packed(engine, rng, tmp_path, kind, block, has_zero_points):
    (depth, width), limits = (200, 520), ml_dtypes.iinfo(kind)
    w, points = (rng.integers(limits.min, limits.max + 1, (n, width)) for n in (depth, -(-depth // block)))
    scales, points = normal(rng, *points.shape), points * has_zero_points
    model = model_of(
        f"""(float[n, {depth}] x, int64[n] ids) => (float[n, {width}] y, float[n, {depth}] rows) {{
            m = DequantizeLinear <axis = 0, block_size = {block}> (w, s, z) y = MatMul (x, m)
            t = DequantizeLinear <axis = 1, block_size = {block}> (wt, st, zt) rows = Gather (t, ids) }}""",
        w=w.astype(kind),
        s=scales,
        z=points.astype(kind),
        wt=w.T.astype(kind),
        st=scales.T,
        zt=points.T.astype(kind),
    )
    onnx.save(model, path := tmp_path / "model.onnx")
    network, matrix = (
        cldnn.compile(path, engine),
        (w - points.repeat(block, 0)[:depth]) * scales.repeat(block, 0)[:depth],
    )
    for length in 1, 9:
        x, ids = normal(rng, length, depth), rng.integers(0, width, length)
        outputs = network.run({"x": x, "ids": ids})
        assert_close(outputs["y"], x @ matrix)
        assert_close(outputs["rows"], matrix.T[ids])
    fixed = cldnn.compile(path, engine, {"x": (1, depth), "ids": (1,)})
    constants = (x.contents for x in executable_of(fixed.program).buffers if x.contents is not None)
    assert sum(x.nbytes for x in constants) < 2 * 1.5 * w.size
