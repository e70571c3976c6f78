"""What makes a hidden fault show: poisoned memory, unlikely kernels, and a tolerance that fits each graph."""

from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import numpy as np

from cldnn.compiler.assemble import executable_of
from cldnn.jit import building
from cldnn.kernel_selector import selector
from cldnn.primitives.core import primitive
from cldnn.primitives.core.storing import decoded
from cldnn.runtime.executor import Executor
from cldnn.runtime.reference.backend import ReferenceBackend
from support.devices import GUARANTEED_BY_ES31


@contextmanager
def poisoned_memory():
    """Before a tensor is first written, its whole buffer is filled with NaN."""

    def execute(executor):
        executable, queue = executor.executable, executor._queue
        if isinstance(queue, ReferenceBackend):
            plain_execute(executor)
            return
        flags, scratch = executable.overflow_flags, first_writes.get(executable.steps, {})

        def launch_each(active):
            starts = {chain.steps.start: chain for chain in executor.launches.chains}
            in_order = executor.launches.in_run_order(range(len(executable.steps)))
            for steps, kernel, _ in filter(None, map(starts.get, in_order)):
                # A later link of a chain may take over an earlier one's buffer.
                used = {flags and flags.buffer}
                for at in steps:
                    for buffer in (executor.buffers[number] for number in scratch.get(at, set()) - used):
                        queue.upload(buffer, np.full(buffer.size, 255, "B"))
                    used.update(executable.steps[at].arguments)
                own = kernel, *(executor.launches.kernels[at] for at in steps)
                launch([x for x in dict.fromkeys(active) if any(x is it for it in own)])

        launch = queue.launch
        with patch.object(queue, "launch", launch_each):
            plain_execute(executor)

    def noting_first_writes(schedule, persistent):
        executable, graph = executable_of(schedule, persistent), schedule.graph
        written = {schedule.storage[id] for id in graph.inputs if id in graph}
        own = first_writes[executable.steps] = {}
        for at, step in enumerate(schedule.steps):
            own[at] = {
                schedule.buffers[x] for x in step.arguments if x in schedule.buffers and x not in written
            }
            written.update(step.arguments)
        return executable

    first_writes, plain_execute = {}, Executor.execute
    with (
        patch.object(Executor, "execute", execute),
        patch.object(building, "executable_of", noting_first_writes),
    ):
        yield


@contextmanager
def any_kernels(engine, draws):
    """Each problem gets any variant that a tuner could pick, on a device that may be described as another."""

    def any_variant(problem, kernel, device):
        offered = list(selector.variants(problem, device))
        name = draws.pick(dict.fromkeys(variant.candidate.name for variant in offered))
        variant = draws.pick(variant for variant in offered if variant.candidate.name == name)
        return draws.pick([variant, variant, *variant.variations[:3]])

    own = engine._backend.description
    as_gpu = replace(own, is_cpu=False, vector_width=4, local_memory=min(own.local_memory, 2**15))
    others = [
        replace(as_gpu, max_work_group=min(own.max_work_group, 256), compute_units=20),
        replace(as_gpu, max_work_group=draws.pick([1, 32, 64]), local_memory=draws.pick([2**10, 2**14])),
    ]
    if own.engine == "gles":
        others += [replace(own, **GUARANTEED_BY_ES31)] * 2
    elif not own.tensor_cores:
        others.append(replace(own, is_cpu=True, vector_width=4, vector_registers=32, compute_units=3))
    with (
        patch.object(selector, "best_variant", any_variant),
        patch.object(engine._backend, "description", draws.pick([own, own, *others])),
    ):
        yield


def with_roundings(compute, size):
    """Results of the reference engine in which every real that a node reads is off by `size` of itself.

    They come in pairs with opposite errors, so that a value near a tie falls on both sides of it.
    """

    def shaken(stored, layout):
        values = decoded(stored, layout)
        if values.dtype.kind != "f" or (not layout.quantization and np.array_equal(values, np.rint(values))):
            return values
        return values * (1 + sign * size * rng.choice([-1, 1], values.shape))

    results = []
    for seed, sign in ((0, 1), (0, -1), (1, 1), (1, -1)):  # noqa: B007
        rng = np.random.default_rng(seed)
        with patch.object(primitive, "decoded", shaken):
            results.append(compute())
    return results


def assert_within_rounding(actual, exact, shaken, tolerance):
    """Within `tolerance` of the largest value, and a few times what rounding alone does to this graph."""
    for name, values in exact.items():
        assert (actual[name].dtype, actual[name].shape) == (values.dtype, values.shape), name
        if not values.size:
            continue
        values = values.astype(np.float64)
        assert np.isfinite(actual[name]).all(), f"{name} is not finite"
        errors = np.abs(actual[name] - values)
        spread = np.max([np.abs(other[name].astype(np.float64) - exact[name]) for other in shaken], axis=0)
        floor = tolerance * np.abs(values).max() if exact[name].dtype.kind == "f" else 0
        for measure in (np.max, np.mean):
            assert measure(errors) <= floor + 4 * measure(spread) + 1e-30, f"{name}: {measure(errors):.3g}"
