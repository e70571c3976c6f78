"""The OpenGL ES engine. `CLDNN_DEVICE=gles pytest` runs the other tests on it too."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from test_every_kernel import candidates, check, skip_unless_it_runs, variant_of
from test_random_graphs import check_gradients, check_inference, check_named_inference

import cldnn
from cldnn import extension
from cldnn import primitives as p
from cldnn.cli import main
from cldnn.kernel_selector import memo
from cldnn.kernel_selector.candidates import CANDIDATES
from cldnn.kernel_selector.candidates.generic.loop_nest import LoopNest
from cldnn.kernel_selector.candidates.gpu import local_tiles
from cldnn.primitives.core.formulas import Formula
from cldnn.primitives.expr.expression import Read, call
from cldnn.primitives.expr.functions import FUNCTIONS, truncated
from cldnn.runtime import measurement
from cldnn.runtime.gles import discovery
from cldnn.runtime.opencl import discovery as opencl_discovery
from support import assert_close, executable_of, normal, refused, run, topology_of
from support.devices import GUARANTEED_BY_ES31
from support.processes import SCRIPT, run_in_new_process
from support.samples import SAMPLES, halving

SHARED_WITH_OTHERS = "_general", "depthwise", "vector_matrix", "window_vector", "im2col_gemm", "end_of_step"
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1, -1, 2, -2, 3, 88.5, -88.5, 1e10, -1e10, 3e38, np.inf, -np.inf, np.nan]


@pytest.fixture(autouse=True)
def _strict_shaders(gles, monkeypatch):
    """One driver may accept what the language forbids, so Khronos's own compiler reads each shader too."""
    build = gles._backend.build

    def checked(steps):
        steps = list(steps)
        for source in {step.kernel.source for step in steps} if shutil.which("glslangValidator") else ():
            command = ["glslangValidator", "--stdin", "-S", "comp"]
            done = subprocess.run(command, input=source, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout
        return build(steps)

    monkeypatch.setattr(gles._backend, "build", checked)


@pytest.fixture
def least(gles, monkeypatch):
    """The device, held to the limits that every one has."""
    monkeypatch.setattr(
        gles._backend, "description", replace(gles._backend.description, **GUARANTEED_BY_ES31)
    )
    return gles


def applied(engine, functions, dtype, **inputs):
    layout = cldnn.Layout(dtype, "bfyx", next(iter(inputs.values())).shape)
    nodes = [Formula(f, tuple(inputs), call(f, *map(Read, inputs)), layout, True) for f in functions]
    return cldnn.compile(topology_of(nodes, inputs), engine, outputs=functions).run(inputs)


@pytest.mark.parametrize("kernel", [x.name for x in CANDIDATES if "gles" in x.engines])
def test_each_kernel(gles, request, kernel):
    if kernel == "end_of_step":
        pytest.skip("it exists only in a loop")
    skip_unless_it_runs(kernel, gles._backend.description)
    if kernel.endswith(SHARED_WITH_OTHERS):
        request.getfixturevalue("only_thorough")
    dtype, format, precision = variant = variant_of(kernel, 0)
    description = gles._backend.description
    sample = next(x for at, x in enumerate(SAMPLES) if kernel in candidates(description, at, *variant))
    check(gles, sample, dtype, format, kernel, precision)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("check_graph", [check_inference, check_gradients, check_named_inference])
@pytest.mark.cases(2)
def test_random_graphs_within_the_guaranteed_limits(least, check_graph, seed):
    check_graph(least, Random(seed))


@pytest.mark.cases(3)
@pytest.mark.parametrize("tile", (local_tiles._SHADER_TILES + local_tiles._TILES)[::-1], ids=str)
def test_each_tile(gles, monkeypatch, rng, tile):
    """With padding, ragged edges, and two operands in the epilogue."""
    if tile not in local_tiles._fitting(gles._backend.description):
        pytest.skip("the device is too small")
    monkeypatch.setattr(local_tiles.LocalTiles, "configs", lambda *_: [local_tiles.LocalTiling(tile, 1)])
    features = 12 if tile.item_n == 4 else 5  # Whole vectors, or gathers.
    inputs = {"x": normal(rng, 1, features, 13, 11), "skip": normal(rng, 1, 134, 13, 11)}
    nodes = [
        p.Data("w", normal(rng, 134, features, 3, 3)),
        p.Data("b", normal(rng, 134)),
        p.Convolution("conv", "x", "w", "b", padding=1),
        p.Eltwise("sum", ["conv", "skip"], "sum"),
        p.Activation("y", "sum", "relu"),
    ]
    memo.forget()
    try:
        actual = run(gles, nodes, inputs, format="byxf", kernels={"conv": "contraction_local"})
    finally:
        memo.forget()
    assert_close(actual, run(cldnn.Engine("reference"), nodes, inputs))


def test_a_mask_is_added_in_the_order_given(gles, rng):
    inputs = {"keep": (np.arange(64) % 2).astype("f"), "scores": normal(rng, 64)}
    nodes = [
        p.Activation("mask", "keep", "linear", 2.0**127, -(2.0**127)),
        p.Eltwise("y", ["scores", "mask"], "sum"),
    ]
    assert np.array_equal(run(gles, nodes, inputs), np.where(inputs["keep"], inputs["scores"], -(2.0**127)))


@pytest.mark.parametrize(
    ("units", "lanes", "expected"), [(1, 32, 1), (6, 32, 6), (132, 32, 132), (3, 128, 6)]
)
def test_a_gpu_is_sized_by_timing_it(gles, monkeypatch, units, lanes, expected):
    def seconds(loop, groups, turns):
        return 5e-5 + -(-groups // units) * turns * loop.operations / (2 * lanes * 2**30)

    monkeypatch.setattr(measurement._MultiplyAdds, "seconds", seconds)
    device = replace(gles._backend.description, vendor="unknown")
    found, clock_hz = measurement._units_and_clock(gles._backend, device)
    assert found == expected
    assert found * device.lanes * clock_hz == pytest.approx(units * lanes * 2**30, rel=0.05)


def test_functions_of_one_float(gles, rng):
    functions = "sqrt rsqrt exp expm1 log log1p log2 sin cos tan asin acos atan sinh cosh tanh asinh acosh"
    functions = [*functions.split(), "atanh", "erf", "logistic", "softrelu", "relu", "sign", "round"]
    sizes = np.exp(rng.uniform(-20, 25, 4000))
    x = np.concatenate([SPECIAL, rng.uniform(-4, 4, 4000), sizes, -sizes]).astype(np.float32)
    for function, actual in applied(gles, functions, "f32", x=x).items():
        with np.errstate(all="ignore"):
            expected = FUNCTIONS[function](x.astype(np.float64)).astype(np.float32)
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=3e-38, err_msg=function)


def test_functions_of_two_floats(gles, rng):
    whole = rng.integers(-300, 300, (2, 3000))
    pairs = (
        np.reshape(np.meshgrid(SPECIAL, SPECIAL), (2, -1)),
        normal(rng, 2, 3000) * 5,
        whole * [whole[1], whole[1] != 0],
    )
    x, y = np.concatenate(pairs, 1).astype(np.float32)
    found = applied(gles, ["div", "mod", "max", "min", "eq", "ne", "lt", "ge", "pow"], "f32", x=x, y=y)
    for function, actual in found.items():
        with np.errstate(all="ignore"):
            expected = FUNCTIONS[function](x.astype(np.float64), y.astype(np.float64)).astype(np.float32)
        tolerance = 2e-5 if function == "pow" else 0  # A power near the largest float has a logarithm of 88.
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=3e-38, err_msg=function)


