"""Numbers that kernels read from device memory, so that changing them rebuilds nothing."""

from typing import Protocol, Self, overload

import numpy as np

from cldnn.primitives.core.arguments import non_negative
from cldnn.primitives.core.sources import SETTINGS
from cldnn.runtime.state import State


class _Owner(Protocol):
    _state: State


class Setting:
    """An attribute of a network or a trainer. A new value holds from the next run on."""

    def __init__(self, id: str) -> None:
        self._id = id

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, owner: None, _: type) -> Self: ...
    @overload
    def __get__(self, owner: _Owner, _: type) -> float: ...
    def __get__(self, owner: _Owner | None, _: type) -> Self | float:
        return self if owner is None else float(vars(owner).get(self._name, SETTINGS[self._id].fill))

    def __set__(self, owner: _Owner, value: float) -> None:
        checked = non_negative(value, self._name)
        owner._state.write(self._id, np.array(checked, np.float32))
        vars(owner)[self._name] = checked
