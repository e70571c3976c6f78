"""Every key of the implementation map and every candidate kernel, against the NumPy meaning.

The cases come from the registries, so an entry without a sample fails here.
"""

from functools import cache
from itertools import product

import numpy as np
import pytest

import cldnn
from cldnn import primitives as p
from cldnn.compiler import pipeline
from cldnn.impls import IMPLEMENTATIONS
from cldnn.kernel_selector.candidates import CANDIDATES
from cldnn.kernel_selector.candidates.generic import column_fold
from cldnn.kernel_selector.device import TensorCores
from cldnn.primitives.core.dtypes import ALL_FLOATS, FLOATS, SMALL_INTEGERS, dtype_of, exact_dtype_of
from cldnn.primitives.core.loop_parts import LoopPart
from cldnn.primitives.ops.bit_cast import BitCast
from cldnn.primitives.ops.integer_products import IntegerProduct
from cldnn.primitives.ops.recomputed_attention import RecomputedAttention
from support import TOLERANCES, assert_close, assert_within_one_step, normal, run
from support.onnx_models import model_of
from support.samples import IMAGE, OVERLAPPING, SAMPLES, SAMPLES_BY_DTYPE

ENGINE_TYPE = cldnn.Engine()._backend.description.engine
# Between them, each kernel meets floats and integers, and its vectors lie along and across each axis.
VARIANTS = [("f32", "byxf"), ("f16", "bfyx"), ("f32", "yxfb"), ("u8", "byxf")]
QUICK_SAMPLES = 1
"""Of each variant."""
BYTES = [("u8", "byxf"), ("i8", "bfyx"), ("u8", "yxfb"), ("i8", "byxf")]
HALVES = [("f16", "byxf"), ("f16", "bfyx"), ("f32", "byxf", "f16")]
BFLOATS = [("bf16", "byxf"), ("bf16", "bfyx"), ("f32", "byxf", "bf16"), ("f32", "yxfb", "bf16")]
RARE = "bf16", "f64", "i4", "u4", "u16", "u32", "u64"
"""They differ from the other types mostly in their loads and stores, so a few primitives show enough."""
COMMON = p.Convolution, p.Pooling, p.Softmax, p.Permute
PACKED = "encoded_tiles", "encoded_vectors", "prologue_general", "prologue_tiles", "prologue_vectors"
OWN_VARIANTS = {
    "int8_registers": BYTES,
    "int8_local": BYTES,
    "int8_amx": BYTES,
    "bf16_registers": BFLOATS,
    "bf16_amx": BFLOATS,
    "attention_amx": BFLOATS,
    "window_patches": [("f32", "byxf"), ("f16", "byxf"), ("i8", "byxf"), ("u8", "byxf")],
    "window_rows": [("f32", "byxf")] * 4,
    "separable_rows": [("f32", "byxf")] * 4,
    "separable_general": [("f32", "byxf")] * 4,
    "winograd": [*VARIANTS[:3], ("f16", "byxf")],
    "tensor_warps": [*HALVES[:2], ("f32", "byxf", "tf32"), ("u8", "byxf")],
    "tensor_warpgroups": [*HALVES[1:], ("f32", "byxf", "tf32"), ("u8", "byxf")],
    "tensor_persistent": [*HALVES[:2], ("f32", "byxf", "tf32"), ("u8", "byxf")],
    "attention_general": [*VARIANTS[:3], ("f16", "byxf")],
    "attention_registers": [*VARIANTS[:3], ("bf16", "byxf")],
    "attention_local": [*VARIANTS[:3], ("f16", "byxf")],
    "chained_registers": [*VARIANTS[:3], ("bf16", "byxf")],
    "chained_local": [*VARIANTS[:3], ("f16", "byxf")],
    "attention_split": [*VARIANTS[:3], ("f16", "byxf")],
    **dict.fromkeys(PACKED, (("f32", "bfyx"), ("f32", "bfyx", "f16"), ("f32", "yxfb"), ("f32", "byxf"))),
    "attention_tensor": [*HALVES, ("f32", "bfyx", "f16")],
    "attention_persistent": [*HALVES, ("f32", "bfyx", "f16")],
}
TENSOR_CORES = {
    "tensor_warps": TensorCores.warp,
    "tensor_warpgroups": TensorCores.warpgroup,
    "attention_tensor": TensorCores.warp,
    "tensor_persistent": TensorCores.warpgroup,
    "attention_persistent": TensorCores.warpgroup,
}


