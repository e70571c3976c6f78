"""Times launches with the executor that networks run on."""

import time
from collections.abc import Iterable, Sequence

from cldnn.kernel_selector.plan import Launch
from cldnn.runtime.backend import Backend, Buffer
from cldnn.runtime.executable import BufferSpec, Executable, Scalar, Step
from cldnn.runtime.executor import Executor


def executor_of(backend: Backend, launches: Iterable[tuple[Launch, Sequence[Buffer | Scalar]]]) -> Executor:
    """An executor for launches on existing buffers."""
    numbers: dict[Buffer, int] = {}
    steps = []
    for launch, arguments in launches:
        numbered = (x if isinstance(x, Scalar) else numbers.setdefault(x, len(numbers)) for x in arguments)
        steps.append(Step("on trial", launch.kernel, tuple(numbered), launch.groups, launch.group_size))
    executable = Executable((BufferSpec(0),) * len(numbers), tuple(steps))
    return Executor(executable, backend, dict(enumerate(numbers)))


def seconds(executor: Executor, repeats: int = 1) -> float:
    """The time of one run, by the wall clock, because some drivers' event times are wrong."""
    start = time.perf_counter()
    executor.execute(repeats)
    executor.finish()
    return (time.perf_counter() - start) / repeats


def seconds_by_launch(profiling: Executor) -> list[float]:
    """For each step, over all the times that a loop repeats it."""
    profiling.execute()
    totals = [0.0] * len(profiling.executable.steps)
    for step, (start, end) in zip(
        profiling.launches.in_run_order(range(len(totals))), profiling.spans(), strict=True
    ):
        totals[step] += end - start
    return totals
