"""Compiles a graph for a backend, and asks for less until the driver accepts its kernels."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cldnn.compiler import pipeline, selection
from cldnn.compiler.assemble import executable_of, reference_executable, steps_of
from cldnn.compiler.dump import Dump
from cldnn.compiler.graph import Graph
from cldnn.compiler.schedule import Schedule
from cldnn.compiler.summary import summarise
from cldnn.jit.compiled import Compiled
from cldnn.jit.kernel_fallback import KernelFallback
from cldnn.kernel_selector import memo
from cldnn.kernel_selector.device import DeviceDescription, EngineType
from cldnn.kernel_selector.records import Tuning
from cldnn.options import BuildOptions
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.runtime.backend import Backend, RefusedKernelsError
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
    schedule, warnings = _tuned(graph, options, backend, device)
    return Compiled(executable_of(schedule, packed), summarise(schedule.graph, schedule), tuple(warnings))


def _tuned(
    graph: Graph, options: BuildOptions, backend: Backend, device: DeviceDescription
) -> tuple[Schedule, list[str]]:
    if options.tuning is None:
        return _accepted(graph, options, backend, device)
    tuning = Tuning(TuningFile(options.tuning).read(), device)
    try:
        schedule, warnings = _accepted(graph, options, backend, device, tuning)
    except Error:
        schedule, warnings = _accepted(graph, options, backend, device)
        tuning.ignored.add("with which this device cannot build the network")
    if tuning.ignored:
        reasons = ", and those ".join(sorted(tuning.ignored))
        warnings.append(f"{str(options.tuning)!r}: ignoring the entries {reasons}; tune again")
    return schedule, warnings


def _accepted(
    graph: Graph,
    options: BuildOptions,
    backend: Backend,
    device: DeviceDescription,
    tuning: Tuning | None = None,
) -> tuple[Schedule, list[str]]:
    fallback = KernelFallback()
    first = schedule = pipeline.compile_graph(graph, options, device, tuning)
    while True:
        try:
            # A driver tells a kernel's own limit, which may be below the device's, only once it is built.
            limit = backend.build(steps_of(schedule))
        except RefusedKernelsError as refused:
            fallback.refusals |= refused.by_kernel
        else:
            if limit is None:
                break
            device = replace(device, max_work_group=limit)
            first = schedule = pipeline.compile_graph(graph, options, device, tuning)
        if fallback.refusals:
            choices = fallback.choices(
                first.choices, selection.forced_kernels(first.graph, options.kernels or {})
            )
            schedule = pipeline.schedule_of(first.graph, choices, options, device)
            memo.forget()
    if schedule is first:
        return schedule, []
    Dump(options.dump_dir).schedule(schedule)
    return schedule, list(fallback.warnings(first.choices, schedule.choices))
