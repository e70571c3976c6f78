"""An open OpenGL ES device, as a `Backend`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np

from cldnn import cl_kernels
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.kernel import Kernel
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.layout import Layout
from cldnn.runtime.backend import Argument, Chain, DriverError, RefusedKernelsError
from cldnn.runtime.executable import Step
from cldnn.runtime.gles.buffers import Buffer
from cldnn.runtime.gles.context import Context
from cldnn.runtime.gles.description import describe, is_software
from cldnn.runtime.gles.displays import Display
from cldnn.runtime.gles.launching import BoundShader, Launcher
from cldnn.runtime.gles.programs import Program, Programs
from cldnn.runtime.gles.queue import GlesQueue
from cldnn.runtime.measurement import with_measured_size, with_measurements
from cldnn.runtime.progress import on_build
from cldnn.storage import cache as disk

_PROBED_TURNS = 2**17


@cache
def opened(display: Display) -> "GlesBackend":
    return GlesBackend(display)


class GlesBackend:
    def __init__(self, display: Display) -> None:
        self._context = context = Context(display)
        self._reported = reported = context.call("describe itself", describe)
        self.name, self.driver, self.is_software = reported.name, reported.driver, is_software(reported.name)
        self._programs = context.call("start", lambda: Programs(context, f"{self.name} {self.driver}"))
        self._launcher = context.call("start", lambda: Launcher(context, reported.max_allocation))
        self._queues = {timed: GlesQueue(context, self._launcher, timed) for timed in (False, True)}
        self._last_built: list[Program] = []  # Held until they are bound, however many they are.
        if (turns := self._allowed_turns()) < _PROBED_TURNS:
            self._reported = replace(reported, max_loop_turns=turns)
            context.call("start", self._launcher.watch_loops)

    @cached_property
    def description(self) -> DeviceDescription:
        if self.is_software:
            return self._reported
        return with_measurements(self, with_measured_size(self, self._reported))

    def queue(self, profiling: bool) -> GlesQueue:
        return self._queues[profiling]

    def finish(self) -> None:
        for queue in self._queues.values():
            queue.finish()

    def build(self, steps: Iterable[Step[Kernel]]) -> None:
        """A shader that links can be launched with the group size that it states."""
        distinct, built, refusals = {step.kernel: step.node for step in steps}, [], {}
        for done, (kernel, node) in enumerate(distinct.items(), 1):
            try:
                built.append(
                    self._context.call("build a shader", partial(self._programs.__getitem__, kernel))
                )
            except DriverError as refusal:
                refusals[kernel] = DriverError(f"node {node!r}: {refusal}")
            if watcher := on_build.get():
                watcher(done, len(distinct))
        self._last_built = built
        if self._programs.has_saved:
            self._programs.has_saved = False
            disk.trim()
        if refusals:
            raise RefusedKernelsError.of(refusals)

    def bind(
        self, step: Step[Kernel], arguments: Sequence[Argument], items: Array | None = None
    ) -> BoundShader:
        counts = np.array([step.groups * step.group_size]) if items is None else items
        return self._context.call(
            "bind a kernel", lambda: BoundShader(step, self._programs[step.kernel], arguments, counts)
        )

    def rebind(self, kernel: BoundShader, position: int, buffer: Buffer) -> None:
        kernel.buffers[position] = buffer

    def resize(self, kernels: Sequence[BoundShader]) -> None:
        """Each launch sets its uniforms anyway, because steps share programs."""

    def chains(
        self, steps: Sequence[Step[Kernel]], arguments: Sequence[Sequence[Argument]], items: Array | None
    ) -> list[Chain]:
        return []

    def _allowed_turns(self) -> int:
        queue, probe = (
            self.queue(profiling=False),
            Kernel(cl_kernels.shader(cl_kernels.read("glsl/probe.comp"))),
        )
        counts = queue.buffer_of(np.array([_PROBED_TURNS, 0, 0], np.int32))
        queue.launch([self.bind(Step("the probe", probe), [counts])])
        return int(queue.read(counts, Layout("i32", "bfyx", (3,)))[1])
