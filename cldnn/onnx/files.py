"""Reads and writes model files."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, EncodeError
from onnx import external_data_helper, numpy_helper

from cldnn.onnx.graphs import all_tensors
from cldnn.onnx.protobuf_wire import external_data_error, without_weights
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.storage.files import save, write_atomically, writing
from cldnn.storage.mappings import release

_MOST_INLINE_BYTES = 2**31 - 2**24
"""Protobuf's limit, less room for the tensors' names and shapes."""
_ALIGNMENT = 4096
"""Of external tensors, so that they can be mapped. Smaller ones stay inside, for shape inference."""
_OTHER_KINDS = {
    b"version https://git-lfs": "a Git LFS pointer, not the model itself; fetch that with `git lfs pull`",
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint; unpack it, or export the model to ONNX",
    b"\x1f\x8b": "compressed with gzip; unpack it",
    b"<": "a web page, not a model; download the raw file",
}


def parse_model(
    contents: Array, external: Callable[[str], Array]
) -> tuple[onnx.ModelProto, dict[int, Array]]:
    """The model, and by position the bytes of those initializers that are left where they lie.

    `external` gives the contents of the file at a location.
    """
    for start, kind in _OTHER_KINDS.items():
        if contents[: len(start)].tobytes() == start:
            raise Error(f"it is {kind}")
    try:
        lean, places = without_weights(contents.data)
        model = onnx.load_model_from_string(lean)
    except (DecodeError, ValueError):
        raise Error("it is truncated, or not an ONNX model; download or export it again") from None
    release(contents)
    raw = {position: contents[place] for position, place in enumerate(places) if place}
    for position, tensor in enumerate(model.graph.initializer):
        if external_data_helper.uses_external_data(tensor):
            raw[position] = _external_data(tensor, external)
    for tensor in filter(external_data_helper.uses_external_data, all_tensors(model)):
        tensor.raw_data = _external_data(tensor, external).tobytes()
    return model, raw


def _external_data(tensor: onnx.TensorProto, external: Callable[[str], Array]) -> Array:
    """The tensor then no longer refers to it."""
    try:
        info = external_data_helper.ExternalDataInfo(tensor)
        file, start = external(info.location), info.offset or 0
        end = len(file) if info.length is None else start + info.length
        if not 0 <= start <= end <= len(file):
            raise ValueError(
                f"{info.location!r} has {len(file):,} bytes, and {tensor.name!r} ends at {end:,}"
            )
    except ValueError as cause:
        raise external_data_error(cause) from cause
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")
    return file[start:end]


def write_model(path: Path, lean: onnx.ModelProto, weights: Mapping[str, Array]) -> None:
    """`lean` has no initializers. Weights that one file cannot hold go to another beside it."""
    model = deepcopy(lean)
    tensors = (numpy_helper.from_array(array, name) for name, array in weights.items())
    if model.ByteSize() + sum(array.nbytes for array in weights.values()) <= _MOST_INLINE_BYTES:
        model.graph.initializer.extend(tensors)
    else:
        data = path.with_name(f"{path.name}.data")
        with writing(data, "the model's weights"):
            write_atomically(data, _moved_out(tensors, model.graph, data.name), durable=True)
    try:
        save(path, "the model", model.SerializeToString(), durable=True)
    except EncodeError as cause:
        raise Error(f"{str(path)!r}: the model's nodes exceed 2 GB; save a checkpoint instead") from cause


def _moved_out(tensors: Iterable[onnx.TensorProto], graph: onnx.GraphProto, location: str) -> Iterator[bytes]:
    """Adds the tensors to `graph` without their bytes, and gives the contents of the file at `location`."""
    offset = 0
    for tensor in tensors:
        if len(contents := tensor.raw_data) >= _ALIGNMENT:
            external_data_helper.set_external_data(tensor, location, offset, len(contents))
            tensor.ClearField("raw_data")
            padding = bytes(-len(contents) % _ALIGNMENT)
            yield from (contents, padding)
            offset += len(contents) + len(padding)
        graph.initializer.append(tensor)
