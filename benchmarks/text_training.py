"""Fine-tunes transformers beside PyTorch, on batches whose lengths change: losses, time and memory."""

import argparse
import copy
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers

import cldnn
import harness
from harness import console
from torch_steps import TorchTrainer, peak_bytes

RATE = 2e-5
IGNORED = -100
TOLERANCES = {"f32": 1e-3, "bf16": 5e-2, "f16": 2e-2}
WARM_UPS = 3

Batch = tuple[dict[str, np.ndarray], np.ndarray]


class Task(NamedTuple):
    name: str
    kind: type
    dropouts: tuple[str, ...]

    @property
    def predicts_tokens(self) -> bool:
        return self.kind is transformers.AutoModelForCausalLM


CLASSIFIER = transformers.AutoModelForSequenceClassification
TASKS = {
    "distilbert": Task(
        "distilbert/distilbert-base-uncased",
        CLASSIFIER,
        ("dropout", "attention_dropout", "seq_classif_dropout"),
    ),
    "bert": Task(
        "google-bert/bert-base-uncased", CLASSIFIER, ("hidden_dropout_prob", "attention_probs_dropout_prob")
    ),
    "smollm2": Task("HuggingFaceTB/SmolLM2-135M-Instruct", transformers.AutoModelForCausalLM, ()),
    "distilgpt2": Task(
        "distilbert/distilgpt2",
        transformers.AutoModelForCausalLM,
        ("resid_pdrop", "embd_pdrop", "attn_pdrop"),
    ),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--device", choices=["cpu", "gpu"], default="cpu", help="where everything runs")
    add("--model", choices=TASKS, default="distilbert", help="pretrained, unless --seeded")
    add("--seeded", action="store_true", help="use BERT-base with random weights, and download nothing")
    add("--batch", type=harness.positive_integer, default=8, metavar="N", help="the batch size")
    add("--lengths", type=int, nargs=2, default=(32, 128), metavar="N", help="the least and the most")
    add("--steps", type=harness.positive_integer, default=20, metavar="N", help="all are checked")
    add("--precision", choices=TOLERANCES, default="f32", help="f16 and bf16 are mixed precision")
    add("--dropout", action="store_true", help="keep it; the masks differ, so losses are not compared")
    add("--compiled", action="store_true", help="make the peer torch.compile")
    return parser.parse_args()


class Logits(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


def model_of(task: Task, arguments: argparse.Namespace) -> Logits:
    torch.manual_seed(0)
    settings = {"use_cache": False} if task.predicts_tokens else {}
    settings |= {} if arguments.dropout else dict.fromkeys(task.dropouts, 0.0)
    if arguments.seeded:
        return Logits(task.kind.from_config(transformers.BertConfig(**settings))).train()
    return Logits(task.kind.from_pretrained(task.name, dtype=torch.float32, **settings)).train()


def export(model: Logits, path: Path) -> list[str]:
    """As docs/training.md advises, so that names and dropout survive. Returns those of the parameters."""
    written_out = copy.deepcopy(model)
    written_out.model.set_attn_implementation("eager")
    example = torch.ones(2, 9, dtype=torch.int64), torch.ones(2, 9, dtype=torch.int64)
    sizes = [{0: "batch", 1: "length"}] * 2
    program = torch.onnx.export(
        written_out,
        example,
        path,
        output_names=["logits"],
        dynamic_shapes=sizes,
        optimize=False,
        verbose=False,
    )
    names = (name for name, _ in model.named_parameters(remove_duplicate=False))
    return [name for name in names if name in program.model.graph.initializers]


def batches(task: Task, size: int, least: int, most: int) -> Iterator[Batch]:
    """No length comes twice before all have come."""
    random = np.random.default_rng(0)
    while True:
        for length in random.permutation(np.arange(least, most + 1)):
            ids = random.integers(1000, 30000, (size, length))
            mask = np.arange(length) < random.integers((length + 1) // 2, length + 1, (size, 1))
            following = np.where(mask, ids, IGNORED)[:, 1:]
            next_tokens = np.pad(following, ((0, 0), (0, 1)), constant_values=IGNORED)
            labels = next_tokens if task.predicts_tokens else random.integers(2, size=size)
            yield {"input_ids": ids, "attention_mask": mask.astype(np.int64)}, labels


def torch_trainer(model: Logits, device: str, precision: str, compiled: bool = False) -> TorchTrainer:
    return TorchTrainer(
        model, partial(torch.optim.AdamW, lr=RATE, fused=True), device, precision, compiled=compiled
    )


def tensors_of(batch: Batch) -> list[torch.Tensor]:
    inputs, labels = batch
    return [*map(torch.from_numpy, (*inputs.values(), labels))]


def timed(step: Callable[[Batch], float], batch: Batch) -> tuple[float, float]:
    time.sleep(harness.PAUSE_SECONDS)
    start = time.perf_counter()
    return step(batch), time.perf_counter() - start


def main() -> None:
    arguments = parse_arguments()
    task, engine = TASKS["bert" if arguments.seeded else arguments.model], cldnn.Engine(arguments.device)
    harness.print_hardware(engine)
    model = model_of(task, arguments)
    with tempfile.TemporaryDirectory() as folder:
        names = export(model, path := Path(folder, "model.onnx"))
        start = time.perf_counter()
        topology, loss = cldnn.from_onnx(path, trainable=names), cldnn.CrossEntropy("logits", axis=-1)
        trainer = cldnn.Trainer(engine, topology, loss, cldnn.AdamW(RATE), precision=arguments.precision)
        setting_up = time.perf_counter() - start

    device = "cuda" if arguments.device == "gpu" else "cpu"
    new_peer = partial(torch_trainer, model, device, arguments.precision)
    peer = new_peer(arguments.compiled)
    steppers = lambda batch: float(trainer.step(*batch)), lambda batch: peer.step(tensors_of(batch))
    stream = list(islice(batches(task, arguments.batch, *arguments.lengths), arguments.steps))
    losses, seconds = np.moveaxis([[timed(step, batch) for step in steppers] for batch in stream], -1, 0)
    longest = max(stream, key=lambda batch: batch[0]["input_ids"].size)
    trainer.step(*longest)

    table = harness.new_table(f"{task.name}, {arguments.precision}", [""], ["cldnn", "PyTorch", "ratio"])
    rows = {
        "first step, s": seconds[0] + [setting_up, 0],
        "second step, s": seconds[1],
        "a later step, ms": seconds[WARM_UPS:].mean(axis=0) * 1e3,
        "tensors, MB": np.array(
            [trainer.program.device_bytes, peak_bytes(new_peer, tensors_of(longest), device)]
        )
        / 1e6,
    }
    for name, (ours, theirs) in rows.items():
        table.add_row(name, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}")
    console.print(table)
    if not arguments.dropout:
        error = harness.relative_error(*losses.T)
        console.print(f"The losses of {arguments.steps} steps differ by {error:.1e} of the largest")
        if not error <= TOLERANCES[arguments.precision]:
            sys.exit("error: the losses disagree")


if __name__ == "__main__":
    try:
        main()
    except cldnn.Error as error:
        sys.exit(f"error: {error}")
