"""Plans the kernels that extensions write against the scalar macros of `include/scalars.h`."""

from collections.abc import Mapping

from cldnn import cl_kernels
from cldnn.kernel_selector.codegen.opencl_c import KernelSource
from cldnn.kernel_selector.ir.indexing import extent
from cldnn.kernel_selector.ir.problems import Problem
from cldnn.kernel_selector.plan import Plan


def plan_of(
    problem: Problem, source: str, groups: int, group_size: int, constants: Mapping[str, int] | None = None
) -> Plan:
    """One launch of `source`, which may use the constants and what `include/scalars.h` defines."""
    variables = {
        "position": problem.stores[0].target.address.slowest_first(problem.kept),
        "step": problem.leading.address.slowest_first(problem.folded),
    }
    kernel = KernelSource(problem, variables, width=1)
    kernel.define_terms(along="position")
    kernel.define_finish("position step", along="position")
    sizes = {"POSITIONS": extent(problem.kept), "STEPS": extent(problem.folded), "FOLDS": len(problem.folds)}
    return kernel.plan_texts(
        [cl_kernels.read("include/scalars.h"), source], {**sizes, **(constants or {})}, groups, group_size
    )
