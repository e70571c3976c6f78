"""The commands that show what the engine did."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from test_cli import cldnn

import cldnn as package
from cldnn import primitives as p
from cldnn.compiler import pipeline
from cldnn.compiler.summary import summarise
from cldnn.inspection import profiling, verification
from cldnn.inspection.limits import limits_of
from cldnn.kernel_selector.device import TensorCores
from support import schedule_of, topology_of
from support.devices import A100
from support.named_sizes import symbolic_at_once
from support.onnx_models import model_of

MODEL = """(float[8, 16] x, float[16, 32] w) => (float[8, 32] y) {
    product = MatMul (x, w)
    y = Softmax (product)
}"""


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = model_of(MODEL)
    made.graph.node[0].output[0] = made.graph.node[1].input[0] = "[bold]$x$"
    onnx.save(made, "model.onnx")


def answer(line):
    return json.loads(cldnn(f"{line} --json").stdout)


def test_devices(engine):
    assert (engine.name, True) in [
        (device["name"], device["can_build"]) for device in answer("devices")["devices"]
    ]
    assert engine.name in cldnn("devices").stdout


def test_with_no_device_it_says_what_to_install(monkeypatch):
    monkeypatch.setattr("cldnn.runtime.opencl.discovery._devices", list)
    monkeypatch.setattr("cldnn.runtime.gles.discovery.hardware_device", lambda: None)
    result = cldnn("devices --json")
    listed = [device for device in json.loads(result.stdout)["devices"] if device["engine"] != "gles"]
    assert (result.exit_code, "pocl" in result.stderr, listed) == (1, True, [])


def test_explain():
    product = answer("explain model.onnx")["nodes"][2]
    assert (product["id"], product["shape"]) == ("[bold]$x$", [8, 32])
    assert product["kernel"] == next(iter(product["estimated_seconds"]))
    assert "3x3" in product["refusals"]["winograd"]
    assert "'[bold]$x$': Gemm" in cldnn("explain model.onnx").stdout


def test_profile():
    product, _ = answer("profile model.onnx --runs 3 --trace trace.json --plot plot.svg")["kernels"]
    assert product["gflops_per_second"] * product["seconds"] * 1e9 == pytest.approx(2 * 8 * 16 * 32)
    assert product["gigabytes_per_second"] * product["seconds"] * 1e9 == pytest.approx(4 * (128 + 512 + 256))
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert (events[0]["name"], events[-1]["name"], {event["ph"] for event in events}) == (
        "[bold]$x$",
        "y",
        {"X"},
    )
    assert "[bold]$x$" in Path("plot.svg").read_text()
    assert "'[bold]$x$'" in cldnn("profile model.onnx --runs 1").stdout


def test_profile_gives_each_kernels_share_of_the_limit():
    found = answer("profile model.onnx --runs 1")
    limits, (product, softmax) = found["limits"], found["kernels"]
    computing = 2 * 8 * 16 * 32 / limits["f32_gflops_per_second"] / 1e9
    moving = 4 * (128 + 512 + 256) / limits["gigabytes_per_second"] / 1e9
    assert product["share_of_limit"] * product["seconds"] == pytest.approx(max(computing, moving))
    assert product["limited_by"] == ("arithmetic" if computing > moving else "memory")
    assert found["by_kernel"][product["kernel"]]["share_of_limit"] == pytest.approx(product["share_of_limit"])
    least = sum(kernel["share_of_limit"] * kernel["seconds"] for kernel in (product, softmax))
    assert found["share_of_limit"] * found["seconds"] == pytest.approx(least)
    assert not found["limit_is_estimated"]
    table = cldnn("profile model.onnx --runs 1").stdout
    assert re.search(r"'y' .*\d+% +(memory|arithmetic)", table)
    assert "Measured limits" in table


def details_on(device, layers, precision="f32"):
    options = package.BuildOptions(precision=precision)
    schedule = pipeline.compile_graph(pipeline.checked_graph(layers, options), options, device)
    return next(node for node in summarise(schedule.graph, schedule) if node.id == "y")._details


@pytest.mark.parametrize(
    ("has_tensor_cores", "dtype", "precision", "teraops", "is_estimated"),
    [
        (True, "f32", "f32", 19.5, False),
        (True, "f32", "tf32", 156, True),
        (True, "f16", "f32", 312, True),
        (True, "f32", "bf16", 312, True),
        (True, "i8", "f32", 624, True),
        (False, "f16", "f32", 19.5, False),
        (False, "i8", "f32", 78, True),
    ],
)
def test_a_product_is_held_to_the_peak_of_its_instruction(
    has_tensor_cores, dtype, precision, teraops, is_estimated
):
    """The peaks are those that NVIDIA publishes for the A100."""
    device = replace(A100, family="sm_80", clock_hz=1.41e9, tensor_cores=TensorCores(has_tensor_cores))
    scale = package.Quantization(1) if dtype == "i8" else None
    layers = [
        p.InputLayout("x", package.Layout("u8" if scale else dtype, "bfyx", (8192, 2048), scale)),
        p.Data("w", np.ones((2048, 2048), package.DType(dtype).numpy), scale),
        p.FullyConnected("y", "x", "w"),
    ]
    floor = limits_of(device, 1.4e12, 19.5e12).floor(details_on(device, layers, precision))
    assert floor == (pytest.approx(2 * 8192 * 2048**2 / teraops / 1e12, 0.01), "arithmetic", is_estimated)


def test_a_lookup_is_held_to_the_rows_that_it_reads():
    ids = p.InputLayout("ids", package.Layout("i32", "bfyx", (8,)))
    details = details_on(A100, [ids, p.Data("table", np.ones((5000, 64))), p.Gather("y", "table", "ids")])
    assert limits_of(A100, 1e9, 1e15).floor(details) == (
        pytest.approx(4e-9 * (8 + 2 * 8 * 64)),
        "memory",
        False,
    )


def test_verify_agrees():
    verdict = answer("verify model.onnx")
    assert (verdict["agrees"], [node["node"] for node in verdict["nodes"]]) == (True, ["[bold]$x$", "y"])
    assert "All 2 nodes agree" in cldnn("verify model.onnx --precision f16").stdout


@pytest.mark.filterwarnings("ignore:.*overflow f16")
def test_verify_names_the_node_that_overflows_in_f16():
    np.save("x.npy", np.full((8, 16), 100.0))
    np.save("w.npy", np.full((16, 32), 100.0))
    steps = "h = MatMul(x, w) t = Transpose(w) y = MatMul(h, t)"
    made = model_of(f"(float[8, 16] x, float[16, 32] w) => (float[8, 16] y) {{ {steps} }}")
    made.graph.node[0].output[0] = made.graph.node[2].input[0] = "[bold]$x$"
    onnx.save(made, "model.onnx")
    line = "verify model.onnx --input x=x.npy --input w=w.npy"
    assert cldnn(line).exit_code == 0
    result = cldnn(f"{line} --precision f16")
    assert result.exit_code == 1
    assert "'[bold]$x$': it overflows in f16: its values reach 1.6e+05" in result.stderr


def test_verify_blames_the_wrong_node_and_not_those_after_it(engine):
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    source = "__kernel void k(const __global float* x, __global float* y) { y[get_global_id(0)] = x[0]; }"
    faulty = p.CustomKernel(
        "faulty", ["first"], source, package.Layout("f32", "bfyx", x.shape), meaning=np.copy
    )
    layers = [p.Softmax("first", "x"), faulty, p.Softmax("last", "faulty")]
    network = package.compile(topology_of(layers, {"x": x}), engine)
    network.run({"x": x})
    verdict = verification.verify(network, None)
    assert (
        [finding.node for finding in verdict.nodes if finding.fault]
        == [verdict.first_fault.node]
        == ["faulty"]
    )


def test_a_dump_has_each_pass_and_each_source_and_keeps_ids_as_text(engine):
    id = '../"]; <b>\\N&amp;'
    topology = topology_of([p.Softmax(id, "x"), p.Activation("y", id, "relu")], {"x": np.ones((2, 3), "f4")})
    programs = [package.compile(topology, engine, dump_dir="dump").program for _ in range(2)]
    first, _ = sorted(Path("dump").iterdir())
    names = sorted(file.name for file in first.iterdir())
    assert (names[0], names[-1]) == ("00-validate.dot", "kernel-000.cl")
    assert (first / names[-1]).read_text() == schedule_of(programs[0]).steps[0].launch.kernel.source
    fused = max(first.glob("*fuse_epilogues.dot"))
    labels = re.findall(r'label="((?:[^"\\]|\\.)*)"', fused.read_text())
    assert labels[-1].startswith(r"""'../\"]; <b>\\\\N&amp;amp;' + 'y'""")


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("profile model.onnx --plot plot.txt", "kind of image"),
        ("profile model.onnx --trace model.onnx", "the model itself"),
        ("profile model.onnx --trace absent/trace.json", "cannot write"),
        ("profile model.onnx --device reference", "OpenCL device"),
        ("verify model.onnx --device reference", "OpenCL device"),
        ("explain model.onnx --dump-dir model.onnx", "cannot write"),
        ("bench model.onnx --tuning model.onnx", "no tuning file"),
        ("tune model.onnx --output model.onnx", "no tuning file"),
        ("tune model.onnx --output t.json --budget 0", "--budget"),
    ],
)
def test_errors(line, phrase):
    result = cldnn(line)
    assert (bool(result.exit_code), phrase in result.stderr) == (True, True), result.stderr


@pytest.mark.cases(0)
def test_a_terminal_sees_the_tuner_at_work_and_then_its_table():
    command = [sys.executable, "-m", "cldnn", "tune", "model.onnx", "--output", "t.json", "--budget", "0.01"]
    terminal = {**os.environ, "FORCE_COLOR": "1", "TTY_COMPATIBLE": "1", "TERM": "xterm"}
    result = subprocess.run(command, capture_output=True, text=True, env=terminal, check=True)
    assert "Timing the network" in result.stderr
    assert all(phrase in result.stdout for phrase in ("'[bold]$x$'", "before ms", "Run again"))


def test_the_command_line_tunes_a_training_step():
    weights = "<float[2, 3] w = {1, 2, 3, 4, 5, 6}>"
    onnx.save(model_of(f"(float[8, 2] x) => (float[8, 3] y) {weights} {{ y = MatMul (x, w) }}"), "model.onnx")
    layers = answer("tune model.onnx --output t.json --train adam --budget 0.01")["layers"]
    assert any("w:update" in layer["id"] for layer in layers)


FILTER = """(float[n, 4] x) => (float[m, 4] y) {
    scores = Softmax(x)
    best = ReduceMax <keepdims = 0> (scores, axes)
    is_sure = Greater(best, half)
    sure = Compress <axis = 0> (scores, is_sure)
    y = Sqrt(sure)
}"""


def test_each_region_is_verified_and_profiled_at_the_sizes_of_the_last_run(engine, monkeypatch):
    network = package.compile(model_of(FILTER, axes=[1], half=np.float32(0.5)), engine, profiling=True)
    for x in 3 * np.eye(7, 4), np.zeros((2, 4)), 3 * np.eye(5, 4, 1):
        with symbolic_at_once():
            expected = network.run({"x": x})["y"]
        verdict, running = verification.verify(network, None), network.program.nodes.values()
        assert verdict.first_fault is None
        assert "scores" in {finding.node for finding in verdict.nodes + verdict.outputs}
        assert ("y" in {finding.node for finding in verdict.outputs}) == bool(len(expected))
        np.testing.assert_array_equal(network.execute()["y"].numpy(), expected)

    found = profiling.profile(network, 1)
    events = found.trace["traceEvents"]
    assert {event["name"] for event in events} == {node.id for node in running if node.kernel}
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)
    softmax = found.kernels[0]
    assert softmax.gigabytes_per_second * softmax.seconds * 1e9 == pytest.approx(2 * 5 * 4 * 4)

    monkeypatch.setattr(p.Softmax, "compute", lambda _, x: x * 0)
    assert verification.verify(network, None).first_fault.node.startswith("scores")


@pytest.mark.usefixtures("only_thorough")
def test_the_commands_take_a_model_of_several_regions():
    onnx.save(model_of(FILTER, axes=[1], half=np.float32(0.5)), "model.onnx")
    np.save("x.npy", 3 * np.eye(7, 4))
    assert answer("verify model.onnx --input x=x.npy")["agrees"]
    assert answer("explain model.onnx --input x=x.npy")["nodes"][-1]["shape"] == [4, 4]
    assert "the host reads" in cldnn("explain model.onnx --input x=x.npy").stdout
    assert len(answer("profile model.onnx --input x=x.npy --runs 1")["kernels"]) > 1
    assert "A run, on the device" in cldnn("bench model.onnx --input x=x.npy --runs 1").stdout
