"""Depthwise convolution as a vectorised loop nest, with its weights packed so that they load as vectors."""

from collections.abc import Iterator

from cldnn.kernel_selector.candidates.generic.auxiliary import auxiliary_plan
from cldnn.kernel_selector.candidates.generic.loop_nest import LoopSchedule, VectorLoopNest
from cldnn.kernel_selector.cost import cost_model
from cldnn.kernel_selector.cost.cost_model import LaunchCost
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.ir.problems import Map, Problem
from cldnn.kernel_selector.plan import Plan
from cldnn.kernel_selector.transforms import rewrites
from cldnn.primitives.expr.expression import Call


class Depthwise(VectorLoopNest):
    def validate(self, problem: Problem, device: DeviceDescription) -> str | None:
        term = problem.folds[0].term
        if not (isinstance(term, Call) and term.function == "mul" and len(problem.term_elements) == 2):
            return "the window has no weights"
        return super().validate(problem, device)

    def launch_costs(
        self, problem: Problem, config: LoopSchedule, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        if not (weights := problem.term_elements[1].tensor).constant:
            yield cost_model.copy(device, weights.nbytes)
        yield from super().launch_costs(_with_packed_weights(problem, config)[1], config, device)

    def plan(self, problem: Problem, config: LoopSchedule, device: DeviceDescription) -> Plan:
        packing, rewritten = _with_packed_weights(problem, config)
        return auxiliary_plan(packing, device) + super().plan(rewritten, config, device)


def _with_packed_weights(problem: Problem, schedule: LoopSchedule) -> tuple[Map, Problem]:
    weights = problem.term_elements[1]
    order = tuple(
        axis for axis in (*problem.folded, *schedule.rows, *schedule.columns) if axis in weights.axes
    )
    packing, packed = rewrites.packed("packed", weights, order)
    return packing, problem.with_term_replaced(weights, packed)
