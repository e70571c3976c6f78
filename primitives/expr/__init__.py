"""Scalar expressions: their nodes, their functions, their reference evaluation and their derivatives."""
