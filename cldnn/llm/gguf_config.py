"""Reads a model's config from GGUF metadata."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from cldnn.llm.config import Config
from cldnn.llm.rotary import Count, Positive, Rope, frequencies_and_factor
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error

_ARCHITECTURES = "llama", "qwen2", "qwen3", "smollm3"
"""Mistral, SmolLM and SmolLM2 are stored as "llama"."""
_SMOLLM3_INTERVAL = 4
"""Each fourth layer has no rotary embeddings. The file does not say so."""
_HARMLESS = {
    "attention.layer_norm_epsilon",
    "pooling_type",
    "rope.scaling.finetuned",
    "tensor_data_layout",
    "use_parallel_residual",
}
_NEUTRAL = {
    "attention.causal": True,
    "embedding_scale": 1,
    "logit_scale": 1,
    "residual_scale": 1,
    "rope.scaling.yarn_attn_factor": 1,
    "rope.scaling.yarn_ext_factor": 1,
}
"""The value at which a key that is not implemented changes nothing. For all others it is 0."""


class _Settings(msgspec.Struct):
    block_count: Annotated[int, msgspec.Meta(gt=0, le=10_000)]
    context_length: Count
    embedding_length: Count
    feed_forward_length: Count
    heads: Count = msgspec.field(name="attention.head_count")
    epsilon: Positive = msgspec.field(name="attention.layer_norm_rms_epsilon")
    vocab_size: int = 0
    kv_heads: Count | None = msgspec.field(default=None, name="attention.head_count_kv")
    key_length: Count | None = msgspec.field(default=None, name="attention.key_length")
    value_length: Count | None = msgspec.field(default=None, name="attention.value_length")
    window: Annotated[int, msgspec.Meta(ge=0)] = msgspec.field(default=0, name="attention.sliding_window")
    rotated: Count | None = msgspec.field(default=None, name="rope.dimension_count")
    theta: float = msgspec.field(default=10_000.0, name="rope.freq_base")
    scaling: str = msgspec.field(default="linear", name="rope.scaling.type")
    factor: float = msgspec.field(default=0.0, name="rope.scaling.factor")
    old_factor: float = msgspec.field(default=0.0, name="rope.scale_linear")
    attention_factor: Positive = msgspec.field(default=1.0, name="rope.scaling.attn_factor")
    original_context: int = msgspec.field(default=0, name="rope.scaling.original_context_length")
    beta_fast: float | None = msgspec.field(default=None, name="rope.scaling.yarn_beta_fast")
    beta_slow: float | None = msgspec.field(default=None, name="rope.scaling.yarn_beta_slow")


def architecture_of(metadata: Mapping[str, Any]) -> str:
    architecture = metadata.get("general.architecture")
    if architecture not in _ARCHITECTURES:
        raise Error(
            f"the architecture {architecture!r} is not supported; "
            f"use a model of the type {', '.join(_ARCHITECTURES)} (Mistral and SmolLM2 count as llama)"
        )
    if metadata.get("general.type") == "adapter":
        raise Error("it is an adapter, and not a whole model; merge it into its base model")
    return str(architecture)


def gguf_config(metadata: Mapping[str, Any], vocabulary: int, divisors: Array | None) -> Config:
    """`divisors` are those of the rotary frequencies, which is how Llama 3's scaling is stored."""
    architecture = architecture_of(metadata)
    prefix = f"{architecture}."
    stated = {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}
    known = {field.encode_name for field in msgspec.structs.fields(_Settings)} | _HARMLESS
    if architecture != "llama":  # The others' windows are for some layers only, and no key says which.
        known.remove("attention.sliding_window")
    for key, value in stated.items():
        if key not in known and value != _NEUTRAL.get(key, 0):
            raise Error(f"it sets {prefix + key!r} to {value!r}, which is not supported; use another model")
    try:
        return _config(architecture, msgspec.convert(stated, _Settings), vocabulary, divisors)
    except msgspec.ValidationError as cause:
        raise Error(f"its metadata is wrong or not supported ({cause}); convert the model again") from cause


def _config(architecture: str, settings: _Settings, vocabulary: int, divisors: Array | None) -> Config:
    layers, head_size = (
        settings.block_count,
        settings.key_length or settings.embedding_length // settings.heads,
    )
    for key, size in (
        ("attention.value_length", settings.value_length),
        ("rope.dimension_count", settings.rotated),
    ):
        if size not in (None, head_size):
            raise Error(
                f"its {key} is {size}, but only its heads' {head_size} is supported; use another model"
            )
    rope = {
        "rope_theta": settings.theta,
        "rope_type": "default" if settings.scaling == "none" else settings.scaling,
        "factor": settings.factor or settings.old_factor or 1,
        "original_max_position_embeddings": settings.original_context or settings.context_length,
        "beta_fast": settings.beta_fast,
        "beta_slow": settings.beta_slow,
    }
    frequencies, factor = frequencies_and_factor(msgspec.convert(rope, Rope), head_size)
    if divisors is not None:
        if divisors.shape != frequencies.shape or not (divisors > 0).all():
            raise Error(f"rope_freqs.weight must hold {len(frequencies)} positive numbers; convert it again")
        frequencies = frequencies / divisors
    return Config(
        vocabulary=vocabulary,
        width=settings.embedding_length,
        inner=settings.feed_forward_length,
        layers=layers,
        heads=settings.heads,
        kv_heads=settings.kv_heads or settings.heads,
        head_size=head_size,
        epsilon=settings.epsilon,
        context=settings.context_length,
        frequencies=tuple(frequencies.tolist()),
        rotary_factor=factor * settings.attention_factor,
        windows=(settings.window or None,) * layers,
        rotates=tuple(architecture != "smollm3" or (n + 1) % _SMOLLM3_INTERVAL != 0 for n in range(layers)),
    )
