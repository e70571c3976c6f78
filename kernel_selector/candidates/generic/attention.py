"""Unfused attention, for any device: the scores, their softmax, and the weighted sum of the values."""

import math
from collections.abc import Iterator

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.generic.auxiliary import auxiliary_costs, auxiliary_plans
from cldnn.kernel_selector.candidates.generic.running_softmax import moving_band
from cldnn.kernel_selector.cost.cost_model import LaunchCost
from cldnn.kernel_selector.device import KERNEL_ENGINES, DeviceDescription
from cldnn.kernel_selector.ir.elements import Position, Tensor
from cldnn.kernel_selector.ir.problems import Attention, Fold, Folded, Reduction, Store
from cldnn.kernel_selector.plan import Plan
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.expr.expression import call, select


class UnfusedAttention(Modelled[Attention, None]):
    """Runs three launches, and passes the scores through global memory. It accepts every problem."""

    engines = KERNEL_ENGINES

    def configs(self, problem: Attention, device: DeviceDescription) -> Iterator[None]:
        yield None

    def launch_costs(
        self, problem: Attention, config: None, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        return (cost for step in _steps(problem) for cost in auxiliary_costs(step, device))

    def plan(self, problem: Attention, config: None, device: DeviceDescription) -> Plan:
        return auxiliary_plans(_steps(problem), device)


def _steps(problem: Attention) -> tuple[Reduction, Reduction, Reduction]:
    batch, row, token, depth, _ = problem.axes
    axes = (*batch, row, token)
    scores, weights = (
        Tensor.dense(name, DType.f32, tuple(x.size for x in axes))[axes] for name in ("scores", "weights")
    )
    shifted = call("exp", scores - Folded(0))
    weight = shifted / Folded(1)
    if problem.zeroes_nan or problem.zeroes_masked:
        counts = call("eq", weight, weight) if problem.zeroes_nan else call("ne", Folded(0), -math.inf)
        weight = select(counts, weight, 0)
    term = weights * problem.value
    if (moving := moving_band(problem)) and moving.highest is not None:
        # The unused end of a cache may hold NaN, which a weight of zero would let through.
        is_used = call("le", Position(token - (row.size - 1 + moving.highest)), moving.position)
        term = select(is_used, term, 0)
    return (
        Reduction(
            axes, (Store(scores, problem.score),), (depth,), (Fold("add", problem.query * problem.key),)
        ),
        Reduction(
            axes[:-1],
            (Store(weights, weight),),
            (token,),
            (Fold("max", scores), Fold("add", shifted)),
        ),
        Reduction(problem.kept, problem.stores, (token,), (Fold("add", term),)),
    )
