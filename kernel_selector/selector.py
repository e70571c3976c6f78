"""Ranks the candidates for the problems that one node is lowered to."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from cldnn.kernel_selector.candidate import Candidate
from cldnn.kernel_selector.candidates import CANDIDATES
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.ir.problems import Problem
from cldnn.kernel_selector.memo import forget, memoised
from cldnn.kernel_selector.variant import Variant
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.sizes import estimating


@dataclass(frozen=True)
class Ranking:
    """The kernels that can run a node, and the reason that each of the others gave for refusing it."""

    seconds: dict[str, float]
    """The estimate for each kernel that applies, best first."""
    refusals: dict[str, str]

    @property
    def least_seconds(self) -> float:
        return min(self.seconds.values())


def register_kernel(candidate: Candidate[Any, Any]) -> None:
    """Adds a candidate to all later builds and tuning runs."""
    if not isinstance(candidate, Candidate):
        raise Error(f"register_kernel takes an instance of a Candidate, not {candidate!r}")
    if any(known.name == candidate.name for known in CANDIDATES):
        raise Error(f"a kernel named {candidate.name!r} is registered already; choose another name")
    CANDIDATES.append(candidate)
    forget()


@memoised
def rank(problems: tuple[Problem, ...], device: DeviceDescription) -> Ranking:
    """Ranks the kernels for the first problem's class. Problems of other classes add their best time."""
    kind = type(problems[0])
    contested = [problem for problem in problems if type(problem) is kind]
    others = sum(rank((p,), device).least_seconds for p in problems if type(p) is not kind)
    seconds, refusals = {}, {}
    for candidate in CANDIDATES:
        if candidate.serves is kind and device.engine in candidate.engines:
            if reason := next(filter(None, (_refusal(candidate, p, device) for p in contested)), None):
                refusals[candidate.name] = reason
            else:
                seconds[candidate.name] = others + sum(_fastest(candidate, p, device)[0] for p in contested)
    return Ranking(dict(sorted(seconds.items(), key=lambda item: item[1])), refusals)


def best_variant(problem: Problem, kernel: str, device: DeviceDescription) -> Variant:
    """The best config of `kernel` for the problem; or the best kernel, if `kernel` serves another class."""
    candidate = _named(kernel)
    if candidate.serves is not type(problem):
        candidate = _named(next(iter(rank((problem,), device).seconds)))
    return Variant(problem, candidate, _fastest(candidate, problem, device)[1], device)


def accepting(problem: Problem, device: DeviceDescription) -> Iterator[Candidate[Any, Any]]:
    return map(_named, rank((problem,), device).seconds)


def variants(problem: Problem, device: DeviceDescription) -> Iterator[Variant]:
    """Every config of every candidate that accepts the problem."""
    for candidate in accepting(problem, device):
        with estimating():
            configs = list(candidate.configs(problem, device))
        yield from (Variant(problem, candidate, config, device) for config in configs)


def variant_named(name: str, problem: Problem, device: DeviceDescription) -> Variant | None:
    """The variant with this `str`. Only offered ones are found, so a tuning file cannot invent a launch."""
    own = [variant for variant in variants(problem, device) if name.startswith(variant.candidate.name)]
    offered = (found for variant in own for found in (variant, *variant.variations))
    return next((variant for variant in offered if str(variant) == name), None)


def _refusal(candidate: Candidate[Any, Any], problem: Problem, device: DeviceDescription) -> str | None:
    if problem.is_symbolic and not candidate.takes_named_sizes:
        return "it takes only fixed sizes"
    if problem.has_doubles and not candidate.takes_doubles:
        return "it does not compute in f64"
    with estimating():
        return candidate.validate(problem, device)


@memoised
def _fastest(
    candidate: Candidate[Any, Any], problem: Problem, device: DeviceDescription
) -> tuple[float, Any]:
    return candidate.fastest(problem, device)


def _named(name: str) -> Candidate[Any, Any]:
    return next(candidate for candidate in CANDIDATES if candidate.name == name)
