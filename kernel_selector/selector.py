"""Ranks the candidates for the problems that state one node."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from cldnn.kernel_selector.candidate import Candidate
from cldnn.kernel_selector.candidates import CANDIDATES
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.plan import Plan
from cldnn.kernel_selector.problems import Problem


@dataclass(frozen=True)
class Ranking:
    seconds: dict[str, float]
    """The estimate for each kernel that applies, best first."""
    refusals: dict[str, str]


@lru_cache(maxsize=4096)
def rank(problems: tuple[Problem, ...], device: DeviceDescription) -> Ranking:
    """Kernels compete for the problems of the first one's kind. Any others get their own best kernel."""
    kind = type(problems[0])
    contested = [problem for problem in problems if type(problem) is kind]
    others = sum(min(rank((p,), device).seconds.values()) for p in problems if type(p) is not kind)
    seconds, refusals = {}, {}
    for candidate in CANDIDATES:
        if candidate.serves is kind:
            if reason := next(filter(None, (candidate.validate(p, device) for p in contested)), None):
                refusals[candidate.name] = reason
            else:
                seconds[candidate.name] = others + sum(candidate.fastest(p, device)[0] for p in contested)
    return Ranking(dict(sorted(seconds.items(), key=lambda item: item[1])), refusals)


@lru_cache(maxsize=1024)
def plan(problem: Problem, kernel: str, device: DeviceDescription) -> Plan:
    """The plan for one of a node's problems, once `kernel` has been chosen for the node."""
    candidate = _named(kernel)
    if candidate.serves is not type(problem):
        candidate = _named(next(iter(rank((problem,), device).seconds)))
    return candidate.fastest_plan(problem, device)


def _named(name: str) -> Candidate[Any, Any]:
    return next(candidate for candidate in CANDIDATES if candidate.name == name)
