"""Compares a model's tensors with its config, so that nothing is silently computed wrong."""

from collections.abc import Collection, Mapping

from cldnn.llm.config import Config
from cldnn.llm.weights import TYPES, StoredTensor
from cldnn.primitives.core.errors import Error

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
QKV_BIASES = tuple(f"self_attn.{part}_proj.bias" for part in "qkv")
ATTENTION_BIASES = *QKV_BIASES, "self_attn.o_proj.bias"
MLP_BIASES = tuple(f"mlp.{part}_proj.bias" for part in ("gate", "up", "down"))
QK_NORMS = "self_attn.q_norm.weight", "self_attn.k_norm.weight"


def unsupported_type(tensor: str, type: str) -> Error:
    return Error(f"{tensor} has the type {type}, which is not supported; use a file in {', '.join(TYPES)}")


def check_tensors(
    config: Config,
    tensors: Mapping[str, StoredTensor],
    extras: Collection[str],
    is_tied: bool,
    stored_names: Mapping[str, str] = {},
) -> None:
    """`extras` are the biases and norms that each layer has. `stored_names` are the file's, for errors."""
    if config.heads % config.kv_heads:
        raise Error(f"its {config.heads} heads cannot share {config.kv_heads} key and value heads evenly")
    shapes = _shapes(config, extras, is_tied)
    if missing := [stored_names.get(name, name) for name in shapes if name not in tensors]:
        more = f" and {len(missing) - 1} more" if missing[1:] else ""
        raise Error(f"it lacks the tensor {missing[0]!r}{more}; check that the model is whole")
    for name, tensor in tensors.items():
        shown = f"the tensor {stored_names.get(name, name)!r}"
        if name not in shapes:
            raise Error(f"{shown} has no place in the model that its config describes; use another model")
        if tensor.type not in TYPES:
            raise unsupported_type(shown, tensor.type)
        if tensor.shape != shapes[name]:
            raise Error(
                f"{shown} has the shape {tensor.shape}, but the config gives {shapes[name]}; "
                "check that both are of the same model"
            )


def _shapes(config: Config, extras: Collection[str], is_tied: bool) -> dict[str, tuple[int, ...]]:
    width, inner = config.width, config.inner
    queries, keys = config.heads * config.head_size, config.kv_heads * config.head_size
    matrices = {
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    optional = {f"{name}.bias": shape[:1] for name, shape in matrices.items()}
    optional |= dict.fromkeys(QK_NORMS, (config.head_size,))
    layer: dict[str, tuple[int, ...]] = {
        "input_layernorm.weight": (width,),
        "post_attention_layernorm.weight": (width,),
        **{f"{name}.weight": shape for name, shape in matrices.items()},
        **{name: optional[name] for name in extras},
    }
    return {
        EMBEDDING: (config.vocabulary, width),
        **{f"model.layers.{n}.{name}": shape for n in range(config.layers) for name, shape in layer.items()},
        "model.norm.weight": (width,),
        **({} if is_tied else {HEAD: (config.vocabulary, width)}),
    }
