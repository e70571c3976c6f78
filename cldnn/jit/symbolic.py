"""Compiles with named sizes, and starts again with fewer of them wherever something needs a number."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

from cldnn.jit.case import Case
from cldnn.jit.compiled import Compiled, Domain
from cldnn.jit.generalising import Symbols
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.shape_env import ShapeEnv

_MOST_GUESSES = 8
"""At which two sizes a rule has wanted to be equal."""
_WANTING_NUMBERS = (Error, TypeError, ValueError, LookupError, ArithmeticError, AttributeError)
"""An extension's code, or NumPy, may fail in any of these ways when it is given a symbolic size."""


Stated: TypeAlias = Callable[[Case], Callable[[], Compiled[Any]]]
"""Imports and validates a case, and returns the rest of the compile."""


class SymbolicCompile:
    def __init__(self, case: Case, symbols: Symbols, stated: Stated) -> None:
        self._case, self._names, self._stated = case, symbols.names, stated
        self._positions = {name: symbols.names.index(name) for name, _ in symbols.typical}
        self._actual = {name: case.numbers[position] for name, position in self._positions.items()}
        self._env = ShapeEnv(self._actual, dict(symbols.typical))
        self._reasons: list[str] = []
        self._guesses = 0

    def result(self) -> Compiled[Any]:
        """Each attempt that gives nothing has learnt an equality, so there are few of them."""
        while self._env.free_names:
            lessons = self._env.lessons
            try:
                with self._env.active():
                    if compiled := self._attempt():
                        return compiled
            except _WANTING_NUMBERS as failure:
                if self._env.demanded:
                    self._fix(self._env.demanded, failure)
                elif self._env.lessons == lessons:
                    self._guess()
                if self._env.lessons == lessons:
                    self._fix(self._env.free_names, failure)
        compiled = self._stated(self._case)()
        return replace(compiled, domain=Domain(self._case.numbers), specialised=tuple(self._reasons))

    def _attempt(self) -> Compiled[Any] | None:
        env, lessons = self._env, self._env.lessons
        pairs = zip(self._names, self._case.numbers, strict=True)
        pattern = tuple(env.symbols[name] if name else number for name, number in pairs)
        finish = self._stated(self._case._replace(numbers=pattern))
        if env.lessons != lessons:
            return None
        guesses, self._guesses = self._guesses, _MOST_GUESSES  # Only validation insists on equal sizes.
        compiled, self._guesses = finish(), guesses
        return replace(
            compiled,
            executable=compiled.executable and replace(compiled.executable, symbols=tuple(self._positions)),
            domain=Domain(pattern, self._positions, env.guards),
            specialised=tuple(self._reasons),
        )

    def _guess(self) -> None:
        """Blames the last two sizes that were compared, and are equal in this run."""
        if not self._guesses:
            self._stated(self._case)  # If the fault lies in the numbers, the user should read about those.
        self._guesses += 1
        equal = [(a, b) for a, b in self._env.compared if self._env.actual(a) == self._env.actual(b)]
        if equal and self._guesses <= _MOST_GUESSES:
            self._env.equate(*equal[-1])

    def _fix(self, names: frozenset[str], cause: Exception) -> None:
        values = ", ".join(f"{name!r} = {self._actual[name]}" for name in sorted(names))
        self._reasons.append(f"{values}, because {cause}")
        for name in names:
            self._env.fix(name)