def test_64_bit_integers_are_exact(gles, rng):
    edges = [0, 1, -1, 2, 31, 32, 33, 63, 64, 2**31, -(2**31), 2**32 - 1, 2**32, 2**63 - 1, -(2**63)]
    drawn = rng.integers(-(2**63), 2**63, (2, 2000)) >> rng.integers(0, 64, (2, 2000))
    x, y = np.concatenate([np.reshape(np.meshgrid(edges, edges), (2, -1)), drawn], 1)
    functions = [
        "add",
        "sub",
        "mul",
        "floor_div",
        "mod",
        "floor_mod",
        "max",
        "lt",
        "shift_left",
        "shift_right",
    ]
    for function, actual in applied(gles, functions, "i64", x=x, y=y).items():
        with np.errstate(all="ignore"):
            assert np.array_equal(actual, FUNCTIONS[function](x, y)), function
    as_floats = applied(gles, ["real"], "f32", x=x)["real"]
    assert np.array_equal(as_floats, x.astype(np.float32))
    assert np.array_equal(applied(gles, ["whole"], "i64", x=as_floats)["whole"], truncated(as_floats))


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_narrow_floats_round_to_even(gles, dtype):
    narrow = cldnn.DType(dtype).numpy
    with np.errstate(invalid="ignore"):
        values = np.arange(2**15, dtype=np.uint16).view(narrow).astype(np.float32)
    values = values[np.isfinite(values) & (values > 1e-37)]
    ties = values[:-1] / 2 + values[1:] / 2
    x = np.concatenate(
        [values, -ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [np.inf, np.nan]], dtype="f"
    )
    actual = applied(gles, ["real"], dtype, x=x)["real"]
    assert np.array_equal(actual.astype("f"), x.astype(narrow).astype("f"), equal_nan=True)


