"""A trainer's dealings with the same trainer on the other ranks."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from cldnn.distributed.buckets import Bucket, buckets_for
from cldnn.distributed.ranks import Ranks
from cldnn.frontend.template import Template
from cldnn.jit.building import build
from cldnn.jit.case import Case
from cldnn.jit.shape_cache import Loaded
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.options import BuildOptions
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.runtime.backend import Arrived, Backend, Pending
from cldnn.runtime.state import State
from cldnn.training.checkpoint import Checkpoint
from cldnn.training.data_parallel import SHARE, fingerprint
from cldnn.training.data_parallel.graphs import SUM_OF_COUNTS, SUM_OF_LOSSES, part_graph, update_graph
from cldnn.training.graphs import GraphOf, Recipe, step_graph
from cldnn.training.losses import LABELS
from cldnn.training.shapes import Shapes, case_for, primitives_at
from cldnn.training.step_loss import StepLoss

_numbers = count(1)
_NEWS = 2**40
"""More than any batch has labels. A rank adds it to its count when its history has grown."""


class Replicas:
    def __init__(self, ranks: Ranks) -> None:
        self.ranks = ranks
        self._written: dict[str, str] = {}
        self.histories: Sequence[Sequence[Shapes]] = [()] * ranks.size
        """Of each rank's executables, since rank 0 writes the checkpoints alone."""

    def form(
        self,
        backend: Backend,
        state: State,
        template: Template,
        trial: Case,
        recipe: Recipe,
        options: BuildOptions,
    ) -> tuple[GraphOf, DeviceDescription]:
        """Gives all ranks the weights of rank 0, if they have its model.

        Returns what makes their graphs, and the device to compile updates for.
        """
        ranks, graph_of = self.ranks, partial(part_graph, layouts=state.layouts)
        self._accumulates = recipe.accumulate > 1
        with ranks.meeting("make a Trainer"):
            speeds = backend.description.bandwidth, backend.description.launch_seconds
            self._number, shapes, speeds = ranks.from_first((next(_numbers), trial.shapes, speeds))
            _warn_of_unlike_devices(ranks, backend.description)
        with ranks.sharing_errors():
            case = case_for(template, shapes)
            primitives = primitives_at(template, case)
            own = fingerprint.fingerprint_of(
                step_graph(primitives, replace(recipe, device=None)), recipe, options.precision
            )
            order = list(graph_of(primitives, recipe).outputs)
        with ranks.meeting("compare models"):
            first, order = ranks.from_first((own, order))
        with ranks.sharing_errors():
            fingerprint.require_equal(own, first, ranks.rank)
            # Untuned, and for the speeds that rank 0 has measured, so that all ranks round alike.
            device = replace(
                backend.description, measured_bandwidth=speeds[0], measured_launch_seconds=speeds[1]
            )
            update = build(
                update_graph(primitives, recipe, state.layouts), BuildOptions(), backend, device=device
            )
            assert update.executable is not None
            self._update = Loaded(case, update, state)
            self._buckets = buckets_for({name: update.executable.inputs[name].layout for name in order})
        with ranks.meeting("share the weights"):
            for id in sorted(state.layouts):
                state.write(id, ranks.from_first(state.read(id)))
        return graph_of, device

    def note_write(self, id: str, array: Array) -> None:
        """The next step checks that all ranks have written the same."""
        self._written[id] = fingerprint.checksum(array)

    def checkpoint_of_first(self, read: Callable[[], Checkpoint]) -> Checkpoint:
        """Only rank 0 reads it, so the ranks need share no file system."""
        ranks = self.ranks
        with ranks.sharing_errors():
            own = read() if ranks.rank == 0 else Checkpoint({}, "", 0, 0)
        with ranks.meeting(f"load a checkpoint into trainer {self._number}"):
            self._written.clear()
            ids, rest = ranks.from_first((list(own.variables), replace(own, variables={})))
            nothing = np.empty(0)  # One at a time, since a message is a copy.
            return replace(rest, variables={x: ranks.from_first(own.variables.get(x, nothing)) for x in ids})

    def resume(self, histories: Sequence[Sequence[Shapes]]) -> Sequence[Shapes]:
        """Returns this rank's history. Another number of ranks had other shapes."""
        self.histories = histories if len(histories) == self.ranks.size else [()] * self.ranks.size
        return self.histories[self.ranks.rank]

    def step(
        self,
        part: Loaded | None,
        history: Sequence[Shapes],
        learning_rate: float,
        take: Callable[[Loaded, Pending], StepLoss],
    ) -> StepLoss:
        """`part` has its inputs set; a rank without samples has none.

        `take` runs the updates, and is given the whole batch's loss.
        """
        samples = 0 if part is None else _samples(part)
        purpose = f"step trainer {self._number} at a learning rate of {learning_rate}"
        if self._written:
            purpose += f" after writing {dict(sorted(self._written.items()))}"
        has_news = len(history) != len(self.histories[self.ranks.rank])
        with self.ranks.meeting(purpose, samples + _NEWS * has_news) as counted:
            self._written.clear()
            news, total = divmod(counted, _NEWS)
            if news:
                self.histories = self.ranks.from_all(history)
            if total:
                arrivals = self._without_terms() if part is None else self._start(part, samples / total)
                self.ranks.add_up([(x.values, partial(_is_filled, x, arrivals)) for x in self._buckets])
                sums = {name: tensor for bucket in self._buckets for name, tensor in bucket.tensors.items()}
                self._update.set_inputs(sums)
                loss, count = sums[SUM_OF_LOSSES], sums[SUM_OF_COUNTS]
                if count or self._accumulates:
                    return take(self._update, Arrived(loss / (count or 1)))
        raise Error(
            "the batch is empty on every rank, or all its labels are ignored; give at least one sample"
        )

    def _start(self, part: Loaded, share: float) -> Mapping[str, Pending]:
        nodes = part.executable.outputs
        if part.executable.inputs[SHARE].is_read:
            part.executor.set_input(SHARE, np.array(share, np.float32))
        arrivals = part.executor.execute_into(
            {nodes[name]: tensor for bucket in self._buckets for name, tensor in bucket.tensors.items()}
        )
        return {name: arrivals[id] for name, id in nodes.items()}

    def _without_terms(self) -> Mapping[str, Pending]:
        for bucket in self._buckets:
            bucket.values.fill(0)
        return {}


def _samples(part: Loaded) -> int:
    """What a rank's share of the running statistics goes by."""
    shapes = {id: input.layout.shape for id, input in part.executor.inputs.items()}
    return math.prod(shapes[LABELS]) if LABELS in shapes else next(filter(None, shapes.values()), (1,))[0]


def _is_filled(bucket: Bucket, arrivals: Mapping[str, Pending]) -> bool:
    awaited = [arrivals[name] for name in bucket.tensors if name in arrivals]
    if not all(arrival.is_ready() for arrival in reversed(awaited)):
        return False
    for arrival in awaited:
        arrival.result()  # A device that has failed says so here.
    return True


def _warn_of_unlike_devices(ranks: Ranks, own: DeviceDescription) -> None:
    device = replace(
        own, max_allocation=0, global_memory=0, measured_bandwidth=None, measured_launch_seconds=None
    )
    if ranks.from_first(device) != device:
        warnings.warn(
            f"the device of rank {ranks.rank} differs from rank 0's in model, size or driver, "
            "so their weights may drift apart by rounding; use like devices",
            stacklevel=2,
        )
