"""What networks and trainers need from an engine, whichever of the two types it is."""

from collections.abc import Mapping
from typing import Protocol

from cldnn.compiler.graph import Graph
from cldnn.compiler.schedule import Schedule
from cldnn.engine import Engine
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.layout import Layout
from cldnn.runtime.reference.backend import HostState
from cldnn.runtime.state import DeviceState


class Pending(Protocol):
    """An array on its way to the host."""

    def is_ready(self) -> bool: ...
    def result(self) -> Array: ...


class Runner(Protocol):
    """One program, with the memory for its runs."""

    def set_input(self, id: str, array: Array) -> None: ...
    def execute(self) -> None: ...
    def execute_into(self, targets: Mapping[str, Array]) -> Mapping[str, Pending]:
        """A run that copies outputs, each as early as it can, into arrays that lie in their formats."""

    def fetch(self, id: str) -> Pending: ...
    def read(self, id: str) -> Array: ...
    def timings(self) -> dict[str, float]: ...
    def overflows(self) -> list[str]:
        """After a `read`: the nodes that have overflowed f16 since it was last asked, in order."""


class State(Protocol):
    """The owner of weights and variables. Programs for several shapes can share one."""

    @property
    def layouts(self) -> Mapping[str, Layout]:
        """Of the variables."""

    def declare(self, graph: Graph) -> None:
        """Gives the graph's variables their first values, unless they have values already."""

    def read(self, id: str) -> Array: ...
    def write(self, id: str, array: Array) -> None: ...
    def load(self, graph: Graph, schedule: Schedule | None) -> Runner: ...


def new_state(engine: Engine, profiling: bool, shared: bool) -> State:
    """`shared` says that it will serve several programs."""
    return HostState() if engine._device is None else DeviceState(engine._device, profiling, shared)
