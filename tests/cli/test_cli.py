import os
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from cldnn.cli import main
from support.onnx_models import model_of


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_of("(float[n, 2] x) => (float[n, 2] file) { file = Relu (x) }"), "model.onnx")
    np.save("x.npy", np.asfortranarray([[-1, 2], [3, -4]], ">f8"))
    np.save("flat.npy", np.zeros(3))
    np.save("objects.npy", np.array([{}]))


def cldnn(line):
    return CliRunner().invoke(main, line, catch_exceptions=False)


def test_run():
    result = cldnn("run model.onnx --input x=x.npy --output out.npz --precision f16")
    assert (result.exit_code, result.stdout, result.stderr) == (
        0,
        "'file': float32 (2, 2) [0. 2. 3. 0.]\n",
        "",
    )
    with np.load("out.npz") as outputs:
        assert outputs["file"].tolist() == [[0, 2], [3, 0]]


def test_bench(engine):
    result = cldnn("bench model.onnx --shape x=2,2 --runs 3")
    assert (result.exit_code, engine.name in result.stdout) == (0, True)
    assert len(re.findall(r"\d ms \(median of 3", result.stdout)) == 2


@pytest.mark.parametrize(
    ("line", "phrases"),
    [
        ("run absent.onnx", ["absent.onnx", "check the path"]),
        ("run x.npy", ["x.npy", "not an ONNX model"]),
        ("run model.onnx", ["'x'", "missing"]),
        ("run model.onnx --input x.npy", ["NAME=FILE.npy"]),
        ("run model.onnx --input [bold]y=x.npy", ["no input '[bold]y'"]),
        ("run model.onnx --input x=flat.npy", ["'x'", "(3,)"]),
        ("run model.onnx --input x=objects.npy", ["objects.npy", "numpy.save"]),
        ("run model.onnx --input x=model.onnx", ["model.onnx", "numpy.save"]),
        ("run model.onnx --input x=x.npy --output absent/out.npz", ["out.npz", "cannot write"]),
        ("run model.onnx --input x=x.npy --output model.onnx", ["the model itself"]),
        ("run model.onnx --input x=x.npy --device abacus", ["abacus"]),
        ("bench model.onnx", ["'x'", "--shape"]),
        ("bench model.onnx --shape x=2,3", ["'x'", "does not fit"]),
        ("bench model.onnx --shape x=two", ["--shape", "'two'"]),
    ],
)
def test_errors_go_to_standard_error(line, phrases):
    result = cldnn(line)
    assert (bool(result.exit_code), result.stdout) == (True, "")
    assert [phrase for phrase in phrases if phrase not in result.stderr] == [], result.stderr


def test_a_terminal_sees_the_kernels_being_built():
    command = [sys.executable, "-m", "cldnn", "run", "model.onnx", "--input", "x=x.npy"]
    terminal = {**os.environ, "FORCE_COLOR": "1", "TTY_COMPATIBLE": "1", "TERM": "xterm"}
    result = subprocess.run(command, capture_output=True, text=True, env=terminal, check=True)
    assert ("Building kernels" in result.stderr, "1/1" in result.stderr) == (True, True)
