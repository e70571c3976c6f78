"""Symbolic sizes: integers that are known only at run time, as polynomials over named sizes.

A `Size` stands wherever an int does, in a shape, a stride or an index. Write code for both alike, by these
rules:

- Arithmetic gives a canonical form, and an int where the names cancel.
- `==` asks whether two sizes are always equal, and a `Size` is true. So `size != 1` is the test for an axis
  that needs a loop. To insist that two sizes be equal, use `same`.
- `<` and its kin answer for the run at hand. Unless the answer always holds it becomes a *guard*, and a run
  that breaks a guard compiles again. `always_at_most`, `minimum` and `maximum` make no guard.
- `int(size)` and `float(size)` raise. The compile starts again with those names fixed, and `explain` says so.
- A choice that affects only speed looks at `typical(size)`.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import gcd, prod
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeAlias

from cldnn.primitives.core import float_bits
from cldnn.primitives.core.errors import Error

if TYPE_CHECKING:
    _Integer = int
    Dim: TypeAlias = int
else:
    _Integer = object

LARGEST_SIZE = 2**31 - 1
_REMEMBERED = 2**13
_COUNTEREXAMPLES = 0, 1, 4099


def _log2_ceiling(divisor: int) -> int:
    return max(divisor - 1, 0).bit_length()


OPERATIONS: dict[str, Callable[..., int]] = {
    "floor_div": lambda count, size: count // size if size else 0,
    "min": min,
    "max": max,
    "log2_ceiling": _log2_ceiling,
    # Granlund and Montgomery's multiplier, which lets a kernel divide by multiplying.
    "reciprocal": lambda size: size and (2 ** _log2_ceiling(size) - size << 32) // size + 1,
    **float_bits.OPERATIONS,
}


@dataclass(frozen=True, eq=False)
class Atom:
    """A factor of a polynomial: a named size, or one of `OPERATIONS` on other sizes."""

    name: str
    arguments: "tuple[Dim, ...]" = ()
    scope: int = 0
    """Tells apart the equal names of different compiles, whose results are memoised side by side."""

    @cached_property
    def key(self) -> str:
        if not self.arguments:
            return f"{self.name!r}@{self.scope}"
        return f"{self.name}({','.join(x.key if isinstance(x, Size) else str(x) for x in self.arguments)})"

    @cached_property
    def depth(self) -> int:
        return max((1 + atom.depth for x in self.arguments for atom in atoms_of(x)), default=0)

    @cached_property
    def is_non_negative(self) -> bool:
        if self.name in float_bits.OPERATIONS:
            return True
        return (any if self.name == "max" and self.arguments else all)(map(_is_non_negative, self.arguments))

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    def __repr__(self) -> str:
        if self.arguments and self.name == "floor_div":
            return "({} // {})".format(*(f"({x})" if len(_terms(x)) > 1 else x for x in self.arguments))
        return f"{self.name}({', '.join(map(repr, self.arguments))})" if self.arguments else self.name


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]


class Environment(Protocol):
    """What sizes ask of the compile that is under way. See `shape_env.py`."""

    replacements: dict[Atom, int]

    def actual(self, size: int) -> int: ...
    def typical(self, size: int) -> int: ...
    def typical_values(self, names: Iterable[str]) -> dict[str, int]: ...
    def holds(self, difference: int) -> bool: ...
    def equate(self, a: int, b: int) -> None: ...
    def note_comparison(self, a: int, b: int) -> None: ...
    def demand_value(self, size: int) -> NoReturn: ...


environment: ContextVar[Environment] = ContextVar("environment")
_is_estimating = ContextVar("is_estimating", default=False)


@contextmanager
def estimating() -> Iterator[None]:
    """For the cost model. Inside, a size is compared and converted as its typical value."""
    token = _is_estimating.set(True)
    try:
        yield
    finally:
        _is_estimating.reset(token)


def _arithmetic(on_sizes: Callable[[int, int], int] | None, on_reals: Callable[[Any, Any], Any]) -> Any:
    def applied(a: Any, b: Any) -> Any:
        if on_sizes and isinstance(a, int | Size) and isinstance(b, int | Size):
            return on_sizes(a, b)
        if on_sizes and isinstance(a, Size | Integral) and isinstance(b, Size | Integral):
            return on_sizes(*(x if isinstance(x, Size) else int(x) for x in (a, b)))
        is_real = all(isinstance(x, Size | Real) for x in (a, b))
        return on_reals(float(a), float(b)) if is_real else NotImplemented

    return applied, lambda b, a: applied(a, b)


def _comparison(compare: Callable[[Any, Any], bool]) -> Any:
    def applied(size: "Size", other: Any) -> Any:
        if _is_estimating.get():
            return compare(typical(size), typical(other))
        if not isinstance(other, Size | Integral):
            return compare(float(size), other) if isinstance(other, float) else NotImplemented
        difference: Any = size - other if compare(1, 0) else other - size
        return _current().holds(difference if compare(0, 0) else difference - 1)

    return applied


@dataclass(frozen=True, eq=False)
class Size(_Integer):
    """A polynomial with integer coefficients that is not constant. Type checkers take it for an int."""

    terms: Terms
    """The highest degree first."""

    @cached_property
    def key(self) -> str:
        return "+".join("*".join([str(c), *(atom.key for atom in atoms)]) for atoms, c in self.terms)

    @cached_property
    def names(self) -> frozenset[str]:
        """The named sizes that it depends on."""
        own = ({atom.name} if not atom.arguments else names_in(atom.arguments) for atom in atoms_of(self))
        return frozenset().union(*own)

    @property
    def name(self) -> str | None:
        """Its name, if it is just a named size."""
        match self.terms:
            case (((Atom(name, ()),), 1),):
                return name
        return None

    @cached_property
    def _hash(self) -> int:
        return hash(self.name or self.key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return self.name == other
        if isinstance(other, Size) and self.key == other.key:
            return True
        if isinstance(other, Size | int) and (current := environment.get(None)):
            current.note_comparison(self, other)
        return False

    def __index__(self) -> int:
        return typical(self) if _is_estimating.get() else _current().demand_value(self)

    def __float__(self) -> float:
        return float(self.__index__())

    def __neg__(self) -> int:
        return _product(self, -1)

    def __abs__(self) -> int:
        return maximum(self, -self)

    def __repr__(self) -> str:
        def shown(atoms: Monomial, factor: int) -> str:
            factors = [*[abs(factor)] * (abs(factor) != 1 or not atoms), *atoms]
            return f"{'-' if factor < 0 else '+'} {' * '.join(map(repr, factors))}"

        return " ".join(shown(*term) for term in self.terms).removeprefix("+ ")

    __add__, __radd__ = _arithmetic(lambda a, b: _sum(a, b, 1), operator.add)
    __sub__, __rsub__ = _arithmetic(lambda a, b: _sum(a, b, -1), operator.sub)
    __mul__, __rmul__ = _arithmetic(lambda a, b: _product(a, b), operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(lambda a, b: _floor_div(a, b), operator.floordiv)
    __mod__, __rmod__ = _arithmetic(lambda a, b: a - b * _floor_div(a, b), operator.mod)
    __truediv__, __rtruediv__ = _arithmetic(None, operator.truediv)
    __pow__, __rpow__ = _arithmetic(lambda a, b: prod([a] * int(b)), operator.pow)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, (operator.lt, operator.le, operator.gt, operator.ge))


if not TYPE_CHECKING:
    Dim = int | Size


def named(name: str, scope: int = 0) -> int:
    return _of(Atom(name, (), scope))


def is_symbolic(*sizes: object) -> bool:
    return any(isinstance(size, Size) for size in sizes)


def names_in(sizes: Iterable[object]) -> frozenset[str]:
    return frozenset[str]().union(*(size.names for size in sizes if isinstance(size, Size)))


def atoms_of(size: int) -> list[Atom]:
    """Its own factors, without those inside them."""
    return [*dict.fromkeys(atom for atoms, _ in _terms(size) for atom in atoms)]


def typical(size: int) -> int:
    """The value to optimise for. It is never zero for a `Size`."""
    return _current().typical(size) or 1 if isinstance(size, Size) else size


def same(a: int, b: int) -> bool:
    """Whether they are equal in the run at hand. If so, the compile takes them for one size from now on."""
    if a == b or not is_symbolic(a, b):
        return a == b
    if is_equal := _current().actual(a) == _current().actual(b):
        _current().equate(a, b)
    return is_equal


def same_shape(a: Iterable[int], b: Iterable[int]) -> bool:
    first, second = tuple(a), tuple(b)
    return len(first) == len(second) and all(map(same, first, second))


def actual(size: int) -> int:
    """Its value in the run at hand. What is decided by that needs a guard, such as `same` makes."""
    return _current().actual(size) if isinstance(size, Size) else size


def always_at_most(a: int, b: int) -> bool:
    """Whether `a <= b` can be proved for all values of the names."""
    return _is_non_negative(b - a)


def is_plainly_non_negative(size: int) -> bool:
    """Whether each of its terms is."""
    return all(factor > 0 and all(atom.is_non_negative for atom in atoms) for atoms, factor in _terms(size))


def minimum(*sizes: int) -> int:
    # ONNX writes "to the end" as a huge number, which no size reaches.
    reachable = (
        [x for x in sizes if isinstance(x, Size) or x < LARGEST_SIZE] if is_symbolic(*sizes) else sizes
    )
    return _extreme("min", reachable, always_at_most)


def maximum(*sizes: int) -> int:
    reachable = (
        [x for x in sizes if isinstance(x, Size) or x > -LARGEST_SIZE] if is_symbolic(*sizes) else sizes
    )
    return _extreme("max", reachable, lambda a, b: always_at_most(b, a))


def at_least(size: int, least: int) -> int:
    """1 in the runs where `size >= least`, and 0 in the others."""
    return maximum(0, minimum(1, size - least + 1))


def known_factor(size: int) -> int:
    """The largest number that always divides it."""
    return gcd(*(factor for _, factor in _terms(size)))


def applied(operation: str, *arguments: int) -> int:
    """One of `OPERATIONS`, in its simplest form."""
    if not is_symbolic(*arguments):
        return OPERATIONS[operation](*arguments)
    simplifying: dict[str, Callable[..., int]] = {"floor_div": _floor_div, "min": minimum, "max": maximum}
    return simplifying[operation](*arguments) if operation in simplifying else _atom(operation, *arguments)


def substituted(size: int, values: Mapping[str, int]) -> int:
    """With `values`, which may be sizes themselves, in place of those names."""

    def value_of(atom: Atom) -> int:
        if atom.arguments:
            return applied(atom.name, *(substituted(argument, values) for argument in atom.arguments))
        return values[atom.name] if atom.name in values else _of(atom)

    if not isinstance(size, Size):
        return size
    return sum(prod(map(value_of, atoms), start=factor) for atoms, factor in size.terms)


def linear_in(size: int, atom: Atom) -> tuple[int, int] | None:
    """`slope` and `rest` with `size == slope * atom + rest`, or None if `atom` has a higher power."""
    if any(atoms.count(atom) > 1 for atoms, _ in _terms(size)):
        return None
    slope = {tuple(x for x in atoms if x != atom): c for atoms, c in _terms(size) if atom in atoms}
    return _polynomial(slope), _polynomial({atoms: c for atoms, c in _terms(size) if atom not in atoms})


def _current() -> Environment:
    if (current := environment.get(None)) is None:
        raise Error("a named size has no value here; give a number")
    return current


def _terms(size: int) -> Terms:
    return size.terms if isinstance(size, Size) else (((), size),) if size else ()


def _polynomial(terms: Mapping[Monomial, int]) -> int:
    kept = [term for term in terms.items() if term[1]]
    if not any(atoms for atoms, _ in kept):
        return kept[0][1] if kept else 0
    return Size(tuple(sorted(kept, key=lambda term: (-len(term[0]), [atom.key for atom in term[0]]))))


def _of(atom: Atom) -> int:
    return Size((((atom,), 1),))


def _atom(operation: str, *arguments: int) -> int:
    atom, current = Atom(operation, arguments), environment.get(None)
    return current.replacements[atom] if current and atom in current.replacements else _of(atom)


def _sum(a: int, b: int, sign: int) -> int:
    terms = defaultdict(int, _terms(a))
    for atoms, factor in _terms(b):
        terms[atoms] += sign * factor
    return _polynomial(terms)


def _product(a: int, b: int) -> int:
    terms = defaultdict[Monomial, int](int)
    for left, x in _terms(a):
        for right, y in _terms(b):
            terms[tuple(sorted(left + right, key=operator.attrgetter("key")))] += x * y
    return _polynomial(terms)


if not TYPE_CHECKING:
    _sum, _product = map(lru_cache(_REMEMBERED), (_sum, _product))


def _floor_div(count: int, size: int) -> int:
    """A division by a size that turns out to be zero gives zero."""
    if isinstance(size, Size):
        exact = _exact_quotient(count, size)
        return _atom("floor_div", count, size) if exact is None else exact
    if not isinstance(count, Size):
        return count // size
    if size < 0:
        return _floor_div(-count, -size)
    if next((factor for atoms, factor in count.terms if atoms and factor % size), 0) < 0:
        return -_floor_div(size - 1 - count, size)
    whole = _polynomial({atoms: factor // size for atoms, factor in count.terms})
    if not isinstance(rest := count - whole * size, Size):
        return whole
    if (common := gcd(size, *(factor for atoms, factor in rest.terms if atoms))) > 1:
        return whole + _floor_div(_polynomial({x: c // common for x, c in rest.terms}), size // common)
    match rest.terms:
        case (((Atom("floor_div", (inner, int() as first)) as atom,), 1), *_) if not atoms_of(
            offset := rest - _of(atom)
        ):
            return whole + _floor_div(inner + offset * first, first * size)
    return whole + _atom("floor_div", rest, size)


def _exact_quotient(count: int, size: Size) -> int | None:
    (leading, factor), quotient = size.terms[0], 0
    while terms := _terms(count):
        atoms, coefficient = list(terms[0][0]), terms[0][1]
        if coefficient % factor or any(atoms.count(atom) < leading.count(atom) for atom in leading):
            return None
        for atom in leading:
            atoms.remove(atom)
        part = _polynomial({tuple(atoms): coefficient // factor})
        count, quotient = count - part * size, quotient + part
    return quotient


def _extreme(operation: str, sizes: Iterable[int], beats: Callable[[int, int], bool]) -> int:
    given = list(dict.fromkeys(sizes))
    if not is_symbolic(*given):
        return OPERATIONS[operation](given)
    kept: list[int] = []
    for size in given:
        if not any(beats(other, size) for other in kept):
            kept = [*(other for other in kept if not beats(size, other)), size]
    return kept[0] if len(kept) == 1 else _atom(operation, *sorted(kept, key=repr))


def _value_at(size: int, value: int) -> int:
    """Where every name has that value."""
    return sum(prod((_atom_at(atom, value) for atom in atoms), start=c) for atoms, c in _terms(size))


@lru_cache(_REMEMBERED)
def _atom_at(atom: Atom, value: int) -> int:
    return OPERATIONS[atom.name](*(_value_at(x, value) for x in atom.arguments)) if atom.arguments else value


def _is_non_negative(size: int) -> bool:
    return _is_proved_non_negative(size) if isinstance(size, Size) else size >= 0


@lru_cache(_REMEMBERED)
def _is_proved_non_negative(size: Size) -> bool:
    """Replaces the outermost atom by a bound on it, until the signs of the terms decide."""
    if is_plainly_non_negative(size):
        return True
    # Most claims that are false are so at one of a few points, and looking there is far quicker.
    if any(_value_at(size, value) < 0 for value in _COUNTEREXAMPLES):
        return False
    atom = max(atoms_of(size), key=operator.attrgetter("depth"))
    if not atom.arguments or not (line := linear_in(size, atom)):
        return False
    slope, rest = line
    rises = _is_non_negative(slope)
    if not (rises or _is_non_negative(-slope)):
        return False
    if rises and atom.is_non_negative and _is_non_negative(rest):
        return True
    match atom:
        case Atom("floor_div", (count, int() as divisor)):
            bound = count - (divisor - 1) * rises
            return _is_non_negative(slope * bound + rest * divisor + divisor - 1)
        case Atom("min" | "max" as operation, arguments):
            holds = all if rises == (operation == "min") else any
            return holds(_is_non_negative(slope * argument + rest) for argument in arguments)
    return False
