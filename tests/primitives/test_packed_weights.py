"""Matrices that stay packed on the device, and the kernels that multiply by them."""

from dataclasses import replace

import numpy as np
import pytest

import cldnn
from cldnn import primitives as p
from cldnn.compiler import pipeline
from cldnn.kernel_selector.candidates.gpu import encoded_vectors
from cldnn.kernel_selector.device import DotProduct
from support import assert_close, executable_of, normal, refused, run, topology_of
from support.blocks import QUANTIZED, TYPES, random_blocks
from support.devices import DESCRIBED, GROUPS_OF_ONE, NVIDIA
from support.named_sizes import SymbolicNetwork

PRODUCT = p.Gemm("y", "x", "w", transpose_b=True)


def columns_for(type):
    return 512 if "K" in type else 96 if type in QUANTIZED else 75


def described_as(engine, **changes):
    other = cldnn.Engine()
    other._backend = object.__new__(type(engine._backend))
    vars(other._backend).update(
        vars(engine._backend), description=replace(engine._backend.description, **changes)
    )
    return other


def as_gpu(engine):
    is_cpu = engine._backend.description.is_cpu
    return described_as(engine, is_cpu=False, vector_width=4, compute_units=20) if is_cpu else engine


def rounded_to_bytes(x, block):
    blocks = x.reshape(len(x), -1, block)
    peaks = np.abs(blocks).max(2, keepdims=True)
    return (np.rint(blocks * (np.float32(127) / peaks)) * (peaks / 127)).reshape(x.shape)


@pytest.mark.parametrize("type", TYPES)
def test_rows_are_looked_up(each_engine, rng, type):
    stored, values = random_blocks(rng, type, 21, columns_for(type))
    ids = np.array([20, 0, 7, 7], np.int32)
    primitives = [p.BlockQuantizedData("w", stored, type), p.Gather("y", "w", "ids")]
    assert_close(run(each_engine, primitives, {"ids": ids}), values[ids], 1e-6)


@pytest.mark.parametrize("rows", [1, 3, 13])
@pytest.mark.parametrize("type", TYPES)
@pytest.mark.cases(5)
def test_products(engine, request, rng, type, rows):
    if rows == 3 and type not in ("F16", "Q5_K"):
        request.getfixturevalue("only_thorough")
    stored, values = random_blocks(rng, type, 77, columns_for(type))
    x = normal(rng, rows, values.shape[1])
    network = cldnn.compile(topology_of([p.BlockQuantizedData("w", stored, type), PRODUCT], {"x": x}), engine)
    assert_close(network.run({"x": x})["y"], x @ values.T)
    if engine._backend.description.is_cpu:
        assert network.program.nodes["y"].kernel == "encoded_tiles"


@pytest.mark.parametrize("rows", [1, 13])
@pytest.mark.parametrize("type", QUANTIZED)
@pytest.mark.cases(8)
def test_rounded_inputs(engine, rng, type, rows):
    """Against the same rounding in NumPy, so that the tolerance stays that of f32."""
    device = engine._backend.description
    if not (device.is_cpu and device.dot_product in (DotProduct.pmaddwd, DotProduct.vnni)):
        pytest.skip("only x86 rounds")
    stored, values = random_blocks(rng, type, 77, columns_for(type))
    x = normal(rng, rows, values.shape[1])
    x[0, :32] = -3  # The largest sums that 16 bits have to hold.
    primitives = [p.BlockQuantizedData("w", stored, type, rounds_inputs=True), PRODUCT]
    expected = rounded_to_bytes(x, 16 if type == "Q6_K" else 32) @ values.T
    assert_close(run(engine, primitives, {"x": x}), expected)


@pytest.mark.parametrize("type", QUANTIZED)
@pytest.mark.cases(3)
def test_rounded_inputs_on_a_gpu(engine, monkeypatch, rng, type):
    """A device without the instruction runs the same kernel by shifts."""
    monkeypatch.setattr(encoded_vectors, "_DOT_PRODUCTS", {DotProduct.dp4a, DotProduct.shifts})
    gpu = as_gpu(engine)
    if gpu._backend.description.dot_product != DotProduct.dp4a:
        gpu = described_as(gpu, dot_product=DotProduct.shifts)
    stored, values = random_blocks(rng, type, 777, columns_for(type))
    x = normal(rng, 2, values.shape[1])
    topology = topology_of([p.BlockQuantizedData("w", stored, type, rounds_inputs=True), PRODUCT], {"x": x})
    network = cldnn.compile(topology, gpu, kernels={"y": "encoded_vectors"})
    assert_close(network.run({"x": x})["y"], rounded_to_bytes(x, 16) @ values.T)
    x[0], x[1, 40] = 0, np.nan
    zeros, spoilt = network.run({"x": x})["y"]
    assert (zeros.any(), np.isnan(spoilt).all()) == (False, True)


