"""What the candidates for `ChainedProducts` share: what their templates expect, and their work."""

from cldnn.kernel_selector.candidates.generic import running_softmax
from cldnn.kernel_selector.codegen.dialect import Dialect
from cldnn.kernel_selector.codegen.kernel_source import KernelSource
from cldnn.kernel_selector.cost import counting
from cldnn.kernel_selector.ir.elements import Element
from cldnn.kernel_selector.ir.indexing import Axis
from cldnn.kernel_selector.ir.problems import ChainedProducts
from cldnn.primitives.core.sizes import typical


def refusal(problem: ChainedProducts) -> str | None:
    is_taken = all(map(running_softmax.takes_head_size, problem.head_sizes))
    return None if is_taken else f"it takes heads of a fixed size, up to {running_softmax.LARGEST_HEAD}"


def source_of(problem: ChainedProducts, width: int, dialect: Dialect | None = None) -> KernelSource:
    batch, row, token, depth, column = problem.axes
    variables = {"g": batch, "i": (row,), "j": (token,), "d": (depth,), "c": (column,)}
    source = running_softmax.AttentionSource(problem, variables, width, dialect)
    source.define_load("load_query", problem.query, "g i d", along="d")
    source.define_load("load_key", problem.key, "g j d", along="d")
    source.define_value("score", problem.score, "g i j", along="i")
    if problem.coefficient is None:
        source.define_finish("g i", along="i")
        return source
    source.define_value("coefficient", problem.coefficient, "g i j", along="i")
    source.define_load("load_value", problem.value, "g j c", along="c")
    source.define_finish("g i c", along="c")
    if second := problem.second:
        source.use_variables(variables | {"d": (second.depth,)})
        source.define_load("load_second_query", second.query, "g i d", along="d")
        source.define_load("load_second_key", second.key, "g j d", along="d")
    return source


def constants(problem: ChainedProducts) -> dict[str, object]:
    _, second_depth, columns = problem.head_sizes
    own = running_softmax.constants(problem) | {"SECOND_DEPTH": second_depth, "COLUMNS": columns}
    own |= {"HAS_SECOND": second_depth > 0, "HAS_VALUES": columns > 0}
    return own if _skips_tokens(problem) else own | {"HAS_BAND": 0}


def visited_tokens(problem: ChainedProducts, queries: int) -> float:
    skips = _skips_tokens(problem)
    return running_softmax.visited_tokens(problem, queries) if skips else typical(problem.axes[2].size)


def token_operands(problem: ChainedProducts) -> list[tuple[Element, Axis]]:
    """What is loaded for each token, and the axis that it runs along."""
    *_, depth, column = problem.axes
    second = [(problem.second.key, problem.second.depth)] if problem.second else []
    return [(problem.key, depth), *second, *[(problem.value, column)] * (problem.coefficient is not None)]


def weighing_instructions(problem: ChainedProducts, width: int) -> float:
    elements = [x for x in problem.term_elements if x not in problem.operands]
    return counting.instructions(elements, problem.expressions[:2], (problem.axes[1],), width).total


def _skips_tokens(problem: ChainedProducts) -> bool:
    """What a finite value masks still counts for a query that sees nothing else."""
    return not running_softmax.constants(problem)["MAY_REVISIT"]
