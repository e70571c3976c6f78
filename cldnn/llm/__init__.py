"""Language models, from safetensors and GGUF files. They need the `llm` extra."""

from cldnn.llm.model import Model, load

__all__ = ["Model", "load"]
