"""Lets a caller watch kernels being built, which is what a first start waits for."""

from collections.abc import Callable
from contextvars import ContextVar

on_build: ContextVar[Callable[[int, int], None] | None] = ContextVar("on_build", default=None)
"""It is told how many of a program's kernels are ready, and how many there are."""
