"""Every candidate kernel, forced on named sizes: one executable serves them all, with the NumPy meaning."""

import math

import numpy as np
import pytest

import cldnn
from cldnn import primitives as p
from cldnn.compiler import size_classes
from cldnn.kernel_selector.candidates import CANDIDATES
from cldnn.kernel_selector.candidates.generic import column_fold
from cldnn.kernel_selector.device import TensorCores
from cldnn.primitives.core.formulas import Reduce
from cldnn.primitives.expr.expression import RESULT, Coordinate, Read, select
from cldnn.primitives.ops.fused_attention import FusedAttention
from support import TOLERANCES, assert_close, assert_within_one_step, normal
from support.named_sizes import SymbolicNetwork, poison_new_buffers, shape_at
from support.samples import Sample

# The first is what it is compiled for. The others are smaller, larger, ragged, single and empty.
SIZES = [
    {"b": 3, "h": 20, "w": 24, "m": 70, "n": 96, "k": 160},
    {"b": 2, "h": 7, "w": 5, "m": 13, "n": 7, "k": 21},
    {"b": 1, "h": 1, "w": 1, "m": 1, "n": 1, "k": 1},
    {"b": 2, "h": 33, "w": 38, "m": 259, "n": 133, "k": 1031},
    {"b": 0, "h": 4, "w": 3, "m": 0, "n": 5, "k": 3},
    {"b": 5, "h": 1, "w": 9, "m": 128, "n": 64, "k": 64},
    {"b": 1, "h": 8, "w": 2, "m": 2, "n": 1, "k": 33},
]


def image(features):
    return ("b", features, "h", "w")


def convolution(features, filters, **window):
    weights = {"weights": filters, "biases": filters[:1]}
    return Sample(p.Convolution("y", "x", "weights", "biases", **window), {"x": image(features)}, weights)


def summed(shape, kept):
    fold = Reduce("y", ("x",), Read("x") * Read("x"), layout_of(shape).shape, kept, (shape[kept[0]],), "add")
    return Sample(fold, {"x": shape})


def layout_of(shape):
    return cldnn.Layout("f32", "bfyx", shape)


SAMPLES = {
    "broadcast": Sample(p.Eltwise("y", ["x", "a"], "max"), {"x": image(19), "a": ("b", 1, 1, "w")}),
    "permutation": Sample(p.Permute("y", "x", (2, 0, 3, 1)), {"x": image(5)}),
    "concatenation": Sample(p.Concatenation("y", ["x", "a"]), {"x": ("b", "m", 6), "a": ("b", "n", 6)}),
    "softmax": Sample(p.Softmax("y", "x", axis=-1), {"x": ("b", "k")}),
    "norm": Sample(p.Mvn("y", "x", axes=(2,)), {"x": ("b", "m", 48)}),
    "mean": Sample(p.Pooling("y", "x", "average"), {"x": image(24)}),
    "column sums": summed(("m", 24), (1,)),
    "row sums": summed(("b", 2, 1024, "w"), (1,)),
    "maxima": Sample(p.Pooling("y", "x", "max", size=3, stride=2, padding=1), {"x": image(16)}),
    "averages": Sample(
        p.Pooling("y", "x", "average_no_padding", size=3, stride=1, padding=1), {"x": image(8)}
    ),
    "depthwise": convolution(32, (32, 1, 3, 3), padding=1, groups=32),
    "strided depthwise": convolution(16, (16, 1, 3, 3), stride=2, padding=1, groups=16),
    "convolution": convolution(32, (40, 32, 3, 3), padding=1),
    "strided": convolution(19, (21, 19, 3, 2), stride=(2, 1), padding=((1, 2), (1, 1)), dilation=(1, 2)),
    "stem": convolution(3, (40, 3, 7, 7), stride=2, padding=3),
    "pointwise": convolution(32, (72, 32, 1, 1)),
    "separable": Sample(
        p.Convolution("y", "clipped", "v"),
        {"x": image(48)},
        {"weights": (48, 1, 3, 3), "v": (21, 48, 1, 1)},
        before=(
            p.Convolution("windows", "x", "weights", stride=(2, 1), padding=1, groups=48),
            p.Activation("clipped", "windows", "hard_swish"),
        ),
    ),
    "rows": Sample(p.Gemm("y", "x", "weights"), {"x": ("b", "m", 64)}, {"weights": (64, 72)}),
    "product": Sample(p.Gemm("y", "x", "a"), {"x": ("b", "m", "k"), "a": ("b", "k", "n")}),
    "scores": Sample(p.Gemm("y", "x", "a", transpose_b=True), {"x": ("b", "m", 32), "a": ("b", "n", 32)}),
    "over rows": Sample(p.Gemm("y", "x", "a", transpose_a=True), {"x": ("m", 40), "a": ("m", 72)}),
    "one row": Sample(p.Gemm("y", "x", "a"), {"x": (1, "k"), "a": ("k", "n")}),
    "filter gradient": Sample(
        p.ConvolutionGradWeights("y", "x", "grad", "weights", padding=1, output_gradient=True),
        {"x": image(32), "grad": image(40)},
        {"weights": (40, 32, 3, 3)},
    ),
    "masked attention": Sample(
        FusedAttention("y", ("x", "key", "value", "mask"), RESULT * 0.125 + Read("mask")),
        {
            "x": ("b", 2, "m", 32),
            "key": ("b", 2, "n", 32),
            "value": ("b", 2, "n", 80),
            "mask": ("b", 1, 1, "n"),
        },
    ),
    "attention": Sample(
        FusedAttention(
            "y", ("x", "key", "value"), select(Coordinate(2) % 3, RESULT, -math.inf), zeroes_nan=True
        ),
        dict.fromkeys(["x", "key", "value"], ("b", 2, "m", 16)),
    ),
}

