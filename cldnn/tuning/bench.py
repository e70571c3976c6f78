"""What a measuring process does: it builds, checks and times what it is sent."""

from collections import OrderedDict
from collections.abc import Sequence

import numpy as np

from cldnn.kernel_selector.plan import Launch, Plan
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.runtime.opencl.backend import Device
from cldnn.runtime.rig import Rig
from cldnn.tuning.fixture import Fixture
from cldnn.tuning.operands import Operand
from cldnn.tuning.routines import Routine

_SAMPLE_SECONDS = 2e-3
_MOST_REPEATS = 50
_MOST_KEPT_BYTES = 2**33


class Bench:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._fixtures = OrderedDict[tuple[Plan, tuple[Operand, ...]], Fixture]()
        self._networks: dict[str, Rig] = {}

    def build(self, launches: Sequence[Launch]) -> None:
        if limit := self._device.build(("on trial", launch) for launch in launches):
            raise Error(f"the driver allows it work groups of only {limit}")

    def prepare(self, operands: tuple[Operand, ...], general: Plan) -> None:
        """Puts a problem on the stand, for `check` and `race_plans`."""
        key, room = (general, operands), min(_MOST_KEPT_BYTES, self._device.description.global_memory // 8)
        self._fixture = (
            self._fixtures.pop(key) if key in self._fixtures else Fixture(self._device, operands, general)
        )
        while self._fixtures and sum(stand.nbytes for stand in self._fixtures.values()) > room:
            self._fixtures.popitem(last=False)
        self._fixtures[key] = self._fixture

    def check(self, plan: Plan) -> None:
        self._fixture.check(plan)

    def race_plans(self, plans: Sequence[Plan], rounds: int) -> Array:
        return _race([self._fixture.rig(plan) for plan in plans], rounds)

    def load(self, name: str, routine: Routine) -> float:
        """Returns the time of one run."""
        self._fixtures.clear()
        self._networks.pop(name, None)
        queue = self._device.queue(profiling=False)
        buffers = [queue.allocate(size) for size in routine.sizes]
        for number, contents in routine.contents.items():
            queue.upload(buffers[number], contents)
        steps = (
            (launch, [buffers[x] if isinstance(x, int) else np.int32(x.value) for x in arguments])
            for launch, arguments in routine.steps
        )
        rig = self._networks[name] = Rig(self._device, steps, routine.wants_chains)
        return min(rig.seconds(), rig.seconds())

    def race_networks(self, names: Sequence[str], rounds: int) -> Array:
        return _race([self._networks[name] for name in names], rounds)

    def profile_networks(self, names: Sequence[str], rounds: int) -> list[Array]:
        """For each network, the median time of each launch."""
        turns = [[self._networks[name].seconds_by_launch() for name in names] for _ in range(rounds)]
        return [np.median(own, axis=0) for own in zip(*turns, strict=True)]


def _race(rigs: Sequence[Rig], rounds: int) -> Array:
    """Seconds by round and rig. They take turns, so that a change in the machine's load affects all alike."""
    longest = max(min(rig.seconds(), rig.seconds()) for rig in rigs)
    repeats = min(max(1, round(_SAMPLE_SECONDS / longest)), _MOST_REPEATS)
    samples = np.empty((rounds, len(rigs)))
    for turn in range(rounds):
        for lane in np.roll(range(len(rigs)), turn):
            samples[turn, lane] = rigs[lane].seconds(repeats)
    return samples
