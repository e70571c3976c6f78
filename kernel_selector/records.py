"""The records of a tuning file, and how a compile looks up its winners.

Files outlive releases, and two texts identify an entry. `repr(problem)` is stored as a digest, so it must
never change: a field that is added to the IR needs `repr=False`. `str(variant)` may change, with a rule in
`variant_names.py`.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated

from msgspec import Meta, Struct, field

from cldnn.kernel_selector import selector
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.ir.indexing import extent
from cldnn.kernel_selector.ir.problems import Contraction, Problem
from cldnn.kernel_selector.scopes import covers, narrowest_first
from cldnn.kernel_selector.variant import Alternative, Variant, digest
from cldnn.kernel_selector.variant_names import current_name
from cldnn.primitives.core.layout import Format
from cldnn.primitives.core.sizes import is_symbolic

_PRODUCT_KEY = re.compile(r"contraction (\d{1,10})x(\d{1,10})x(\d{1,10})x(\d{1,10}) ")
_NEAR_ON_CPU, _NEAR_ON_GPU = 8, 4
"""By what factor a measured product may differ from a symbolic one's typical size. A GPU's is a class."""


class Trial(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One measurement of one variant: its time, or why it failed. `code` is the digest of its kernels."""

    code: str
    seconds: Annotated[float, Meta(gt=0, lt=1e9)] | None = None
    failure: str | None = None

    def is_valid_for(self, code: str) -> bool:
        """Whether this trial still describes the kernels whose digest is `code`.

        The first release wrote digests of 16 digits. Identifiers and headers have changed in all its kernels
        since, so none of those can match. Its times stay valid, and its failures are tried again.
        """
        return self.code == code or (len(self.code) == 16 and self.seconds is not None)


class Record(Struct, forbid_unknown_fields=True):
    """All trials of one problem, by variant name; or of one network, by format."""

    winner: str | None = None
    """None where nothing clearly beat the cost model's choice."""
    trials: dict[str, Trial] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.winner = self.winner and current_name(self.winner)
        self.trials = {current_name(name): trial for name, trial in self.trials.items()}
        if self.winner is not None and self.trials.get(self.winner, Trial("")).seconds is None:
            raise ValueError(f"the winner {self.winner!r} has no time among the trials")

    def after(self, stored: "Record") -> "Record":
        """Merges this record into the stored one. Another run's winner stays unless this run's is faster."""
        trials, theirs = stored.trials | self.trials, stored.winner
        winners = [self.winner] if theirs in self.trials else [self.winner, theirs]
        return Record(
            min(filter(None, winners), key=lambda name: trials[name].seconds or 0, default=None), trials
        )


class Section(Struct, forbid_unknown_fields=True, rename={"scope": "for"}):
    """The records for the devices that `scope` covers, by problem key or network key."""

    scope: dict[str, str]
    records: dict[str, Record] = field(default_factory=dict)


def problem_key(problem: Problem) -> str:
    """The key of a problem's record: its class, its sizes, and a digest of all the rest."""
    sizes = problem.sizes if isinstance(problem, Contraction) else map(extent, (problem.kept, problem.folded))
    return f"{type(problem).__name__.lower()} {'x'.join(map(str, sizes))} {digest(problem)}"


def network_key(problems: Iterable[Problem]) -> str:
    """The key of the record that holds a network's best format."""
    return f"network {digest([*map(problem_key, problems)])}"


class Tuning:
    """Looks up tuned variants and formats for one device. `ignored` says why any entries were skipped."""

    def __init__(self, sections: Sequence[Section], device: DeviceDescription) -> None:
        self._own = narrowest_first(((section.scope, section.records) for section in sections), device)
        self._foreign = [section for section in sections if not covers(section.scope, device)]
        self._variants: dict[tuple[Problem, DeviceDescription], Variant | None] = {}
        self.ignored: set[str] = set()
        if not self._own:
            self.ignored.update(map(_made_elsewhere, self._foreign))

    def variant(self, problem: Problem, device: DeviceDescription) -> Variant | None:
        if (problem, device) not in self._variants:
            self._variants[problem, device] = self._winning_variant(problem, device)
        return self._variants[problem, device]

    def borrowed(self, ranked: Variant) -> Variant | None:
        """For a product with named sizes: the winner of the nearest one that was measured at fixed sizes.

        `ranked` is the cost model's choice. A record counts only if that kernel took part in it, which tells
        other dtypes, precisions and windows apart.
        """
        problem, device = ranked.problem, ranked.device
        if not (isinstance(problem, Contraction) and problem.is_symbolic):
            return None
        for _, rows, record in sorted(self._near(problem, device), key=lambda found: found[0]):
            if any(name.startswith(f"{ranked.candidate.name}:") for name in record.trials):
                winner = record.winner and selector.variant_named(record.winner, problem, device)
                return _with_winner(ranked, winner, rows) if winner else None
        return None

    def format(self, network: str) -> Format | None:
        winner = self._record(network).winner
        return next((format for format in Format if format == winner), None)

    def _winning_variant(self, problem: Problem, device: DeviceDescription) -> Variant | None:
        record = self._record(problem_key(problem))
        if record.winner is None:
            return None
        variant = selector.variant_named(record.winner, problem, device)
        if variant is None:
            self.ignored.add("for kernels that this device cannot launch, or that no longer exist")
        elif not record.trials[record.winner].is_valid_for(variant.code):
            self.ignored.add("for kernels that have changed")
        else:
            return variant
        return None

    def _near(self, problem: Contraction, device: DeviceDescription) -> Iterator[tuple[float, int, Record]]:
        """The records with the problem's fixed sizes, each after its distance and its number of rows."""
        reach = math.log(_NEAR_ON_CPU if device.is_cpu else _NEAR_ON_GPU)
        for key, record in (item for records in self._own for item in records.items()):
            if (found := _PRODUCT_KEY.match(key)) and all(sizes := [*map(int, found.groups())]):
                pairs = zip(problem.sizes, sizes, strict=True)
                ratios = (a / b for a, b in zip(problem.typical_sizes, sizes, strict=True))
                distance = sum(abs(math.log(ratio)) for ratio in ratios)
                if distance <= reach and all(is_symbolic(own) or own == size for own, size in pairs):
                    yield distance, sizes[1], record

    def _record(self, key: str) -> Record:
        own: Mapping[str, Record] | None = next((records for records in self._own if key in records), None)
        if own is not None:
            return own[key]
        self.ignored.update(_made_elsewhere(section) for section in self._foreign if key in section.records)
        return Record()


def _with_winner(ranked: Variant, winner: Variant, rows: int) -> Variant | None:
    """Where a run chooses among tiles, the winner takes the place of the one for its number of rows."""
    if not ranked.alternatives:
        return winner
    if winner.candidate.tile_family != ranked.candidate.tile_family:
        return None
    start = max(alternative.start for alternative in ranked.alternatives if alternative.start <= rows)
    tile = Alternative(start, winner.candidate, winner.config)
    return replace(ranked, alternatives=tuple(tile if x.start == start else x for x in ranked.alternatives))


def _made_elsewhere(section: Section) -> str:
    return f"for another device or driver ({', '.join(map(repr, [*section.scope.values()][:2]))})"
