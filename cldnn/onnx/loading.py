"""From a path or a `ModelProto`, and the user's choices, to a template."""

from collections.abc import Iterable
from copy import deepcopy
from os import PathLike

import onnx

from cldnn.onnx.model import Model
from cldnn.onnx.stored import ModelFiles, narrows
from cldnn.onnx.template import ModelTemplate
from cldnn.primitives.core.arguments import flag
from cldnn.primitives.core.declared import narrowed_inputs
from cldnn.primitives.core.dtypes import FLOATS, exact_dtype_of
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.patterns import matching, patterns


def load(source: object, shapes: object, trainable: object, doubles: object) -> ModelTemplate:
    if isinstance(source, onnx.ModelProto):
        model, digest = Model(deepcopy(source), {}, narrows(doubles)), None
    elif isinstance(source, str | PathLike):
        files = ModelFiles(source, doubles)
        model, digest = files.model(), files.digest
    else:
        raise Error(f"expected a Topology, a path or a ModelProto, not a {type(source).__name__}")
    inputs, (weights, named) = narrowed_inputs(model.inputs, shapes), _trainable(model, trainable)
    return ModelTemplate(model, inputs, weights, named, digest=None if weights else digest)


def _trainable(model: Model, choice: object) -> tuple[frozenset[str], list[str]]:
    """The weights that may train, and those of them that were named, not just matched."""
    floats = {
        name: data.values for name, data in model.weights.items() if exact_dtype_of(data.values) in FLOATS
    }
    if not isinstance(choice, Iterable):
        return frozenset(name for name, x in floats.items() if flag(choice, "trainable") and x.ndim), []
    given = patterns(choice, "trainable")
    names = frozenset(name for pattern in given for name in matching(pattern, floats, "float initializer"))
    return names, sorted(names.intersection(given))
