"""Writes the loaders and the epilogue of a problem as source."""
