"""What one compile knows and assumes of its named sizes."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from itertools import count
from typing import Any, NoReturn, TypeVar

from cldnn.primitives.core import sizes
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.sizes import (
    Atom,
    Size,
    always_at_most,
    atoms_of,
    is_plainly_non_negative,
    linear_in,
    substituted,
)
from cldnn.primitives.expr.expression import SizeValue, number

T = TypeVar("T")
_scopes = count(1)
_RECALLED_COMPARISONS = 16


class ShapeEnv:
    """A compile is prompted by one run. It decides by that run's values, and notes each decision as a guard.

    What it learns, such as that two names are equal, takes effect when the compile starts again.
    """

    def __init__(self, actual: Mapping[str, int], typical: Mapping[str, int]) -> None:
        self._actual, self._typical, scope = actual, typical, next(_scopes)
        self._typical_values: dict[int, int] = {}
        self._guards: dict[int, None] = {}
        self.symbols = {name: sizes.named(name, scope) for name in actual}
        """What each name stands for: itself, a number, or an expression of the others."""
        self.replacements: dict[Atom, int] = {}
        self.lessons = 0
        """How many equalities it has learnt."""
        self.demanded = frozenset[str]()
        """The names whose values were last asked for as plain numbers."""
        self.compared: list[tuple[int, int]] = []
        """The pairs that `==` has lately found not to be always equal."""

    @contextmanager
    def active(self) -> Iterator[None]:
        self.demanded, self.compared = frozenset(), []
        token = sizes.environment.set(self)
        try:
            yield
        finally:
            sizes.environment.reset(token)

    @property
    def guards(self) -> tuple[int, ...]:
        """The result is right where none of these is negative. None plainly follows from another."""
        kept: list[int] = []
        for guard in self._guards:
            if not any(is_plainly_non_negative(guard - other) for other in kept):
                kept = [*(other for other in kept if not is_plainly_non_negative(other - guard)), guard]
        return tuple(sorted(kept, key=self.actual))

    @property
    def free_names(self) -> frozenset[str]:
        return sizes.names_in(self.symbols.values())

    def actual(self, size: int) -> int:
        return substituted(size, self._actual)

    def typical(self, size: int) -> int:
        if size not in self._typical_values:
            self._typical_values[size] = substituted(size, self._typical)
        return self._typical_values[size]

    def typical_values(self, names: Iterable[str]) -> dict[str, int]:
        return {name: self._typical[name] for name in names}

    def holds(self, difference: int) -> bool:
        """Whether it is not negative."""
        is_true = self.actual(difference) >= 0
        if not always_at_most(0, guard := difference if is_true else -1 - difference):
            self._guards[guard] = None
        return is_true

    def equate(self, a: int, b: int) -> None:
        """Guards that they are equal and, if it can, solves for one atom."""
        self.holds(a - b), self.holds(b - a)
        difference = substituted(a - b, self.symbols)
        solutions = {}
        for atom in atoms_of(difference):
            slope, rest = linear_in(difference, atom) or (0, 0)
            divides = slope and not isinstance(slope, Size) and sizes.known_factor(rest) % slope == 0
            if divides and not _occurs_in(atom, rest):
                solutions[atom] = -rest // slope
        if solutions:
            order = list(self.symbols)

            def preference(atom: Atom) -> tuple[object, ...]:
                return (
                    atom.depth,
                    always_at_most(0, solutions[atom]),
                    atom.arguments == () and order.index(atom.name),
                )

            atom = max(solutions, key=preference)
            self._replace(atom, solutions[atom])

    def fix(self, name: str) -> None:
        self.equate(self.symbols[name], self._actual[name])

    def note_comparison(self, a: int, b: int) -> None:
        self.compared = [*self.compared[-_RECALLED_COMPARISONS:], (a, b)]

    def demand_value(self, size: int) -> NoReturn:
        self.demanded = sizes.names_in([size])
        raise Error(f"it needs the value of {size} at compile time")

    def _replace(self, atom: Atom, value: int) -> None:
        self.lessons += 1
        if atom.arguments:
            self.replacements[atom] = value
        change = {} if atom.arguments else {atom.name: value}
        self.symbols = {name: substituted(size, change) for name, size in self.symbols.items()}
        self.replacements = {key: substituted(size, change) for key, size in self.replacements.items()}


def _occurs_in(atom: Atom, size: int) -> bool:
    return any(x == atom or any(_occurs_in(atom, inner) for inner in x.arguments) for x in atoms_of(size))


def with_sizes(value: T, values: Mapping[str, int]) -> T:
    """A primitive, a layout or any other plain data, with `values` in place of those names."""
    return _mapped(value, values)  # type: ignore[no-any-return]


def at_sizes(values: Mapping[str, int], make: Callable[[Mapping[str, int]], T]) -> T:
    """What `make` makes of named sizes, with `values` put in afterwards. Unlike a number, those may be 0."""
    if not values:
        return make({})
    with (env := ShapeEnv(values, values)).active():
        return with_sizes(make(env.symbols), values)


def names_within(value: object) -> frozenset[str]:
    """The named sizes that a primitive, or any other plain data, depends on."""
    if isinstance(value, Size):
        return value.names
    if isinstance(value, dict):
        value = [*value.values()]
    elif dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    return frozenset[str]().union(*map(names_within, value if isinstance(value, tuple | list) else ()))


def _mapped(value: Any, values: Mapping[str, int]) -> Any:
    """What holds no size is returned as it is."""
    if isinstance(value, Size):
        return substituted(value, values)
    if isinstance(value, SizeValue):
        return number(substituted(value.value, values))
    if isinstance(value, tuple | list):
        items = [_mapped(item, values) for item in value]
        is_changed = any(new is not old for new, old in zip(items, value, strict=True))
        return getattr(value, "_make", type(value))(items) if is_changed else value
    if isinstance(value, dict):
        items = _mapped(old_items := [*value.values()], values)
        return value if items is old_items else dict(zip(value, items, strict=True))
    if not dataclasses.is_dataclass(value):
        return value
    old = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    new = {name: _mapped(item, values) for name, item in old.items()}
    if all(new[name] is item for name, item in old.items()):
        return value
    changed = copy(value)
    # Cached properties are dropped with the old fields.
    vars(changed).clear()
    vars(changed).update(new)
    return changed
