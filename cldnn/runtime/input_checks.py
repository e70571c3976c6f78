"""Checks the arrays that users give to a network or a trainer, before anything is enqueued."""

from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import ArrayLike

from cldnn.primitives.core.arrays import Interval, as_array, check_indices, convert, is_plain
from cldnn.primitives.core.declared import Declared
from cldnn.primitives.core.dtypes import ALL_FLOATS, Array, DType
from cldnn.primitives.core.errors import Error, blaming, no_such, node_error
from cldnn.primitives.core.layout import Layout, Shape
from cldnn.runtime.executable import Input


def arrays_by_id(inputs: Mapping[str, ArrayLike], known: Collection[str]) -> dict[str, Array]:
    if not isinstance(inputs, Mapping):
        raise Error(
            f"give a dict from input id to array, not a {type(inputs).__name__}; the ids are {list(known)}"
        )
    arrays = {}
    for id, values in inputs.items():
        if id not in known:
            raise no_such("input", id, known)
        if is_plain(values):
            arrays[id] = values  # A decoder has a hundred inputs, and checking each would show.
            continue
        with blaming(id):
            arrays[id] = as_array(values)
    return arrays


def checked_inputs(given: Mapping[str, ArrayLike], inputs: Mapping[str, Input]) -> dict[str, Array]:
    """The arrays for the inputs that are read. The others are checked and left out."""
    checked = {}
    for id, array in arrays_by_id(given, inputs).items():
        input = inputs[id]
        array = fitted(id, array, input.layout, input.allowed)
        if input.is_read:
            checked[id] = array
    return checked


def complete_inputs(given: Mapping[str, ArrayLike], inputs: Mapping[str, Input]) -> dict[str, Array]:
    arrays = checked_inputs(given, inputs)
    require_inputs(arrays, inputs)
    return arrays


def require_inputs(given: Collection[str], inputs: Mapping[str, Input]) -> None:
    if missing := [id for id, input in inputs.items() if input.is_read and id not in given]:
        first, *others = missing
        also = f" (as are {others})" if others else ""
        raise node_error(
            first, f"the input is missing{also}; give it an array of shape {inputs[first].layout.shape}"
        )


def fitted(id: str, values: ArrayLike, layout: Layout, allowed: Interval | None = None) -> Array:
    with blaming(id):
        array = as_array(values)
        if array.shape != layout.shape:
            raise Error(
                f"the array has shape {array.shape}; give one of shape {layout.shape}, "
                "in logical order whatever the format"
            )
        if allowed is not None:
            check_indices(array, allowed)
        return convert(array, layout.dtype)


def declared_inputs(inputs: Mapping[str, ArrayLike], declared: Mapping[str, Declared]) -> dict[str, Array]:
    """For a topology with dynamic shapes: each array on its own fits what is declared."""
    arrays = arrays_by_id(inputs, declared)
    for id, array in arrays.items():
        input = declared[id]
        if array.dtype != input.dtype.numpy or not input.takes(array.shape):
            with blaming(id):
                arrays[id] = convert(array, input.narrowed(array.shape).dtype)
    return arrays


def settled_shapes(given: Mapping[str, Shape], declared: Mapping[str, Declared]) -> dict[str, Shape]:
    shapes: dict[str, Shape] = {}
    named: dict[str, tuple[int, str]] = {}
    for id, input in declared.items():
        shape = given.get(id, input.fixed_shape)
        if shape is None:
            raise node_error(id, f"the input is missing; give it an array of shape {input.shape}")
        shapes[id] = shape
        for name, size in zip(input.shape or (), shape, strict=False):
            # Decoders are given any empty array as their first cache.
            if isinstance(name, str) and name != Declared.ANY and 0 not in shape:
                earlier, other = named.setdefault(name, (size, id))
                if size != earlier:
                    raise node_error(
                        id, f"its size {name!r} is {size}, but {earlier} in {other!r}; make them equal"
                    )
    return shapes


def made_up(dtype: DType, shape: Shape, allowed: Interval | None = None) -> Array:
    """An input for timing: random reals or, for integers and indices, ones where those are allowed."""
    if dtype in ALL_FLOATS and allowed is None:
        return np.asarray(np.random.default_rng(0).standard_normal(shape, np.float32), dtype.numpy)
    return np.full(shape, 1 if allowed is None or allowed.start <= 1 < allowed.stop else 0, dtype.numpy)
