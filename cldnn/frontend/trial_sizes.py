"""Values for named sizes, at which a topology can be checked before any input is known."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from cldnn.primitives.core.declared import Declared
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.layout import Shape

T = TypeVar("T")

_TRIALS = (2, 64), (2, 2), (64, 64), (2, 224), (1, 1)
"""For a batch, and for any other size. A table of positions may be short, and a deep network needs room."""


def trial_shapes(
    inputs: Mapping[str, Declared], given: Mapping[str, Shape] | None = None
) -> Iterator[dict[str, Shape]]:
    """Shapes for all inputs, the likeliest first. Their names agree with each other and with `given`."""
    given = given or {}
    axes = [(id, at, size) for id, input in inputs.items() for at, size in enumerate(input.shape or ())]
    known = {size: given[id][at] for id, at, size in axes if id in given and size != Declared.ANY}
    inner = {size for _, at, size in axes if at and size != Declared.ANY}
    has_names = any(isinstance(size, str) for _, _, size in axes)
    for trial in _TRIALS if has_names else _TRIALS[:1]:
        yield {
            id: given.get(id)
            or tuple(
                known.get(size, trial[at > 0 or size in inner]) if isinstance(size, str) else size
                for at, size in enumerate(input.shape or ())
            )
            for id, input in inputs.items()
        }


def at_trial_sizes(inputs: Mapping[str, Declared], attempt: Callable[[dict[str, Shape]], T]) -> T:
    """The first attempt that succeeds. If none does, the error is that of the first."""
    errors = []
    for shapes in trial_shapes(inputs):
        try:
            return attempt(shapes)
        except Error as error:
            errors.append(error)
    raise errors[0]
