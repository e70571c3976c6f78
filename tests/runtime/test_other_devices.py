"""Devices that promise less than those that the tests run on, as this one imitates them."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest
from numpy.testing import assert_array_equal

import cldnn
from cldnn import cl_kernels
from cldnn import primitives as p
from cldnn.compiler import pipeline
from cldnn.kernel_selector import selector
from cldnn.runtime.opencl import backend, description
from support import assert_close, normal, refused, run, schedule_of, topology_of
from support.devices import SMALL_MALI
from support.onnx_models import model_of

FP = cl.device_fp_config


class Imitation(SimpleNamespace):
    def __getattr__(self, name):
        return getattr(self.real, name)


@pytest.mark.parametrize(
    ("lack", "traits"),
    [
        ("64-bit integers", {"profile": "EMBEDDED_PROFILE", "extensions": "cl_khr_fp16"}),
        ("rounding to nearest", {"single_fp_config": FP.ROUND_TO_ZERO | FP.INF_NAN}),
        ("infinities and NaN", {"single_fp_config": FP.ROUND_TO_NEAREST}),
    ],
)
def test_a_device_without_the_arithmetic_is_refused(engine, lack, traits):
    with refused(engine.name, lack):
        backend.OpenclBackend(Imitation(real=engine._backend.handle, **traits))


def test_an_embedded_device_with_64_bit_integers_will_do(engine):
    traits = {"profile": "EMBEDDED_PROFILE", "extensions": "cles_khr_int64", "max_parameter_size": 256}
    embedded = Imitation(real=engine._backend.handle, address_bits=64, **traits)
    description.require_arithmetic(embedded)
    assert description.describe(embedded).max_pointers == 32


def test_a_device_that_rounds_towards_zero_is_refused(engine, monkeypatch):
    source = backend._PROBE.source.replace("values[2] += values[3]", "values[2] = values[3]")
    monkeypatch.setattr(backend, "_PROBE", replace(backend._PROBE, source=source))
    with refused("does not round to nearest"):
        backend.OpenclBackend(engine._backend.handle)


@pytest.fixture
def few_pointers(engine, monkeypatch):
    monkeypatch.setattr(engine._backend, "description", replace(engine._backend.description, max_pointers=12))
    return engine


def test_fusion_and_concatenation_keep_to_the_limit_on_pointers(few_pointers, rng):
    inputs = {f"x{n}": normal(rng, 3) for n in range(14)}
    sums = [p.Eltwise(f"s{n}", [f"s{n - 1}" if n > 1 else "x0", f"x{n}"], "sum") for n in range(1, 14)]
    network = cldnn.compile(
        topology_of([*sums, p.Concatenation("all", list(inputs), 0)], inputs), few_pointers
    )
    assert 4 < max(len(step.arguments) for step in schedule_of(network.program).steps) <= 12
    outputs = network.run(inputs)
    assert_close(outputs["s13"], np.sum(list(inputs.values()), 0, float))
    assert_array_equal(outputs["all"], np.concatenate(list(inputs.values())))


def test_a_node_with_too_many_inputs_is_refused(few_pointers):
    inputs = {f"x{n}": np.ones(3, np.float32) for n in range(12)}
    with refused("node 'y'", "13 tensors", "allows 12", "fewer inputs"):
        cldnn.compile(topology_of([p.Eltwise("y", list(inputs), "sum")], inputs), few_pointers)


def test_shared_folds_keep_to_the_least_local_memory():
    tiny = replace(SMALL_MALI, max_work_group=256, local_memory=1024)
    x = p.InputLayout("x", cldnn.Layout("f32", "bfyx", (4, 5000)))
    options = cldnn.BuildOptions()
    compiled = pipeline.compile_graph(
        pipeline.checked_graph([x, p.Softmax("y", "x")], options), options, tiny
    )
    [problem] = compiled.choices["y"].lowered.problems
    shared = [it for it in selector.variants(problem, tiny) if it.candidate.name == "reduction_group"]
    assert max(it.config.size for it in shared) * len(problem.folds) * 4 == 1024


ROUGH = """
#ifdef DECLARES_BUILTINS
PURE REALS fma(REALS, REALS, REALS), nextafter(REALS, REALS);
#endif
#define OFF(x) ((x) * (1.0f - 0x1p-23f))
"""


@pytest.fixture
def rough(engine, monkeypatch):
    """Its quotients and roots are up to two units in the last place too small."""
    text, read = cl_kernels.read("include/division.h"), cl_kernels.read
    functions, original = read("include/functions.h"), text
    assert original in functions
    for exact in ("x / y", "fma(-rough, y, x) / y", "op_sqrt(x)"):
        assert text.count(f"= {exact}") == 1
        text = text.replace(f"= {exact}", f"= OFF({exact})")
    functions = functions.replace(original, ROUGH + text)
    monkeypatch.setattr(cl_kernels, "read", lambda it: functions if it == "include/functions.h" else read(it))
    device = Imitation(real=engine._backend.handle, single_fp_config=FP.ROUND_TO_NEAREST | FP.INF_NAN)
    options = type(engine._backend._driver)(device).options
    monkeypatch.setattr(engine._backend._driver, "options", options)
    return engine


def test_rough_division_is_corrected(rough, rng):
    special = np.float32([0, -0.0, 1, -3, 6, 1e-20, 3e38, np.inf, -np.inf, np.nan])
    x, y = (np.append(grid, normal(rng, 50_000)) for grid in np.meshgrid(special, special))
    model = model_of("(float[n] x, float[n] y) => (float q, float r) { q = Div(x, y)  r = Sqrt(x) }")
    network = cldnn.compile(model, rough)
    quotients = network.run({"x": x, "y": y})["q"]
    with np.errstate(all="ignore"):
        expected = x / y
    usual = ~((expected != 0) & (np.abs(expected) < 2.0**-126) | np.isnan(expected))
    assert_array_equal(quotients[usual].view(np.int32), expected[usual].view(np.int32))
    assert_array_equal(np.isnan(quotients), np.isnan(expected))
    roots = np.append(np.arange(len(x) - 1) % 4096, np.inf).astype(np.float32)
    assert_array_equal(network.run({"x": roots**2, "y": y})["r"], roots)


def test_ties_of_a_quantiser_under_rough_division(rough):
    model = model_of("(float[200] x) => (uint8 y) <float s = {3}> { y = QuantizeLinear(x, s) }")
    ties = np.arange(200) + 0.5
    assert_array_equal(cldnn.compile(model, rough).run({"x": 3 * ties})["y"], np.rint(ties))


def test_a_sum_of_everything_with_no_local_memory_to_spare(engine, monkeypatch):
    monkeypatch.setattr(engine._backend, "description", replace(engine._backend.description, local_memory=0))
    x = np.arange(4096, dtype=np.float32)
    total = run(engine, [p.Contract("y", "x", "sum")], {"x": x}, kernels={"y": "reduction_split"})
    assert total == x.sum()
