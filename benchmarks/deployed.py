"""Models as people download or deploy them: voices, and files from ONNX Runtime's own tools."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from workloads import SMOLLM_CACHES, Run, Workload, first, minilm, sentences

PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
PHONEMES = Path(__file__).with_name("phonemes.txt")
"""A few sentences of our own, as espeak-ng pronounces them."""
PIPER_TOLERANCE = 2e-3
"""ONNX Runtime differs from itself by as much, with and without its optimisations."""
QUANTIZED_TOLERANCE = 0.2
"""A value near a tie may round either way, and the later layers magnify that."""


def phrases(count: int) -> Iterator[str]:
    """Three for warming up, and then `count` more, each of another length."""
    words = PHONEMES.read_text("utf-8").split()
    for start, length in enumerate([10, 30, 2, *np.random.default_rng(0).permutation(range(3, 29))[:count]]):
        yield " ".join(words[start : start + length]) + "."


def piper(_: Path) -> list[Path]:
    return [Path(hf_hub_download(*PIPER))]


def piper_speech(run: Run) -> Iterator[np.ndarray]:
    """Without noise, so that the engines can be compared. The work is the same."""
    ids = json.loads(Path(hf_hub_download(PIPER[0], f"{PIPER[1]}.json")).read_bytes())["phoneme_id_map"]
    for phrase in phrases(24):
        tokens = [id for sign in f"^_{'_'.join(phrase)}_$" for id in ids[sign]]
        inputs = {"input": np.array([tokens]), "input_lengths": np.array([len(tokens)])}
        yield first(run(inputs | {"scales": np.float32([0, 1, 0])}))


def kokoro(_: Path) -> list[Path]:
    return [Path(hf_hub_download(KOKORO, "onnx/model.onnx"))]


def kokoro_speech(run: Run) -> Iterator[np.ndarray]:
    """In a seeded random voice. Only lengths can be compared, as docs/onnx.md explains."""
    ids = json.loads(Path(hf_hub_download(KOKORO, "tokenizer.json")).read_bytes())["model"]["vocab"]
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    for phrase in phrases(6):
        tokens = np.array([[0, *(ids[sign] for sign in phrase if sign in ids), 0]])
        yield np.array(first(run({"input_ids": tokens, "style": style, "speed": np.float32([1])})).shape)


def optimized_minilm(path: Path) -> list[Path]:
    tool = [sys.executable, "-m", "onnxruntime.transformers.optimizer", "--model_type", "bert"]
    subprocess.run([*tool, "--input", *minilm(path), "--output", path], check=True, capture_output=True)
    return [path]


def quantized_minilm(_: Path) -> list[Path]:
    return [Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))]


def int4_smollm(path: Path) -> list[Path]:
    tool, folder = [sys.executable, "-P", "-m", "onnxruntime_genai.models.builder"], path.with_suffix("")
    options = ["-p", "int4", "-e", "cpu", "-o", folder, "-c", folder, "--extra_options", "hf_token=false"]
    subprocess.run(
        [*tool, "-m", "HuggingFaceTB/SmolLM2-135M-Instruct", *options], check=True, capture_output=True
    )
    return [folder / "model.onnx"]


def given_text(run: Run) -> Iterator[np.ndarray]:
    """A prompt, and then 200 tokens. They are fixed, since rounding could lead the engines apart."""
    tokens, caches = (
        np.random.default_rng(0).integers(100, 5000, (1, 205)),
        [np.zeros((1, 3, 0, 64), "f4")] * 60,
    )
    for end in range(5, 206):
        past = {f"past_key_values.{name}": cache for name, cache in zip(SMOLLM_CACHES, caches, strict=True)}
        ids, mask = tokens[:, caches[0].shape[2] : end], np.ones((1, end), np.int64)
        outputs = run({"input_ids": ids, "attention_mask": mask} | past)
        caches = [outputs[f"present.{name}"] for name in SMOLLM_CACHES]
        yield outputs["logits"]


DEPLOYED = {
    "piper": Workload(piper, piper_speech, per_turn=3, tolerance=PIPER_TOLERANCE),
    "kokoro": Workload(kokoro, kokoro_speech, per_turn=1),
    "minilm_optimized": Workload(optimized_minilm, sentences),
    "minilm_int8": Workload(quantized_minilm, sentences, tolerance=QUANTIZED_TOLERANCE),
    "smollm2_int4": Workload(int4_smollm, given_text, warm_ups=10, tolerance=QUANTIZED_TOLERANCE),
}
