"""The manual's page of operators. To renew it: python -m cldnn.onnx.table > docs/operators.md"""

from collections import defaultdict
from functools import cache

from onnx import defs

from cldnn.onnx import rules  # noqa: F401  Importing them registers them.
from cldnn.onnx.nodes import EVALUATORS
from cldnn.onnx.rule import NEWEST_OPSET, OLDEST_OPSET, RULES, Rule
from cldnn.onnx.tensors import DTYPES
from cldnn.onnx.value import Items, ItemsOrRows, Value

_HEADING = f"""# ONNX operators

This page is generated from the import rules, which cover opsets {OLDEST_OPSET} to {NEWEST_OPSET}.
Other attributes and values are refused. The family is the rule's file in `cldnn/onnx/rules/`.

An input under "Sizes" decides a shape, and may change from run to run with the same kernels. If the data
decides it, the run waits until it is computed. The network is compiled again for each new value of an input
under "Settings", and of `scales` or `roi` unless they follow from shapes. See [Inputs of any size](sizes.md).

| Operator | Family | Sizes | Settings | Attributes |
|---|---|---|---|---|
"""


def page() -> str:
    rows = (
        _row(f"{domain}.{name}".removeprefix("."), rule) for (domain, name), rule in sorted(RULES.items())
    )
    return _HEADING + "".join(rows)


def _row(operator: str, rule: Rule) -> str:
    inputs = [name for name, each in rule.parameters.items() if each.kind != each.KEYWORD_ONLY]
    kinds = {name: rule.input_kind(at) for at, name in enumerate(inputs)}
    sizes = (name for name, kind in kinds.items() if kind in EVALUATORS)
    settings = (name for name, kind in kinds.items() if kind not in (Value, Items, ItemsOrRows, *EVALUATORS))
    own = (name for name in rule.parameters if name not in inputs and _has_attribute(operator, name))
    attributes = "all" if rule.follows_definition else ", ".join(_attribute(name, rule) for name in own)
    family = rule.function.__module__.partition(".rules.")[2].replace(".", "/")
    cells = operator, family, ", ".join(sizes), ", ".join(settings), attributes
    return f"| {' | '.join(cells)} |\n"


def _has_attribute(operator: str, name: str) -> bool:
    """A rule may serve several operators, and take the attributes of all."""
    schemas = _schemas().get(operator)
    return schemas is None or any(name in schema.attributes for schema in schemas)


@cache
def _schemas() -> dict[str, list[defs.OpSchema]]:
    found = defaultdict(list)
    for schema in defs.get_all_schemas_with_history():
        found[schema.name].append(schema)
    return found


def _attribute(name: str, rule: Rule) -> str:
    choices = rule.choices(name)
    return f"{name} ({', '.join(map(str, choices))})" if choices and not set(choices) >= set(DTYPES) else name


if __name__ == "__main__":
    print(page(), end="")
