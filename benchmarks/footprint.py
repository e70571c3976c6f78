"""Compares a process's peak memory with ONNX Runtime's, for 1 GB of weights and two batch sizes."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import harness
from processes import run_model

WIDTH, LAYERS, BATCHES = 4096, 15, (1, 32)


def dense_layers(random: np.random.Generator) -> onnx.ModelProto:
    nodes, weights = [], []
    for n in range(LAYERS):
        matrix = random.standard_normal((WIDTH, WIDTH), np.float32) * (2 / WIDTH) ** 0.5
        weights.append(numpy_helper.from_array(matrix, f"w{n}"))
        nodes.append(helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"product{n}"]))
        nodes.append(helper.make_node("Relu", [f"product{n}"], [f"x{n + 1}"]))
    x, y = (helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, ["n", WIDTH]) for n in (0, LAYERS))
    graph = helper.make_graph(nodes, "dense layers", [x], [y], weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def measure(folder: Path, has_external_data: bool) -> list[str]:
    random, model = np.random.default_rng(0), folder / "model.onnx"
    onnx.save(dense_layers(random), model, save_as_external_data=has_external_data)
    batches = [folder / f"{size}.npz" for size in BATCHES]
    for path, size in zip(batches, BATCHES, strict=True):
        np.savez(path, x0=random.standard_normal((size, WIDTH), np.float32))
    outcomes = [
        run_model(name, model, batches, folder / "caches", "cpu")
        for name in ("cldnn", "cldnn", "ONNX Runtime")
    ]
    if any(harness.relative_error(it.last_output, outcomes[-1].last_output) > 1e-4 for it in outcomes):
        sys.exit("error: the outputs disagree")
    return [", ".join(f"{peak / 1e6:,.0f}" for peak in it.peak_bytes) for it in outcomes]


def main() -> None:
    title = "Peak MB after the first batch size, and after the second"
    table = harness.new_table(title, ["weights"], ["empty caches", "warm caches", "ONNX Runtime"])
    for place, has_external_data in {"in the model": False, "in a data file": True}.items():
        with tempfile.TemporaryDirectory() as folder:
            table.add_row(place, *measure(Path(folder), has_external_data))
    harness.console.print(table)


if __name__ == "__main__":
    main()