@pytest.mark.parametrize("type", ["Q4_0", "Q5_1", "Q8_0", "Q6_K"])
def test_the_extreme_codes_do_not_saturate(engine, type):
    size = {"Q4_0": 18, "Q5_1": 24, "Q8_0": 34, "Q6_K": 210}[type]
    blocks = np.full((16, size), 127 if type == "Q8_0" else 255, np.uint8)
    factors = blocks[:, 208:] if type == "Q6_K" else blocks[:, : 4 if type == "Q5_1" else 2]
    factors.view(np.float16)[:] = 1
    value, columns = {"Q4_0": (7, 32), "Q5_1": (32, 32), "Q8_0": (127, 32), "Q6_K": (-31, 256)}[type]
    x = np.full((2, columns), [[1], [-1]], np.float32)
    y = run(engine, [p.BlockQuantizedData("w", blocks, type, rounds_inputs=True), PRODUCT], {"x": x})
    assert_close(y, np.full((2, 16), [[value * columns], [-value * columns]]))


@pytest.mark.parametrize("rows", [1, 6])
def test_zeros_and_nan_in_rounded_inputs(engine, rng, rows):
    stored, _ = random_blocks(rng, "Q4_0", 16, 64)
    x = np.zeros((rows, 64), np.float32)
    network = cldnn.compile(
        topology_of([p.BlockQuantizedData("w", stored, "Q4_0", rounds_inputs=True), PRODUCT], {"x": x}),
        engine,
    )
    assert not network.run({"x": x})["y"].any()
    for planted in np.nan, np.inf:
        x[0, 40] = planted
        y = network.run({"x": x})["y"]
        assert not np.isfinite(y[0]).any()
        assert not y[1:].any()


@pytest.mark.parametrize(("rows", "kernel"), [(1, "encoded_vectors"), (3, "encoded_vectors"), (70, None)])
@pytest.mark.parametrize("type", TYPES)
def test_the_kernels_for_gpus(engine, request, rng, type, rows, kernel):
    if rows > 1 and type not in ("BF16", "Q5_K"):
        request.getfixturevalue("only_thorough")
    stored, values = random_blocks(rng, type, 77, 1283 if type not in QUANTIZED else 1280)
    x, forced = normal(rng, rows, values.shape[1]), {"y": kernel or "contraction_local"}
    y = run(as_gpu(engine), [p.BlockQuantizedData("w", stored, type), PRODUCT], {"x": x}, kernels=forced)
    assert_close(y, x @ values.T)


def gated_block(rng, type, width, inner):
    """A norm, a gated feed-forward block and a residual; and their value."""
    shapes = {"gate": (inner, width), "up": (inner, width), "down": (width, inner)}
    blocks = {id: random_blocks(rng, type, *shape, spread=0.1) for id, shape in shapes.items()}
    scale = normal(rng, width)
    primitives = [
        *(p.BlockQuantizedData(id, stored, type) for id, (stored, _) in blocks.items()),
        p.Data("scale", scale),
        p.RmsNorm("normed", "x", "scale"),
        p.Gemm("g", "normed", "gate", transpose_b=True),
        p.Gemm("u", "normed", "up", transpose_b=True),
        p.Activation("silu", "g", "silu"),
        p.Eltwise("gated", ["silu", "u"], "prod"),
        p.Gemm("d", "gated", "down", transpose_b=True),
        p.Eltwise("y", ["x", "d"], "sum"),
    ]

    def expected(x):
        normed = x / np.sqrt(np.mean(x.astype(np.float64) ** 2, 1, keepdims=True) + 1e-5) * scale
        g, u = (normed @ blocks[id][1].T for id in ("gate", "up"))
        return x + (g / (1 + np.exp(-g)) * u) @ blocks["down"][1].T

    return primitives, expected


@pytest.mark.parametrize("disguise", [lambda engine: engine, as_gpu], ids=["own", "gpu"])
@pytest.mark.parametrize(("type", "width"), [("Q4_0", 96), ("F16", 75)])
def test_a_gated_block_takes_two_launches_for_one_row(engine, rng, type, width, disguise):
    primitives, expected = gated_block(rng, type, width, 160)
    x = normal(rng, 1, width)
    network = cldnn.compile(topology_of(primitives, {"x": x}), disguise(engine))
    assert_close(network.run({"x": x})["y"], expected(x))
    assert len(executable_of(network.program).steps) == 2


@pytest.mark.parametrize(
    "options", [{"optimize": False}, {"kernels": {"d": "prologue_general"}}, {"format": "yxfb"}]
)
@pytest.mark.cases(1)
def test_build_options(engine, rng, options):
    primitives, expected = gated_block(rng, "Q5_0", 96, 160)
    x = normal(rng, 5, 96)
    assert_close(run(engine, primitives, {"x": x}, **options), expected(x))


