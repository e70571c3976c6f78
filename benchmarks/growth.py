"""Times scatter, top-k and an embedding's training beside their peers, at one size and at ten times that."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
import torch

import cldnn
import harness
from cldnn import primitives as p
from harness import Contender

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

SCALES = 1, 10
EMBEDDING_WIDTH = 256
random = np.random.default_rng(0)


def beside_onnx_runtime(
    engine: cldnn.Engine, model: onnx.ModelProto, **inputs: np.ndarray
) -> list[Contender]:
    network = cldnn.compile(model, engine)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    runs = lambda: next(iter(network.run(inputs).values())), lambda: session.run(None, inputs)[0]
    return [Contender(name, run, run) for name, run in zip(("cldnn", "ONNX Runtime"), runs, strict=True)]


def parsed(text: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> model {text}')


class Decoding(torch.nn.Module):
    """As a detector turns offsets into centres."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = x.clone()
        y[..., 0:2] = y[..., 0:2] * 2 - 0.5
        return y


def slice_assignment(dynamo: bool, engine: cldnn.Engine, scale: int) -> list[Contender]:
    x, file = random.standard_normal((1, 3, 40 * scale, 40, 85), np.float32), io.BytesIO()
    arguments = Decoding().eval(), (torch.from_numpy(x),), None if dynamo else file
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(*arguments, input_names=["x"], dynamo=dynamo, verbose=False)
    return beside_onnx_runtime(
        engine, program.model_proto if dynamo else onnx.load_from_string(file.getvalue()), x=x
    )


def scatter(engine: cldnn.Engine, scale: int) -> list[Contender]:
    cells, count = 100_000 * scale, 50_000 * scale
    inputs = f"float[{cells}] x, int64[{count},1] at, float[{count}] new"
    model = parsed(f"({inputs}) => (float[{cells}] y) {{ y = ScatterND(x, at, new) }}")
    x, new = (random.standard_normal(size, np.float32) for size in (cells, count))
    return beside_onnx_runtime(engine, model, x=x, at=random.permutation(cells)[:count, None], new=new)


def top_k(k: int, length: int, engine: cldnn.Engine, scale: int) -> list[Contender]:
    k, length = k * scale, length * scale
    steps = f"k = Constant<value_ints=[{k}]>() y, at = TopK(x, k)"
    model = parsed(f"(float[{length}] x) => (float[{k}] y, int64[{k}] at) {{ {steps} }}")
    return beside_onnx_runtime(engine, model, x=random.standard_normal(length, np.float32))


def embedding_step(engine: cldnn.Engine, scale: int) -> list[Contender]:
    """By SGD, on tokens whose frequencies fall off as words' do."""
    rows, tokens, rate = 30_000 * scale, 5120 * scale, 1000.0
    table = random.standard_normal((rows, EMBEDDING_WIDTH), np.float32)
    ids, targets = (
        random.zipf(1.1, tokens) % rows,
        random.standard_normal((tokens, EMBEDDING_WIDTH), np.float32),
    )
    topology = cldnn.Topology(
        p.InputLayout("ids", cldnn.Layout("i64", "bfyx", ids.shape)),
        p.MutableData("table", table),
        p.Gather("y", "table", "ids"),
    )
    trainer = cldnn.Trainer(engine, topology, cldnn.MeanSquaredError("y"), cldnn.SGD(rate))
    embedding = torch.nn.Embedding.from_pretrained(torch.from_numpy(table), freeze=False)
    optimizer = torch.optim.SGD(embedding.parameters(), rate)

    def ours() -> float:
        return float(trainer.step({"ids": ids}, targets))

    def theirs() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(embedding(torch.from_numpy(ids)), torch.from_numpy(targets))
        loss.backward()
        optimizer.step()
        return loss.item()

    ours(), theirs()
    learnt = partial(trainer.read, "table"), lambda: embedding.weight.detach().numpy().copy()
    return [Contender("cldnn", ours, learnt[0]), Contender("PyTorch", theirs, learnt[1])]


WORK: dict[str, Callable[[cldnn.Engine, int], list[Contender]]] = {
    "slice assignment, by dynamo": partial(slice_assignment, True),
    "slice assignment, by TorchScript": partial(slice_assignment, False),
    "ScatterND of 50,000 into 100,000": scatter,
    "embedding step, 5,120 of 30,000": embedding_step,
    "top 50,000 of 50,000": partial(top_k, 50_000, 50_000),
    "top 1,000 of 200,000": partial(top_k, 1000, 200_000),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="where cldnn runs; its peers run on the CPU")
    parser.add_argument("--rounds", type=harness.positive_integer, default=7, help="turns for each contender")
    arguments = parser.parse_args()
    engine = cldnn.Engine(arguments.device)
    harness.print_hardware(engine)
    columns = ["cldnn ms", "peer ms", "ratio", "tenfold ms", "growth", "peer's growth"]
    table, wrong = harness.new_table("At one size, and at ten times that", ["work"], columns), []
    for name, contenders_for in WORK.items():
        times = []
        for scale in SCALES:
            contenders = contenders_for(engine, scale)
            results = harness.race(contenders, contenders[-1].output(), arguments.rounds)
            wrong += [] if results[0].agrees(harness.TOLERANCES["f32"]) else [name]
            times += [result.median * 1e3 for result in results]
        ours, peer, tenfold, peers_tenfold = times
        figures = ours, peer, ours / peer, tenfold, tenfold / ours, peers_tenfold / peer
        table.add_row(name, *(f"{figure:.2f}" for figure in figures))
    harness.console.print(table)
    if wrong:
        sys.exit(f"error: cldnn disagrees with its peer on {', '.join(wrong)}")


if __name__ == "__main__":
    try:
        main()
    except cldnn.Error as error:
        sys.exit(f"error: {error}")
