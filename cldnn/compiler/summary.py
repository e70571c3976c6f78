"""Describes each node of a compiled graph, as `report.py` shows it."""

from collections import Counter
from collections.abc import Sequence

from cldnn.compiler.graph import Graph, Node
from cldnn.compiler.report import CompiledNode, Details
from cldnn.compiler.schedule import Schedule
from cldnn.compiler.selection import KernelChoice
from cldnn.kernel_selector.ir.elements import Tensor
from cldnn.kernel_selector.ir.indexing import extent
from cldnn.kernel_selector.ir.problems import (
    Attention,
    ChainedProducts,
    Contraction,
    Map,
    Problem,
    Reduction,
    Separable,
)
from cldnn.kernel_selector.kernel import Need
from cldnn.kernel_selector.variant import Variant
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.sizes import actual, minimum
from cldnn.primitives.expr.expression import Call, Expr
from cldnn.primitives.expr.functions import CONVERSIONS


def summarise(graph: Graph, schedule: Schedule | None = None) -> tuple[CompiledNode, ...]:
    choices = schedule.choices if schedule else {}
    launches = (
        Counter(step.node for step in schedule.steps if actual(step.launch.condition))
        if schedule
        else Counter()
    )

    steps = schedule.steps if schedule else ()
    on_tensor_cores = {step.node for step in steps if Need.tensor_cores in step.launch.kernel.needs}

    def compiled(node: Node) -> CompiledNode:
        choice = choices.get(node.id)
        runs = schedule.runs[node.id] if schedule else 1
        details = (
            _details(choice, launches[node.id], runs, node.id in on_tensor_cores)
            if choice
            else Details(node.primitive.kind)
        )
        members = (*(member for id in node.companions for member in graph[id].members), *node.members)
        return CompiledNode(node.id, node.layout, choice.kernel if choice else None, members, details)

    shown = (node for node in graph if not node.is_source or node.id in graph.inputs)
    return tuple(compiled(node) for node in shown if node.id not in graph.companions)


def _details(choice: KernelChoice, launches: int, runs: int, on_tensor_cores: bool) -> Details:
    problems = choice.lowered.problems
    return Details(
        kind=choice.lowered.kind,
        seconds=choice.ranking.seconds,
        refusals=choice.ranking.refusals,
        launches=launches,
        overwritten=choice.lowered.overwritten,
        is_tuned=choice.is_tuned,
        parameters="; ".join(dict.fromkeys(map(_parameters, choice.variants))),
        runs=runs,
        operations=runs * sum(map(operations, problems)),
        nbytes=runs * _traffic(problems),
        on_tensor_cores=on_tensor_cores,
        factor_bits=min((_factor_bits(problem, on_tensor_cores) for problem in problems), default=32),
    )


def _factor_bits(problem: Problem, on_tensor_cores: bool) -> int:
    if not isinstance(problem, Contraction | Attention):
        return 32
    if problem.folds_integers and all(x.tensor.dtype in (DType.u8, DType.i8) for x in problem.operands):
        return 8
    return 16 if on_tensor_cores and problem.narrow_type else 32


def _parameters(variant: Variant) -> str:
    by_rows = (
        f"from {start} rows {candidate.name}, {config}" for start, candidate, config in variant.alternatives
    )
    return "; ".join(by_rows) or str(variant.config)


def _traffic(problems: Sequence[Problem]) -> int:
    read = {tensor.name: _bytes_read(tensor, problem) for problem in problems for tensor in problem.read}
    written = {tensor.name: tensor.nbytes for problem in problems for tensor in problem.written}
    return sum(read.values()) + sum(written.values())


def _bytes_read(tensor: Tensor, problem: Problem) -> int:
    """A lookup or a slice has too few steps to read all of its tensor."""
    if not isinstance(problem, Map | Reduction):
        return tensor.nbytes
    reads = problem.read.count(tensor) * extent((*problem.kept, *problem.folded))
    return minimum(tensor.nbytes, reads * tensor.dtype.itemsize)


def operations(problem: Problem) -> int:
    """Each function counts as one, so a multiply-add as two."""
    if isinstance(problem, Separable):
        return operations(problem.window) + operations(problem.product)
    steps = extent(problem.folded)
    folding = steps * sum(1 + _calls(fold.term) for fold in problem.folds)
    if isinstance(problem, Attention):
        *_, depth, column = problem.axes
        sizes = problem.head_sizes if isinstance(problem, ChainedProducts) else (depth.size, column.size)
        folding = 2 * steps * sum(sizes) // column.size
    storing = sum(_calls(store.value) for store in problem.stores)
    return extent(problem.kept) * (folding + storing * (steps if problem.stores_every_step else 1))


def _calls(expr: Expr) -> int:
    if not isinstance(expr, Call):
        return 0
    return (expr.function not in CONVERSIONS) + sum(map(_calls, expr.arguments))
