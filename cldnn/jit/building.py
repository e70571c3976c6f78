"""Compiles a graph for a backend, and asks for less until the driver accepts its kernels."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import takewhile
from threading import Event
from typing import Any

from cldnn.compiler import pipeline, selection
from cldnn.compiler.assemble import executable_of, persistent_buffers, reference_executable, steps_of
from cldnn.compiler.dump import Dump
from cldnn.compiler.graph import Graph
from cldnn.compiler.schedule import Schedule
from cldnn.compiler.summary import summarise
from cldnn.jit.compiled import Compiled
from cldnn.jit.kernel_fallback import KernelFallback
from cldnn.kernel_selector import memo
from cldnn.kernel_selector.device import DeviceDescription, EngineType
from cldnn.kernel_selector.kernel import Kernel
from cldnn.kernel_selector.records import Tuning
from cldnn.options import BuildOptions
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.runtime.backend import Backend, RefusedKernelsError
from cldnn.runtime.executable import Executable
from cldnn.runtime.thread_pool import ThreadPool
from cldnn.storage.tuning_file import TuningFile


def build(
    graph: Graph,
    options: BuildOptions,
    backend: Backend,
    packed: Mapping[str, Array] | None = None,
    device: DeviceDescription | None = None,
) -> Compiled[Any]:
    """`packed` are constants that are in memory already. `device` stands in for the backend's description."""
    device = device or backend.description
    if device.engine == EngineType.reference:
        return Compiled(reference_executable(graph), summarise(graph))
    if options.tuning is None:
        return _accepted(graph, options, backend, packed, device)
    tuning = Tuning(TuningFile(options.tuning).read(), device)
    try:
        compiled = _accepted(graph, options, backend, packed, device, tuning)
    except Error:
        compiled = _accepted(graph, options, backend, packed, device)
        tuning.ignored.add("with which this device cannot build the network")
    if not tuning.ignored:
        return compiled
    reasons = ", and those ".join(sorted(tuning.ignored))
    warning = f"{str(options.tuning)!r}: ignoring the entries {reasons}; tune again"
    return replace(compiled, warnings=(*compiled.warnings, warning))


def _accepted(
    graph: Graph,
    options: BuildOptions,
    backend: Backend,
    packed: Mapping[str, Array] | None,
    device: DeviceDescription,
    tuning: Tuning | None = None,
) -> Compiled[Kernel]:
    fallback = KernelFallback()
    first = schedule = pipeline.compile_graph(graph, options, device, tuning)
    while True:
        try:
            built = _built(schedule, backend, packed)
        except RefusedKernelsError as refused:
            fallback.refusals |= refused.by_kernel
        else:
            if isinstance(built, Executable):
                break
            device = replace(device, max_work_group=built)
            first = schedule = pipeline.compile_graph(graph, options, device, tuning)
        if fallback.refusals:
            choices = fallback.choices(
                first.choices, selection.forced_kernels(first.graph, options.kernels or {})
            )
            schedule = pipeline.schedule_of(first.graph, choices, options, device)
            memo.forget()
    compiled = Compiled(built, summarise(schedule.graph, schedule))
    if schedule is first:
        return compiled
    Dump(options.dump_dir).schedule(schedule)
    return replace(compiled, warnings=(*fallback.warnings(first.choices, schedule.choices),))


def _built(
    schedule: Schedule, backend: Backend, packed: Mapping[str, Array] | None
) -> Executable[Kernel] | int:
    """The executable or, if a kernel's work groups are too large, the limit to compile again with.

    A driver tells that limit only once it has built the kernel. Meanwhile a second thread packs the
    constants, and stops at the next one if the build fails.
    """
    steps, is_over = [*steps_of(schedule)], Event()
    buffers = takewhile(lambda _: not is_over.is_set(), persistent_buffers(schedule, packed))
    with ThreadPool(1) as pool:
        try:
            packing = pool.submit(lambda: [*buffers])
            return backend.build(steps) or executable_of(schedule, packing.result())
        finally:
            is_over.set()
