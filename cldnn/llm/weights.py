"""A model's tensors as its files store them, under transformers' names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from cldnn.llm.config import Config
from cldnn.primitives.core.dtypes import Array

TYPES = "F32", "F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K"


@dataclass(frozen=True)
class StoredTensor:
    shape: tuple[int, ...]
    """As in PyTorch: (out, in)."""
    type: str
    """One of `TYPES`."""
    read: Callable[[], Array]
    """Gives uint8, (rows, bytes of a row): a view of the mapped file where it can. A vector is one row."""


@dataclass(frozen=True)
class Weights:
    config: Config
    tensors: Mapping[str, StoredTensor]
    """There is no "lm_head.weight" if it is tied to the embedding."""
    digest: str
    """Of the contents of all the files that the config and the tensors come from."""
