"""Turns symbolic sizes into one Python function, so that a run works them all out in microseconds."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from cldnn.primitives.core.sizes import OPERATIONS, Atom, Size

Evaluator: TypeAlias = Callable[[Sequence[int]], tuple[int, ...]]

_CHOICES = {"min": "{0} if {0} < {1} else {1}", "max": "{0} if {0} > {1} else {1}"}
"""Several times as fast as the calls."""


def evaluator(names: Sequence[str], sizes: Iterable[int], guards: Iterable[int] = ()) -> Evaluator:
    """A function from the values of `names` to those of `sizes`; or to None, at the first negative guard.

    Its source holds only numbers and names of our own, whatever a model or a cache file calls its sizes.
    """
    positions, operations = {name: at for at, name in enumerate(names)}, list(OPERATIONS)
    lines: list[str] = []
    variables: dict[Atom | int, str] = {}

    def assigned(part: Atom | int, text: str) -> str:
        lines.append(f"v{len(lines)} = {text}")
        return variables.setdefault(part, f"v{len(lines) - 1}")

    def text_of(part: Atom | int) -> str:
        if not isinstance(part, Atom | Size):
            return f"{part:d}"
        if part in variables:
            return variables[part]
        if isinstance(part, Size):
            terms = ([*map(text_of, atoms), *[f"{c:d}"] * (c != 1 or not atoms)] for atoms, c in part.terms)
            text = " + ".join(map(" * ".join, terms))
            return text if text.isidentifier() else assigned(part, text)
        if not part.arguments:
            return assigned(part, f"values[{positions[part.name]}]")
        arguments = [*map(text_of, part.arguments)]
        if part.name == "floor_div" and not isinstance(part.arguments[1], Size):
            return assigned(part, " // ".join(arguments))
        if part.name in _CHOICES and len(arguments) == 2:
            return assigned(part, _CHOICES[part.name].format(*arguments))
        return assigned(part, f"f{operations.index(part.name)}({', '.join(arguments)})")

    for guard in guards:
        text = text_of(guard)
        lines.append(f"if {text} < 0: return None")
    result = "".join(f"{text_of(size)}, " for size in sizes)
    scope = {f"f{number}": function for number, function in enumerate(OPERATIONS.values())}
    exec("\n    ".join(["def evaluate(values):", *lines, f"return ({result})"]), scope)
    return scope["evaluate"]  # type: ignore[return-value]
