"""The weights in a folder that transformers saved: config.json and safetensors files."""

import json
from collections.abc import Iterator
from functools import partial
from math import prod
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from cldnn.llm.folder_config import folder_config
from cldnn.llm.reading import TensorFile, damaged, first_bytes, naming, read_json
from cldnn.llm.tensor_checks import EMBEDDING, HEAD, check_tensors
from cldnn.llm.weights import StoredTensor, Weights
from cldnn.primitives.core.errors import Error
from cldnn.storage import cache, mappings

CONFIG, SINGLE, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
NOT_SAFETENSORS = (
    "only safetensors and GGUF files are read; save the model with transformers' save_pretrained"
)

_LENGTH_BYTES = 8
_DERIVED = "rotary_emb.inv_freq", "rotary_emb.cos_cached", "rotary_emb.sin_cached"
"""Old checkpoints hold these, and transformers computes them anew too."""


def folder_weights(folder: Path) -> Weights:
    document = read_json(folder / CONFIG)
    with naming(folder / CONFIG):
        config, extras, is_tied = folder_config(document)
    files = list(map(TensorFile, _tensor_files(folder)))
    tensors: dict[str, StoredTensor] = {}
    for file in files:
        with naming(file.path):
            for name, tensor in _tensors(file):
                if tensors.setdefault(name, tensor) is not tensor:
                    raise Error(f"another shard has the tensor {name!r} too; download the model again")
    if is_tied and HEAD in tensors:
        # A file may hold either name, or both. If those differ, transformers unties them.
        head = tensors.pop(HEAD)
        if not _are_equal(tensors.setdefault(EMBEDDING, head), head):
            tensors[HEAD], is_tied = head, False
    with naming(folder):
        check_tensors(config, tensors, extras, is_tied)
    return Weights(config, tensors, cache.key_of(document, [file.digest for file in files]))


def shard_names(index: Path) -> list[str]:
    shards = read_json(index).get("weight_map")
    with naming(index):
        if not (isinstance(shards, dict) and shards):
            raise damaged("it has no weight_map")
        for name in shards.values():
            if not isinstance(name, str) or "\0" in name or Path(name).anchor or ".." in Path(name).parts:
                raise damaged(f"{name!r} is no file in the model's folder")
    return sorted(set(shards.values()))


def _tensor_files(folder: Path) -> list[Path]:
    if (folder / SINGLE).exists():
        return [folder / SINGLE]
    names = shard_names(folder / INDEX) if (folder / INDEX).exists() else []
    with naming(folder):
        if missing := [name for name in names if not (folder / name).exists()]:
            raise Error(f"the shard {missing[0]!r} is missing; download or copy it into this folder")
        # Without an index, the check of the tensors finds a shard that is missing.
        paths = [folder / name for name in names] or sorted(folder.glob("[!.]*.safetensors"))
        if not paths and (pickled := sorted(folder.glob("pytorch_model*.bin"))):
            raise Error(f"its weights are in {pickled[0].name}, but {NOT_SAFETENSORS}")
        if not paths:
            raise Error(f"it has no {SINGLE}; download or copy the weights into this folder")
    return paths


def _tensors(file: TensorFile) -> Iterator[tuple[str, StoredTensor]]:
    try:
        # The library checks the header against the file, but does not tell where a tensor lies.
        with safe_open(file.path, "numpy"):
            start = _LENGTH_BYTES + int.from_bytes(file.head[:_LENGTH_BYTES], "little")
    except SafetensorError as cause:
        raise damaged(cause) from cause
    for name, entry in json.loads(first_bytes(file.path, start)[_LENGTH_BYTES:]).items():
        if name != "__metadata__" and not name.endswith(_DERIVED):
            shape, (first, last) = tuple(entry["shape"]), entry["data_offsets"]
            read = partial(file.rows, start + first, last - first, prod(shape[:-1]))
            # A model that was saved without its head has no prefix.
            prefix = "model." if name.startswith(("embed_tokens.", "layers.", "norm.")) else ""
            yield prefix + name, StoredTensor(shape, entry["dtype"], read)


def _are_equal(one: StoredTensor, other: StoredTensor) -> bool:
    if (one.shape, one.type) != (other.shape, other.type) or 0 in one.shape:
        return False
    pieces = (mappings.streamed(tensor.read().reshape(-1)) for tensor in (one, other))
    return one is other or all(np.array_equal(*pair) for pair in zip(*pieces, strict=True))
