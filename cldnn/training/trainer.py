"""Trains the `MutableData` of a forward topology."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from cldnn.compiler import validation
from cldnn.compiler.assemble import variables_of
from cldnn.engine import Engine
from cldnn.frontend.template import Instance
from cldnn.frontend.trial_sizes import at_trial_sizes
from cldnn.jit.case import Case
from cldnn.jit.shape_cache import Loaded
from cldnn.options import BuildOptions, options_from
from cldnn.primitives import MutableData
from cldnn.primitives.core.arguments import real
from cldnn.primitives.core.dtypes import Array, DType
from cldnn.primitives.core.errors import Error, no_such, node_error
from cldnn.primitives.core.precision import Precision
from cldnn.primitives.core.sources import LEARNING_RATE, SETTINGS
from cldnn.program import Program
from cldnn.runtime.backend import Pending
from cldnn.runtime.forks import ForkSafeLock
from cldnn.runtime.input_checks import arrays_by_id, complete_inputs, fitted
from cldnn.runtime.settings import Setting
from cldnn.runtime.state import State
from cldnn.storage.files import checked_path
from cldnn.topology import Topology, checked_topology
from cldnn.training import data_parallel, graphs
from cldnn.training.checkpoint import Checkpoint
from cldnn.training.losses import LABELS, Loss
from cldnn.training.optimizers import Optimizer
from cldnn.training.shapes import Executables, Shapes, case_for
from cldnn.training.signals import deferred_signals
from cldnn.training.step_loss import StepLoss, Unseen
from cldnn.training.weights import warn_of_untrained

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class Trainer:
    """Derives the gradients and updates, and keeps weights and optimiser state on the device.

    Axis 0 of each input, and each named size, may change from step to step.
    With `comm`, each MPI rank steps on its own part of the batch.
    The other keywords are those of `BuildOptions`.
    """

    learning_rate = Setting(LEARNING_RATE)

    def __init__(
        self,
        engine: Engine,
        topology: Topology,
        loss: Loss,
        optimizer: Optimizer,
        clip_norm: float | None = None,
        *,
        comm: "Intracomm | None" = None,
        **build_options: Any,
    ) -> None:
        self._steps = 0
        self._unseen = Unseen()
        self._lock = ForkSafeLock()
        self._replicas = replicas = data_parallel.replicas_on(comm)
        with replicas.ranks.sharing_errors() if replicas else nullcontext():
            _check_arguments(engine, loss, optimizer, clip_norm)
            if replicas:
                engine._move_to_sibling(replicas.ranks.local_rank)
            options = options_from(build_options)
            self._set_up(engine, topology, graphs.Recipe(loss, optimizer, clip_norm), options)
        graph_of = partial(graphs.step_graph, recipe=self._recipe)
        if replicas:
            graph_of = replicas.form(
                engine._backend, self._state, self._template, self._last_case, self._recipe, options
            )
        self._steppers = Executables(engine._backend, self._state, self._template, graph_of, options)
        self.learning_rate = optimizer.lr

    def _set_up(
        self, engine: Engine, topology: Topology, recipe: graphs.Recipe, options: BuildOptions
    ) -> None:
        self._template = checked_topology(topology)._template()
        self._last_case, instance = at_trial_sizes(self._template.inputs, self._validated)
        primitives = list(instance.primitives)
        nodes = validation.inferred(primitives)
        for node in nodes.values():
            if node.updated:
                raise node_error(
                    node.id, "a Trainer derives its own updates; give it the forward primitives only"
                )
        has_f16 = any(node.layout.dtype == DType.f16 for node in nodes.values())
        self._recipe = replace(recipe, scales_loss=has_f16 or options.precision == Precision.f16)
        self._mutable = [p.id for p in primitives if isinstance(p, MutableData)]

        unread = instance.outputs or validation.default_outputs(primitives)
        computed = (id for id in unread if not nodes[id].is_source)
        prediction_graph = partial(
            graphs.prediction_graph, outputs=options.outputs or [*computed, recipe.loss.id]
        )
        self._state = State(engine._backend, options.profiling)
        step = graphs.step_graph(primitives, self._recipe)
        self._template.check_trained(primitives, step.updated)
        warn_of_untrained(self._template.added, nodes, step.updated)
        self._state.declare(variables_of(step))
        prediction_graph(primitives)  # Reports an unknown output now, not after the training.
        self._predictors = Executables(
            engine._backend, self._state, self._template, prediction_graph, replace(options, kernels=None)
        )

    def _validated(self, shapes: Shapes) -> tuple[Case, Instance]:
        case = case_for(self._template, shapes)
        instance = self._template.instance(case.shapes).static("train")
        validation.expanded(instance.primitives)
        return case, instance

    @property
    def program(self) -> Program:
        """That of a step, at the last shapes used."""
        with self._lock:
            return Program._of(self._steppers.specialiser, [self._steppers.preview(self._last_case)])

    def step(self, inputs: Mapping[str, ArrayLike], labels: ArrayLike) -> StepLoss:
        """Enqueues one step. Only with `comm` does it wait, for the gradients of all ranks."""
        with self._lock:
            return self._step_together(inputs, labels) if self._replicas else self._step_alone(inputs, labels)

    def predict(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """The topology's outputs and the loss's input, with running statistics and without dropout."""
        arrays = arrays_by_id(inputs, self._template.inputs)
        with self._lock:
            loaded = self._predictors.loaded_for(self._case(arrays))
            loaded.set_inputs(arrays)
            loaded.executor.execute()
            return {name: loaded.output(name) for name in loaded.executable.outputs}

    def read(self, id: str) -> Array:
        """The current value of a `MutableData`."""
        self._require_mutable(id)
        with self._lock:
            return self._state.read(id)

    def write(self, id: str, array: ArrayLike) -> None:
        """Replaces the value of a `MutableData`."""
        self._require_mutable(id)
        checked = fitted(id, array, self._state.layouts[id])
        with self._lock:
            self._state.write(id, checked)
            if self._replicas:
                self._replicas.note_write(id, checked)

    def timings(self) -> dict[str, float]:
        """The seconds that each node took on the device in the last step. It needs `profiling=True`."""
        with self._lock:
            return self._steppers.preview(self._last_case).executor.timings()

    def save(self, path: str | PathLike[str]) -> None:
        """Writes all that a later step depends on. An earlier file is replaced only by a whole new one."""
        if not self._writes_files:
            return
        with self._lock:
            variables = {id: self._state.read(id) for id in self._state.layouts if id not in SETTINGS}
            histories = self._replicas.histories if self._replicas else [self._steppers.history]
            checkpoint = Checkpoint(
                variables, type(self._recipe.optimizer).__name__, self.learning_rate, self._steps, histories
            )
        checkpoint.save(path)

    def save_onnx(self, path: str | PathLike[str]) -> None:
        """Writes the model that the topology was imported from, with the current weights."""
        if not self._writes_files:
            return
        with self._lock:
            variables = {id: self._state.read(id) for id in self._mutable}
        self._template.save(checked_path(path, "save_onnx"), variables)

    def load(self, path: str | PathLike[str]) -> None:
        """Continues from a checkpoint, with its learning rate. On an error nothing changes."""
        layouts = {id: layout for id, layout in self._state.layouts.items() if id not in SETTINGS}
        read = partial(Checkpoint.load, path, layouts, type(self._recipe.optimizer).__name__)
        with self._lock:
            checkpoint = self._replicas.checkpoint_of_first(read) if self._replicas else read()
            with deferred_signals():
                for id, array in checkpoint.variables.items():
                    self._state.write(id, array)
                self.learning_rate, self._steps = checkpoint.learning_rate, checkpoint.steps
                self._unseen.clear()
                histories = checkpoint.histories
                if self._replicas:
                    self._steppers.resume(self._replicas.resume(histories))
                else:
                    self._steppers.resume(histories[0] if len(histories) == 1 else ())

    def _take(self, loaded: Loaded, known_loss: Pending | None = None) -> StepLoss:
        """Runs the program that updates the weights, and counts the step: both or neither."""
        executor, outputs = loaded.executor, loaded.executable.outputs
        with deferred_signals():
            executor.execute()
            self._steps += 1
            failed = executor.fetch(outputs[graphs.FAILED])  # First, so that it is there when the loss is.
            pending = known_loss or executor.fetch(outputs[graphs.LOSS])
            loss = StepLoss(pending, failed, self._recipe.loss.id, self._steps)
            self._unseen.add(loss)
        return loss

    def _step_alone(self, inputs: Mapping[str, ArrayLike], labels: ArrayLike) -> StepLoss:
        arrays = {**arrays_by_id(inputs, self._template.inputs), LABELS: labels}
        return self._take(self._fed(arrays, self._steps))

    def _step_together(self, inputs: Mapping[str, ArrayLike], labels: ArrayLike) -> StepLoss:
        assert self._replicas is not None
        ranks, part = self._replicas.ranks, None
        with ranks.sharing_errors():
            arrays = arrays_by_id(inputs, self._template.inputs) | arrays_by_id({LABELS: labels}, [LABELS])
            if any(array.shape[:1] != (0,) for array in arrays.values()):
                part = self._fed({**arrays, data_parallel.SHARE: 0}, self._steps * ranks.size + ranks.rank)
            self._unseen.report()
        return self._replicas.step(part, self._steppers.history, self.learning_rate, self._take)

    def _fed(self, inputs: Mapping[str, Any], run: int) -> Loaded:
        """The program for these inputs and labels, with all of them set."""
        case = self._case({id: inputs[id] for id in self._template.inputs if id in inputs})
        loaded = self._steppers.loaded_for(case)
        checked = complete_inputs(inputs, loaded.executor.inputs)
        self._unseen.report()
        for id, array in checked.items():
            loaded.executor.set_input(id, array)
        if loaded.executable.draws_noise:
            self._state.renew_noise(run)
        self._last_case = case
        return loaded

    def _case(self, arrays: Mapping[str, Array]) -> Case:
        return case_for(self._template, {id: array.shape for id, array in arrays.items()})

    @property
    def _writes_files(self) -> bool:
        return self._replicas is None or self._replicas.ranks.rank == 0

    def _require_mutable(self, id: str) -> None:
        if id not in self._mutable:
            raise no_such("MutableData", id, self._mutable)


def _check_arguments(engine: object, loss: object, optimizer: object, clip_norm: float | None) -> None:
    if not (isinstance(engine, Engine) and isinstance(loss, Loss) and isinstance(optimizer, Optimizer)):
        raise Error(
            "a Trainer takes an Engine, a Topology, a loss such as CrossEntropy(id), and an optimiser"
        )
    if clip_norm is not None and not real(clip_norm, "clip_norm") > 0:
        raise Error(f"clip_norm takes a number above 0, or None; not {clip_norm}")
