"""The weights in a GGUF file, or in the parts of a split one."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path

import numpy as np

from cldnn.llm.gguf_config import architecture_of, gguf_config
from cldnn.llm.gguf_header import Header, header_of
from cldnn.llm.reading import TensorFile, naming
from cldnn.llm.tensor_checks import (
    ATTENTION_BIASES,
    EMBEDDING,
    HEAD,
    MLP_BIASES,
    QK_NORMS,
    QKV_BIASES,
    check_tensors,
)
from cldnn.llm.weights import StoredTensor, Weights
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.storage import cache, mappings

_SPLIT = re.compile(r"(.*)-\d{5}-of-(\d{5})(\.gguf)", re.IGNORECASE)
_OUTSIDE = {EMBEDDING: "token_embd.weight", "model.norm.weight": "output_norm.weight", HEAD: "output.weight"}
_IN_A_LAYER = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
_REQUIRED = {"qwen2": QKV_BIASES, "qwen3": QK_NORMS}
_INTERLEAVED = "llama", "smollm3"
"""These rotate neighbouring features, so their files have the rows of q and k in another order."""


def part_names(name: str) -> list[str]:
    """Of a split file, from the name of any part. Another file is its own only part."""
    if not (split := _SPLIT.fullmatch(name)) or not int(split[2]):
        return [name]
    return [f"{split[1]}-{number + 1:05}-of-{split[2]}{split[3]}" for number in range(int(split[2]))]


def open_parts(path: Path) -> list[tuple[TensorFile, Header]]:
    paths = [path.with_name(name) for name in part_names(path.name)]
    if missing := [part.name for part in paths if not part.exists()]:
        raise Error(f"{str(path)!r}: its part {missing[0]!r} is missing; download or copy it beside this one")
    parts = [(file, header_of(file)) for file in map(TensorFile, paths)]
    if (count := parts[0][1].metadata.get("split.count") or len(parts)) != len(parts):
        raise Error(f"{str(path)!r}: it is one of {count} parts; name them like model-00001-of-00002.gguf")
    return parts


def gguf_weights(parts: list[tuple[TensorFile, Header]]) -> Weights:
    stored = {
        name: StoredTensor(shape, type, partial(file.rows, offset, nbytes, prod(shape[:-1])))
        for file, header in parts
        for name, type, shape, offset, nbytes in header.tensors
    }
    metadata, embedding = parts[0][1].metadata, stored.get(_OUTSIDE[EMBEDDING])
    with naming(parts[0][0].path):
        architecture = architecture_of(metadata)
        vocabulary = prod(embedding.shape[:-1]) if embedding else 0
        config = gguf_config(metadata, vocabulary, _divisors(stored.pop("rope_freqs.weight", None)))
        stored_names = _OUTSIDE | {
            f"model.layers.{layer}.{name}.{kind}": f"blk.{layer}.{stored_name}.{kind}"
            for layer in range(config.layers)
            for name, stored_name in _IN_A_LAYER.items()
            for kind in ("weight", "bias")
        }
        names = {stored_name: name for name, stored_name in stored_names.items()}
        tensors = {names.get(name, name): tensor for name, tensor in stored.items()}
        biases = [name for name in (*ATTENTION_BIASES, *MLP_BIASES) if f"model.layers.0.{name}" in tensors]
        extras = [*_REQUIRED.get(architecture, ()), *biases]
        check_tensors(config, tensors, extras, HEAD not in tensors, stored_names)
    for name, tensor in tensors.items():
        if architecture in _INTERLEAVED and (".q_proj." in name or ".k_proj." in name):
            tensors[name] = replace(
                tensor, read=partial(_in_halves, tensor.read, tensor.shape[0], config.head_size)
            )
    return Weights(config, tensors, cache.key_of([file.digest for file, _ in parts]))


def _divisors(tensor: StoredTensor | None) -> Array | None:
    if tensor is None:
        return None
    if tensor.type != "F32":
        raise Error(f"rope_freqs.weight has the type {tensor.type}, and not F32; convert the model again")
    contents = tensor.read()
    divisors = np.frombuffer(contents.tobytes(), np.float32)
    mappings.release(contents)
    return divisors


def _in_halves(read: Callable[[], Array], features: int, head_size: int) -> Array:
    """Each head's even features, and then its odd ones. A matrix has a row for each, a bias a value."""
    rows = read()
    pairs = rows.reshape(features // head_size, head_size // 2, 2, -1)
    halves = pairs.swapaxes(1, 2).reshape(rows.shape)
    mappings.release(rows)  # The caller gets a copy, through which it cannot.
    return halves