def instantiate(sample, dtype, format):
    rng = np.random.default_rng(0)

    def values(id, shape):
        if id == "labels":
            return rng.integers(0, sample.inputs["x"][1], shape)
        if id == "argmax":
            return run("reference", [p.PoolingArgmax("y", "x", **OVERLAPPING)], {"x": normal(rng, *IMAGE)})
        if dtype in ALL_FLOATS:
            array = normal(rng, *shape, dtype="f32" if id in ("m", "v", "step") else dtype)
        elif dtype == "bool":
            array = rng.random(shape) < 0.5
        else:
            array = rng.integers(max(dtype.limits[0], -100), min(dtype.limits[1], 100), shape).astype(
                dtype.numpy
            )
        return np.abs(array) if id in ("variance", "v", "step") else array

    def quantization(id):
        """Weights are small, so that their sums stay in the input's range."""
        is_plain = id in ("labels", "argmax") or isinstance(sample.primitive, IntegerProduct | BitCast)
        if dtype not in SMALL_INTEGERS or is_plain:
            return None
        return (
            cldnn.Quantization(0.001, 128 * (dtype == "u8")) if id == "w" else cldnn.Quantization(0.043, 37)
        )

    def constant(id, array):
        return p.Data.sharing(id, array) if dtype == "f64" else p.Data(id, array, quantization(id))

    def layout(id, array):
        return cldnn.Layout(exact_dtype_of(array), format, array.shape, quantization(id))

    inputs = {id: values(id, shape) for id, shape in sample.inputs.items()}
    constants = [constant(id, values(id, shape)) for id, shape in sample.constants.items()]
    variables = [p.MutableData(id, values(id, shape)) for id, shape in sample.variables.items()]
    sources = [p.InputLayout(id, layout(id, array)) for id, array in inputs.items()]
    return cldnn.Topology(*sources, *constants, *variables, *sample.before, sample.primitive), inputs


def outcomes(network, sample, inputs):
    """The outputs and the variables after one run, at a rate that makes the updates large."""
    network.learning_rate, network.weight_decay = 0.5, 0.25
    return network.run(inputs) | {id: network.read(id) for id in sample.variables}