@pytest.mark.parametrize("precision", ["f16", "bf16"])
def test_narrow_precisions(engine, rng, precision):
    primitives, expected = gated_block(rng, "Q8_0", 96, 160)
    x = normal(rng, 40, 96)
    assert_close(run(engine, primitives, {"x": x}, precision=precision), expected(x), 2e-2)


def test_any_number_of_rows(engine, rng):
    primitives, expected = gated_block(rng, "Q4_1", 96, 160)
    topology = cldnn.Topology(p.InputLayout("x", cldnn.Layout("f32", "bfyx", ("rows", 96))), *primitives)
    network = SymbolicNetwork(topology, engine, {"rows": 32})
    for rows in (9, 1, 2, 131, 0):
        x = normal(rng, rows, 96)
        assert_close(network.run({"x": x})["y"], expected(x))


@pytest.mark.parametrize("precision", ["f32", "f16"])
@pytest.mark.parametrize(
    "device", [*DESCRIBED.values(), NVIDIA, GROUPS_OF_ONE], ids=[*DESCRIBED, "portable", "one"]
)
def test_they_stay_packed_on_every_device(rng, device, precision):
    primitives, _ = gated_block(rng, "Q4_0", 512, 1024)
    options, packed = cldnn.BuildOptions(precision=precision), 3 * 512 * 1024 * 18 // 32
    for rows in (1, 256):
        graph = pipeline.checked_graph(list(topology_of(primitives, {"x": normal(rng, rows, 512)})), options)
        schedule = pipeline.compile_graph(graph, options, device)
        assert packed <= sum(place.nbytes for place in schedule.persistents) < 1.02 * packed
        kernels = {choice.kernel for choice in schedule.choices.values()}
        if rows > 1 and precision == "f16" and device.tensor_cores:
            assert kernels & {"tensor_warps", "tensor_warpgroups", "tensor_persistent"}


def test_other_readers_get_the_values(engine, rng):
    stored, values = random_blocks(rng, "Q4_0", 32, 64)
    x = normal(rng, 3, 32)
    primitives = [
        p.BlockQuantizedData("w", stored, "Q4_0"),
        p.Gemm("plain", "x", "w"),
        p.Softmax("rows", "w", 1),
    ]
    network = cldnn.compile(topology_of(primitives, {"x": x}), engine, outputs=["plain", "rows", "w"])
    outputs = network.run({"x": x})
    assert_close(outputs["plain"], x @ values)
    assert_close(outputs["rows"], np.exp(values) / np.exp(values).sum(1, keepdims=True))
    assert_close(outputs["w"], values, 1e-7)


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize(("dtype", "points"), [(np.int8, 0), (np.uint8, 120), (np.int8, "each")])
def test_int8_weights_with_float_inputs_stay_packed(engine, rng, dtype, points, rows):
    integers = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, (200, 300)).astype(dtype)
    scales = rng.uniform(0.01, 0.02, 200).astype(np.float32)
    points = rng.integers(-20, 20, 200) if points == "each" else np.full(200, points)
    x, bias = normal(rng, rows, 300), normal(rng, 200)
    primitives = [
        p.Data("stored", integers, cldnn.Quantization(scales, points)),
        p.Data("b", bias),
        p.Reorder("w", "stored", dtype="f32"),
        p.FullyConnected("y", "x", "w", "b"),
    ]
    network = cldnn.compile(topology_of(primitives, {"x": x}), engine)
    assert_close(network.run({"x": x})["y"], x @ ((integers - points[:, None]) * scales[:, None]).T + bias)
    assert network.program.device_bytes - network.program.activation_bytes < 1.2 * integers.nbytes


def test_a_frozen_matrix_passes_gradients_on(engine, rng):
    stored, values = random_blocks(rng, "Q8_0", 5, 32)
    x, first, target = normal(rng, 4, 6), normal(rng, 32, 6), normal(rng, 4, 5)
    primitives = [
        p.MutableData("first", first),
        p.BlockQuantizedData("w", stored, "Q8_0"),
        p.FullyConnected("h", "x", "first"),
        p.FullyConnected("y", "h", "w"),
    ]
    trainer = cldnn.Trainer(
        engine, topology_of(primitives, {"x": x}), cldnn.MeanSquaredError("y"), cldnn.SGD(0.1)
    )
    trainer.step({"x": x}, target)
    grad = 2 * (x @ first.T @ values.T - target) / target.size
    assert_close(trainer.read("first"), first - 0.1 * (grad @ values).T @ x)


def test_bad_blocks_are_refused():
    with refused("'w'", "Q4_0", "18 bytes"):
        p.BlockQuantizedData("w", np.zeros((4, 20), np.uint8), "Q4_0")
    with refused("'w'", "uint8"):
        p.BlockQuantizedData("w", np.zeros((4, 18), np.float32), "Q4_0")
    with refused("'w'", "Q2_K"):
        p.BlockQuantizedData("w", np.zeros((4, 84), np.uint8), "Q2_K")