@pytest.mark.parametrize("dtype", ["f16", "i8", "bool"])
def test_neighbours_in_a_word_are_written_by_different_work_items(gles, rng, dtype):
    x = rng.integers(0, 2 if dtype == "bool" else 100, (257, 129)).astype(cldnn.DType(dtype).numpy)
    assert np.array_equal(
        run(gles, [p.Permute("y", "x", (1, 0))], {"x": x}, kernels={"y": "map_general"}), x.T
    )


@pytest.mark.parametrize("lengths", [[5], [5, 9, 300, 2]])
def test_more_tensors_than_bindings(least, rng, lengths):
    ids = [*"abcdefg"]
    layout = cldnn.Layout("f32", "bfyx", (3, "length"))
    topology = cldnn.Topology(*(p.InputLayout(id, layout) for id in ids), p.Eltwise("y", ids, "sum"))
    network = cldnn.compile(topology, least)
    for length in lengths:
        inputs = {id: normal(rng, 3, length) for id in ids}
        assert_close(network.run(inputs)["y"], sum(x.astype(float) for x in inputs.values()))
    [step] = network._loaded.executor.executable.steps
    assert (len(step.kernel.spills), step.kernel.source.count("layout(std430")) == (5, 4)


def test_fusion_stays_within_the_bindings(least, rng):
    inputs = {id: normal(rng, 40) for id in "abcdefg"}
    chain = [
        p.Eltwise(id * 2, [last * 2 if last != "a" else "a", id], "prod") for last, id in pairwise("abcdefg")
    ]
    network = cldnn.compile(topology_of(chain, inputs), least)
    assert_close(network.run(inputs)["gg"], np.prod([*inputs.values()], 0, dtype=float))
    assert [step.kernel.spills for step in executable_of(network.program).steps] == [()] * 3


def test_more_groups_than_an_axis_holds(gles, monkeypatch):
    monkeypatch.setattr(gles._backend, "description", replace(gles._backend.description, max_work_group=1))
    x = np.arange(70_001, dtype=np.float32)
    assert np.array_equal(
        run(gles, [p.Activation("y", "x", "linear", 2)], {"x": x}, kernels={"y": "map_general"}), 2 * x
    )


def test_a_long_loop_is_split_or_refused(gles, rng):
    x = normal(rng, 1, 100_003)
    expected = np.exp(x.astype(float)) / np.exp(x.astype(float)).sum()
    assert_close(run(gles, [p.Softmax("y", "x")], {"x": x}), expected)
    forced = cldnn.compile(
        topology_of([p.Softmax("y", "x")], {"x": x}), gles, kernels={"y": "reduction_general"}
    )
    if gles._backend.description.max_loop_turns:
        with refused("'y'", "loops are longer", "'cpu'"):
            forced.run({"x": x})
    else:
        assert_close(forced.run({"x": x})["y"], expected)
    assert run(gles, [p.Softmax("y", "x")], {"x": np.zeros((1, 2), "f")}).tolist() == [[0.5, 0.5]]


