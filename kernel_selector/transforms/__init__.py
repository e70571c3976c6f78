"""Rewrites of one problem as several: packed operands, split sums and Winograd's method."""