def check_non_finite(network, reference, sample, inputs, tolerance):
    """In the first sample. The clean run that follows shows that they leave no trace."""
    rng = np.random.default_rng(0)
    for planted in ([np.nan, np.inf, -np.inf], [np.inf], [-np.inf]):
        x = inputs["x"].copy()
        first = x[0] if x.ndim > 1 else x
        first.flat[rng.integers(0, first.size, 1 + first.size // 50)] = rng.permutation(planted)
        actual, expected = (each.run(inputs | {"x": x})["y"] for each in (network, reference))
        if sample.primitive.weight_ids or "key" in inputs:
            is_touched = ~np.isfinite(expected).all(tuple(range(1, expected.ndim)), keepdims=True)
            expected = np.where(is_touched & np.isnan(actual), np.nan, expected)
        if isinstance(sample.primitive, RecomputedAttention) and sample.primitive.sums_over_queries:
            # The reference multiplies a masked query by zero, where a kernel skips it.
            expected = np.where(np.isnan(expected), actual, expected)
        assert_close(actual, expected, tolerance)


def check(engine, sample, dtype, format, kernel=None, precision="f32"):
    topology, inputs = instantiate(sample, cldnn.DType(dtype), format)
    kernels = {"y": kernel} if kernel else None
    network = cldnn.compile(topology, engine, format=format, kernels=kernels, precision=precision)
    assert kernel in (None, network.program.nodes["y"].kernel)
    reference = cldnn.compile(topology, "reference")
    tolerance = (
        None
        if precision == "f32"
        else TOLERANCES[cldnn.DType("bf16" if precision == "bf16" else "f16").numpy]
    )
    # Oclgrind is slow, and these values take no other path through memory.
    if dtype in FLOATS and not sample.variables and "Oclgrind" not in engine.name:
        check_non_finite(network, reference, sample, inputs, tolerance)
    actual = outcomes(network, sample, inputs)
    for id, expected in outcomes(reference, sample, inputs).items():
        assert actual[id].dtype == expected.dtype
        if dtype_of(expected) in SMALL_INTEGERS:
            assert_within_one_step(actual[id], expected)
        else:
            assert_close(actual[id], expected, tolerance)


@cache
def candidates(description, position, dtype, format, precision):
    """The kernels that apply to a sample. Asking needs no build."""
    topology, _ = instantiate(SAMPLES[position], cldnn.DType(dtype), format)
    options = cldnn.BuildOptions(format=format, precision=precision)
    if isinstance(SAMPLES[position].primitive, p.CustomKernel) and description.engine == "gles":
        return []
    if cldnn.validate(topology) or (dtype != "f32" and any(x.weight_ids for x in SAMPLES[position].before)):
        return []  # Rounding between two layers would be no single node's.
    schedule = pipeline.compile_graph(pipeline.checked_graph(list(topology), options), options, description)
    return list(schedule.choices["y"].ranking.seconds)


def variant_of(kernel, turn, narrow="f16"):
    return tuple(narrow if x == "f16" else x for x in (*OWN_VARIANTS.get(kernel, VARIANTS)[turn], "f32")[:3])


def check_served(engine, kernel, turn, thorough, narrow="f16"):
    dtype, format, precision = variant = variant_of(kernel, turn, narrow)
    served = [
        s for at, s in enumerate(SAMPLES) if kernel in candidates(engine._backend.description, at, *variant)
    ]
    if (kernel, dtype, ENGINE_TYPE) == ("as_written", "u8", "gles"):
        pytest.skip("only a CustomKernel takes bytes")
    assert served, "add a sample that this kernel applies to"
    # Builds are what takes time, so the variants share the samples out.
    for sample in served if thorough else served[turn % len(served) :: len(VARIANTS)][:QUICK_SAMPLES]:
        check(engine, sample, dtype, format, kernel, precision)


def keys_of(engine_type):
    return [x for x in IMPLEMENTATIONS if x.engine == engine_type and not issubclass(x.primitive, LoopPart)]


@pytest.mark.parametrize(
    "key",
    keys_of(ENGINE_TYPE),
    ids=lambda key: f"{key.primitive.__name__}-{key.dtype}-{key.format}",
)
def test_key(engine, request, key):
    # Without --thorough, f32 runs in every format, and the other types take the formats in turn.
    in_turn = [*cldnn.Format][
        ([*cldnn.DType].index(key.dtype) + len(key.primitive.__name__)) % len(cldnn.Format)
    ]
    if (key.dtype != "f32" and key.format != in_turn) or (key.dtype in RARE and key.primitive not in COMMON):
        request.getfixturevalue("only_thorough")
    if key.dtype == "f64" and not engine._backend.description.has_doubles:
        pytest.skip("the device has no doubles")
    samples = [sample for sample in SAMPLES if type(sample.primitive) is key.primitive]
    assert samples, "add a sample of this primitive"
    check(engine, SAMPLES_BY_DTYPE.get((key.primitive, key.dtype), samples[0]), key.dtype, key.format)


KERNELS = [candidate.name for candidate in CANDIDATES if candidate.name != "end_of_step"]
TURNS = [*product(KERNELS, range(len(VARIANTS)))]


def skip_unless_it_runs(kernel, description):
    if not any(x.name == kernel and description.engine in x.engines for x in CANDIDATES):
        pytest.skip("it is for another engine")
    if kernel.endswith(("_registers", "_rows", "_tiles", "separable_general")) and not description.is_cpu:
        pytest.skip("it is for CPUs")
    if kernel == "bf16_registers" and not description.multiplies_bfloats:
        pytest.skip("it is for CPUs with AVX-512 BF16")
    if kernel.endswith("_amx") and not (description.is_cpu and description.has_amx):
        pytest.skip("it is for CPUs with AMX")
    if kernel.endswith("_vectors") and description.is_cpu:
        pytest.skip("a CPU's weights are laid out for its own kernel")
    if kernel == "reduction_columns" and description.max_work_group < column_fold._GROUP_SIZE:
        pytest.skip("the device is too small")
    if description.tensor_cores < TENSOR_CORES.get(kernel, TensorCores.none):
        pytest.skip(f"it is for {TENSOR_CORES[kernel].hardware}")


@pytest.mark.parametrize(("kernel", "turn"), TURNS)
def test_candidate(engine, pytestconfig, kernel, turn):
    skip_unless_it_runs(kernel, engine._backend.description)
    check_served(engine, kernel, turn, pytestconfig.getoption("thorough"))


@pytest.mark.parametrize(("kernel", "turn"), [pair for pair in TURNS if "f16" in variant_of(*pair)])
def test_candidate_in_bf16(engine, request, kernel, turn):
    skip_unless_it_runs(kernel, engine._backend.description)
    if kernel not in TENSOR_CORES:
        request.getfixturevalue("only_thorough")
    check_served(engine, kernel, turn, request.config.getoption("thorough"), "bf16")


@pytest.mark.parametrize("width", [3, 17_000])
def test_the_parts_of_a_loop(engine, rng, width):
    """They exist only together. Values of each width are carried and stacked, by one group or by several."""
    kinds = {"a": "uint8", "b": "float16", "c": "float", "d": "int64"}

    def listed(form):
        return ", ".join(form.format(name=name, kind=kind) for name, kind in kinds.items())

    moves = " ".join(f"{x}_new = Identity ({x}_row) {x}_item = Identity ({x}_old)" for x in kinds)
    model = model_of(f"""({listed("{kind}[?] {name}")}, {listed("{kind}[8, ?] {name}_rows")})
        => ({listed("{kind}[?] {name}_last")}, {listed("{kind}[8, ?] {name}_all")}) {{
        {listed("{name}_last")}, {listed("{name}_all")} = Scan ({listed("{name}")}, {listed("{name}_rows")}) <
            num_scan_inputs = 4, scan_output_directions = [0, 1, 0, 1],
            body = body ({listed("{kind}[] {name}_old")}, {listed("{kind}[] {name}_row")})
            => ({listed("{kind}[] {name}_new")}, {listed("{kind}[] {name}_item")}) {{ {moves} }}> }}""")
    shapes = {"a": (5, np.uint8), "b": (7, np.float16), "c": (width, np.float32), "d": (2, np.int64)}
    values = {name: rng.integers(0, 200, (9, size)).astype(dtype) for name, (size, dtype) in shapes.items()}
    values["d"] += 2**40
    network = cldnn.compile(model, engine)
    outputs = network.run(
        {k: x[0] for k, x in values.items()} | {f"{k}_rows": x[1:] for k, x in values.items()}
    )
    assert "end_of_step" in {node.kernel for node in network.program.nodes.values()}
    for (name, x), way in zip(values.items(), [1, -1, 1, -1], strict=True):
        assert np.array_equal(outputs[f"{name}_last"], x[-1])
        assert np.array_equal(outputs[f"{name}_all"], x[:-1][::way])
