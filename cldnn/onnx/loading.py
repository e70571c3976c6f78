"""From a path or a `ModelProto`, and the user's choices, to a template."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from os import PathLike, fspath

import onnx

from cldnn.onnx.files import read_model
from cldnn.onnx.model import Model
from cldnn.onnx.template import ModelTemplate
from cldnn.primitives.core.arguments import flag, sequence
from cldnn.primitives.core.errors import Error, blaming, no_such
from cldnn.storage.files import checked_path


def load(source: object, shapes: object, trainable: object) -> ModelTemplate:
    model = _model(source)
    if not isinstance(shapes, Mapping | None):
        raise Error(f"shapes takes a dict from input name to shape, not {shapes!r}")
    inputs = dict(model.inputs)
    for name, shape in (shapes or {}).items():
        if name not in inputs:
            raise no_such("input", name, inputs)
        with blaming(name):
            inputs[name] = inputs[name].narrowed(shape)
    weights = _trainable(model, trainable)
    return ModelTemplate(model, inputs, weights, sorted(weights) if isinstance(trainable, Iterable) else ())


def _model(source: object) -> Model:
    if isinstance(source, onnx.ModelProto):
        return Model(deepcopy(source))
    if not isinstance(source, str | PathLike):
        raise Error(f"expected a Topology, a path or a ModelProto, not a {type(source).__name__}")
    try:
        return Model(read_model(checked_path(source, "a model")))
    except Error as cause:
        raise Error(f"{fspath(source)!r}: {cause}") from cause.__cause__


def _trainable(model: Model, choice: object) -> frozenset[str]:
    floats = {name: data.values for name, data in model.weights.items() if data.values.dtype.kind == "f"}
    if not isinstance(choice, Iterable):
        return frozenset(name for name, array in floats.items() if flag(choice, "trainable") and array.ndim)
    names = frozenset(
        map(str, choice if isinstance(choice, set | frozenset) else sequence(choice, "trainable"))
    )
    for name in names - floats.keys():
        raise no_such("float initializer", name, floats)
    return names
