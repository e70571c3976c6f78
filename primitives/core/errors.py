"""The errors that cldnn raises on purpose, and helpers that word them."""

from collections.abc import Collection
from difflib import get_close_matches


class Error(Exception):
    """The base of cldnn's errors. Its message names what is at fault, the cause and the fix."""


def node_error(node: str, problem: str) -> Error:
    return Error(f"node {node!r}: {problem}")


class CombinedError(Error):
    """Several errors, reported together."""

    def __init__(self, errors: list[Error]) -> None:
        super().__init__(errors)
        self.errors = errors

    def __str__(self) -> str:
        return "\n".join(map(str, self.errors))


def raise_all(errors: list[Error]) -> None:
    if errors:
        raise errors[0] if len(errors) == 1 else CombinedError(errors)


class blaming:  # noqa: N801 - named as contextlib's are. A generator would slow every run.
    """Prefixes the node's id to any `Error` that is raised inside the block."""

    def __init__(self, node: str) -> None:
        self._node = node

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, cause: BaseException | None, traceback: object) -> None:
        if isinstance(cause, Error):
            raise node_error(self._node, str(cause)) from None


def no_such(kind: str, name: object, known: Collection[str]) -> Error:
    """The error for a name that is not among the `known` ones."""
    close = get_close_matches(str(name), known, n=1)
    listed = f"use one of {list(known)}" if 0 < len(known) <= 12 else "add it, or correct the name"
    return Error(f"there is no {kind} {name!r}; {f'did you mean {close[0]!r}?' if close else listed}")
