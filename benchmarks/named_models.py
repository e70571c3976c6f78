"""Models of torchvision, timm and transformers by name, with seeded weights and their inputs."""

import argparse
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from filelock import FileLock
from platformdirs import user_cache_path

from models import random_images, random_model, with_trained_ranges

Inputs = dict[str, np.ndarray]

NAMES = (
    "a name of torchvision, timm/NAME, transformers/MODEL_TYPE, or bert, minilm, llama, whisper, attention"
)
FOLDER = user_cache_path("cldnn-benchmarks")
MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
LLAMA = {"hidden_size": 2048, "intermediate_size": 5632, "num_attention_heads": 32, "num_key_value_heads": 4}
LLAMA |= {"num_hidden_layers": 4}


class Work(NamedTuple):
    model: Callable[[], torch.nn.Module]
    inputs: Callable[[], Inputs]


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip((self.model.main_input_name, "attention_mask"), inputs, strict=False)))[
            0
        ]


class CausalAttention(torch.nn.Module):
    def forward(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)


def transformer(kind: str, **settings: object) -> torch.nn.Module:
    import transformers

    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **settings))
    model.config.use_cache = False
    return FirstOutput(model.get_encoder() if model.config.is_encoder_decoder else model).eval()


def of_timm(name: str) -> torch.nn.Module:
    import timm

    torch.manual_seed(0)
    return with_trained_ranges(timm.create_model(name))


def tokens(batch: int, length: int) -> Inputs:
    mask = np.arange(length) < length - 3 * np.arange(batch)[:, None] % (length * 3 // 4)
    return {"ids": np.random.default_rng(0).integers(5, 1000, (batch, length)), "mask": mask.astype(np.int64)}


def sounds(batch: int) -> Inputs:
    return {"features": np.random.default_rng(0).uniform(-1, 1, (batch, 80, 3000)).astype(np.float32)}


def heads(batch: int) -> Inputs:
    arrays = np.random.default_rng(0).standard_normal((3, batch, 32, 4096, 128), np.float32)
    return dict(zip(("query", "key", "value"), arrays.astype(np.float16), strict=True))


def work_named(name: str, batch: int) -> Work:
    text, images = partial(tokens, batch, 128), lambda: {"image": random_images(batch)}
    match name.split("/"):
        case ["bert" as kind] | ["transformers", kind]:
            return Work(partial(transformer, kind), text)
        case ["minilm"]:
            return Work(partial(transformer, "bert", **MINILM), text)
        case ["llama"]:
            return Work(partial(transformer, "llama", **LLAMA), partial(tokens, batch, 1024))
        case ["whisper"]:
            return Work(partial(transformer, "whisper"), partial(sounds, batch))
        case ["attention"]:
            return Work(lambda: CausalAttention().eval(), partial(heads, batch))
        case ["timm", model]:
            return Work(partial(of_timm, model), images)
    return Work(partial(random_model, name), images)


def add_folder_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--folder", type=Path, default=FOLDER, help="where exported models are kept")


def exported(name: str, model: torch.nn.Module, inputs: Inputs, folder: Path) -> Path:
    """Exporting takes longer than timing, so a file that exists is kept."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name.replace('/', '_')}_{len(next(iter(inputs.values())))}.onnx"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            logging.getLogger("torch.onnx").setLevel(logging.ERROR)
            examples = tuple(map(torch.from_numpy, inputs.values()))
            torch.onnx.export(model, examples, path, input_names=[*inputs], verbose=False)
    return path
