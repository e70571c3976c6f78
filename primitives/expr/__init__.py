"""Scalar expressions: their functions, their NumPy values and their derivatives."""
