"""The `Measurer`, which builds, checks and times kernels inside a worker process."""

from collections import OrderedDict
from collections.abc import Sequence

import numpy as np

from cldnn.kernel_selector.kernel import Kernel
from cldnn.kernel_selector.plan import Launch, Plan
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.runtime.backend import Backend
from cldnn.runtime.executable import Executable, Step
from cldnn.runtime.executor import Executor
from cldnn.runtime.input_checks import made_up
from cldnn.runtime.state import State
from cldnn.tuning.fixture import Fixture
from cldnn.tuning.operands import Operand
from cldnn.tuning.timing import seconds, seconds_by_launch

_SAMPLE_SECONDS = 2e-3
_MOST_REPEATS = 50
_MOST_KEPT_BYTES = 2**33


class Measurer:
    """The tuner calls these methods through `Worker.call`."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._fixtures = OrderedDict[tuple[Plan, tuple[Operand, ...]], Fixture]()
        self._networks: dict[str, Executor] = {}

    def build(self, launches: Sequence[Launch]) -> None:
        steps = (
            Step("on trial", it.kernel, (0,) * len(it.tensors), it.groups, it.group_size) for it in launches
        )
        if limit := self._backend.build(steps):
            raise Error(f"the driver allows it work groups of only {limit}")

    def prepare(self, operands: tuple[Operand, ...], general: Plan) -> None:
        """Sets up a problem, for `check` and `race_plans`."""
        key, room = (general, operands), min(_MOST_KEPT_BYTES, self._backend.description.global_memory // 8)
        self._fixture = (
            self._fixtures.pop(key) if key in self._fixtures else Fixture(self._backend, operands, general)
        )
        while self._fixtures and sum(fixture.nbytes for fixture in self._fixtures.values()) > room:
            self._fixtures.popitem(last=False)
        self._fixtures[key] = self._fixture

    def check(self, plan: Plan) -> None:
        self._fixture.check(plan)

    def race_plans(self, plans: Sequence[Plan], rounds: int) -> Array:
        """Times the plans in turn, and returns seconds by round and plan."""
        return _race([self._fixture.executor(plan) for plan in plans], rounds)

    def load(self, name: str, executable: Executable[Kernel]) -> float:
        """Loads a network with synthetic inputs, and returns the time of one run."""
        self._fixtures.clear()
        self._networks.pop(name, None)
        executor = self._networks[name] = State(self._backend, profiling=False).load(executable)
        for id, input in executable.inputs.items():
            if input.is_read:
                executor.set_input(id, made_up(input.layout.dtype, input.layout.shape, input.allowed))
        return min(seconds(executor), seconds(executor))

    def race_networks(self, names: Sequence[str], rounds: int) -> Array:
        return _race([self._networks[name] for name in names], rounds)

    def profile_networks(self, names: Sequence[str], rounds: int) -> list[Array]:
        """For each network, the median time of each launch."""
        networks = (self._networks[name] for name in names)
        profiling = [
            Executor(it.executable, self._backend, dict(enumerate(it.buffers)), True) for it in networks
        ]
        turns = [[*map(seconds_by_launch, profiling)] for _ in range(rounds)]
        return [np.median(own, axis=0) for own in zip(*turns, strict=True)]


def _race(executors: Sequence[Executor], rounds: int) -> Array:
    """Seconds by round and executor. The executors alternate, so that background load affects all alike."""
    longest = max(min(seconds(it), seconds(it)) for it in executors)
    repeats = min(max(1, round(_SAMPLE_SECONDS / longest)), _MOST_REPEATS)
    samples = np.empty((rounds, len(executors)))
    for turn in range(rounds):
        for lane in np.roll(range(len(executors)), turn):
            samples[turn, lane] = seconds(executors[lane], repeats)
    return samples
