"""Plans the kernels that extensions write against the scalar macros of `include/scalars.h`."""

from collections.abc import Mapping

from cldnn import cl_kernels
from cldnn.kernel_selector.codegen.kernel_source import KernelSource
from cldnn.kernel_selector.codegen.opencl_c import OpenclC
from cldnn.kernel_selector.ir.indexing import extent
from cldnn.kernel_selector.ir.problems import Problem
from cldnn.kernel_selector.kernel import Kernel
from cldnn.kernel_selector.plan import Plan


def plan_of(
    problem: Problem, source: str, groups: int, group_size: int, constants: Mapping[str, int] | None = None
) -> Plan:
    """One launch of `source`, which may use the constants and what `include/scalars.h` defines."""
    variables = {
        "position": problem.stores[0].target.address.slowest_first(problem.kept),
        "step": problem.leading.address.slowest_first(problem.folded),
    }
    dialect = OpenclC()
    kernel = KernelSource(problem, variables, 1, dialect)
    kernel.define_terms(along="position")
    kernel.define_finish("position step", along="position")
    sizes = {"POSITIONS": extent(problem.kept), "STEPS": extent(problem.folded), "FOLDS": len(problem.folds)}
    texts, tensors = (
        [cl_kernels.read("include/scalars.h"), source],
        kernel.with_overflow_flags(problem.tensors),
    )
    whole = dialect.source_around(
        kernel.generated, texts, {**sizes, **(constants or {})}, tensors, group_size
    )
    return Plan((dialect.launch(Kernel(whole), tensors, groups, group_size),))
