"""From a path or a `ModelProto`, and the user's choices, to a template."""

from collections.abc import Iterable
from copy import deepcopy
from os import PathLike

import onnx

from cldnn.onnx.model import Model
from cldnn.onnx.stored import ModelFiles, narrows
from cldnn.onnx.template import ModelTemplate
from cldnn.primitives.core.arguments import flag, sequence
from cldnn.primitives.core.declared import narrowed_inputs
from cldnn.primitives.core.dtypes import FLOATS, exact_dtype_of
from cldnn.primitives.core.errors import Error, no_such


def load(source: object, shapes: object, trainable: object, doubles: object) -> ModelTemplate:
    if isinstance(source, onnx.ModelProto):
        model, digest = Model(deepcopy(source), {}, narrows(doubles)), None
    elif isinstance(source, str | PathLike):
        files = ModelFiles(source, doubles)
        model, digest = files.model(), files.digest
    else:
        raise Error(f"expected a Topology, a path or a ModelProto, not a {type(source).__name__}")
    inputs, weights = narrowed_inputs(model.inputs, shapes), _trainable(model, trainable)
    named = sorted(weights) if isinstance(trainable, Iterable) else ()
    return ModelTemplate(model, inputs, weights, named, digest=None if weights else digest)


def _trainable(model: Model, choice: object) -> frozenset[str]:
    floats = {
        name: data.values for name, data in model.weights.items() if exact_dtype_of(data.values) in FLOATS
    }
    if not isinstance(choice, Iterable):
        return frozenset(name for name, array in floats.items() if flag(choice, "trainable") and array.ndim)
    names = frozenset(
        map(str, choice if isinstance(choice, set | frozenset) else sequence(choice, "trainable"))
    )
    for name in names - floats.keys():
        raise no_such("float initializer", name, floats)
    return names
