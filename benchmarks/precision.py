"""Runs pretrained transformers with precision="f16" beside PyTorch in f32, and fails on a silent error.

A model passes within 2e-2 of f32, or within twice the error of PyTorch's own `.half()`. A language model must
also agree on 98% of its top tokens. One whose values overflow f16 passes if cldnn says so.
"""

import argparse
import copy
import logging
import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import TypeAlias

import numpy as np
import torch
import transformers

import cldnn
import harness

Inputs: TypeAlias = dict[str, torch.Tensor]

TOKENS, PADDING = 512, 37
LEAST_AGREEMENT = 0.98
EXPORTERS = {"dynamo": True, "torchscript": False}
TEXT = " ".join(topics["execmodel"].split())
"""English prose that comes with Python."""


def text(repository: str, side: str) -> Inputs:
    """A full row and a padded one."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    ids = torch.tensor(tokenizer(TEXT, truncation=True, max_length=2 * TOKENS).input_ids).view(2, TOKENS)
    mask = torch.ones_like(ids)
    mask[1, slice(PADDING) if side == "left" else slice(-PADDING, None)] = 0
    return {"input_ids": ids * mask, "attention_mask": mask}


def prompts(repository: str) -> Inputs:
    inputs = text(repository, "left")
    return inputs | {"position_ids": (inputs["attention_mask"].cumsum(1) - 1).clamp(min=0)}


def sentences(repository: str) -> Inputs:
    return text(repository, "right")


def translations(repository: str) -> Inputs:
    inputs = sentences(repository)
    return inputs | {"decoder_input_ids": inputs["input_ids"].roll(1, 1)}


def sound(repository: str) -> Inputs:
    """Thirty seconds of a rising tone in noise."""
    time = np.arange(30 * 16000) / 16000
    wave = 0.3 * np.sin(700 * time + 200 * time**2) + np.random.default_rng(0).normal(0, 0.02, time.shape)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(repository)
    return {"input_features": extractor(wave, sampling_rate=16000, return_tensors="pt").input_features}


@dataclass(frozen=True)
class Case:
    repository: str
    kind: str
    inputs: Callable[[str], Inputs]
    may_overflow: bool = False

    @property
    def predicts_tokens(self) -> bool:
        return self.kind.endswith("LM")

    def load(self) -> torch.nn.Module:
        model = getattr(transformers, self.kind).from_pretrained(self.repository, dtype=torch.float32)
        model.config.use_cache = False
        return model.get_encoder() if self.inputs is sound else model


CASES = {
    "SmolLM2-135M": Case("HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM", prompts),
    "GPT-2": Case("openai-community/gpt2", "AutoModelForCausalLM", prompts),
    "BERT": Case("google-bert/bert-base-uncased", "AutoModel", sentences),
    "Whisper-tiny": Case("openai/whisper-tiny", "AutoModel", sound),
    "T5-small": Case("google-t5/t5-small", "AutoModelForSeq2SeqLM", translations, may_overflow=True),
}


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


@torch.no_grad()
def in_half(model: torch.nn.Module, inputs: Inputs) -> harness.Array:
    halves = (x.half() if x.is_floating_point() else x for x in inputs.values())
    return copy.deepcopy(model).half()(*halves).float().numpy()


def export(model: torch.nn.Module, inputs: Inputs, path: Path, dynamo: bool) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model, (*inputs.values(),), path, input_names=list(inputs), dynamo=dynamo, verbose=False
        )


def compare(name: str, case: Case, folder: Path, engine: cldnn.Engine) -> list[tuple[bool, list[str]]]:
    """For each exporter, whether it passes, and the cells of its row. Padding is left out."""
    inputs = case.inputs(case.repository)
    model = FirstOutput(case.load(), list(inputs)).eval().requires_grad_(False)
    is_real = inputs["attention_mask"].bool().numpy() if "attention_mask" in inputs else ...
    expected = model(*inputs.values()).numpy()[is_real]
    if not (halves := folder / f"{name}-half.npy").exists():
        np.save(halves, harness.relative_error(in_half(model, inputs)[is_real], expected))
    peer, rows = float(np.load(halves)), []
    for exporter, dynamo in EXPORTERS.items():
        if not (path := folder / f"{name}-{exporter}.onnx").exists():
            export(model, inputs, path, dynamo)
        network = cldnn.compile(path, engine, precision="f16")
        with warnings.catch_warnings(record=True, action="always") as caught:
            [actual] = network.run({id: x.numpy() for id, x in inputs.items()}).values()
        warned = any("overflow" in str(warning.message) for warning in caught)
        error = harness.relative_error(actual[is_real], expected)
        agreement = np.mean(actual[is_real].argmax(-1) == expected.argmax(-1))
        is_right = np.isfinite(actual).all() and error <= np.fmax(harness.TOLERANCES["f16"], 2 * peer)
        is_right &= agreement >= LEAST_AGREEMENT or not case.predicts_tokens
        cells = [f"{error:.1e}", f"{peer:.1e}", f"{agreement:.1%}" * case.predicts_tokens]
        rows.append(
            (case.may_overflow if warned else is_right, [name, exporter, "overflow" * warned, *cells])
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(CASES)} (default: all)")
    parser.add_argument("--device", help="gpu, cpu or part of a device's name (default: a GPU, else the CPU)")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keeps the exports there for later runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - CASES.keys():
        parser.error(f"unknown models: {sorted(unknown)}")
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    engine = cldnn.Engine(arguments.device)
    harness.print_hardware(engine)

    columns = ["model", "exporter", "warning"], ["error", "of .half()", "same top token"]
    table, wrong = harness.new_table('With precision="f16", beside PyTorch in f32', *columns), []
    for name in arguments.models or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            (folder := arguments.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
            for passes, cells in compare(name, CASES[name], folder, engine):
                table.add_row(*cells, style=None if passes else "bold red")
                wrong += [] if passes else [f"{name} by {cells[1]}"]
    harness.console.print(table)
    if wrong:
        sys.exit(f"error: too far from f32: {', '.join(wrong)}")


if __name__ == "__main__":
    try:
        main()
    except cldnn.Error as error:
        sys.exit(f"error: {error}")
