"""What the decoder needs to know of a model, whatever file it came from."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Config:
    vocabulary: int
    width: int
    inner: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    epsilon: float
    context: int
    """The length that it was trained for."""
    frequencies: tuple[float, ...]
    """The `head_size / 2` rotary frequencies, after scaling."""
    rotary_factor: float
    """It multiplies the cosines and sines. Only YaRN's is not 1."""
    windows: tuple[int | None, ...]
    """The sliding window of each layer: how many tokens one sees, itself included."""
    rotates: tuple[bool, ...]
    """Whether each layer has rotary embeddings. SmolLM3 leaves some out."""
