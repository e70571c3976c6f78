"""Times entire networks in a worker process."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cldnn.compiler.assemble import executable_of, persistent_buffers
from cldnn.compiler.schedule import Schedule
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.primitive import NodeId
from cldnn.tuning.measurer import Measurer
from cldnn.tuning.workers import WorkerPool, patience

_ROUNDS = 5, 40
_BELIEVABLE_SHARE = 0.2, 1.5
_CHAINING_SECONDS_PER_STEP = 2


@dataclass(frozen=True)
class Comparison:
    """The timings of several schedules of one network."""

    samples: Array
    """Seconds by round and network."""
    nodes: tuple[Mapping[NodeId, float], ...]
    """Each network's seconds by node, from driver events; empty if those contradict the wall clock."""


def build(pool: WorkerPool, schedule: Schedule) -> None:
    pool.build([step.launch for step in schedule.steps])


def compare(pool: WorkerPool, *schedules: Schedule, seconds: float) -> Comparison:
    """Times the schedules against each other for about `seconds`, not counting their loading."""
    worker, names, once = pool.measurer, [str(place) for place in range(len(schedules))], 0.0
    for name, schedule in zip(names, schedules, strict=True):
        build(pool, schedule)
        allowed = patience(2 * schedule.estimate + schedule.nbytes / 1e9)
        chaining = _CHAINING_SECONDS_PER_STEP * len(schedule.steps) * schedule.wants_chains
        executable = executable_of(schedule, persistent_buffers(schedule))
        once += worker.call(allowed + chaining, Measurer.load, name, executable)
    rounds = int(np.clip(seconds / 2 / once, *_ROUNDS))
    samples = worker.call(patience(rounds * once), Measurer.race_networks, names, rounds)
    launches = worker.call(patience(rounds * once), Measurer.profile_networks, names, rounds)
    by_node = map(_by_node, schedules, launches, np.median(samples, axis=0))
    return Comparison(samples, tuple(by_node))


def _by_node(schedule: Schedule, launches: Array, wall_seconds: float) -> dict[NodeId, float]:
    nodes = defaultdict[NodeId, float](float)
    for step, seconds in zip(schedule.steps, launches, strict=True):
        nodes[step.node] += float(seconds)
    least, most = _BELIEVABLE_SHARE
    return (
        dict(nodes) if least * wall_seconds - 1e-3 < sum(nodes.values()) < most * wall_seconds + 1e-3 else {}
    )
