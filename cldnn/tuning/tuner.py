"""A tuning run: it tries formats for the network, then variants for each problem, then checks the gain."""

import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

import numpy as np

from cldnn.compiler import pipeline
from cldnn.compiler.dump import Dump
from cldnn.compiler.graph import Graph
from cldnn.compiler.schedule import Schedule
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.records import Record, Section, Trial, Tuning, problem_key
from cldnn.kernel_selector.scopes import scope_of
from cldnn.kernel_selector.variant import code_digest
from cldnn.options import BuildOptions
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.layout import Format
from cldnn.storage.tuning_file import TuningFile
from cldnn.tuning import networks, verdicts
from cldnn.tuning.operands import can_stand_in
from cldnn.tuning.report import Layer, TuningReport, announce
from cldnn.tuning.search import VariantSearch
from cldnn.tuning.workers import OutOfTimeError, TrialError, WorkerPool

_SHARE_FOR_FORMATS = 0.3
_SHARE_FOR_A_COMPARISON = 0.01
_PLAUSIBLE_FORMAT = 2
_TRIALS_PER_VISIT = 4


class Tuner:
    """Tunes one graph, and saves each result to the file as soon as it has it."""

    def __init__(
        self,
        graph: Graph,
        options: BuildOptions,
        device: DeviceDescription,
        file: TuningFile,
        pool: WorkerPool,
    ) -> None:
        self._options, self._device, self._file, self._pool = options, device, file, pool
        self._graph = pipeline.simplified(graph, options, device, Dump(None))
        self._key = pipeline.key_of(self._graph)
        self._untuned = pipeline.scheduled(self._graph, options, device)
        self._searches: dict[str, VariantSearch] = {}
        self._trials = 0

    @property
    def estimate(self) -> float:
        """The seconds of one run."""
        return self._untuned.estimate

    def run(self, began: float, budget: float) -> TuningReport:
        """Tunes until `budget` seconds after `began`. The first and last timings may overrun that."""
        self._records = self._file.add(scope_of(self._device), {})
        self._timing = min(budget, 300) * _SHARE_FOR_A_COMPARISON
        announce("Building the network")
        with suppress(TrialError):
            networks.build(self._pool, self._untuned)
        start = time.monotonic()
        self._compare(self._untuned)
        deadline = began + budget - 5 * (time.monotonic() - start)

        self._pool.end_at(min(deadline, time.monotonic() + _SHARE_FOR_FORMATS * budget))
        is_complete = False
        with suppress(OutOfTimeError):
            self._try_formats()
            is_complete = True
        self._pool.end_at(deadline)
        ranked = self._schedule([self._key])
        self._open_searches(ranked)
        try:
            self._try_kernels()
        except OutOfTimeError:
            is_complete = False
        self._pool.end_at(float("inf"))
        announce("Timing the network before and after")
        self._confirm_layers(ranked)
        return self._conclude(is_complete)

    def _try_formats(self) -> None:
        if not pipeline.chooses_formats(self._options):
            return
        record = self._records.setdefault(self._key, Record())
        seen = {_code(self._untuned)}
        for format, rival in self._plausible_formats():
            code, earlier = _code(rival), record.trials.get(format)
            if code in seen or (earlier and earlier.is_valid_for(code)):
                continue
            seen.add(code)
            announce(f"Trying the format {format}")
            if record.winner == format:
                record.winner = None
            try:
                samples = networks.compare(
                    self._pool, rival, self._schedule([self._key]), seconds=self._timing
                ).samples
                record.trials[str(format)] = Trial(code, float(f"{np.median(samples[:, 0]):.4g}"))
                record.winner = str(format) if verdicts.is_clear_win(samples) else record.winner
            except TrialError as failure:
                record.trials[str(format)] = Trial(code, failure=str(failure))
            self._trials += 1
            self._save(self._key)

    def _plausible_formats(self) -> list[tuple[Format, Schedule]]:
        rivals = []
        for format in Format:
            with suppress(Error):
                rival = pipeline.scheduled(self._graph, replace(self._options, format=format), self._device)
                if rival.estimate < _PLAUSIBLE_FORMAT * self._untuned.estimate:
                    rivals.append((format, rival))
        return sorted(rivals, key=lambda pair: pair[1].estimate)

    def _open_searches(self, schedule: Schedule) -> None:
        forced = (self._options.kernels or {}).keys()
        for id, variant in schedule.variants:
            if forced.isdisjoint(schedule.graph[id].members) and can_stand_in(variant.problem):
                key = problem_key(variant.problem)
                if key not in self._searches:
                    self._searches[key] = VariantSearch(variant, self._records.setdefault(key, Record()))
                self._searches[key].uses += 1

    def _try_kernels(self) -> None:
        """Works in rounds: builds enough variants to occupy all workers, and then measures them."""
        while True:
            visits, room = {}, 2 * len(self._pool.workers)
            for key, search in sorted(self._searches.items(), key=lambda item: -item[1].urgency):
                if room > 0 and (variants := search.upcoming(_TRIALS_PER_VISIT)):
                    visits[key], room = variants, room - len(variants)
            if not visits:
                return
            announce(f"Tuning {len(self._searches)} problems, {self._trials} trials so far")
            self._pool.build_ahead([x for key in visits for x in self._searches[key].launches(visits[key])])
            for key, variants in visits.items():
                for variant in variants:
                    self._searches[key].attempt(variant, self._pool)
                    self._trials += not self._searches[key].obstacle
                    self._save(key)

    def _confirm_layers(self, ranked: Schedule) -> None:
        """Withdraws the winners that were faster alone, with warm caches, but are slower in the network."""
        tuned = self._schedule(list(self._records))
        if _code(tuned) == _code(ranked) or not (comparison := self._compare(tuned, ranked)):
            return
        if all(comparison.nodes):
            gains = defaultdict[str, float](float)
            after, before = comparison.nodes
            for id, variant in tuned.variants:
                gains[problem_key(variant.problem)] += before[id] - after[id]
            self._withdraw([key for key in self._searches if gains[key] < 0])

    def _conclude(self, is_complete: bool) -> TuningReport:
        """Times the network with and without tuning, and withdraws every winner if it got slower."""
        tuned = self._schedule(list(self._records))
        comparison = self._compare(tuned, self._untuned)
        if comparison and verdicts.is_clear_win(comparison.samples[:, ::-1], margin=1):
            self._withdraw([*self._searches, self._key])
            tuned = self._schedule(list(self._records))
            comparison = self._compare(tuned, self._untuned)
        comparison = comparison or self._compare(tuned)
        totals = [*(np.median(comparison.samples, axis=0).tolist() if comparison else ()), None, None]
        nothing = dict[str, float]()
        after, before, *_ = (*(comparison.nodes if comparison else ()), nothing, nothing)
        kernels = {id: choice.kernel for id, choice in self._untuned.choices.items()}
        layers = (
            Layer(id, kernels.get(id), choice.kernel, choice.is_tuned, before.get(id), after.get(id))
            for id, choice in tuned.choices.items()
            if choice.kernel
        )
        failures = (
            f"{key}, {failure}" for key, search in self._searches.items() for failure in search.failures
        )
        format = self._records.get(self._key, Record()).winner
        return TuningReport(totals[1], totals[0], format, (*layers,), self._trials, (*failures,), is_complete)

    def _withdraw(self, keys: list[str]) -> None:
        keys = [key for key in keys if key in self._records and self._records[key].winner]
        for key in keys:
            if key in self._searches:
                self._searches[key].withdraw()
            else:
                self._records[key].winner = None
        self._save(*keys)

    def _compare(self, *schedules: Schedule) -> networks.Comparison | None:
        try:
            return networks.compare(self._pool, *schedules, seconds=self._timing)
        except TrialError:
            return None

    def _schedule(self, keys: list[str]) -> Schedule:
        """The network as it is compiled with these records."""
        records = {key: self._records[key] for key in keys if key in self._records}
        tuning = Tuning([Section({}, records)], self._device)
        return pipeline.scheduled(self._graph, self._options, self._device, tuning)

    def _save(self, *keys: str) -> None:
        self._file.add(scope_of(self._device), {key: self._records[key] for key in keys})


def _code(schedule: Schedule) -> str:
    return code_digest([variant.code for _, variant in schedule.variants])
