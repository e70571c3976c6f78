"""The entry point of tuning, `cldnn.tune`."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

from cldnn.compiler.graph import Graph
from cldnn.engine import Engine, engine_of
from cldnn.frontend.template import still_dynamic
from cldnn.jit.case import Case
from cldnn.jit.specialiser import Specialiser, options_for
from cldnn.kernel_selector.device import EngineType
from cldnn.network import Network
from cldnn.options import BuildOptions, options_from
from cldnn.primitives.core.arguments import real
from cldnn.primitives.core.errors import Error
from cldnn.program import Program
from cldnn.runtime.backend import Backend
from cldnn.storage.files import checked_path
from cldnn.storage.tuning_file import TuningFile
from cldnn.topology import ModelSource, Shapes, Topology, topology_of
from cldnn.training.trainer import Trainer
from cldnn.tuning.report import TuningReport, joined
from cldnn.tuning.tuner import Tuner
from cldnn.tuning.workers import WorkerPool


def tune(
    model: "Topology | ModelSource | Program | Network | Trainer",
    /,
    output: str | PathLike[str],
    *,
    budget: float = 300,
    device: Engine | str | None = None,
    shapes: Shapes | None = None,
    **build_options: Any,
) -> TuningReport:
    """Measures kernels for about `budget` seconds at most, and adds the results to the file `output`.

    A program, a network or a trainer is tuned for its own device and options, at its last shapes. It is not
    changed: build it again with `tuning=output`.
    """
    began, file = time.monotonic(), TuningFile(checked_path(output, "output"))
    if not real(budget, "budget") > 0:
        raise Error(f"budget takes a number of seconds above 0, not {budget}")
    if isinstance(model, Program | Network | Trainer):
        if device is not None or shapes is not None or build_options:
            raise Error(f"a {type(model).__name__} has its own device, shapes and options; give none to tune")
        program = model if isinstance(model, Program) else model.program
        backend, options = program._specialiser.backend, program._specialiser.options
        if backend.description.engine == EngineType.gles:
            program._engine._prefer_opencl()
            backend = program._engine._backend
        graphs = [graph for graph in program._stated_graphs() if _has_work(graph)]
    else:
        (engine := engine_of(device))._prefer_opencl()
        backend, options = engine._backend, options_from(build_options)
        graphs = [_settled_graph(topology_of(model, shapes), backend, options)]
    if backend.description.engine == EngineType.reference:
        raise Error("the reference engine has no kernels to tune; choose an OpenCL device")
    if backend.description.engine == EngineType.gles:
        raise Error("the gles engine cannot be tuned; run it untuned, or choose an OpenCL device")
    with WorkerPool(backend.description) as pool:
        options = replace(options, tuning=None, dump_dir=None)
        tuners = [
            Tuner(graph, options_for(graph, options), backend.description, file, pool) for graph in graphs
        ]
        reports = dict(_run_in_turn(tuners, began, began + budget))
    return joined([reports[tuner] for tuner in tuners])


def _run_in_turn(
    tuners: Sequence[Tuner], began: float, deadline: float
) -> Iterator[tuple[Tuner, TuningReport]]:
    """The quickest region comes first. Each gets its share, by estimate, of the time that is left."""
    waiting = sorted(tuners, key=lambda tuner: -tuner.estimate)
    while waiting:
        total, tuner = sum(x.estimate for x in waiting), waiting.pop()
        share = tuner.estimate / total if total else 1
        yield tuner, tuner.run(began, max(deadline - began, 0) * share)
        began = time.monotonic()


def _has_work(graph: Graph) -> bool:
    """A region that was empty in the last run has nothing to time."""
    return all(node.layout.size for node in graph) and not all(node.is_source for node in graph)


def _settled_graph(topology: Topology, backend: Backend, options: BuildOptions) -> Graph:
    if (instance := topology._instance()) is None:
        raise still_dynamic(topology._template())
    return Specialiser(backend, topology._template(), options).graph(Case.of({}), instance)