def test_a_trainer_learns(least, rng):
    x = normal(rng, 32, 6)
    labels = (x @ normal(rng, 6, 3)).argmax(1)
    weights = p.MutableData("w", np.zeros((3, 6), "f")), p.MutableData("b", np.zeros(3, "f"))
    topology = topology_of([*weights, p.FullyConnected("y", "x", "w", "b")], {"x": x})

    def losses(engine):
        trainer = cldnn.Trainer(engine, topology, cldnn.CrossEntropy("y"), cldnn.Adam(0.1))
        return np.array([float(trainer.step({"x": x}, labels)) for _ in range(20)])

    actual = losses(least)
    assert_close(actual, losses(cldnn.Engine("reference")), 1e-4)
    assert actual[-1] < 0.3 * actual[0]


def test_any_thread_may_use_it(gles):
    def scaled(factor):
        topology = topology_of([p.Activation("y", "x", "linear", factor % 2 + 1)], {"x": np.zeros(9, "f")})
        network = cldnn.compile(topology, gles)
        return [network.run({"x": np.full(9, turn + factor, "f")})["y"][0] for turn in range(20)]

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(scaled, range(4)))
    assert found == [[(turn + factor) * (factor % 2 + 1) for turn in range(20)] for factor in range(4)]


def test_a_new_process_compiles_no_shader(gles, tmp_path):
    if not gles._backend._programs._has_binaries:
        pytest.skip("the driver gives no binaries")
    run_in_new_process(SCRIPT, CLDNN_DEVICE="gles", CLDNN_CACHE_DIR=tmp_path)
    forbidding = "from cldnn.runtime.gles.programs import Program; del Program.compile"
    run_in_new_process(f"{forbidding}\n{SCRIPT}", CLDNN_DEVICE="gles", CLDNN_CACHE_DIR=tmp_path)


def test_profiling(gles, rng):
    x = normal(rng, 8, 8)
    network = cldnn.compile(topology_of([p.Softmax("y", "x")], {"x": x}), gles, profiling=True)
    network.run({"x": x})
    assert [id for id, seconds in network._loaded.executor.timings().items() if seconds > 0] == ["y"]


def test_it_is_listed_and_found_by_name(gles):
    listed = json.loads(CliRunner().invoke(main, ["devices", "--json"]).stdout)["devices"]
    assert gles.name in [device["name"] for device in listed if device["engine"] == "gles"]
    assert cldnn.Engine(gles.name)._backend is gles._backend
    with refused("'abacus'", gles.name):
        cldnn.Engine("gles:abacus")


@pytest.mark.parametrize(
    ("has_opencl_gpu", "is_software", "wanted", "takes_gles"),
    [
        (False, False, None, True),
        (False, False, "gpu", True),
        (False, False, "cpu", False),
        (True, False, None, False),
        (False, True, None, False),
    ],
)
def test_the_default_device(monkeypatch, has_opencl_gpu, is_software, wanted, takes_gles):
    from cldnn.runtime.gles import backend, displays

    class Opened(SimpleNamespace):
        __hash__ = object.__hash__

    monkeypatch.delenv("CLDNN_DEVICE", raising=False)
    monkeypatch.setattr(opencl_discovery, "is_present", lambda _: has_opencl_gpu)
    monkeypatch.setattr(opencl_discovery, "choose_device", lambda *_: Opened(name="OpenCL"))
    monkeypatch.setattr(displays, "displays", lambda: [displays.Display(None, is_software=False)])
    monkeypatch.setattr(backend, "opened", lambda _: Opened(name="gles", is_software=is_software))
    assert cldnn.Engine(wanted).name == ("gles" if takes_gles else "OpenCL")


@pytest.fixture
def as_gpu(gles, monkeypatch):
    """The machine's only GPU is an OpenGL ES one. Returns the name of its OpenCL device."""
    is_present = opencl_discovery.is_present
    monkeypatch.delenv("CLDNN_DEVICE", raising=False)
    monkeypatch.setattr(opencl_discovery, "is_present", lambda wanted: wanted != "gpu" and is_present(wanted))
    monkeypatch.setattr(discovery, "hardware_device", lambda: gles._backend)
    return opencl_discovery.choose_device("").name


