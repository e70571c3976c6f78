"""Composites: primitives that expand into expressions and other primitives, and need no kernels.

To add one, subclass `Composite`, write `build`, and list it in `../__init__.pyi`.
"""