MAPS, FOLDS = ["broadcast", "permutation", "concatenation"], ["softmax", "mean", "norm", "column sums"]
WINDOWS = ["depthwise", "maxima", "averages", "strided depthwise"]
WEIGHTED = ["strided", "convolution", "stem", "pointwise"]
PRODUCTS = ["product", *WEIGHTED, "rows", "scores", "over rows", "filter gradient"]
ATTENTIONS = ["masked attention", "attention"]


def uses(samples, *variants):
    """Each is a sample, a dtype, a format and a precision."""
    variants = variants or [("f32", "byxf"), ("f16", "bfyx")]
    return [(sample, *variant, "f32")[:4] for variant in variants for sample in samples]


ON_TENSOR_CORES = [
    *uses(PRODUCTS, ("f16", "byxf"), ("f16", "bfyx"), ("f32", "byxf", "f16")),
    *uses(WEIGHTED, ("u8", "byxf")),
]
USES = {
    "map_general": uses(MAPS[::-1]),
    "map_vector": uses(MAPS),
    "reduction_general": uses(FOLDS[::-1]),
    "reduction_vector": uses(FOLDS[1:] + FOLDS[:1]),
    "reduction_group": uses(FOLDS),
    "reduction_split": uses(["row sums"]),
    "reduction_columns": uses(["column sums", "mean"]),
    "window_general": uses(WINDOWS[2:] + WINDOWS[:2]),
    "window_vector": uses(WINDOWS[1:] + WINDOWS[:1]),
    "depthwise": uses(WINDOWS[::3]),
    "window_rows": uses(WINDOWS, ("f32", "byxf")),
    "window_patches": [*uses(WINDOWS, ("f32", "byxf"), ("f16", "byxf")), *uses(["maxima"], ("u8", "byxf"))],
    "contraction_general": uses(PRODUCTS),
    "contraction_registers": uses(PRODUCTS),
    "contraction_local": uses(PRODUCTS),
    "int8_registers": uses(WEIGHTED[1:], ("u8", "byxf"), ("i8", "bfyx")),
    "int8_local": uses(WEIGHTED[1:], ("u8", "byxf"), ("i8", "bfyx")),
    "bf16_registers": uses(["convolution", "pointwise", "scores"], ("bf16", "byxf"), ("bf16", "bfyx")),
    "int8_amx": uses(WEIGHTED[1:], ("u8", "byxf"), ("i8", "bfyx")),
    "bf16_amx": uses(["convolution", "pointwise", "scores"], ("bf16", "byxf"), ("bf16", "bfyx")),
    "im2col_gemm": uses([*WEIGHTED, "filter gradient"]),
    "tensor_warps": [*ON_TENSOR_CORES, *uses(PRODUCTS, ("f32", "byxf", "tf32"))],
    "tensor_warpgroups": ON_TENSOR_CORES,
    "tensor_persistent": [use for use in ON_TENSOR_CORES if use[0] != "strided"],  # That has few filters.
    "winograd": uses(["convolution", "filter gradient"]),
    "matrix_vector": uses(["one row"]),
    "vector_matrix": uses(["one row"], ("f32", "bfyx"), ("f16", "bfyx")),
    "attention_general": uses(ATTENTIONS, ("f32", "bfyx"), ("f16", "bfyx")),
    "attention_registers": uses(ATTENTIONS, ("f32", "bfyx"), ("f16", "bfyx")),
    "attention_amx": uses(ATTENTIONS, ("bf16", "bfyx")),
    "attention_local": uses(ATTENTIONS, ("f32", "bfyx"), ("f16", "bfyx")),
    "attention_persistent": uses(ATTENTIONS, ("f16", "bfyx"), ("f32", "bfyx", "f16")),
    "attention_tensor": uses(ATTENTIONS, ("f16", "bfyx"), ("f16", "byxf"), ("f32", "bfyx", "f16")),
    "separable_general": uses(["separable"], ("f32", "byxf")),
    "separable_rows": uses(["separable"], ("f32", "byxf")),
}
TESTED_ELSEWHERE = {
    "merge_sort",
    "segments_counting",
    "segments_sorting",
    "segment_fold",
    "as_written",
    "end_of_step",
    "chained_registers",
    "chained_local",
    "attention_split",
    "encoded_tiles",
    "encoded_vectors",
    "prologue_general",
    "prologue_tiles",
    "prologue_vectors",
}
TENSOR_CORES = {
    "tensor_warps": TensorCores.warp,
    "tensor_warpgroups": TensorCores.warpgroup,
    "attention_tensor": TensorCores.warp,
    "tensor_persistent": TensorCores.warpgroup,
    "attention_persistent": TensorCores.warpgroup,
}