@pytest.mark.parametrize("work", ["plain", "custom", "doubles", "extension", "forced", "tuned"])
def test_the_default_device_leaves_to_opencl_what_it_lacks(as_gpu, gles, monkeypatch, tmp_path, work):
    custom, engine = halving("float"), cldnn.Engine()
    x = np.full(custom.inputs["x"], 3, "d" if work == "doubles" else "f")
    node = custom.primitive if work == "custom" else p.Activation("y", "x", "linear", 0.5)
    topology = cldnn.Topology(p.InputLayout("x", cldnn.Layout(f"f{8 * x.itemsize}", "bfyx", x.shape)), node)
    options = {"kernels": {"y": "map_general"}} if work == "forced" else {}
    assert engine.name == gles.name
    if work == "extension":
        own = list(CANDIDATES)
        for module in "selector", "candidates":
            monkeypatch.setattr(f"cldnn.kernel_selector.{module}.CANDIDATES", own)
        extension.register_kernel(type("Own", (LoopNest,), {"__module__": __name__})("own", extension.Window))
    if work == "tuned":
        options = {"tuning": tmp_path / "t.json"}
        cldnn.tune(cldnn.compile(topology), options["tuning"], budget=0.01)
    assert np.array_equal(cldnn.compile(topology, engine, **options).run({"x": x})["y"], x / 2)
    assert engine.name == (gles.name if work == "plain" else as_gpu)


@pytest.mark.parametrize("named", ["gles", "gpu"])
def test_a_named_device_stays(as_gpu, named):
    custom = halving("float")
    with refused("CustomKernel", "gles"):
        run(cldnn.Engine(named), [custom.primitive], {"x": np.ones(custom.inputs["x"], "f")})


def test_a_missing_library(monkeypatch):
    script = """
import ctypes, cldnn
class WithoutEgl(ctypes.CDLL):
    def __init__(self, name, *others, **keywords):
        if name and "EGL" in name:
            raise OSError(f"{name}: cannot open shared object file")
        super().__init__(name, *others, **keywords)
ctypes.CDLL = ctypes.cdll._dlltype = WithoutEgl
try:
    cldnn.Engine("gles")
except cldnn.Error as error:
    print(error)
"""
    assert "apt install libegl1" in run_in_new_process(script)[0]
    monkeypatch.setattr(discovery, "find_spec", lambda _: None)
    with refused("PyOpenGL", "[gles]"):
        cldnn.Engine("gles")
    assert discovery.hardware_device() is None


def test_a_lost_context(gles, monkeypatch):
    from OpenGL.error import GLError

    from cldnn.runtime.gles.context import CONTEXT_LOST

    def reset(*_):
        raise GLError(CONTEXT_LOST)

    x = np.ones(3, "f")
    network = cldnn.compile(topology_of([p.Softmax("y", "x", axis=0)], {"x": x}), gles)
    monkeypatch.setattr(gles._backend._context, "_is_lost", False)
    with monkeypatch.context() as faulty:
        faulty.setattr(gles._backend._launcher, "launch", reset)
        with refused("context was lost", "Start the program again"):
            network.run({"x": x})
    with refused("context was lost"):
        network.run({"x": x})


def test_what_it_lacks_is_refused_by_name(gles, tmp_path):
    custom = halving("float")
    with refused("'y'", "CustomKernel", "gles", "OpenCL"):
        run(gles, [custom.primitive], {"x": np.ones(custom.inputs["x"], "f")})
    doubles = cldnn.Topology(p.InputLayout("x", cldnn.Layout("f64", "bfyx", (2, 2))), p.Softmax("y", "x"))
    with refused("'y'", "f64", gles.name):
        cldnn.compile(doubles, gles)
    with refused("gles", "tuned"):
        cldnn.tune(
            topology_of([p.Softmax("y", "x")], {"x": np.ones((2, 2), "f")}), tmp_path / "t.json", device=gles
        )
