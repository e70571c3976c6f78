"""Reads config.json, as transformers 4 and 5 write it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from cldnn.llm.config import Config
from cldnn.llm.rotary import Count, Positive, Rope, frequencies_and_factor
from cldnn.llm.tensor_checks import ATTENTION_BIASES, MLP_BIASES, QK_NORMS, QKV_BIASES
from cldnn.primitives.core.errors import Error


class _Settings(msgspec.Struct):
    """The defaults are Llama's."""

    model_type: str
    vocab_size: Count = 32000
    hidden_size: Count = 4096
    intermediate_size: Count = 11008
    num_hidden_layers: Annotated[int, msgspec.Meta(gt=0, le=10_000)] = 32
    num_attention_heads: Count = 32
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    hidden_act: str = "silu"
    max_position_embeddings: Count = 2048
    original_max_position_embeddings: Count | None = None
    rms_norm_eps: Positive = 1e-6
    tie_word_embeddings: bool | None = False
    attention_bias: bool | None = False
    mlp_bias: bool | None = False
    rope_theta: float = 10_000.0
    rope_scaling: dict[str, Any] | None = None
    rope_parameters: dict[str, Any] | None = None
    partial_rotary_factor: float | None = None
    use_sliding_window: bool | None = False
    sliding_window: Annotated[int, msgspec.Meta(ge=0)] | None = None
    max_window_layers: int = 28
    layer_types: list[Literal["full_attention", "sliding_attention"]] | None = None
    no_rope_layers: list[int | bool] | None = None
    no_rope_layer_interval: Count = 4


_QWEN = {
    "vocab_size": 151936,
    "intermediate_size": 22016,
    "num_key_value_heads": 32,
    "max_position_embeddings": 32768,
    "sliding_window": 4096,
}
_DEFAULTS: dict[str, Mapping[str, object]] = {
    "llama": {},
    "mistral": {
        "intermediate_size": 14336,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
        "sliding_window": 4096,
    },
    "qwen2": _QWEN,
    "qwen3": _QWEN | {"head_dim": 128},
    "smollm3": {
        "vocab_size": 128256,
        "hidden_size": 2048,
        "num_hidden_layers": 36,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "max_position_embeddings": 32768,
        "rope_theta": 2e6,
        "tie_word_embeddings": True,
    },
}
_EXPERTS = "num_experts", "num_local_experts", "n_routed_experts"


class FolderConfig(NamedTuple):
    config: Config
    extras: tuple[str, ...]
    """The biases and norms that each layer has."""
    is_tied: bool


def folder_config(document: Mapping[str, Any]) -> FolderConfig:
    architecture = document.get("model_type")
    if not isinstance(architecture, str) or architecture not in _DEFAULTS:
        problem = (
            f"the architecture {architecture!r} is not supported" if architecture else "it has no model_type"
        )
        raise Error(f"{problem}; use a model of the type {', '.join(_DEFAULTS)}")
    if document.get("quantization_config") or document.get("quantization"):
        raise Error(
            "it has a quantization_config, and those formats are not supported; "
            "use a GGUF file, or the original model with weights='q8' or 'q4'"
        )
    for key in _EXPERTS:
        if document.get(key):
            raise Error(f"it sets {key}, but mixtures of experts are not supported; use a dense model")
    if document.get("is_causal") is False:
        raise Error("it sets is_causal to false, but only causal attention is supported; use another model")
    try:
        settings = msgspec.convert({**_DEFAULTS[architecture], **document}, _Settings, strict=False)
        return FolderConfig(_config(settings), _extras(settings), bool(settings.tie_word_embeddings))
    except msgspec.ValidationError as cause:
        raise Error(f"a setting is wrong or not supported ({cause}); correct it") from cause


def _config(settings: _Settings) -> Config:
    if settings.hidden_act not in ("silu", "swish"):
        raise Error(f"the activation {settings.hidden_act!r} is not supported; use a model with 'silu'")
    head_size = settings.head_dim or settings.hidden_size // settings.num_attention_heads
    frequencies, factor = frequencies_and_factor(_rope(settings), head_size)
    rotates = _rotates(settings)
    return Config(
        vocabulary=settings.vocab_size,
        width=settings.hidden_size,
        inner=settings.intermediate_size,
        layers=settings.num_hidden_layers,
        heads=settings.num_attention_heads,
        kv_heads=settings.num_key_value_heads or settings.num_attention_heads,
        head_size=head_size,
        epsilon=settings.rms_norm_eps,
        context=settings.max_position_embeddings,
        frequencies=tuple(frequencies.tolist()),
        rotary_factor=factor,
        windows=_windows(settings, rotates),
        rotates=rotates,
    )


def _rope(settings: _Settings) -> Rope:
    stated = settings.rope_scaling or settings.rope_parameters or {}
    if any(isinstance(value, dict) for value in stated.values()):
        raise Error("rope_parameters for each type of layer are not supported; use another model")
    if stated.get("partial_rotary_factor", settings.partial_rotary_factor) not in (None, 1):
        raise Error("it sets partial_rotary_factor, but only whole heads can be rotated; use another model")
    defaults = {
        "rope_theta": settings.rope_theta,
        "rope_type": stated.get("type", "default"),
        "original_max_position_embeddings": settings.max_position_embeddings,
    }
    rope = msgspec.convert(defaults | stated, Rope, strict=False)
    if settings.original_max_position_embeddings:
        rope.original_max_position_embeddings = settings.original_max_position_embeddings
    if rope.rope_type == "yarn" and rope.factor is None:
        rope.factor = settings.max_position_embeddings / rope.original_max_position_embeddings
    return rope


def _rotates(settings: _Settings) -> tuple[bool, ...]:
    layers = settings.num_hidden_layers
    if settings.model_type != "smollm3":
        return (True,) * layers
    if settings.no_rope_layers is None:
        return tuple((layer + 1) % settings.no_rope_layer_interval != 0 for layer in range(layers))
    # Despite its name, it has a 1 for each layer that rotates.
    return _for_each_layer(list(map(bool, settings.no_rope_layers)), layers, "no_rope_layers")


def _windows(settings: _Settings, rotates: tuple[bool, ...]) -> tuple[int | None, ...]:
    architecture, layers = settings.model_type, settings.num_hidden_layers
    if architecture == "llama" or not (architecture == "mistral" or settings.use_sliding_window):
        slides = (False,) * layers
    elif settings.layer_types is not None:
        stated = [type == "sliding_attention" for type in settings.layer_types]
        slides = _for_each_layer(stated, layers, "layer_types")
    elif architecture == "smollm3":
        slides = tuple(not rotating for rotating in rotates)
    else:
        slides = tuple(architecture == "mistral" or n >= settings.max_window_layers for n in range(layers))
    return tuple((settings.sliding_window or None) if sliding else None for sliding in slides)


def _for_each_layer(flags: list[bool], layers: int, key: str) -> tuple[bool, ...]:
    if len(flags) < layers:
        raise Error(f"{key} has {len(flags)} entries for {layers} layers; correct it")
    return tuple(flags[:layers])


def _extras(settings: _Settings) -> tuple[str, ...]:
    attention = ATTENTION_BIASES if settings.attention_bias else ()
    match settings.model_type:
        case "mistral":
            return ()
        case "qwen2":
            return QKV_BIASES
        case "qwen3":
            return *attention, *QK_NORMS
    return *attention, *(MLP_BIASES if settings.mlp_bias else ())