def values(rng, shape, dtype):
    if dtype in ("u8", "i8"):
        return rng.integers(0 if dtype == "u8" else -100, 100, shape).astype(cldnn.DType(dtype).numpy)
    return normal(rng, *shape, dtype=dtype)


def topology_of(sample, rng, dtype, format):
    def quantization(id):
        """Weights are small, so that their sums stay in the input's range."""
        if dtype not in ("u8", "i8"):
            return None
        is_weights = id == "weights"
        return cldnn.Quantization(*((0.001, 128 * (dtype == "u8")) if is_weights else (0.043, 37)))

    inputs = (
        p.InputLayout(id, cldnn.Layout(dtype, format, shape, quantization(id)))
        for id, shape in sample.inputs.items()
    )
    constants = (
        p.Data(id, values(rng, shape, dtype), quantization(id)) for id, shape in sample.constants.items()
    )
    return cldnn.Topology(*inputs, *constants, *sample.before, sample.primitive)


def skip_unless_served(kernel, device):
    if kernel.endswith(("_registers", "_rows", "separable_general")) and not device.is_cpu:
        pytest.skip("it is for CPUs")
    if kernel == "bf16_registers" and not device.multiplies_bfloats:
        pytest.skip("it is for CPUs with AVX-512 BF16")
    if kernel.endswith("_amx") and not (device.is_cpu and device.has_amx):
        pytest.skip("it is for CPUs with AMX")
    if kernel == "reduction_columns" and device.max_work_group < column_fold._GROUP_SIZE:
        pytest.skip("the device is too small")
    if device.tensor_cores < TENSOR_CORES.get(kernel, TensorCores.none):
        pytest.skip(f"it is for {TENSOR_CORES[kernel].hardware}")


def test_every_candidate_has_a_use():
    assert {candidate.name for candidate in CANDIDATES} == USES.keys() | TESTED_ELSEWHERE


def pytest_generate_tests(metafunc):
    if "use" in metafunc.fixturenames:
        # Builds are what takes time. Only a GPU, where they are quick, has tensor cores.
        is_thorough = metafunc.config.getoption("thorough")
        cases = [
            pytest.param(kernel, use, id="-".join((kernel, *use)))
            for kernel, own in USES.items()
            for use in (own if is_thorough or kernel in TENSOR_CORES else own[:1])
        ]
        metafunc.parametrize(("kernel", "use"), cases)


def test_candidate(engine, monkeypatch, rng, kernel, use):
    skip_unless_served(kernel, engine._backend.description)
    poison_new_buffers(monkeypatch)
    monkeypatch.setattr(size_classes, "_CLASS_ENDS", (2**20,))  # On a small GPU, SIZES would span several.
    name, dtype, format, precision = use
    sample = SAMPLES[name]
    topology = topology_of(sample, rng, dtype, format)
    options = {"format": format, "precision": precision, "kernels": {"y": kernel}}
    network, reference = (
        SymbolicNetwork(topology, engine, SIZES[0], **options),
        cldnn.compile(topology, "reference"),
    )
    assert not network.compiled.specialised
    assert [node.kernel for node in network.compiled.nodes if node.id == "y"] == [kernel]
    for sizes in SIZES:
        inputs = {id: values(rng, shape_at(shape, sizes), dtype) for id, shape in sample.inputs.items()}
        if name in ("over rows", "filter gradient") and not sizes["b"]:
            assert not network.takes(inputs)  # Tiled kernels store from inside their main loop.
            continue
        actual = network.run(inputs)["y"]
        if not all(x.size for x in inputs.values()):
            assert not actual.any()  # It is empty too, or holds sums of no terms.
            continue
        expected = reference.run(inputs)["y"]
        if dtype in ("u8", "i8") and expected.size > 100:
            assert_within_one_step(actual, expected)
        elif dtype in ("u8", "i8"):
            np.testing.assert_allclose(actual.astype(int), expected, atol=1)
        else:
            assert_close(actual, expected, None if precision == "f32" else TOLERANCES[np.dtype("f2")])


def test_a_gather_keeps_its_stride_where_every_vector_is_full(engine, rng):
    x = p.InputLayout("x", cldnn.Layout("f32", "byxf", (1, "features", "h", "w")))
    topology = cldnn.Topology(x, p.Reorder("y", "x", "bfyx"))
    network = SymbolicNetwork(topology, engine, {"features": 32, "h": 32, "w": 32})
    for shape in (1, 4, 2, 16), (1, 3, 1, 8), (1, 4, 2, 15):
        values = normal(rng, *shape)
        np.testing.assert_array_equal(network.run({"x": values})["y"], values)
