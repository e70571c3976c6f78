"""Runs a model in a new process, as a user's script would, and takes its time and memory."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness import Array

# Our cache, then those of pyopencl, PoCL and NVIDIA's driver.
CACHE_VARIABLES = ("CLDNN_CACHE_DIR", "XDG_CACHE_HOME", "POCL_CACHE_DIR", "CUDA_CACHE_PATH")
LOADERS = {
    "cldnn": """
import cldnn
network = cldnn.compile(model, device)
run = lambda inputs: [*network.run(inputs).values()]
""",
    "ONNX Runtime": """
import onnxruntime
session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
run = lambda inputs: session.run(None, inputs)
""",
}
_REPORT = """
import json, re, sys, time, numpy
def report():
    now, peak = time.time(), re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
    print(json.dumps([now, int(peak) * 1024]))
"""
_SCRIPT = """
model, device, output, *batches = sys.argv[1:]
{loader}
for batch in batches:
    result = run(dict(numpy.load(batch)))[0]
    report()
numpy.save(output, result)
"""


@dataclass(frozen=True)
class Outcome:
    """The time since the process was started, and its peak memory so far, after each batch."""

    seconds: list[float]
    peak_bytes: list[int]
    last_output: Array


def run_model(contender: str, model: Path, batches: Sequence[Path], caches: Path, device: str) -> Outcome:
    """Each batch is an .npz file of inputs. It needs Linux."""
    script, output = _SCRIPT.format(loader=LOADERS[contender]), model.with_suffix(".npy")
    return Outcome(*run_script(script, [model, device, output, *batches], caches), np.load(output))


def run_script(script: str, arguments: Sequence[object], caches: Path) -> tuple[list[float], list[int]]:
    """The time since the process was started, and its peak memory so far, at each call of `report()`."""
    environment = os.environ | {name: str(caches / name) for name in CACHE_VARIABLES}
    # Both sides load their Python modules as bytecode, as they do after an install by pip.
    environment |= {
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(caches.parent / "bytecode"),
        "ORT_DISABLE_TELEMETRY": "1",
    }
    command = [sys.executable, "-P", "-c", _REPORT + script, *map(str, arguments)]
    began = time.time()
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True, env=environment).stdout
    ends, peaks = zip(*map(json.loads, printed.splitlines()), strict=True)
    return [end - began for end in ends], list(peaks)
