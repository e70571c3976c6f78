"""Language models, from safetensors and GGUF files."""
