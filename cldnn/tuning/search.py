"""The search for one problem's best variant."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice

import numpy as np

from cldnn.kernel_selector import selector
from cldnn.kernel_selector.plan import Launch
from cldnn.kernel_selector.records import Record, Trial
from cldnn.kernel_selector.variant import Variant
from cldnn.primitives.core.dtypes import Array
from cldnn.tuning import verdicts
from cldnn.tuning.measurer import Measurer
from cldnn.tuning.operands import operands_of
from cldnn.tuning.workers import TrialError, WorkerPool, patience

# A variant is not tried if its estimate is over so many times the best. Each kernel's first gets more room.
_PLAUSIBLE, _PLAUSIBLE_FIRST = 2.5, 10
_MOST_CONFIGS = 24
_CONFIGS_BEFORE_VARIATIONS = 8
_SCREENING_ROUNDS = 3


class VariantSearch:
    """Tries a problem's variants in order of estimate, timing each against the best so far, `leader`."""

    def __init__(self, ranked: Variant, record: Record) -> None:
        """`ranked` is the cost model's choice, and `record` what earlier runs found."""
        self.ranked, self.record, self.uses = ranked, record, 0
        self._problem, self._device = ranked.problem, ranked.device
        self.obstacle: str | None = None
        stored = record.winner and selector.variant_named(record.winner, self._problem, self._device)
        self.leader = next((v for v in (stored, ranked) if v and self.seconds(v) is not None), None)
        record.winner = None if self.leader in (None, ranked) else str(self.leader)

    @property
    def failures(self) -> list[str]:
        trials = (f"{name}: {trial.failure}" for name, trial in self.record.trials.items() if trial.failure)
        return [*trials, *filter(None, [self.obstacle])]

    @property
    def urgency(self) -> float:
        """This search's priority: its share of the network's time, discounted by the trials so far."""
        if self.leader is None:
            return 1e3 + self.uses * self.ranked.estimate
        return self.uses * (self.seconds(self.leader) or 0) / (2 + len(self.record.trials))

    def seconds(self, variant: Variant) -> float | None:
        trial = self._trial(variant)
        return trial.seconds if trial else None

    def upcoming(self, count: int) -> list[Variant]:
        """The next variants to try: the best by estimate, then the leader's variations, then the rest."""
        if self.obstacle:
            return []
        if self.leader is None:
            # With every other kernel failing, the general one has to do.
            usable = (v for v in (*self._plausible, self._general) if not self._has_failed(v))
            return list(islice(usable, 1))
        early, late = (
            self._plausible[:_CONFIGS_BEFORE_VARIATIONS],
            self._plausible[_CONFIGS_BEFORE_VARIATIONS:],
        )
        untried = (v for v in dict.fromkeys(chain(early, self._relatives(), late)) if self._trial(v) is None)
        return list(islice(untried, count))

    def launches(self, variants: list[Variant]) -> list[Launch]:
        return [launch for variant in (*variants, self._general) for launch in variant.plan.launches]

    def attempt(self, variant: Variant, pool: WorkerPool) -> None:
        """Builds, checks and times a variant, and records the trial."""
        try:
            pool.build(self.launches([self.leader] if self.leader else []))
            arguments = operands_of(self._problem), self._general.plan
            pool.measurer.call(4 * patience(self._general.estimate), Measurer.prepare, *arguments)
        except TrialError as failure:
            self.obstacle = f"there is nothing to check against, as the general kernel failed: {failure}"
            return
        try:
            pool.build(variant.plan.launches)
            seconds, wins = self._measured(variant, pool)
        except TrialError as failure:
            self.record.trials[str(variant)] = Trial(variant.code, failure=str(failure))
            return
        self.record.trials[str(variant)] = Trial(variant.code, float(f"{seconds:.4g}"))
        if wins:
            self.leader, self.record.winner = variant, None if variant == self.ranked else str(variant)

    def withdraw(self) -> None:
        """Drops the winner in favour of the cost model's choice, unless that one failed."""
        if self.seconds(self.ranked) is not None:
            self.leader, self.record.winner = self.ranked, None

    def _measured(self, variant: Variant, pool: WorkerPool) -> tuple[float, bool]:
        """The variant's time, scaled to match the earlier trials, and whether it beats the leader."""
        worker, leader = pool.measurer, self.leader
        pace = (leader and self.seconds(leader)) or variant.estimate

        def race(rounds: int) -> Array:
            plans = [contender.plan for contender in (variant, leader) if contender]
            return worker.call(patience(rounds * pace), Measurer.race_plans, plans, rounds)

        if leader and (ratio := verdicts.ratio(race(_SCREENING_ROUNDS))) > 1:
            return pace * ratio, False
        worker.call(patience(pace + self._general.estimate), Measurer.check, variant.plan)
        samples = race(verdicts.DUEL_ROUNDS)
        if leader is None:
            return float(np.median(samples)), True
        return pace * verdicts.ratio(samples), verdicts.is_clear_win(samples)

    def _trial(self, variant: Variant) -> Trial | None:
        trial = self.record.trials.get(str(variant))
        return trial if trial and trial.is_valid_for(variant.code) else None

    def _has_failed(self, variant: Variant) -> bool:
        return self._trial(variant) is not None and self.seconds(variant) is None

    def _relatives(self) -> Iterator[Variant]:
        with suppress(StopIteration):
            yield from next(v for v in self._plausible if self.leader in (v, *v.variations)).variations

    @cached_property
    def _all(self) -> list[tuple[float, Variant]]:
        variants = selector.variants(self._problem, self._device)
        return sorted(((variant.estimate, variant) for variant in variants), key=lambda pair: pair[0])

    @cached_property
    def _general(self) -> Variant:
        """The variant that the others are checked against: the general kernel, if the problem has one."""
        return next((v for _, v in self._all if v.candidate.name.endswith("_general")), self.ranked)

    @property
    def _plausible(self) -> list[Variant]:
        best = next((estimate for estimate, variant in self._all if not self._has_failed(variant)), 0)
        firsts = {
            v.candidate: v for estimate, v in reversed(self._all) if estimate <= _PLAUSIBLE_FIRST * best
        }
        near = [variant for estimate, variant in self._all if estimate <= _PLAUSIBLE * best][:_MOST_CONFIGS]
        return list(dict.fromkeys((self.ranked, *near, *reversed(firsts.values()))))
