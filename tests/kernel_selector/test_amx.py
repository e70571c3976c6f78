"""The kernels for AMX. A CPU that lacks it runs all but the instructions, for which a header stands in."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import test_attention
import test_named_sizes
from test_configs import force  # noqa: F401
from test_every_kernel import VARIANTS, check_served

from cldnn import cl_kernels
from cldnn import primitives as p
from cldnn.kernel_selector.candidates.cpu import amx_tiles
from cldnn.kernel_selector.candidates.cpu.amx_tiles import AmxBlocking, AmxTiles
from cldnn.primitives.ops.integer_products import IntegerConvolution
from cldnn.runtime.opencl.pocl import setup
from support import ROOT, assert_close, normal, run, topology_of
from support.attention import LOWEST, attended, planned
from support.devices import CPU

KERNELS = "bf16_amx", "int8_amx", "attention_amx"
XEON = replace(CPU, compute_units=16, vector_width=16, vector_registers=32, cache_bytes=2**21, has_amx=True)


@pytest.fixture
def amx(engine, monkeypatch):
    description, read = engine._backend.description, cl_kernels.read
    if not (description.is_cpu and description.driver.startswith("Portable Computing Language")):
        pytest.skip("it is for CPUs under PoCL")
    if not description.has_amx:
        stand_in = (ROOT / "tests/data/without_amx.h").read_text()
        monkeypatch.setattr(cl_kernels, "read", lambda name: stand_in if name == "cpu/amx.h" else read(name))
        monkeypatch.setattr(engine._backend, "description", replace(description, has_amx=True))
    return engine


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("turn", range(len(VARIANTS)))
@pytest.mark.cases(2)
def test_loaders_and_epilogues(amx, pytestconfig, kernel, turn):
    check_served(amx, kernel, turn, pytestconfig.getoption("thorough"))


@pytest.mark.parametrize(("kernel", "use"), [(x, use) for x in KERNELS for use in test_named_sizes.USES[x]])
@pytest.mark.cases(2)
def test_any_size(amx, monkeypatch, rng, kernel, use):
    test_named_sizes.test_candidate(amx, monkeypatch, rng, kernel, use)


@pytest.mark.parametrize("copy_a", [False, True])
@pytest.mark.parametrize("kernel", KERNELS[:2])
@pytest.mark.cases(2)
def test_blocks_that_end_within_a_run(amx, force, monkeypatch, rng, kernel, copy_a):  # noqa: F811
    """Bands, strips and steps are all ragged too. Sums of small integers are exact in either type."""
    monkeypatch.setattr(amx_tiles, "_STACK_BYTES", 2**13)
    force(AmxTiles, AmxBlocking(2, 2, copy_a, strips_fastest=copy_a))
    x, w = rng.integers(0, 256, (1, 76, 9, 12)), rng.integers(-128, 128, (75, 76, 3, 3))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x[0], ((0, 0), (1, 1), (1, 1))), (3, 3), (1, 2))
    if kernel == "int8_amx":
        kind, x, w, precision = IntegerConvolution, x.astype(np.uint8), w.astype(np.int8), "f32"
    else:
        kind, x, w, precision = p.Convolution, x.astype(np.float32), w.astype(np.float32), "bf16"
    primitives = [p.Data("w", w), kind("y", "x", "w", padding=1)]
    y = run(amx, primitives, {"x": x}, format="byxf", kernels={"y": kernel}, precision=precision)
    np.testing.assert_array_equal(y[0], np.einsum("cyxij,fcij->fyx", windows, w.astype(np.int64)))


def test_an_infinite_weight_stays_in_its_column(amx, rng):
    """A step that is short must not take in the start of the next panel."""
    x, w = normal(rng, 5, 38, dtype="bf16"), normal(rng, 38, 64, dtype="bf16")
    w[0, 40] = np.inf
    y = run(amx, [p.Data("w", w), p.Gemm("y", "x", "w")], {"x": x}, kernels={"y": "bf16_amx"})
    assert_close(y, x.astype(float) @ w.astype(float))


@pytest.mark.parametrize("hidden", [-math.inf, LOWEST], ids=["infinite", "finite"])
@pytest.mark.cases(1)
def test_attention_in_a_window(amx, monkeypatch, rng, hidden):
    thorough = SimpleNamespace(getoption=lambda _: True)
    test_attention.test_a_window_with_padding_at_any_length(
        amx, monkeypatch, thorough, rng, KERNELS[2], hidden
    )


@pytest.mark.parametrize(("depth", "columns"), [(1, 3), (256, 256), (64, 64), (21, 70)])
@pytest.mark.cases(1)
def test_heads_of_any_size(amx, rng, depth, columns):
    inputs = test_attention.heads(rng, 70, 167, depth, columns, "bf16")
    attention = test_attention.fused(test_attention.RESULT * depth**-0.5)
    y = run(amx, [attention], inputs, kernels={"y": "attention_amx"})
    assert_close(y, attended(*inputs.values(), 0, depth**-0.5))


@pytest.mark.parametrize("has_amx", [False, True])
def test_large_products_take_it_only_where_it_may_be_used(rng, has_amx):
    x = normal(rng, 512, 512, dtype="bf16")
    topology = topology_of([p.Data("w", x), p.Gemm("y", "x", "w")], {"x": x})
    seconds = planned(topology, replace(XEON, has_amx=has_amx)).choices["y"].ranking.seconds
    assert (next(iter(seconds)) == "bf16_amx") == ("bf16_amx" in seconds) == has_amx


@pytest.mark.parametrize(("status", "is_enabled"), [(0, True), (-1, False)])
def test_linux_has_the_last_word(monkeypatch, status, is_enabled):
    features = {"amx_tile", "amx_bf16", "amx_int8", "avx512_bf16", *setup._TARGETS["skylake-avx512"]}
    monkeypatch.setattr(setup, "_cpu_features", lambda: features)
    monkeypatch.setattr(setup.ctypes, "CDLL", lambda _: SimpleNamespace(syscall=lambda *_: status))
    assert setup.enable_amx() == is_enabled
