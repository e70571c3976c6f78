"""Fine-tunes a pretrained language model on a text, and takes the weights back into PyTorch."""

import argparse
import math
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from tqdm import trange

import cldnn

BATCH, ACCUMULATE, LONGEST = 4, 2, 128
HELD_OUT = 32
IGNORED = -100
PEAK_LEARNING_RATE = 1e-4

Ids = NDArray[np.int64]


class Logits(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids, use_cache=False).logits


def topology_of(model: Logits, folder: str) -> tuple[cldnn.Topology, list[str]]:
    """With the names of its weights, which are PyTorch's."""
    path, example = Path(folder, "model.onnx"), torch.ones(2, 9, dtype=torch.int64)
    program = torch.onnx.export(
        model.train(),  # This keeps dropout,
        (example,),
        path,
        optimize=False,  # and this the names.
        output_names=["logits"],
        dynamic_shapes=({0: "batch", 1: "length"},),
        verbose=False,
    )
    parameters = dict(model.named_parameters(remove_duplicate=False))
    names = [name for name in program.model.graph.initializers if name in parameters]
    return cldnn.from_onnx(path, trainable=names), names


def padded(paragraphs: list[list[int]]) -> tuple[Ids, Ids]:
    """The tokens, and those that follow them. Padding comes last, so no real token attends to it."""
    rows = np.full((len(paragraphs), max(map(len, paragraphs))), IGNORED)
    for row, ids in zip(rows, paragraphs, strict=True):
        row[: len(ids)] = ids
    return rows[:, :-1].clip(0), rows[:, 1:]


@torch.no_grad()
def perplexity(model: Logits, paragraphs: list[list[int]]) -> float:
    ids, labels = map(torch.tensor, padded(paragraphs))
    return math.exp(torch.nn.functional.cross_entropy(model.eval()(ids).flatten(0, 1), labels.flatten()))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--model", default="distilbert/distilgpt2", help="a Hugging Face id or folder")
    add("--text", type=Path, help="paragraphs, with blank lines between; or else Python's language reference")
    add("--device", help="gpu, cpu, or part of a device's name")
    add("--steps", type=int, default=100, help=f"batches of {BATCH} paragraphs")
    add("--output", type=Path, default="fine_tuned", help="the folder to save the model in")
    arguments = parser.parse_args()

    text = arguments.text.read_text("utf-8-sig") if arguments.text else "\n\n".join(topics.values())
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    distinct = list(dict.fromkeys(" ".join(paragraph.split()) for paragraph in text.split("\n\n")))
    paragraphs = [
        ids for ids in tokenizer(distinct, truncation=True, max_length=LONGEST).input_ids if ids[8:]
    ]
    if len(paragraphs) < 2 * HELD_OUT:
        parser.error(f"the text has {len(paragraphs)} paragraphs; give at least {2 * HELD_OUT}")
    random = np.random.default_rng(0)
    random.shuffle(paragraphs)
    test, training = paragraphs[:HELD_OUT], paragraphs[HELD_OUT:]

    model = Logits(
        transformers.AutoModelForCausalLM.from_pretrained(
            arguments.model, dtype=torch.float32, attn_implementation="eager"
        )
    )
    print(f"Perplexity before: {perplexity(model, test):.1f}")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        topology, names = topology_of(model, folder)
        vectors = {name: {"weight_decay": 0} for name in names if model.get_parameter(name).ndim == 1}
        trainer = cldnn.Trainer(
            cldnn.Engine(arguments.device),
            topology,
            cldnn.CrossEntropy("logits", axis=-1),
            cldnn.AdamW(groups=vectors),
            clip_norm=1,
            accumulate=ACCUMULATE,
        )
    for step in (bar := trange(arguments.steps, unit="step")):
        trainer.learning_rate = PEAK_LEARNING_RATE * np.interp(step / arguments.steps, [0, 0.1, 1], [0, 1, 0])
        ids, labels = padded([training[at] for at in random.integers(len(training), size=BATCH)])
        bar.set_postfix(loss=float(trainer.step({"input_ids": ids}, labels)))

    model.load_state_dict({name: torch.from_numpy(trainer.read(name)) for name in names}, strict=False)
    print(f"Perplexity after, in PyTorch: {perplexity(model, test):.1f}")
    model.model.save_pretrained(arguments.output)
    tokenizer.save_pretrained(arguments.output)


if __name__ == "__main__":
    try:
        main()
    except (cldnn.Error, OSError, UnicodeError) as error:
        sys.exit(f"error: {error}")
