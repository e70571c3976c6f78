"""The cost model picks one set of a kernel's parameters, but another device may pick any of them."""

import pytest
from test_every_kernel import check, instantiate

import cldnn
from cldnn import primitives as p
from cldnn.compiler import pipeline
from cldnn.kernel_selector import memo, selector
from cldnn.kernel_selector.candidates.cpu import register_tiles
from cldnn.kernel_selector.candidates.generic import group_fold
from cldnn.kernel_selector.candidates.gpu import local_tiles
from cldnn.kernel_selector.device import EngineType
from cldnn.primitives.core.errors import blaming
from cldnn.tuning.fixture import Fixture
from cldnn.tuning.operands import operands_of
from support.samples import SAMPLES, Sample

TENSOR_KERNELS = "tensor_warps", "tensor_warpgroups", "tensor_persistent"
STRIDED, _, WIDE = SAMPLES[:3]
SOFTMAX = next(sample for sample in SAMPLES if sample.inputs["x"] == (3, 1031))


@pytest.fixture
def force(monkeypatch):
    def only(candidate, config):
        monkeypatch.setattr(candidate, "configs", lambda *_: [config])
        memo.forget()

    yield only
    memo.forget()


@pytest.mark.parametrize("tile", local_tiles._TILES, ids=str)
def test_local_tiles(engine, force, tile):
    if tile not in local_tiles._fitting(engine._backend.description):
        pytest.skip("the device is too small")
    force(local_tiles.LocalTiles, local_tiles.LocalTiling(tile, split_k=1))
    check(engine, WIDE, "f32", "byxf", "contraction_local")


@pytest.mark.parametrize(("sample", "parts"), [(STRIDED, 3), (WIDE, 6), (WIDE, 17)])
def test_sums_shared_between_groups(engine, force, sample, parts):
    if parts * 2**17 > engine._backend.description.max_allocation:
        pytest.skip("the device is too small")
    force(local_tiles.LocalTiles, local_tiles.LocalTiling(local_tiles._TILES[-1], parts))
    check(engine, sample, "f32", "byxf", "contraction_local")


@pytest.mark.parametrize("copy_a", [False, True])
@pytest.mark.parametrize(("rows", "vectors", "width"), [(1, 1, 4), (6, 2, 8), (7, 3, 4), (5, 4, 16)])
def test_register_tiles(engine, force, rows, vectors, width, copy_a):
    if not engine._backend.description.is_cpu:
        pytest.skip("it is for CPUs")
    force(register_tiles.RegisterTiles, register_tiles.RegisterTile(rows, vectors, width, copy_a))
    check(engine, WIDE, "f32", "byxf", "contraction_registers")


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("size", [1, 32, 256, 1024])
def test_group_folds(engine, force, size, width):
    if size > engine._backend.description.max_work_group:
        pytest.skip("the device is too small")
    force(group_fold.GroupFold, group_fold.GroupFoldConfig(size, width))
    check(engine, SOFTMAX, "f32", "bfyx", "reduction_group")


def every_variant(engine, sample, dtype, kernel, precision="f32"):
    """The general kernel; and each config of `kernel`, with each variation of the first."""
    topology, _ = instantiate(sample, cldnn.DType(dtype), "byxf")
    options, device = cldnn.BuildOptions(format="byxf", precision=precision), engine._backend
    schedule = pipeline.compile_graph(
        pipeline.checked_graph(list(topology), options), options, device.description
    )
    problem = schedule.choices["y"].lowered.problems[0]
    variants = list(selector.variants(problem, device.description))
    own = [variant for variant in variants if variant.candidate.name == kernel]
    if not own:
        pytest.skip("the device has no such kernel")
    general = next(variant for variant in variants if variant.candidate.name.endswith("_general"))
    return general, [*own, *own[0].variations]


LARGE = Sample(p.Convolution("y", "x", "w", padding=1), {"x": (3, 80, 13, 11)}, {"w": (264, 80, 3, 3)})
GRADIENT = next(sample for sample in SAMPLES if sample.variables.get("w") == (72, 32, 3, 3))
DEPTHWISE = next(sample for sample in SAMPLES if sample.inputs["x"] == (2, 24, 7, 5))
SEPARABLE = next(sample for sample in SAMPLES if sample.before)
ATTENTION = next(sample for sample in SAMPLES if "key" in sample.inputs)
AVERAGE = next(sample for sample in SAMPLES if sample.inputs["x"] == (2, 19, 35, 39))


@pytest.mark.parametrize(
    ("kernel", "sample", "dtype", "precision"),
    [
        *((kernel, sample, "f16", "f32") for kernel in TENSOR_KERNELS for sample in (LARGE, GRADIENT)),
        *((kernel, LARGE, "u8", "f32") for kernel in TENSOR_KERNELS),
        *((kernel, LARGE, "f32", "tf32") for kernel in TENSOR_KERNELS),
        ("attention_tensor", ATTENTION, "f16", "f32"),
        ("attention_persistent", ATTENTION, "f16", "f32"),
        ("winograd", WIDE, "f32", "f32"),
        ("winograd", GRADIENT, "f32", "f32"),
        ("window_patches", DEPTHWISE, "f32", "f32"),
        ("window_rows", DEPTHWISE, "f32", "f32"),
        ("separable_rows", SEPARABLE, "f32", "f32"),
        ("reduction_columns", AVERAGE, "f32", "f32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_all_that_a_tuner_may_pick(engine, pytestconfig, kernel, sample, dtype, precision):
    if engine._backend.description.engine == EngineType.gles:
        pytest.skip("the gles engine cannot be tuned")
    general, variants = every_variant(engine, sample, dtype, kernel, precision)
    fixture = Fixture(engine._backend, operands_of(general.problem), general.plan)
    for variant in variants if pytestconfig.getoption("thorough") else (variants[0], variants[-1]):
        with blaming(str(variant)):
            fixture.check(variant.plan)


@pytest.mark.parametrize("kernel", ["attention_registers", "attention_local"])
def test_every_tile_of_attention(engine, only_thorough, force, kernel):
    _, variants = every_variant(engine, ATTENTION, "f32", kernel)
    for variant in variants:
        force(type(variant.candidate), variant.config)
        check(engine, ATTENTION, "f32", "byxf", kernel)
