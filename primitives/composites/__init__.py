"""Primitives that are written in expressions and in other primitives, and so need no kernels of their own."""
