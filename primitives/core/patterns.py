"""Chooses weights by name, or by a pattern such as `encoder.*.bias`."""

from collections.abc import Collection
from fnmatch import fnmatchcase

from cldnn.primitives.core.arguments import sequence
from cldnn.primitives.core.errors import no_such


def patterns(values: object, name: str) -> tuple[str, ...]:
    return tuple(sorted(map(str, values if isinstance(values, set | frozenset) else sequence(values, name))))


def matching(pattern: str, names: Collection[str], kind: str) -> list[str]:
    """A name stands for itself, whatever characters it has. A pattern that matches nothing is an error."""
    found = [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]
    if not found:
        raise no_such(kind, pattern, names)
    return found
