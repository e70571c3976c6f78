"""Fetches the pretrained ResNet-50 from the Hugging Face hub, which caches it after the first time."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from PIL import Image
from safetensors.numpy import load_file

from photographs import Preprocessing

REPOSITORY = "microsoft/resnet-50"


def load_weights() -> dict[str, NDArray[np.float32]]:
    """Returns the parameters under torchvision's names."""
    stored = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    return {
        torchvision_name(name): array
        for name, array in stored.items()
        if not name.endswith("num_batches_tracked")
    }


def load_labels() -> list[str]:
    labels = load_json("config.json")["id2label"]
    return [labels[str(index)] for index in range(len(labels))]


def load_preprocessing() -> Preprocessing:
    config = load_json("preprocessor_config.json")
    return Preprocessing(
        size=config["size"],
        crop_fraction=config["crop_pct"],
        resampling=Image.Resampling(config["resample"]),
        mean=tuple(config["image_mean"]),
        std=tuple(config["image_std"]),
    )


def load_json(filename: str) -> Any:
    return json.loads(Path(hf_hub_download(REPOSITORY, filename)).read_bytes())


def torchvision_name(name: str) -> str:
    """Translates a parameter's name. transformers counts stages and layers from 0, torchvision from 1."""
    name = re.sub(r"resnet\.encoder\.stages\.(\d+)\.layers", lambda m: f"layer{int(m[1]) + 1}", name)
    name = re.sub(r"layer\.(\d+)\.convolution", lambda m: f"conv{int(m[1]) + 1}", name)
    name = re.sub(r"layer\.(\d+)\.normalization", lambda m: f"bn{int(m[1]) + 1}", name)
    return (
        name.replace("resnet.embedder.embedder.convolution", "conv1")
        .replace("resnet.embedder.embedder.normalization", "bn1")
        .replace("shortcut.convolution", "downsample.0")
        .replace("shortcut.normalization", "downsample.1")
        .replace("classifier.1", "fc")
    )
