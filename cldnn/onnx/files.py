"""Reads and writes model files."""

from collections.abc import Callable
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, EncodeError
from onnx import external_data_helper

from cldnn.onnx.graphs import all_tensors
from cldnn.onnx.protobuf_wire import external_data_error, without_weights
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.storage.files import save
from cldnn.storage.mappings import release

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


def write_model(path: Path, model: onnx.ModelProto) -> None:
    try:
        save(path, "the model", model.SerializeToString(), durable=True)
    except EncodeError as cause:
        raise Error(f"{str(path)!r}: the model exceeds a file's 2 GB; save a checkpoint instead") from cause
