"""Opens a model, from any kind of source."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path

import msgspec

from cldnn.llm.folder_vocabulary import folder_stop_ids, folder_vocabulary
from cldnn.llm.folder_weights import folder_weights
from cldnn.llm.gguf_header import derived
from cldnn.llm.gguf_vocabulary import gguf_vocabulary
from cldnn.llm.gguf_weights import gguf_weights, open_parts
from cldnn.llm.reading import TensorFile
from cldnn.llm.sources import locate
from cldnn.llm.vocabulary import Vocabulary
from cldnn.llm.weights import Weights


@dataclass(frozen=True)
class ModelFiles:
    path: Path
    weights: Weights
    stop_ids: frozenset[int]
    read_vocabulary: Callable[[], Vocabulary]
    """It keeps no file mapped."""


def open_model(source: str | PathLike[str]) -> ModelFiles:
    path = locate(source)
    if path.is_dir():
        weights = folder_weights(path)
        return ModelFiles(path, weights, frozenset(folder_stop_ids(path)), partial(folder_vocabulary, path))
    parts = open_parts(path)
    first, header = parts[0]
    read_vocabulary = partial(_gguf_vocabulary, copy(first))  # Made before the file is mapped.
    return ModelFiles(path, gguf_weights(parts), frozenset(header.stop_ids), read_vocabulary)


def _gguf_vocabulary(file: TensorFile) -> Vocabulary:
    stored = derived(file, "vocabulary", lambda metadata, _: gguf_vocabulary(metadata))
    return msgspec.msgpack.decode(stored, type=Vocabulary)
