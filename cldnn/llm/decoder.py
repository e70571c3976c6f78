"""The decoder that Llama, Mistral, Qwen and SmolLM share, in primitives."""

import numpy as np

from cldnn import primitives as p
from cldnn.llm.parameters import Parameters
from cldnn.llm.tensor_checks import EMBEDDING, HEAD
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sources import Filled


class Decoder:
    """Adds its nodes to `g`. Between layers, a tensor has a row for each token."""

    def __init__(
        self, g: Builder, parameters: Parameters, position: NodeId, context: int, cache_dtype: DType
    ) -> None:
        """`position` holds the place of the first token, and so how much of the KV cache is in use."""
        self._g, self._parameters, self._config = g, parameters, parameters.config
        self._position, self._context, self._cache_dtype = position, context, cache_dtype
        angles = np.outer(
            np.arange(context, dtype=np.float32), np.array(self._config.frequencies, np.float32)
        )
        self._cos, self._sin = (
            g.insert(p.Data(f.__name__, f(angles, dtype=np.float64) * self._config.rotary_factor))
            for f in (np.cos, np.sin)
        )

    def hidden_states(self, ids: NodeId) -> NodeId:
        g = self._g
        x = g.add(p.Gather, self._parameter(EMBEDDING), ids)
        for layer in range(self._config.layers):
            name = f"model.layers.{layer}"
            attended = self._attention(self._norm(x, f"{name}.input_layernorm"), f"{name}.self_attn", layer)
            x = g.add(p.Eltwise, (x, attended), "sum")
            mixed = self._feed_forward(self._norm(x, f"{name}.post_attention_layernorm"), f"{name}.mlp")
            x = g.add(p.Eltwise, (x, mixed), "sum")
        return x

    def logits(self, x: NodeId) -> NodeId:
        head = HEAD if HEAD in self._parameters else EMBEDDING
        return self._linear(self._norm(x, "model.norm"), head.removesuffix(".weight"))

    def _attention(self, x: NodeId, name: str, layer: int) -> NodeId:
        g, config = self._g, self._config
        query = self._heads(x, f"{name}.q", config.heads, config.rotates[layer])
        key = self._heads(x, f"{name}.k", config.kv_heads, config.rotates[layer])
        value = self._heads(x, f"{name}.v", config.kv_heads, rotates=False)
        keys, values = self._cached(key, f"{name}.keys"), self._cached(value, f"{name}.values")
        window = config.windows[layer] and min(config.windows[layer] or 0, self._context)
        heads = g.add(p.Attention, query, keys, values, causal=True, position=self._position, window=window)
        rows = g.add(p.Reshape, g.add(p.Permute, heads, (0, 2, 1, 3)), (-1, config.heads * config.head_size))
        return self._linear(rows, f"{name}.o_proj")

    def _heads(self, x: NodeId, name: str, count: int, rotates: bool) -> NodeId:
        g = self._g
        x = g.add(p.Reshape, self._linear(x, f"{name}_proj"), (1, -1, count, self._config.head_size))
        if f"{name}_norm.weight" in self._parameters:
            x = self._norm(x, f"{name}_norm")
        x = g.add(p.Permute, x, (0, 2, 1, 3))
        return g.add(p.RotaryEmbedding, x, self._cos, self._sin, self._position) if rotates else x

    def _cached(self, x: NodeId, name: str) -> NodeId:
        shape = 1, self._config.kv_heads, self._context, self._config.head_size
        cache = self._g.insert(Filled(name, 0, shape, self._cache_dtype))
        return self._g.add(p.CacheUpdate, x, cache, self._position)

    def _feed_forward(self, x: NodeId, name: str) -> NodeId:
        g = self._g
        gate, up = self._linear(x, f"{name}.gate_proj"), self._linear(x, f"{name}.up_proj")
        gated = g.add(p.Eltwise, (g.add(p.Activation, gate, "silu"), up), "prod")
        return self._linear(gated, f"{name}.down_proj")

    def _linear(self, x: NodeId, name: str) -> NodeId:
        g = self._g
        g.scope = name
        x = g.add(p.Gemm, x, self._parameter(f"{name}.weight"), transpose_b=True)
        has_bias = f"{name}.bias" in self._parameters
        return g.add(p.Eltwise, (x, self._parameter(f"{name}.bias")), "sum") if has_bias else x

    def _norm(self, x: NodeId, name: str) -> NodeId:
        self._g.scope = name
        return self._g.add(p.RmsNorm, x, self._parameter(f"{name}.weight"), epsilon=self._config.epsilon)

    def _parameter(self, name: str) -> NodeId:
        return name if name in self._g.primitives else self._g.insert(self._parameters.source(name))
