"""Describes each node of a compiled graph, as `report.py` shows it."""

from collections import Counter
from collections.abc import Sequence

from cldnn.compiler.graph import Graph, Node
from cldnn.compiler.report import CompiledNode, Details
from cldnn.compiler.schedule import Schedule
from cldnn.compiler.selection import KernelChoice
from cldnn.kernel_selector.ir.indexing import extent
from cldnn.kernel_selector.ir.problems import Attention, Problem, Separable
from cldnn.kernel_selector.variant import Variant
from cldnn.primitives.core.sizes import actual
from cldnn.primitives.expr.expression import Call, Expr
from cldnn.primitives.expr.functions import CONVERSIONS


def summarise(graph: Graph, schedule: Schedule | None = None) -> tuple[CompiledNode, ...]:
    choices = schedule.choices if schedule else {}
    launches = (
        Counter(step.node for step in schedule.steps if actual(step.launch.condition))
        if schedule
        else Counter()
    )

    def compiled(node: Node) -> CompiledNode:
        choice = choices.get(node.id)
        runs = schedule.runs[node.id] if schedule else 1
        details = _details(node, choice, launches[node.id], runs) if choice else Details(node.primitive.kind)
        return CompiledNode(node.id, node.layout, choice.kernel if choice else None, node.members, details)

    return tuple(compiled(node) for node in graph if not node.is_source or node.id in graph.inputs)


def _details(node: Node, choice: KernelChoice, launches: int, runs: int) -> Details:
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
    )


def _parameters(variant: Variant) -> str:
    by_rows = (
        f"from {start} rows {candidate.name}, {config}" for start, candidate, config in variant.alternatives
    )
    return "; ".join(by_rows) or str(variant.config)


def _traffic(problems: Sequence[Problem]) -> int:
    read = {tensor.name: tensor.nbytes for problem in problems for tensor in problem.read}
    written = {tensor.name: tensor.nbytes for problem in problems for tensor in problem.written}
    return sum(read.values()) + sum(written.values())


def operations(problem: Problem) -> int:
    """Each function counts as one, so a multiply-add as two."""
    if isinstance(problem, Separable):
        return operations(problem.window) + operations(problem.product)
    steps = extent(problem.folded)
    folding = steps * sum(1 + _calls(fold.term) for fold in problem.folds)
    if isinstance(problem, Attention):
        *_, depth, column = problem.axes
        folding = 2 * steps * (depth.size + column.size) // column.size
    storing = sum(_calls(store.value) for store in problem.stores)
    return extent(problem.kept) * (folding + storing * (steps if problem.stores_every_step else 1))


def _calls(expr: Expr) -> int:
    if not isinstance(expr, Call):
        return 0
    return (expr.function not in CONVERSIONS) + sum(map(_calls, expr.arguments))
