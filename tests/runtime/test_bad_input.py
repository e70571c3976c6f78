"""Every mistake is a `cldnn.Error` that names the node, the cause and the fix."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import cldnn
from cldnn import primitives as p
from support import refused, run, topology_of

X = np.arange(-12, 12, dtype=np.float32).reshape(2, 3, 4)


def declared(id, *shape, dtype="f32"):
    return p.InputLayout(id, cldnn.Layout(dtype, "bfyx", shape))


def zeros(id, *shape, dtype=np.float32):
    return p.Data(id, np.zeros(shape, dtype))


def relu(id, input):
    return p.Activation(id, input, "relu")


# Beside an input "image" of shape (1, 4, 5, 5): the primitives, then the cause and the fix.
FAULTY_GRAPHS = {
    "misspelt id": ([relu("y", "imgae")], "'imgae'", "did you mean 'image'"),
    "unknown weights": ([p.Convolution("y", "image", "w")], "no node 'w'", "use one of"),
    "self-loop": ([relu("y", "y")], "'y' -> 'y'", "remove"),
    "cycle": ([relu("y", "z"), relu("z", "y")], "'y' -> 'z' -> 'y'", "remove"),
    "features": ([zeros("w", 2, 3, 1, 1), p.Convolution("y", "image", "w")], "(2, 3, 1, 1)", "must be 4"),
    "groups": (
        [zeros("w", 3, 1, 1, 1), p.Convolution("y", "image", "w", groups=3)],
        "3 groups",
        "divides both",
    ),
    "weights' rank": ([zeros("w", 2, 4), p.Convolution("y", "image", "w")], "(2, 4)", "(out, in, *size)"),
    "weights' dtype": (
        [zeros("w", 2, 4, 1, 1, dtype=int), p.Convolution("y", "image", "w")],
        "i64",
        "to f32",
    ),
    "bias": ([zeros("w", 2, 100), zeros("b", 3), p.FullyConnected("y", "image", "w", "b")], "(3,)", "(2,)"),
    "transposed weights": (
        [zeros("w", 100, 2), p.FullyConnected("y", "image", "w")],
        "(100, 2)",
        "(out, 100)",
    ),
    "inner sizes": ([zeros("b", 3, 5), p.Gemm("y", "image", "b")], "3 x 5", "transpose_b"),
    "large window": ([p.Pooling("y", "image", "max", 6)], "spans 6", "smaller window"),
    "window's rank": ([p.Pooling("y", "image", "max", (2, 2, 2))], "3 entries", "one entry per axis"),
    "only padding": ([p.Pooling("y", "image", "max", 2, padding=2)], "nothing but padding", "smaller"),
    "broadcast": ([zeros("b", 4), p.Eltwise("y", ["image", "b"], "sum")], "(4,)", "equal or 1"),
    "mixed dtypes": (
        [declared("b", 5, dtype="f16"), p.Eltwise("y", ["image", "b"], "sum")],
        "f16",
        "Reorder",
    ),
    "statistics": ([zeros("m", 5), p.BatchNorm("y", "image", "m", "m")], "(5,)", "one value per feature"),
    "join": (
        [zeros("b", 1, 4, 5, 6), p.Concatenation("y", ["image", "b"])],
        "(1, 4, 5, 6)",
        "every axis but 1",
    ),
    "axis": ([p.Softmax("y", "image", 4)], "axis 4", "name an axis"),
    "reshape": ([p.Reshape("y", "image", (3, -1))], "100 values", "same count"),
    "permute": ([p.Permute("y", "image", (0, 1, 1, 2))], "(0, 1, 1, 2)", "each axis once"),
    "empty array": ([zeros("y", 0, 3)], "not 0", "1 or more"),
    "missing key": ([declared("n", 3, dtype="i32"), relu("y", "n")], "(ocl, i32, bfyx)", "(ocl, f16, yxfb)"),
}


@pytest.mark.parametrize("case", FAULTY_GRAPHS)
def test_building_and_validate_report_the_same_fault(engine, case):
    primitives, cause, fix = FAULTY_GRAPHS[case]
    topology = cldnn.Topology(declared("image", 1, 4, 5, 5), *primitives)
    with refused("node 'y'", cause, fix):
        cldnn.Program(engine, topology)
    [error] = cldnn.validate(topology)
    with refused("node 'y'", cause, fix):
        raise error


def test_validate_lists_every_fault_but_not_their_consequences():
    faulty = [relu("a", "nothing"), relu("b", "b"), p.Softmax("c", "x", 7)]
    followers = [relu(f"after {primitive.id}", primitive.id) for primitive in faulty]
    errors = cldnn.validate(cldnn.Topology(declared("x", 3), *faulty, *followers))
    assert sorted(str(error).split(":")[0] for error in errors) == ["node 'a'", "node 'b'", "node 'c'"]


def test_validate_needs_no_device_and_allocates_nothing(monkeypatch):
    monkeypatch.setenv("CLDNN_DEVICE", "no such device")
    assert cldnn.validate(cldnn.Topology(relu("y", "x"), declared("x", 2**15, 2**15))) == []


def test_a_duplicate_id_leaves_the_topology_as_it_was():
    topology = cldnn.Topology(declared("x", 3))
    with refused("node 'x'", "duplicate", "its own"):
        topology.add(relu("y", "x"), relu("x", "y"))
    assert [primitive.id for primitive in topology] == ["x"]


@pytest.mark.parametrize(
    ("make", "phrases"),
    [
        (lambda: p.Activation("y", "x", "rleu"), ["'y'", "'rleu'", "relu"]),
        (lambda: p.Activation("y", "x", "relu", 0.1), ["'y'", "no parameter a"]),
        (lambda: p.Activation("y", "x", "bounded_relu"), ["'y'", "give it a value"]),
        (lambda: p.Activation("y", "x", "lu_bounded_relu", 0, 6), ["'y'", "swap"]),
        (lambda: p.Convolution("y", "x", X), ["'y'", "weights", "Data"]),
        (lambda: p.Convolution("y", "x", "w", stride=0), ["'y'", "stride", "1 or more"]),
        (lambda: p.Convolution("y", "x", "w", stride=1.5), ["'y'", "stride", "whole"]),
        (lambda: p.Convolution("y", "x", "w", padding=-1), ["'y'", "padding", "0 or more"]),
        (lambda: p.Convolution("y", "x", "w", padding="same"), ["'y'", "padding", "'same'"]),
        (lambda: p.Eltwise("y", "ab", "sum"), ["'y'", "list"]),
        (lambda: p.Eltwise("y", ["a", "b", "c"], "sub"), ["'y'", "2 inputs"]),
        (lambda: p.Reshape("y", "x", (-1, -1)), ["'y'", "at most one -1"]),
        (lambda: p.Data("y", [[1], [1, 2]]), ["'y'", "array"]),
        (lambda: p.Data("y", [1e300]), ["'y'", "f32", "rescale"]),
        (lambda: p.InputLayout("y", (1, 3)), ["'y'", "Layout("]),
        (lambda: p.Softmax(3, "x"), ["Softmax", "id"]),
        (lambda: cldnn.Layout("float32", "bfyx", (1,)), ["'float32'", "f32"]),
        (lambda: cldnn.Layout("f32", "nchw", (1,)), ["'nchw'", "bfyx"]),
        (lambda: cldnn.Topology([relu("y", "x")]), ["list", "*"]),
        (lambda: cldnn.compile(cldnn.Topology(), "reference"), ["empty", "add"]),
        (lambda: cldnn.compile([relu("y", "x")], "reference"), ["list", "Topology"]),
    ],
)
def test_a_bad_argument(make, phrases):
    with refused(*phrases):
        make()


@pytest.mark.parametrize(
    ("options", "phrases"),
    [
        ({"outputs": ["porduct"]}, ["'porduct'", "did you mean 'product'"]),
        ({"outputs": []}, ["outputs", "one or more"]),
        ({"optimise": False}, ["'optimise'", "did you mean 'optimize'"]),
        ({"precision": "f64"}, ["'f64'", "f16"]),
        ({"kernels": {"porduct": "contraction_general"}}, ["'porduct'", "did you mean 'product'"]),
        ({"kernels": {"product": "depthwise"}}, ["node 'product'", "'depthwise'", "contraction_general"]),
        ({"kernels": {"product": "matrix_vector"}}, ["node 'product'", "40 rows", "contraction_general"]),
        ({"kernels": {"product": ["contraction_general"]}}, ["kernels", "kernel name"]),
    ],
)
def test_a_bad_build_option(engine, options, phrases):
    with refused(*phrases):
        cldnn.compile(cldnn.Topology(declared("x", 40, 40), p.Gemm("product", "x", "x")), engine, **options)


def test_a_tensor_too_large_for_the_device(engine):
    with refused("node 'x'", "too large", "smaller batch"):
        cldnn.Program(engine, cldnn.Topology(declared("x", 2**20, 2**20), relu("y", "x")))


def test_a_network_too_large_for_the_device(engine, monkeypatch):
    monkeypatch.setattr(
        engine._backend, "description", replace(engine._backend.description, global_memory=6000)
    )
    with refused("node 'y'", "8,000 bytes", "smaller batch"):
        cldnn.Program(engine, cldnn.Topology(declared("x", 1000), relu("y", "x")))


@pytest.fixture(params=["device", "reference"])
def network(request, engine):
    topology = cldnn.Topology(
        p.InputLayout("a", cldnn.Layout("f32", "yxfb", X.shape)),
        declared("b", *X.shape),
        p.Eltwise("y", ["a", "b"], "sum"),
    )
    return cldnn.compile(topology, engine if request.param == "device" else "reference")


@pytest.mark.parametrize(
    ("inputs", "phrases"),
    [
        ({}, ["node 'b'", "missing", "(2, 3, 4)"]),
        ({"b": X, "c": X}, ["no input 'c'", "['a', 'b']"]),
        ({"b": X.T}, ["node 'b'", "(4, 3, 2)", "(2, 3, 4)"]),
        ({"b": X[0]}, ["node 'b'", "(3, 4)", "(2, 3, 4)"]),
        ({"b": X[:0]}, ["node 'b'", "(0, 3, 4)", "(2, 3, 4)"]),
        ({"b": torch.tensor(X).to(torch.float8_e5m2)}, ["node 'b'", "Float8_e5m2", "NumPy array"]),
        ({"b": None}, ["node 'b'", "real numbers"]),
        ({"b": X.astype(str)}, ["node 'b'", "real numbers"]),
        ({"b": X * 1j}, ["node 'b'", "complex", "real numbers"]),
        ({"b": [[1], [1, 2]]}, ["node 'b'", "NumPy array"]),
        ({"b": np.ma.masked_less(X, 0)}, ["node 'b'", "masked", "filled"]),
        ({"b": np.full(X.shape, 1e300)}, ["node 'b'", "1e+300", "rescale"]),
    ],
)
def test_a_refused_run_changes_nothing(network, inputs, phrases):
    network.run({"a": X, "b": X})
    earlier = network.execute()["y"]
    with refused(*phrases):
        network.run({"a": -X, **inputs})
    assert_array_equal(earlier.numpy(), 2 * X)
    assert_array_equal(network.execute()["y"].numpy(), 2 * X)


def test_executing_before_every_input_is_set(network):
    network.set_input_data("a", X)
    with refused("node 'b'", "missing"):
        network.execute()
    network.set_input_data("b", X)
    assert_array_equal(network.execute()["y"].numpy(), 2 * X)


def test_running_on_a_bare_array(network):
    with refused("dict", "['a', 'b']"):
        network.run(X)


ARRAYS_AS_USERS_HAVE_THEM = {
    "float64": X.astype(np.float64),
    "float16": X.astype(np.float16),
    "transposed": np.ascontiguousarray(X.T).T,
    "reversed": X[::-1].copy()[::-1],
    "strided": np.repeat(X, 2, axis=2)[..., ::2],
    "read-only": np.frombuffer(X.tobytes(), np.float32).reshape(X.shape),
    "unaligned": np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape),
    "big-endian": X.astype(">f4"),
    "lists": X.tolist(),
    "integers": X.astype(int),
    "a tensor": torch.tensor(X.T).permute(2, 1, 0),
    "a parameter": torch.nn.Parameter(torch.tensor(X)),
    "a list of tensors": list(torch.tensor(X)),
}


@pytest.mark.parametrize("kind", ARRAYS_AS_USERS_HAVE_THEM)
def test_any_real_array_is_an_input(network, kind):
    array = ARRAYS_AS_USERS_HAVE_THEM[kind]
    assert_array_equal(network.run({"a": array, "b": array})["y"], 2 * X, strict=True)


@pytest.mark.parametrize("source", [p.Data, p.MutableData])
@pytest.mark.parametrize("kind", [kind for kind in ARRAYS_AS_USERS_HAVE_THEM if kind != "integers"])
def test_any_float_array_can_be_stored(engine, source, kind):
    primitives = [source("w", ARRAYS_AS_USERS_HAVE_THEM[kind]), p.Reorder("y", "w", dtype="f32")]
    assert_array_equal(run(engine, primitives, {}), X, strict=True)


@pytest.mark.parametrize("value", [256, -1, 0.5, np.nan])
def test_an_integer_input_is_never_wrapped_or_rounded(engine, value):
    topology = topology_of([p.Reorder("y", "x", dtype="f32")], {"x": np.zeros(1, np.uint8)})
    network = cldnn.compile(topology, engine)
    with refused("node 'x'", "u8 cannot hold"):
        network.run({"x": [value]})
    assert network.run({"x": [255.0]})["y"] == 255


def test_an_integer_input_that_nothing_reads_does_not_stop_the_build(engine):
    inputs = {"x": X, "labels": np.array([1, 2], np.int32)}
    topology = topology_of([relu("y", "x")], inputs)
    assert cldnn.validate(topology) == []
    assert_array_equal(cldnn.compile(topology, engine).run(inputs)["y"], np.maximum(X, 0))
