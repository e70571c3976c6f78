"""The manual's page of operators. To renew it: python -m cldnn.onnx.table > docs/operators.md"""

from collections import defaultdict
from functools import cache

from onnx import defs

from cldnn.onnx import rules  # noqa: F401  Importing them registers them.
from cldnn.onnx.rule import NEWEST_OPSET, OLDEST_OPSET, RULES, Rule
from cldnn.onnx.tensors import DTYPES
from cldnn.onnx.value import Items, ItemsOrRows, Value

_HEADING = f"""# ONNX operators

This page is generated from the import rules, which cover opsets {OLDEST_OPSET} to {NEWEST_OPSET}.
Other attributes and values are refused. A network is specialised for each value of a deciding input;
see [ONNX models](onnx.md). The family is the rule's file in `cldnn/onnx/rules/`.

| Operator | Family | Deciding inputs | Attributes |
|---|---|---|---|
"""


def page() -> str:
    rows = (
        _row(f"{domain}.{name}".removeprefix("."), rule) for (domain, name), rule in sorted(RULES.items())
    )
    return _HEADING + "".join(rows)


def _row(operator: str, rule: Rule) -> str:
    inputs = [name for name, each in rule.parameters.items() if each.kind != each.KEYWORD_ONLY]
    deciding = (
        name for at, name in enumerate(inputs) if rule.input_kind(at) not in (Value, Items, ItemsOrRows)
    )
    own = (name for name in rule.parameters if name not in inputs and _has_attribute(operator, name))
    attributes = ", ".join(_attribute(name, rule) for name in own)
    family = rule.function.__module__.rpartition(".")[2]
    cells = operator, family, ", ".join(deciding), "all" if rule.follows_definition else attributes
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
