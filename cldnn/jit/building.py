"""Compiles a graph for a device, and asks for less until the driver accepts its kernels."""

import warnings
from dataclasses import replace

from cldnn.compiler import pipeline, selection
from cldnn.compiler.dump import Dump
from cldnn.compiler.graph import Graph
from cldnn.compiler.schedule import Schedule
from cldnn.jit.kernel_fallback import KernelFallback
from cldnn.kernel_selector import memo
from cldnn.kernel_selector.records import Tuning
from cldnn.options import BuildOptions
from cldnn.primitives.core.errors import Error
from cldnn.runtime.opencl.backend import Device
from cldnn.runtime.opencl.guards import RefusedKernelsError, refuse_forked
from cldnn.storage.tuning_file import TuningFile


def build(graph: Graph, options: BuildOptions, device: Device) -> Schedule:
    refuse_forked()
    if options.tuning is None:
        return _built(graph, options, device)
    tuning = Tuning(TuningFile(options.tuning).read(), device.description)
    try:
        schedule = _built(graph, options, device, tuning)
    except Error:
        schedule = _built(graph, options, device)
        tuning.ignored.add("with which this device cannot build the network")
    if tuning.ignored:
        reasons = ", and those ".join(sorted(tuning.ignored))
        warnings.warn(f"{str(options.tuning)!r}: ignoring the entries {reasons}; tune again", stacklevel=2)
    return schedule


def _built(graph: Graph, options: BuildOptions, device: Device, tuning: Tuning | None = None) -> Schedule:
    description, fallback = device.description, KernelFallback()
    first = schedule = pipeline.compile_graph(graph, options, description, tuning)
    while True:
        try:
            # A driver tells a kernel's own limit, which may be below the device's, only once it is built.
            limit = device.build((step.node, step.launch) for step in schedule.steps)
        except RefusedKernelsError as refused:
            fallback.refusals |= refused.by_source
        else:
            if limit is None:
                break
            description = replace(description, max_work_group=limit)
            first = schedule = pipeline.compile_graph(graph, options, description, tuning)
        if fallback.refusals:
            choices = fallback.choices(first.choices, selection.hosted(first.graph, options.kernels or {}))
            schedule = pipeline.schedule_of(first.graph, choices, options, description)
            memo.forget()
    if schedule is not first:
        Dump(options.dump_dir).schedule(schedule)
        fallback.warn(first.choices, schedule.choices)
    return schedule
