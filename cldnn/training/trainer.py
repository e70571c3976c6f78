"""Trains the `MutableData` of a forward topology."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from cldnn.compiler import validation
from cldnn.compiler.assemble import variables_of
from cldnn.engine import Engine
from cldnn.frontend.template import Instance
from cldnn.frontend.trial_sizes import at_trial_sizes
from cldnn.jit.building import build
from cldnn.jit.case import Case
from cldnn.jit.shape_cache import Loaded
from cldnn.kernel_selector.device import EngineType
from cldnn.options import BuildOptions, options_from
from cldnn.primitives import MutableData
from cldnn.primitives.core.arguments import integer, real
from cldnn.primitives.core.dtypes import Array, DType
from cldnn.primitives.core.errors import Error, no_such, node_error
from cldnn.primitives.core.patterns import matching, patterns
from cldnn.primitives.core.precision import Precision
from cldnn.primitives.core.sources import LEARNING_RATE
from cldnn.program import Program
from cldnn.runtime.backend import Backend, Pending
from cldnn.runtime.forks import ForkSafeLock
from cldnn.runtime.input_checks import arrays_by_id, complete_inputs, fitted
from cldnn.runtime.settings import Setting
from cldnn.runtime.state import State
from cldnn.storage.files import checked_path
from cldnn.topology import Topology, checked_topology
from cldnn.training import accumulation, data_parallel, graphs
from cldnn.training.checkpoint import Checkpoint, stored_ids
from cldnn.training.losses import LABELS, Loss
from cldnn.training.optimizers import Optimizer
from cldnn.training.prediction import Predictor
from cldnn.training.shapes import Executables, Shapes, case_for, primitives_at
from cldnn.training.signals import deferred_signals
from cldnn.training.step_loss import StepLoss, Unseen
from cldnn.training.weights import warn_of_untrained

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class Trainer:
    """Derives the gradients and updates, and keeps weights and optimiser state on the device.

    Axis 0 of each input, and each named size, may change from step to step.
    With `accumulate`, the weights change once in so many steps. `frozen` has names or patterns of weights.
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
        accumulate: int = 1,
        frozen: Collection[str] = (),
        comm: "Intracomm | None" = None,
        **build_options: Any,
    ) -> None:
        self._steps = self._accumulated = 0
        self._has_soft_labels = False
        self._unseen = Unseen()
        self._lock = ForkSafeLock()
        self._replicas = replicas = data_parallel.replicas_on(comm)
        with replicas.ranks.sharing_errors() if replicas else nullcontext():
            _check_arguments(engine, loss, optimizer, clip_norm)
            if replicas:
                engine._open(replicas.ranks.local_rank)
            options = options_from(build_options)
            recipe = graphs.Recipe(
                loss, optimizer, clip_norm, accumulate=integer(accumulate, "accumulate", 1)
            )
            self._set_up(engine, topology, recipe, patterns(frozen, "frozen"), options)
        backend, device = engine._backend, None
        graph_of: graphs.GraphOf = accumulation.accumulating_graph if accumulate > 1 else graphs.step_graph
        if replicas:
            graph_of, device = replicas.form(
                backend, self._state, self._template, self._last_case, self._recipe, options
            )
        self._all_steppers = self._for_each_kind_of_labels(backend, graph_of, options)
        self._differentiators = self._for_each_kind_of_labels(
            backend, graphs.gradient_graph, replace(options, kernels=None)
        )
        self._update = None
        if accumulate > 1:
            graph = accumulation.update_graph(primitives_at(self._template, self._last_case), self._recipe)
            self._update = Loaded(
                self._last_case, build(graph, BuildOptions(), backend, device=device), self._state
            )
        self.learning_rate = optimizer.lr

    def _set_up(
        self,
        engine: Engine,
        topology: Topology,
        recipe: graphs.Recipe,
        frozen: Sequence[str],
        options: BuildOptions,
    ) -> None:
        self._template = checked_topology(topology)._template()
        engine._prepare_for(self._template, options)
        self._engine = engine
        self._last_case, instance = at_trial_sizes(self._template.inputs, self._validated)
        primitives = list(instance.primitives)
        nodes = validation.inferred(primitives)
        for node in nodes.values():
            if node.updated:
                raise node_error(
                    node.id, "a Trainer derives its own updates; give it the forward primitives only"
                )
        has_f16 = any(node.layout.dtype == DType.f16 for node in nodes.values())
        self._mutable = [p.id for p in primitives if isinstance(p, MutableData)]
        self._recipe = replace(
            recipe,
            scales_loss=has_f16 or options.precision == Precision.f16,
            frozen=tuple(
                id for pattern in frozen for id in matching(pattern, self._mutable, "weight to freeze")
            ),
        )

        self._state = State(engine._backend, options.profiling)
        step = graphs.step_graph(primitives, self._recipe)
        if options.optimize and (device := engine._backend.description).engine != EngineType.reference:
            # Forced kernels name the products, and ranks must agree on the order of the gradients.
            is_free = not (options.kernels or self._replicas)
            joins = is_free and not device.is_cpu and Precision(options.precision).narrow_type is not None
            self._recipe = replace(self._recipe, device=device, joins_products=joins)
        self._loss_rank, self._takes_labels = nodes[recipe.loss.id].layout.rank, LABELS in step.inputs
        intended = {*step.updated, *self._recipe.frozen}
        self._template.check_trained(primitives, intended)
        warn_of_untrained(self._template.added, nodes, intended)
        self._state.declare(variables_of(step))

        unread = instance.outputs or validation.default_outputs(primitives)
        outputs = options.outputs or [*(id for id in unread if not nodes[id].is_source), recipe.loss.id]
        self._predictor = Predictor(
            engine._backend, self._state, self._template, primitives, outputs, not self._takes_labels, options
        )

    def _for_each_kind_of_labels(
        self, backend: Backend, graph_of: graphs.GraphOf, options: BuildOptions
    ) -> dict[bool, Executables]:
        """By whether the labels are soft."""

        def executables(recipe: graphs.Recipe) -> Executables:
            return Executables(backend, self._state, self._template, lambda x: graph_of(x, recipe), options)

        return {soft: executables(replace(self._recipe, soft_labels=soft)) for soft in (False, True)}

    def _validated(self, shapes: Shapes) -> tuple[Case, Instance]:
        case = case_for(self._template, shapes)
        instance = self._template.instance(case.shapes).static("train")
        validation.expanded(instance.primitives)
        return case, instance

    @property
    def program(self) -> Program:
        """That of a step, at the last shapes used."""
        with self._lock:
            return Program._of(
                self._engine, self._steppers.specialiser, [self._steppers.preview(self._last_case)]
            )

    def step(self, inputs: Mapping[str, ArrayLike], labels: ArrayLike | None = None) -> StepLoss:
        """Enqueues one step. Only with `comm` does it wait, for the gradients of all ranks."""
        with self._lock:
            if self._replicas:
                return self._step_together(inputs, labels)
            return self._take(self._next_step(self._arrays(inputs, labels), self._steps))

    def gradients(self, inputs: Mapping[str, ArrayLike], labels: ArrayLike | None = None) -> dict[str, Array]:
        """Of this batch's loss, for each weight that trains, before any clipping. It changes nothing."""
        arrays = self._arrays(inputs, labels)
        with self._lock:
            loaded = self._differentiators[self._are_soft(arrays)].loaded_for(self._case(arrays))
            self._feed(loaded, self._checked(loaded, arrays), self._steps)
            loaded.executor.execute()
            return {id: loaded.output(id) for id in self._mutable if id in loaded.executable.outputs}

    def predict(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """The topology's outputs and the loss's input, with running statistics and without dropout."""
        arrays = arrays_by_id(inputs, self._template.inputs)
        with self._lock:
            return self._predictor.predict(arrays)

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
            ids = stored_ids(self._state.layouts, self._accumulated)
            variables, optimizer = (
                {id: self._state.read(id) for id in ids},
                type(self._recipe.optimizer).__name__,
            )
            histories = self._replicas.histories if self._replicas else [self._steppers.history]
            checkpoint = Checkpoint(
                variables, optimizer, self.learning_rate, self._steps, histories, self._accumulated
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
        layouts = self._state.layouts
        read = partial(Checkpoint.load, path, layouts, type(self._recipe.optimizer).__name__)
        with self._lock:
            checkpoint = self._replicas.checkpoint_of_first(read) if self._replicas else read()
            with deferred_signals():
                for id in stored_ids(layouts, accumulated=1):
                    stored = checkpoint.variables.get(id)
                    self._state.write(
                        id, np.zeros(layouts[id].shape, np.float32) if stored is None else stored
                    )
                self.learning_rate, self._steps = checkpoint.learning_rate, checkpoint.steps
                self._accumulated = checkpoint.accumulated
                self._unseen.clear()
                histories = checkpoint.histories
                alone = histories[0] if len(histories) == 1 else ()
                history = self._replicas.resume(histories) if self._replicas else alone
                for steppers in self._all_steppers.values():
                    steppers.resume(history)

    @property
    def _steppers(self) -> Executables:
        return self._all_steppers[self._has_soft_labels]

    def _take(self, loaded: Loaded, known_loss: Pending | None = None) -> StepLoss:
        """Runs the programs that change variables, and counts the step: all or nothing."""
        with deferred_signals():
            self._accumulated = (self._accumulated + 1) * (self._accumulated + 1 < self._recipe.accumulate)
            programs = [loaded, self._update] if self._update and not self._accumulated else [loaded]
            for program in programs:
                program.executor.execute()
            self._steps += 1
            # First, so that they are there when the loss is.
            failed = [x.executor.fetch(x.executable.outputs[graphs.FAILED]) for x in programs]
            pending = known_loss or loaded.executor.fetch(loaded.executable.outputs[graphs.LOSS])
            loss = StepLoss(pending, failed, self._recipe.loss.id, self._steps)
            self._unseen.add(loss)
        return loss

    def _step_together(self, inputs: Mapping[str, ArrayLike], labels: ArrayLike | None) -> StepLoss:
        assert self._replicas is not None
        ranks, part = self._replicas.ranks, None
        with ranks.sharing_errors():
            arrays = self._arrays(inputs, labels)
            if not arrays or any(array.shape[:1] != (0,) for array in arrays.values()):
                arrays[data_parallel.SHARE] = np.zeros((), np.float32)
                part = self._next_step(arrays, self._steps * ranks.size + ranks.rank)
            self._unseen.report()
        return self._replicas.step(part, self._steppers.history, self.learning_rate, self._take)

    def _arrays(self, inputs: Mapping[str, ArrayLike], labels: ArrayLike | None) -> dict[str, Array]:
        arrays, kind = arrays_by_id(inputs, self._template.inputs), type(self._recipe.loss).__name__
        if (labels is None) == self._takes_labels:
            raise Error(
                f"{kind} needs labels; give them after the inputs"
                if labels is None
                else f"{kind} takes no labels; make the targets inputs of the topology, and give them so"
            )
        return arrays if labels is None else arrays | arrays_by_id({LABELS: labels}, [LABELS])

    def _next_step(self, arrays: Mapping[str, Array], run: int) -> Loaded:
        """The program for these inputs and labels, with all of them set."""
        case, are_soft = self._case(arrays), self._are_soft(arrays)
        loaded = self._all_steppers[are_soft].loaded_for(case)
        checked = self._checked(loaded, arrays)
        if LABELS in checked and not (self._replicas or self._update):
            self._recipe.loss._require_targets(checked[LABELS])
        self._unseen.report()
        self._feed(loaded, checked, run)
        self._last_case, self._has_soft_labels = case, are_soft
        return loaded

    def _are_soft(self, arrays: Mapping[str, Array]) -> bool:
        return LABELS in arrays and self._recipe.loss._are_soft(arrays[LABELS], self._loss_rank)

    def _checked(self, loaded: Loaded, arrays: Mapping[str, Array]) -> dict[str, Array]:
        inputs, others = dict(loaded.executor.inputs), dict(arrays)
        if LABELS not in arrays:
            return complete_inputs(arrays, inputs)
        labels, input = others.pop(LABELS), inputs.pop(LABELS)
        return complete_inputs(others, inputs) | {LABELS: self._recipe.loss._fitted(labels, input)}

    def _feed(self, loaded: Loaded, checked: Mapping[str, Array], run: int) -> None:
        for id, array in checked.items():
            loaded.executor.set_input(id, array)
        if loaded.executable.draws_noise:
            self._state.renew_noise(run)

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
