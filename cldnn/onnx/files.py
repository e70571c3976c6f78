"""Reads and writes model files."""

import os
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, EncodeError
from onnx import external_data_helper

from cldnn.onnx.graphs import all_tensors
from cldnn.primitives.core.errors import Error
from cldnn.storage.files import save

_OTHER_KINDS = {
    b"version https://git-lfs": "a Git LFS pointer, not the model itself; fetch that with `git lfs pull`",
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint; unpack it, or export the model to ONNX",
    b"\x1f\x8b": "compressed with gzip; unpack it",
    b"<": "a web page, not a model; download the raw file",
}


def read_model(path: Path) -> onnx.ModelProto:
    """With its external data."""
    try:
        contents = path.read_bytes()
    except OSError as cause:
        raise Error(f"cannot read it ({cause}); check the path") from cause
    for start, kind in _OTHER_KINDS.items():
        if contents.startswith(start):
            raise Error(f"it is {kind}")
    try:
        model = onnx.load_model_from_string(contents)
    except DecodeError:
        raise Error("it is truncated, or not an ONNX model; download or export it again") from None
    try:
        for tensor in filter(external_data_helper.uses_external_data, all_tensors(model)):
            _load_external_data(tensor, path)
    except (onnx.checker.ValidationError, OSError, ValueError) as cause:
        raise Error(
            f"cannot read its external data ({cause}); put the whole file in the model's folder"
        ) from cause
    return model


def _load_external_data(tensor: onnx.TensorProto, model: Path) -> None:
    """A link may lead to the folder that the model really lies in, as in the Hugging Face cache."""
    location = external_data_helper.ExternalDataInfo(tensor).location
    stated, real = Path(os.path.normpath(location)), Path(os.path.realpath(model.parent / location))
    folders = model.parent.resolve(), model.resolve().parent
    if stated.anchor or os.pardir in stated.parts or not any(folder in real.parents for folder in folders):
        raise ValueError(f"{location!r} leads out of the model's folder")
    for entry in tensor.external_data:
        if entry.key == "location":
            entry.value = real.name
    external_data_helper.load_external_data_for_tensor(tensor, str(real.parent))
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")


def write_model(path: Path, model: onnx.ModelProto) -> None:
    try:
        save(path, "the model", model.SerializeToString(), durable=True)
    except EncodeError as cause:
        raise Error(f"{str(path)!r}: the model exceeds a file's 2 GB; save a checkpoint instead") from cause
