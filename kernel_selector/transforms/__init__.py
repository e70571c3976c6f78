"""Transforms that turn one problem into several: operand packing, split-K and Winograd's method."""
