"""The interface that a kernel implements to compete in the selector."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from cldnn.kernel_selector.cost import cost_model
from cldnn.kernel_selector.device import DeviceDescription, EngineType
from cldnn.kernel_selector.ir.problems import Problem
from cldnn.kernel_selector.plan import Plan
from cldnn.primitives.core.sizes import estimating

P = TypeVar("P", bound=Problem)
Config = TypeVar("Config")


@dataclass(frozen=True)
class Candidate(ABC, Generic[P, Config]):
    """A kernel that solves problems of the class `serves`, with a family of configs.

    A config holds tuning parameters, such as a tile size. It is any hashable value whose `str` tells it from
    the others. Tuning files store that text.
    """

    name: str
    serves: type[P]
    engines: ClassVar[tuple[EngineType, ...]] = (EngineType.ocl,)
    """The kinds of backend that can build its source."""
    tile_family: ClassVar[str | None] = None
    """Those of one family pack weights alike, and each of their configs takes any number of rows."""
    takes_named_sizes: ClassVar[bool] = False
    """Whether it is offered problems whose sizes are symbolic: see `primitives/core/sizes.py`."""
    takes_doubles: ClassVar[bool] = False
    """Whether it is offered problems with tensors of f64."""

    def validate(self, problem: P, device: DeviceDescription) -> str | None:
        """Why this kernel cannot solve the problem on the device, or None if it can."""
        return None

    @abstractmethod
    def configs(self, problem: P, device: DeviceDescription) -> Iterable[Config]:
        """The configs for the cost model to rank. There is at least one if `validate` passes."""

    def variations(self, problem: P, config: Config, device: DeviceDescription) -> Iterable[Config]:
        """Neighbours of a config, such as other work-group sizes, that only the tuner tries."""
        return ()

    @abstractmethod
    def estimate(self, problem: P, config: Config, device: DeviceDescription) -> float:
        """The estimated run time in seconds."""

    @abstractmethod
    def plan(self, problem: P, config: Config, device: DeviceDescription) -> Plan: ...

    def fastest(self, problem: P, device: DeviceDescription) -> tuple[float, Config]:
        """The lowest estimate, and the config that has it."""
        with estimating():
            timed = [(self.estimate(problem, it, device), it) for it in self.configs(problem, device)]
        return min(timed, key=lambda pair: pair[0])


class Modelled(Candidate[P, Config]):
    """A candidate whose estimate comes from the fitted cost model."""

    takes_named_sizes = True

    @abstractmethod
    def launch_costs(
        self, problem: P, config: Config, device: DeviceDescription
    ) -> Iterable[cost_model.LaunchCost]:
        """The cost features of each launch in the plan."""

    def estimate(self, problem: P, config: Config, device: DeviceDescription) -> float:
        with estimating():
            return cost_model.seconds(self.launch_costs(problem, config, device), device)
